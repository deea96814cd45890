"""The style of a drawn map, and montages of slices. The window imports these as it opens, so they load quickly."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_SLICES = 12


class MapStyle(NamedTuple):
    """The size and the colours of a drawn map."""

    width: int = 1000  # before `pixel_ratio`
    height: int = 560
    pixel_ratio: float = 1.0
    background: str = "#ffffff"
    text: str = "#1d2430"
    heading: str = ""


def sides_caption(affine: NDArray[np.float64] | None) -> str:
    """Words which side of a `montage` is the subject's left."""
    if affine is None:
        return "The files do not say which side is left."
    return "The subject's left is on the left."


def montage(volume: NDArray[np.float32], affine: NDArray[np.float64] | None, columns: int) -> NDArray[np.float32]:
    """Tiles axial slices through the mask, with Y upwards. `volume` (x, y, z) is NaN outside the mask."""
    if affine is not None:
        from nibabel.orientations import apply_orientation, io_orientation  # The window opens without nibabel.

        volume = np.asarray(apply_orientation(volume, io_orientation(affine)))  # to RAS, however it was stored
    in_mask = np.argwhere(np.isfinite(volume))
    box = volume[tuple(map(slice, in_mask.min(0), in_mask.max(0) + 1))]
    width, height, depth = box.shape
    depths = np.unique(np.linspace(0, depth - 1, _SLICES).round().astype(int))
    rows = math.ceil(len(depths) / columns)

    # Each tile is a pixel larger than its slice, which leaves a gap between neighbours.
    tiles = np.full((rows * columns, height + 1, width + 1), np.nan, np.float32)
    tiles[: len(depths), :-1, :-1] = box[:, ::-1, depths].T
    grid = tiles.reshape(rows, columns, height + 1, width + 1)
    return np.vstack([np.hstack(list(row_of_tiles)) for row_of_tiles in grid])
