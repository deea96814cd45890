"""Recognises an image that was saved again, converted or resized, and tells it from one that only looks similar.

Mean colours on a coarse grid select the candidates, a perceptual hash helps to rank them, and the thumbnails decide.
"""

import io
from collections.abc import Callable
from functools import lru_cache

import imagehash
import numpy as np
from numpy.typing import NDArray
from PIL import Image

_HASH_BYTES = 8
_COLOUR_GRID = (4, 4)
_SIGNATURE_BYTES = _HASH_BYTES + 3 * 4 * 4
_CHANNELS_AT_ONCE = 6
_MAX_CANDIDATES = 12
# Differences are on the scale of 0 to 255.
_MAX_COLOUR_DIFFERENCE = 8
_COMPRESSION_ERROR = 26  # of a cell's brightness, times its side in pixels
_RESIZING_ERROR = 90
_SHARE_OF_CONTRAST = 0.03
_MAX_LOCAL_COLOUR = 12
_LOCAL_CELLS = 32  # along a side
_SMALLEST_CELL = 4  # pixels
_MAX_RESIDUAL = 0.2  # of the images' own contrast
_MAX_CONTRAST_RATIO = 1.05
_MAX_DECODING_NOISE = 3
_LEAST_RANGE = 20
_LARGEST_MARK = 36


def _opened(thumbnail: bytes) -> Image.Image:
    return Image.open(io.BytesIO(thumbnail)).convert("RGB")


@lru_cache(maxsize=2048)  # Sessions show many of the same images.
def perceptual_signature(thumbnail: bytes) -> bytes:
    """Computes a perceptual signature: a few bytes that hardly change when the image is saved again."""
    image = _opened(thumbnail)
    perceptual_hash = np.packbits(imagehash.phash(image).hash).tobytes()
    return perceptual_hash + image.resize(_COLOUR_GRID, Image.Resampling.BILINEAR).tobytes()


def _ycbcr(image: Image.Image, width: int, height: int) -> NDArray[np.float64]:
    """Resizes an image, and returns its luma and chroma as height x width x 3."""
    size = (max(1, width), max(1, height))
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR).convert("YCbCr"), np.float64)


def _common_size(first: Image.Image, second: Image.Image) -> tuple[int, int]:
    return min(first.width, second.width), min(first.height, second.height)


def _agree_in_every_part(first: Image.Image, second: Image.Image) -> bool:
    """Compares two images cell by cell. Over a cell, compression's noise averages out, and a real change stays."""
    width, height = _common_size(first, second)
    cell = max(_SMALLEST_CELL, max(width, height) // _LOCAL_CELLS)
    first_cells, second_cells = (_ycbcr(image, width // cell, height // cell) for image in (first, second))
    brightness, *colours = abs(first_cells - second_cells).max(axis=(0, 1))
    error = _COMPRESSION_ERROR if first.size == second.size else _RESIZING_ERROR
    tolerance = 1 + error / cell + _SHARE_OF_CONTRAST * first_cells[:, :, 0].std()
    return bool(brightness <= tolerance and max(colours) <= _MAX_LOCAL_COLOUR)


def _agree_in_detail(first: Image.Image, second: Image.Image) -> bool:
    """Compares two images' brightness against their own contrast. Fine or faint patterns all average to grey."""
    width, height = _common_size(first, second)
    details = [_ycbcr(image, width // 2, height // 2)[:, :, 0] for image in (first, second)]
    if min(np.ptp(detail) for detail in details) < _LEAST_RANGE:
        return False
    lower_contrast, higher_contrast = sorted(detail.std() for detail in details)
    differences = details[0] - details[1]
    if first.size == second.size:  # Without resizing, neither the contrast nor any small mark can change much.
        has_other_contrast = higher_contrast > _MAX_CONTRAST_RATIO * lower_contrast
        if has_other_contrast or abs(differences).max() > _LARGEST_MARK:
            return False
    return bool(differences.std() < _MAX_RESIDUAL * lower_contrast)


def is_copy(first_thumbnail: bytes, second_thumbnail: bytes) -> bool:
    """Says whether two images differ by no more than compression and resizing explain."""
    first = _opened(first_thumbnail)
    second = _opened(second_thumbnail)
    return _agree_in_every_part(first, second) and _agree_in_detail(first, second)


def is_same_image(first_thumbnail: bytes, second_thumbnail: bytes) -> bool:
    """Says whether a file still holds the same image, allowing for copies and for differences between JPEG decoders."""
    if is_copy(first_thumbnail, second_thumbnail):
        return True
    first = _opened(first_thumbnail)
    second = _opened(second_thumbnail)
    if first.size != second.size:
        return False
    differences = _ycbcr(first, *first.size) - _ycbcr(second, *second.size)
    return _agree_in_every_part(first, second) and bool(differences.std() < _MAX_DECODING_NOISE)


class CopyIndex:
    """An index of images, in which to look up the original of a copy. The caller gives each image a key."""

    def __init__(self, capacity: int, read_thumbnail: Callable[[str], bytes]) -> None:
        """Reserves room for `capacity` images. `read_thumbnail` returns the thumbnail for a key."""
        self._read_thumbnail = read_thumbnail
        self._keys: list[str] = []
        self._hashes = np.zeros(capacity, np.uint64)
        self._colours = np.zeros((capacity, _SIGNATURE_BYTES - _HASH_BYTES), np.int16)

    def add(self, key: str, signature: bytes) -> None:
        self._hashes[len(self._keys)] = int.from_bytes(signature[:_HASH_BYTES])
        self._colours[len(self._keys)] = np.frombuffer(signature[_HASH_BYTES:], np.uint8)
        self._keys.append(key)

    def find(self, signature: bytes, thumbnail: bytes) -> str | None:
        """Returns the key of the image of which this one is a copy, if there is one."""
        colours = np.frombuffer(signature[_HASH_BYTES:], np.uint8)
        near = np.arange(len(self._keys))
        for channel in range(0, len(colours), _CHANNELS_AT_ONCE):  # Most images drop out at the first few.
            part = slice(channel, channel + _CHANNELS_AT_ONCE)
            near = near[abs(self._colours[near, part] - colours[part]).max(axis=1) <= _MAX_COLOUR_DIFFERENCE]
        own_hash = np.uint64(int.from_bytes(signature[:_HASH_BYTES]))
        distances = np.bitwise_count(self._hashes[near] ^ own_hash) + abs(self._colours[near] - colours).sum(axis=1)
        for index in near[distances.argsort(kind="stable")][:_MAX_CANDIDATES].tolist():
            key: str = self._keys[index]
            if is_copy(self._read_thumbnail(key), thumbnail):
                return key
        return None
