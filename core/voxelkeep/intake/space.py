"""A subject's fixed list of voxels. Its order is C order over X, Y, Z, whatever file it came from."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Affine = NDArray[np.float64]
Indices = NDArray[np.int64]

_MILLIMETRES = 0.01


@dataclass(frozen=True)
class Grid:
    """A volume (X, Y, Z), or a plain list of voxels or vertices (V,)."""

    shape: tuple[int, ...]
    affine: Affine | None = None

    @staticmethod
    def of(shape: tuple[int, ...], affine: Affine | None = None) -> "Grid":
        """Surface data is often stored as a volume of V x 1 x 1."""
        shape = tuple(int(length) for length in shape)
        return Grid(shape[:1]) if math.prod(shape[1:]) == 1 else Grid(shape, affine)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_volume(self) -> bool:
        return len(self.shape) == 3

    def matches(self, other: "Grid") -> bool:
        if self.shape != other.shape:
            return False
        if self.affine is None or other.affine is None:
            return True
        return bool(np.allclose(self.affine, other.affine, rtol=0, atol=_MILLIMETRES))

    def __str__(self) -> str:
        if not self.is_volume:
            return f"{self.size:,} voxels"
        text = f"a grid of {' x '.join(map(str, self.shape))}"
        if self.affine is None:
            return text
        rows = "; ".join(" ".join(f"{value + 0:g}" for value in row) for row in self.affine[:3].round(3))
        return f"{text} with affine [{rows}]"


@dataclass(frozen=True)
class Region:
    """One label of an atlas."""

    label: int
    name: str
    voxels: int


@dataclass(frozen=True)
class VoxelSpace:
    grid: Grid
    indices: Indices

    def __len__(self) -> int:
        return len(self.indices)

    def same_as(self, other: "VoxelSpace") -> bool:
        return self.grid.matches(other.grid) and np.array_equal(self.indices, other.indices)

    def __str__(self) -> str:
        return str(self.grid) if len(self) == self.grid.size else f"{len(self):,} voxels of {self.grid}"
