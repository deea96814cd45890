"""Slices through a subject's mask."""

import math

import numpy as np

from voxelkeep.charts import Chart
from voxelkeep.models.inspection import VOXEL_CAPTION, Floats
from voxelkeep_app.gui.widgets.basics import Card, label
from voxelkeep_app.gui.widgets.plot import Plot

_SLICES = 12


def _montage(volume: Floats, columns: int) -> Floats:
    """Slices along Z through the mask, with Y upwards, side by side."""
    inside = np.argwhere(np.isfinite(volume))
    box = volume[tuple(slice(low, high + 1) for low, high in zip(inside.min(0), inside.max(0), strict=True))]
    depths = np.unique(np.linspace(0, box.shape[2] - 1, _SLICES).round().astype(int))
    tiles = np.full(
        (math.ceil(len(depths) / columns) * columns, box.shape[1] + 1, box.shape[0] + 1), np.nan, np.float32
    )
    tiles[: len(depths), :-1, :-1] = box[:, ::-1, depths].T
    return np.vstack([np.hstack(list(line)) for line in tiles.reshape(-1, columns, *tiles.shape[1:])])


class Slices(Card):
    def __init__(self) -> None:
        self.plot = Plot()
        super().__init__(
            label("Voxels that carry the signal", "heading"), (self.plot, 1), label(VOXEL_CAPTION, "muted")
        )
        self.plot.setAccessibleName("Slices through the mask")
        self.plot.setAspectLocked()
        self.plot.recoloured.connect(self._draw)

    def show_volume(self, volume: Floats, columns: int) -> None:
        self._shown = _montage(volume, columns)
        self._draw()

    def _draw(self) -> None:
        self.plot.draw(Chart("", "", "", "", kind="heat_map"))
        for side in ("left", "bottom"):
            self.plot.hideAxis(side)
        highest = float(np.nanmax(self._shown))
        self.plot.show_image(self._shown, 0, highest)
        self.plot.show_scale(0, highest, "Correlation")
