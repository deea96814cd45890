"""Grids, and a subject's fixed set of voxels. Voxels are always in C order over X, Y, Z, whatever the file's order."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Affine = NDArray[np.float64]  # 4 x 4, from voxel positions to millimetres
Indices = NDArray[np.int64]

_AFFINE_TOLERANCE = 0.01  # millimetres
_DIRECTIONS = ("LR", "PA", "IS")  # the negative and the positive end of each of the world's axes


def is_same_affine(first: Affine | None, second: Affine | None) -> bool:
    """Says whether two affines agree, as far as they are known."""
    return first is None or second is None or bool(np.allclose(first, second, rtol=0, atol=_AFFINE_TOLERANCE))


def describe_affine(affine: Affine | None) -> str:
    """Returns the voxel size, the origin, the orientation and any tilt, precisely enough to tell two grids apart."""
    if affine is None:
        return "no known position"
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
    affine: Affine | None = None  # for CIFTI, that of its volume structures
    places: Indices | None = None  # for CIFTI: an id for each vertex or voxel, which is the same in every file

    @staticmethod
    def of(shape: tuple[int, ...], affine: Affine | None = None) -> "Grid":
        """Makes a grid. V x 1 x 1 becomes a plain list, because surface data is often stored as such a volume."""
        shape = tuple(int(length) for length in shape)
        return Grid(shape[:1]) if math.prod(shape[1:]) == 1 else Grid(shape, affine)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_volume(self) -> bool:
        return len(self.shape) == 3

    def matches(self, other: "Grid") -> bool:
        """Says whether the shapes are equal, and also the affines or CIFTI ids if both grids have them."""
        if self.shape != other.shape:
            return False
        if self.places is not None and other.places is not None:
            return bool(np.array_equal(self.places, other.places))
        return not self.is_volume or is_same_affine(self.affine, other.affine)

    def offset_of(self, other: "Grid") -> Indices | None:
        """Finds the position here of another grid's first voxel, if that grid only has another field of view."""
        are_placed = self.is_volume and other.is_volume and self.shape != other.shape
        if not are_placed or self.affine is None or other.affine is None:
            return None
        offset = np.linalg.lstsq(self.affine, other.affine[:, 3])[0].round()
        moved = np.column_stack([self.affine[:, :3], self.affine @ offset])
        return offset[:3].astype(np.int64) if is_same_affine(moved, other.affine) else None

    def __str__(self) -> str:
        if not self.is_volume:
            return f"{self.size:,} voxels"
        text = f"a grid of {' x '.join(map(str, self.shape))}"
        return text if self.affine is None else f"{text} ({describe_affine(self.affine)})"


@dataclass(frozen=True)
class Region:
    """One label of an atlas."""

    label: int
    name: str
    voxels: int
    key: str  # the text that selects this region and no other


@dataclass(frozen=True)
class VoxelSpace:
    """The selected voxels of a grid, as ascending C-order indices into it."""

    grid: Grid
    indices: Indices
    is_fixed: bool = False  # A subject has these voxels already.

    def __len__(self) -> int:
        return len(self.indices)

    def on_grid(self, values: NDArray[np.floating]) -> NDArray[np.float32]:
        """Unmasks one value for each voxel into an array of the grid's shape, with NaN outside the mask."""
        flat = np.full(self.grid.size, np.nan, np.float32)
        flat[self.indices] = values
        return flat.reshape(self.grid.shape)

    def same_as(self, other: "VoxelSpace") -> bool:
        return self.grid.matches(other.grid) and np.array_equal(self.indices, other.indices)

    def __str__(self) -> str:
        return str(self.grid) if len(self) == self.grid.size else f"{len(self):,} voxels of {self.grid}"
