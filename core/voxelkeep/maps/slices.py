"""The colours and the style of a drawn map, and a volume's map as slices that one can move through."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from voxelkeep.display.rasters import BACKDROP, ColourScale, Raster, over
from voxelkeep.io.slices import Position, Slicer, fullest_planes

if TYPE_CHECKING:  # The window imports this module as it opens, and these need nibabel.
    from voxelkeep.maps.brain import Brain
    from voxelkeep.maps.voxel_maps import VoxelMap

_PLANES = ("Sagittal", "Coronal", "Axial")
_MASK_SHADE = 1.2  # on the scale `BACKDROP`


class MapStyle(NamedTuple):
    """The size and the colours of a drawn map."""

    width: int = 1000  # before `pixel_ratio`
    height: int = 560
    pixel_ratio: float = 1.0
    background: str = "#ffffff"
    text: str = "#1d2430"
    heading: str = ""


def colour_scale(voxel_map: VoxelMap) -> ColourScale:
    """Runs the colours from zero to nearly the highest value, so that one stray voxel does not darken the rest."""
    kind = voxel_map.kind
    values = abs(voxel_map.values) if kind.is_signed else voxel_map.values
    highest = max(float(np.nanquantile(values, 0.995, method="higher")), 0.01)
    if kind.is_signed:
        return ColourScale(-highest, highest, "Spectral_r", kind.unit, kind.is_fraction)
    return ColourScale(0, highest, "viridis", kind.unit, kind.is_fraction)


class SlicedMap:
    """A volume's map over the anatomy, or else over the mask. Making it is slow, and cutting a slice is quick."""

    def __init__(self, voxel_map: VoxelMap, brain: Brain) -> None:
        self.slicer = Slicer(brain.space.grid.shape, brain.affine)
        self.scale = colour_scale(voxel_map)
        self._values = self.slicer.upright(brain.space.on_grid(voxel_map.values))
        anatomy = brain.anatomy_on_grid()
        if anatomy is None:
            mask = brain.space.on_grid(np.full(len(brain.space), _MASK_SHADE, np.float32))
            self._background = self.slicer.upright(np.nan_to_num(mask))
            self._greys = BACKDROP
        else:
            self._background = self.slicer.upright(anatomy)
            self._greys = ColourScale.up_to(anatomy, "gray")
        sizes = abs(self._values)
        self.start = fullest_planes(sizes >= np.nanmedian(sizes))

    def cut(self, axis: int, position: Position) -> Raster:
        """Draws the slice across `axis` through a voxel."""
        index = position[axis]
        values = self.scale.paint(self.slicer.cut(self._values, axis, index))
        background = self._greys.paint(self.slicer.cut(self._background, axis, index))
        title = f"Axis {axis + 1}, slice {index + 1}"
        if self.slicer.is_oriented:
            title = f"{_PLANES[axis]}, {'xyz'[axis]} = {self.slicer.millimetres(position)[axis]:z.0f} mm"
        return Raster(title, "", over(values, background), sides=[(0, 1, *self.slicer.sides(axis))])

    def value_at(self, position: Position) -> str:
        """Words a voxel's value."""
        value = float(self._values[position])
        return "This voxel has no value." if np.isnan(value) else f"This voxel: {self.scale.label(value)}"
