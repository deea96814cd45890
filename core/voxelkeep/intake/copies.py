"""Recognises a picture that was saved again, converted or resized, and tells it from one that only looks alike.

A perceptual hash and a few mean colours find the candidates. Their thumbnails then decide.
"""

import io
from collections.abc import Callable

import imagehash
import numpy as np
from numpy.typing import NDArray
from PIL import Image

_HASH_BYTES = 8
_COLOUR_GRID = (4, 4)
_LOOK_BYTES = _HASH_BYTES + 3 * 4 * 4
_MOST_HASH_BITS = 18  # of 64 that differ
_MOST_CANDIDATES = 12
# Differences are in levels of 255.
_MOST_COLOUR_DIFFERENCE = 8
_COMPRESSION_ERROR = 26  # of a cell's brightness, times its side in pixels
_RESIZING_ERROR = 90
_SHARE_OF_CONTRAST = 0.03
_MOST_LOCAL_COLOUR = 12
_LOCAL_CELLS = 16  # along a side
_SMALLEST_CELL = 4  # pixels
_MOST_RESIDUAL = 0.2  # of the pictures' own contrast
_LEAST_CONTRAST = 4
_MOST_ASPECT_CHANGE = 0.03


def _opened(thumbnail: bytes) -> Image.Image:
    return Image.open(io.BytesIO(thumbnail)).convert("RGB")


def look_of(thumbnail: bytes) -> bytes:
    """Sums a picture up in a few bytes that saving it again hardly changes."""
    image = _opened(thumbnail)
    perceptual_hash = np.packbits(imagehash.average_hash(image).hash).tobytes()
    return perceptual_hash + image.resize(_COLOUR_GRID, Image.Resampling.BILINEAR).tobytes()


def _levels(image: Image.Image, width: int, height: int) -> NDArray[np.float64]:
    """Gives a picture's brightness and two colour differences at another size, as height x width x 3."""
    size = (max(1, width), max(1, height))
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR).convert("YCbCr"), np.float64)


def _agree_in_every_part(first: Image.Image, second: Image.Image) -> bool:
    """Compares two pictures cell by cell. Over a cell, compression's noise averages out, and a real change stays."""
    width, height = min(first.size, second.size)
    cell = max(_SMALLEST_CELL, max(width, height) // _LOCAL_CELLS)
    first_cells, second_cells = (_levels(image, width // cell, height // cell) for image in (first, second))
    brightness, *colours = abs(first_cells - second_cells).max(axis=(0, 1))
    error = _COMPRESSION_ERROR if first.size == second.size else _RESIZING_ERROR
    tolerance = 1 + error / cell + _SHARE_OF_CONTRAST * first_cells[:, :, 0].std()
    return bool(brightness <= tolerance and max(colours) <= _MOST_LOCAL_COLOUR)


def _agree_in_detail(first: Image.Image, second: Image.Image) -> bool:
    """Compares two pictures' brightness against their own contrast. Fine or faint patterns all average to grey."""
    width, height = min(first.size, second.size)
    first_detail, second_detail = (_levels(image, width // 2, height // 2)[:, :, 0] for image in (first, second))
    contrast = min(first_detail.std(), second_detail.std())
    return bool(contrast > _LEAST_CONTRAST and (first_detail - second_detail).std() < _MOST_RESIDUAL * contrast)


def is_copy(first_thumbnail: bytes, second_thumbnail: bytes) -> bool:
    """Says whether two pictures differ by no more than compression and resizing explain."""
    first = _opened(first_thumbnail)
    second = _opened(second_thumbnail)
    aspect_change = (first.width / first.height) / (second.width / second.height) - 1
    if abs(aspect_change) > _MOST_ASPECT_CHANGE:
        return False
    return _agree_in_every_part(first, second) and _agree_in_detail(first, second)


class Originals:
    """Pictures among which the original of another is looked for. Each goes by a key of the caller's."""

    def __init__(self, room: int, read_thumbnail: Callable[[str], bytes]) -> None:
        """Makes room for that many pictures. `read_thumbnail` gives one's thumbnail from its key."""
        self._read_thumbnail = read_thumbnail
        self._keys: list[str] = []
        self._hashes = np.zeros(room, np.uint64)
        self._colours = np.zeros((room, _LOOK_BYTES - _HASH_BYTES), np.int16)

    def add(self, key: str, look: bytes) -> None:
        self._hashes[len(self._keys)] = int.from_bytes(look[:_HASH_BYTES])
        self._colours[len(self._keys)] = np.frombuffer(look[_HASH_BYTES:], np.uint8)
        self._keys.append(key)

    def find(self, look: bytes, thumbnail: bytes) -> str | None:
        """Gives the key of the picture of which this one is a copy, if there is one."""
        own_hash = np.uint64(int.from_bytes(look[:_HASH_BYTES]))
        bits = np.bitwise_count(self._hashes[: len(self._keys)] ^ own_hash)
        near = np.flatnonzero(bits <= _MOST_HASH_BITS)
        differences = abs(self._colours[near] - np.frombuffer(look[_HASH_BYTES:], np.uint8)).max(axis=1)
        candidates = near[differences <= _MOST_COLOUR_DIFFERENCE]
        distances = bits[candidates] + differences[differences <= _MOST_COLOUR_DIFFERENCE]
        for place in candidates[distances.argsort(kind="stable")][:_MOST_CANDIDATES].tolist():
            key: str = self._keys[place]
            if is_copy(self._read_thumbnail(key), thumbnail):
                return key
        return None
