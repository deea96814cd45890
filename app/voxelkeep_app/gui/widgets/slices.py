"""Slices through a subject's mask."""

import math

import numpy as np

from voxelkeep.charts import Chart
from voxelkeep.models.inspection import VOXEL_CAPTION, Floats
from voxelkeep_app.gui.widgets.basics import Card, label
from voxelkeep_app.gui.widgets.plot import Plot

_SLICES = 12


def _crop_to_mask(volume: Floats) -> Floats:
    """Cuts a volume (x, y, z) down to the smallest box that holds the mask, outside which it is NaN."""
    in_mask = np.argwhere(np.isfinite(volume))  # (voxels, 3)
    lows = in_mask.min(0)
    highs = in_mask.max(0)
    extents = tuple(slice(low, high + 1) for low, high in zip(lows, highs, strict=True))
    return volume[extents]


def _montage(volume: Floats, columns: int) -> Floats:
    """Lays slices along Z through the mask side by side, with Y upwards: (x, y, z) becomes (height, width)."""
    box = _crop_to_mask(volume)
    width, height, depth = box.shape
    depths = np.unique(np.linspace(0, depth - 1, _SLICES).round().astype(int))
    rows = math.ceil(len(depths) / columns)

    # Each tile is a pixel larger than its slice, which leaves a gap between neighbours.
    tiles = np.full((rows * columns, height + 1, width + 1), np.nan, np.float32)
    tiles[: len(depths), :-1, :-1] = box[:, ::-1, depths].T
    grid = tiles.reshape(rows, columns, height + 1, width + 1)
    return np.vstack([np.hstack(list(row_of_tiles)) for row_of_tiles in grid])


class Slices(Card):
    """A card that shows how well each voxel is predicted, slice by slice."""

    def __init__(self) -> None:
        self.plot = Plot()
        title = label("Voxels that carry the signal", "heading")
        caption = label(VOXEL_CAPTION, "muted")
        super().__init__(title, (self.plot, 1), caption)
        self.plot.setAccessibleName("Slices through the mask")
        self.plot.setAspectLocked()
        self.plot.recoloured.connect(self._draw)

    def show_volume(self, volume: Floats, columns: int) -> None:
        """Shows slices of a volume (x, y, z) that is NaN outside the mask, in rows of `columns`."""
        self._image = _montage(volume, columns)
        self._draw()

    def _draw(self) -> None:
        # An empty heat map clears the plot and gives it the theme's colours.
        self.plot.draw(Chart(title="", caption="", x_label="", y_label="", kind="heat_map"))
        for side in ("left", "bottom"):
            self.plot.hideAxis(side)
        highest = float(np.nanmax(self._image))
        self.plot.show_image(self._image, 0, highest)
        self.plot.show_scale(0, highest, "Correlation")
