"""A subject's fixed list of voxels. Its order is C order over X, Y, Z, whatever file it came from."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Affine = NDArray[np.float64]  # 4 x 4, from voxel positions to millimetres
Indices = NDArray[np.int64]

_AFFINE_TOLERANCE = 0.01  # millimetres
_DIRECTIONS = ("LR", "PA", "IS")  # the negative and the positive end of each of the world's axes


def _describe_affine(affine: Affine) -> str:
    """Gives the voxel size, the origin, the orientation and any tilt, precisely enough to tell two grids apart."""
    orientation = ""
    tilts = []
    for axis in affine[:3, :3].T:
        directions = [ends[int(step > 0)] for ends, step in zip(_DIRECTIONS, axis, strict=True)]
        main = int(np.abs(axis).argmax())
        orientation += directions[main]
        for other in range(3):
            degrees = round(math.degrees(math.atan2(abs(axis[other]), abs(axis[main]))), 2)
            if other != main and degrees:
                tilts.append(f"{directions[main]} tilted {degrees:g}° toward {directions[other]}")
    sizes = " x ".join(f"{size:g}" for size in np.linalg.norm(affine[:3, :3], axis=0).round(3))
    origin = ", ".join(f"{value + 0:g}" for value in affine[:3, 3].round(3))  # Adding 0 turns -0 into 0.
    return "; ".join([f"voxels of {sizes} mm, the first at {origin}", f"orientation {orientation}", *tilts])


@dataclass(frozen=True)
class Grid:
    """A volume (X, Y, Z), or a plain list of voxels or vertices (V,)."""

    shape: tuple[int, ...]
    affine: Affine | None = None
    places: Indices | None = None  # of a CIFTI file: a number for each entry, which says which vertex or voxel it is

    @staticmethod
    def of(shape: tuple[int, ...], affine: Affine | None = None) -> "Grid":
        """Makes a grid, taking V x 1 x 1 for a plain list. Surface data is often stored as such a volume."""
        shape = tuple(int(length) for length in shape)
        if math.prod(shape[1:]) == 1:
            return Grid(shape[:1])
        return Grid(shape, affine)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_volume(self) -> bool:
        return len(self.shape) == 3

    def matches(self, other: "Grid") -> bool:
        """Says whether the shapes are equal, and the affines and places too where both grids have them."""
        if self.shape != other.shape:
            return False
        if self.places is not None and other.places is not None:
            return bool(np.array_equal(self.places, other.places))
        if self.affine is None or other.affine is None:
            return True
        return bool(np.allclose(self.affine, other.affine, rtol=0, atol=_AFFINE_TOLERANCE))

    def __str__(self) -> str:
        if not self.is_volume:
            return f"{self.size:,} voxels"
        lengths = " x ".join(str(length) for length in self.shape)
        text = f"a grid of {lengths}"
        if self.affine is None:
            return text
        return f"{text} ({_describe_affine(self.affine)})"


@dataclass(frozen=True)
class Region:
    """One label of an atlas."""

    label: int
    name: str
    voxels: int
    key: str  # chooses it, and no other region


@dataclass(frozen=True)
class VoxelSpace:
    """The chosen voxels of a grid, as their rising C-order indices into it."""

    grid: Grid
    indices: Indices

    def __len__(self) -> int:
        return len(self.indices)

    def on_grid(self, values: NDArray[np.floating]) -> NDArray[np.float32]:
        """Puts each voxel's value in its place in the grid, with NaN outside the mask."""
        flat = np.full(self.grid.size, np.nan, np.float32)
        flat[self.indices] = values
        return flat.reshape(self.grid.shape)

    def same_as(self, other: "VoxelSpace") -> bool:
        """Says whether both are the same voxels of matching grids."""
        return self.grid.matches(other.grid) and np.array_equal(self.indices, other.indices)

    def __str__(self) -> str:
        return str(self.grid) if len(self) == self.grid.size else f"{len(self):,} voxels of {self.grid}"
