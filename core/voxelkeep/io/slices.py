"""Cuts upright slices with square pixels out of volumes. The subject's left is always on the left."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxelkeep.io.space import Affine, Indices, VoxelSpace

Position = tuple[int, int, int]  # a voxel of an upright volume

_PIXELS = 240  # along a volume's longest side
_GAP = 8  # pixels between slices that stand side by side
# By the axis that is cut: what lies at the left and at the right of the slice.
_SIDES = (("P", "A"), ("L", "R"), ("L", "R"))


def voxels_in_three_planes(space: VoxelSpace) -> Indices:
    """Lists the voxels of the three planes, one across each axis, that hold most of a volume's mask."""
    mask, in_planes = np.zeros((2, *space.grid.shape), bool)
    mask.flat[space.indices] = True
    for axis, position in enumerate(fullest_planes(mask)):
        np.moveaxis(in_planes, axis, 0)[position] = True
    return np.flatnonzero(in_planes)


def fullest_planes(mask: NDArray[np.bool_]) -> Position:
    """Finds, along each axis, the plane that holds most of a mask."""
    x, y, z = (int(np.bincount(positions, minlength=1).argmax()) for positions in np.nonzero(mask))
    return x, y, z


class Slicer:
    """Slices the volumes of one grid. Without an affine, the axes stay as they are stored, and no side is named."""

    def __init__(self, shape: tuple[int, ...], affine: Affine | None) -> None:
        from nibabel.orientations import inv_ornt_aff, io_orientation  # The window opens without nibabel.

        self.is_oriented = affine is not None
        stored = np.eye(4) if affine is None else affine
        self._orientation = io_orientation(stored)
        self._affine = stored @ inv_ornt_aff(self._orientation, shape)
        self.shape = tuple(np.array(shape)[self._orientation[:, 0].argsort()].tolist())
        # A volume of one slice is not cut across that slice.
        self.axes = [axis for axis in range(3) if min(np.delete(self.shape, axis)) > 1] or [2]
        extents = np.linalg.norm(self._affine[:3, :3], axis=0) * self.shape
        self._pixels = np.maximum(np.round(_PIXELS * extents / extents.max()).astype(int), self.shape)

    def upright(self, volume: NDArray[Any]) -> NDArray[Any]:
        """Turns a volume so that its axes run to the right, to the front and upwards."""
        from nibabel.orientations import apply_orientation

        return np.asarray(apply_orientation(volume, self._orientation))

    def cut(self, upright: NDArray[Any], axis: int, index: int) -> NDArray[Any]:
        """Cuts one plane out of an upright volume, as rows x columns of pixels from the top left."""
        across, upwards = (self._voxel_of_pixel(other) for other in range(3) if other != axis)
        plane: NDArray[Any] = upright.take(index, axis).T[np.ix_(upwards[::-1], across)]
        return plane

    def _voxel_of_pixel(self, axis: int) -> Indices:
        voxels: Indices = np.arange(self._pixels[axis]) * self.shape[axis] // self._pixels[axis]
        return voxels

    def sides(self, axis: int) -> tuple[str, str]:
        """Names what lies at the left and at the right of a slice across `axis`."""
        return _SIDES[axis] if self.is_oriented else ("", "")

    def millimetres(self, position: Position) -> list[float]:
        """Gives a voxel's coordinates in the scan's space."""
        coordinates: list[float] = (self._affine @ (*position, 1))[:3].tolist()
        return coordinates

    def side_by_side(self, upright: NDArray[Any], position: Position) -> NDArray[np.float32]:
        """Sets the three slices through `position` in a row, with NaN around them."""
        panels: list[NDArray[np.float32]] = []
        planes = [self.cut(upright, axis, position[axis]).astype(np.float32) for axis in self.axes]
        for plane in planes:
            spare = max(map(len, planes)) - len(plane)
            padding = ((spare // 2, spare - spare // 2), (_GAP if panels else 0, 0))
            panels.append(np.pad(plane, padding, constant_values=np.nan))
        return np.hstack(panels)

    def sides_in_a_row(self) -> list[tuple[float, float, str, str]]:
        """Gives each slice of `side_by_side` as its left and right edge, in fractions of the row, and their names."""
        widths = self._pixels[[1, 0, 0]][self.axes]
        ends = np.cumsum(widths + _GAP) - _GAP
        edges = zip((ends - widths) / ends[-1], ends / ends[-1], strict=True)
        return [(left, right, *self.sides(axis)) for axis, (left, right) in zip(self.axes, edges, strict=True)]
