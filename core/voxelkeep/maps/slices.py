"""Lays slices through a volume side by side, as one image."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# -- How a map is drawn.


class MapStyle(NamedTuple):
    """The size and the colours of a picture."""

    width: int = 1000  # before `pixel_ratio`
    height: int = 560
    pixel_ratio: float = 1.0
    background: str = "#ffffff"
    text: str = "#1d2430"
    heading: str = ""


# -- Lays slices through a volume side by side, as one image.


Floats = NDArray[np.float32]

_SLICES = 12


def sides_caption(affine: NDArray[np.float64] | None) -> str:
    """Words which side of a `montage` is the subject's left."""
    if affine is None:
        return "The files do not say which side is left."
    return "The subject's left is on the left."


def _upright(volume: Floats, affine: NDArray[np.float64]) -> Floats:
    """Turns a volume so that its axes run to the right, to the front and upwards, however it was stored."""
    from nibabel.orientations import apply_orientation, io_orientation  # Here, so that the window opens without it.

    return np.asarray(apply_orientation(volume, io_orientation(affine)))


def _crop_to_mask(volume: Floats) -> Floats:
    """Cuts a volume (x, y, z) down to the smallest box that holds the mask, outside which it is NaN."""
    in_mask = np.argwhere(np.isfinite(volume))  # (voxels, 3)
    lows = in_mask.min(0)
    highs = in_mask.max(0)
    extents = tuple(slice(low, high + 1) for low, high in zip(lows, highs, strict=True))
    return volume[extents]


def montage(volume: Floats, affine: NDArray[np.float64] | None, columns: int) -> Floats:
    """Lays slices along Z through the mask side by side, with Y upwards: (x, y, z) becomes (height, width)."""
    if affine is not None:
        volume = _upright(volume, affine)
    box = _crop_to_mask(volume)
    width, height, depth = box.shape
    depths = np.unique(np.linspace(0, depth - 1, _SLICES).round().astype(int))
    rows = math.ceil(len(depths) / columns)

    # Each tile is a pixel larger than its slice, which leaves a gap between neighbours.
    tiles = np.full((rows * columns, height + 1, width + 1), np.nan, np.float32)
    tiles[: len(depths), :-1, :-1] = box[:, ::-1, depths].T
    grid = tiles.reshape(rows, columns, height + 1, width + 1)
    return np.vstack([np.hstack(list(row_of_tiles)) for row_of_tiles in grid])
