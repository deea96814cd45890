"""Slices through a subject's mask."""

import numpy as np

from voxelkeep.charts import Chart
from voxelkeep.maps.slices import montage, sides_caption
from voxelkeep.models.inspection import VOXEL_CAPTION, Inspection
from voxelkeep_app.gui.widgets.basics import Card, label
from voxelkeep_app.gui.widgets.plot import Plot


class Slices(Card):
    """A card that shows how well each voxel is predicted, slice by slice."""

    def __init__(self) -> None:
        self.plot = Plot()
        title = label("Voxels that carry the signal", "heading")
        self.caption = label(role="muted")
        super().__init__(title, (self.plot, 1), self.caption)
        self.plot.setAccessibleName("Slices through the mask")
        self.plot.setAspectLocked()
        self.plot.recoloured.connect(self._draw)

    def show_volume(self, inspection: Inspection, columns: int) -> None:
        """Shows slices of an inspection's map, in rows of `columns`."""
        affine = inspection.space.grid.affine
        self._image = montage(inspection.voxel_map, affine, columns)
        self.caption.setText(f"{VOXEL_CAPTION} {sides_caption(affine)}")
        self._draw()

    def _draw(self) -> None:
        # An empty heat map clears the plot and gives it the theme's colours.
        self.plot.draw(Chart(title="", caption="", x_label="", y_label="", kind="heat_map"))
        for side in ("left", "bottom"):
            self.plot.hideAxis(side)
        highest = float(np.nanmax(self._image))
        self.plot.show_image(self._image, 0, highest)
        self.plot.show_scale(0, highest, "Correlation")
