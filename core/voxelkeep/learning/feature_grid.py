"""How the default image features are laid out: a grid of places over the whole image, with the same channels at each.

The places run row by row from the top left, and one more token follows them, for the image as a whole. Positions are
fractions of the image's width and height from its centre, with x positive to the right and y positive upwards.
"""

import numpy as np
from numpy.typing import NDArray

GRID_SIDE = 7
PLACES = GRID_SIDE**2
TOKENS = PLACES + 1
CONTRAST_CHANNELS = 20
_CLIP_WIDTH_STEP = 64  # The width of every vision transformer is a multiple of it.


def is_grid_width(entries: int) -> bool:
    """Says whether a row of this many features can have come from `embed_images`."""
    channels, rest = divmod(entries, TOKENS)
    clip_width = channels - CONTRAST_CHANNELS
    return rest == 0 and clip_width > 0 and clip_width % _CLIP_WIDTH_STEP == 0


def cell_centres(side: int) -> NDArray[np.float32]:
    """Computes the centres of `side` equal cells along one side of the image, in ascending order."""
    return ((np.arange(side) + 0.5) / side - 0.5).astype(np.float32)


def gaussian_windows(fields: NDArray[np.float32], side: int = GRID_SIDE) -> NDArray[np.float32]:
    """Evaluates Gaussians with a peak of 1 on a grid, as fields x side². `fields` has a row of x, y and size each."""
    x, y, size = fields.T[:, :, None]
    across = np.exp(-0.5 * ((cell_centres(side) - x) / size) ** 2)
    down = np.exp(-0.5 * ((cell_centres(side)[::-1] - y) / size) ** 2)
    windows: NDArray[np.float32] = (down[:, :, None] * across[:, None, :]).reshape(len(fields), side * side)
    return windows
