"""Finds the images that are edits of each other: cropped, mirrored, recoloured or made grey.

An image's descriptor is the coarse pattern of its centre, which every crop retains. A new image is cut in many ways,
and a hash table gives the descriptors that resemble one of those views. Each candidate is then aligned with the image,
and the two must agree in detail. Start at `find_edits`, at the end.
"""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.cluster.hierarchy import DisjointSet

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]

# Studies store descriptors, so these three must not change.
_SIDE = 64  # pixels, to which every image is resized
_MARGIN = 0.15  # of a side, around the centre
_FREQUENCIES = 7  # along a side
_COEFFICIENTS = _FREQUENCIES**2 - 1

# Finding candidates
_CROPS = (0.0, 0.07, 0.14)  # of a side, at each edge
_DIRECTIONS = 64
_HASHED = 4  # of a pattern's strongest directions make a hash
_INDEXED = 7  # of them give the hashes under which a descriptor is filed
_PROBED = 5  # and so many give those under which a view is looked up
_MAX_BUCKET = 12
_ALIKE_PLANES = 0.97
_MIN_SIMILARITY = 0.75
_MAX_FAILURES = 3

# Deciding. The thresholds were chosen on the photographs of `tests/benchmarks/grouping.py`.
_SAMPLES = 32  # along a side
_MIN_ALIGNED = 0.85  # the agreement below which an alignment is given up
_MIN_AGREEMENT = 0.97
_MIN_WITH_COLOURS = 0.87  # if the colours agree too. It is low because brightening clips the channels
_MIN_DETAILED = 0.95
_MIN_CHROMA = 0.93
_MIN_FLAT = 0.985
_MIN_FLAT_CHROMA = 0.995
_GREY = 2.0  # the chroma that compression may leave in a grey image, on the scale of 0 to 255
_MIN_CONTRAST = 1.5
_MAX_COHERENCE = 0.97
_FLAT_SLOPE = 0.1  # of the mean slope
_FLAT_SHARE = 0.3  # of the image
_MIN_MOVE = _SIDE // 4  # pixels
_MOVED = -0.46  # an autocorrelation
_MIN_BANDWIDTH = 30  # frequencies
_MAX_PLAIN_GROUP = 16

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_OPPONENT = np.exp(2j * np.pi * np.arange(3) / 3).astype(np.complex64)


class _Pixels(NamedTuple):
    """An image at the common size."""

    planes: Floats  # 2 x side x side: luma, which grey retains, and lightness, which a change of hue retains
    colours: NDArray[np.uint8]  # side x side x 3


def _pixels(thumbnail: bytes) -> _Pixels:
    try:
        with Image.open(io.BytesIO(thumbnail)) as image:
            image.draft("RGB", (_SIDE * 3 // 2, _SIDE * 3 // 2))
            colours = np.asarray(image.convert("RGB").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))
    except OSError:  # A damaged thumbnail counts as blank, and so matches nothing.
        colours = np.zeros((_SIDE, _SIDE, 3), np.uint8)
    values = colours.astype(np.float32)
    red, green, blue = values.transpose(2, 0, 1)
    highest = np.maximum(np.maximum(red, green), blue)
    lowest = np.minimum(np.minimum(red, green), blue)
    return _Pixels(np.stack([values @ _LUMA, (highest + lowest) / 2]), colours)


def _positions(start: float, end: float, count: int = _SAMPLES) -> Floats:
    """Gives the centres of `count` equal cells between two edges, all as fractions of a side."""
    return (np.arange(0.5, count, dtype=np.float32) * ((end - start) / count) + start).astype(np.float32)


_PIXEL_POSITIONS = _positions(0, 1, _SIDE)


def _sampler(start: float, end: float, count: int = _SAMPLES) -> Floats:
    """Makes the matrix that resamples one axis between two edges, with a Gaussian against aliasing."""
    sigma = 0.7 * abs(float(end - start)) / count
    distances = (_positions(start, end, count)[:, None] - _PIXEL_POSITIONS) / sigma
    weights: Floats = np.exp(-np.minimum(distances**2 / 2, 30))
    weights /= weights.sum(axis=1, keepdims=True)
    return weights


def _unit(vectors: Floats) -> Floats:
    lengths = np.sqrt(np.einsum("...i,...i", vectors, vectors))
    units: Floats = vectors / (lengths[..., None] + 1e-6)
    return units


# Descriptors


class _Views(NamedTuple):
    """The places where another image's centre may lie in this one. The first is this one's own centre."""

    windows: Floats  # views x (top, bottom, left, right). Left and right are swapped in a mirrored view
    transform: Floats  # the cosine transform of each span that an axis may have
    cells: Integers  # views x coefficients: the indices into the transformed image
    weights: Floats  # views x coefficients


@cache
def _views() -> _Views:
    crops = list(product(_CROPS, repeat=2))
    in_original = [(low + _MARGIN * (1 - low - high), 1 - high - _MARGIN * (1 - low - high)) for low, high in crops]
    in_crop = [((_MARGIN - low) / (1 - low - high), (1 - _MARGIN - low) / (1 - low - high)) for low, high in crops]
    spans = in_original + in_crop
    pairs = list(product(range(len(crops)), repeat=2))
    pairs += [(rows + len(crops), columns + len(crops)) for rows, columns in pairs[1:]]

    cosines = np.cos(np.pi * np.arange(_FREQUENCIES)[:, None] * _positions(0, 1))
    transform = np.vstack([cosines @ _sampler(*span) for span in spans])
    vertical, horizontal = np.indices((_FREQUENCIES, _FREQUENCIES)).reshape(2, -1)[:, 1:]
    cells = [
        (rows * _FREQUENCIES + vertical) * len(transform) + cols * _FREQUENCIES + horizontal for rows, cols in pairs
    ]
    # This evens out the spectrum of a photograph, which falls with frequency and is strongest along the axes.
    whitening = np.hypot(vertical, horizontal) * np.where(vertical * horizontal, 1, 0.5)
    weights = np.repeat([whitening, whitening * (-1) ** horizontal], len(pairs), axis=0)
    windows = np.array([(*spans[rows], *spans[columns]) for rows, columns in pairs], np.float32)
    windows = np.vstack([windows, windows[:, [0, 1, 3, 2]]])
    return _Views(windows, transform.astype(np.float32), np.array(cells * 2), weights.astype(np.float32))


def _patterns(plane: Floats, views: slice = slice(None)) -> Floats:
    """Gives the coarse pattern of each view of a plane, as unit vectors."""
    _, transform, cells, weights = _views()
    transformed = transform @ (plane - plane.mean()) @ transform.T
    return _unit(transformed.take(cells[views]) * weights[views])


def _descriptor(pixels: _Pixels) -> bytes:
    centres = np.vstack([_patterns(plane, slice(1)) for plane in pixels.planes])
    return np.round(127 * centres).astype(np.int8).tobytes()


def describe(thumbnail: bytes) -> bytes:
    """Computes the descriptor by which an image's edits find it."""
    return _descriptor(_pixels(thumbnail))


# Candidates


@cache
def _directions() -> Floats:
    random = np.random.default_rng(0)
    orthonormal, _ = np.linalg.qr(random.normal(size=(_DIRECTIONS, _COEFFICIENTS)))
    return _unit(orthonormal.astype(np.float32)).T.copy()


def _hashes(patterns: Floats, strongest: int) -> Integers:
    """Hashes each pattern by the signed directions in which it is strongest, in every combination of those."""
    projections = patterns @ _directions()
    labels = 2 * np.arange(_DIRECTIONS, dtype=np.int32) + (projections > 0)
    # With the label in the lowest bits of the magnitude, a plain sort ranks both. That is faster than `argsort`.
    ranked = np.sort(abs(projections).view(np.int32) & -2 * _DIRECTIONS | labels)
    chosen = np.sort(ranked[:, -strongest:] % (2 * _DIRECTIONS))
    hashes: Integers = chosen @ _place_values(strongest)
    return hashes


@cache
def _place_values(strongest: int) -> Integers:
    subsets = list(combinations(range(strongest), _HASHED))
    values = np.zeros((strongest, len(subsets)), np.int64)
    for column, subset in enumerate(subsets):
        values[list(subset), column] = (2 * _DIRECTIONS) ** np.arange(_HASHED)
    return values


class _Candidate(NamedTuple):
    image: int  # its place in the index
    plane: int
    window: Floats  # where its centre seems to lie in the image that was looked up


class _Index:
    """Descriptors under locality-sensitive hashes. A look-up reads a bounded number of them, however many there are."""

    def __init__(self, descriptors: Sequence[bytes]) -> None:
        stored = np.frombuffer(b"".join(descriptors), np.int8).reshape(-1, _COEFFICIENTS)
        self._patterns = _unit(stored.astype(np.float32))  # two rows for each image
        self._has_two = np.einsum("ij,ij->i", self._patterns[::2], self._patterns[1::2]) < _ALIKE_PLANES
        is_filed = np.count_nonzero(stored, axis=1) > 0
        is_filed[1::2] &= self._has_two
        rows = np.flatnonzero(is_filed)
        # Each entry has a hash in its upper half, and a row in its lower.
        self._entries = np.sort(_hashes(self._patterns[rows], _INDEXED) << 32 | rows[:, None], axis=None)

    def _look_up(self, patterns: Floats) -> tuple[Integers, Integers]:
        """Gives the pairs of a view and a row that share a hash."""
        all_hashes = _hashes(patterns, _PROBED)
        hashes, firsts = np.unique(all_hashes, return_index=True)
        views = firsts // all_hashes.shape[1]
        starts = self._entries.searchsorted(hashes << 32)
        ends = self._entries.searchsorted((hashes + 1) << 32)
        sizes = np.minimum(ends - starts, _MAX_BUCKET)
        places = np.arange(sizes.sum()) + np.repeat(starts + sizes - sizes.cumsum(), sizes)
        return np.repeat(views, sizes), self._entries[places] & 0xFFFFFFFF

    def candidates(self, image: int, planes: Floats) -> Iterator[_Candidate]:
        """Yields the other images that resemble a view of this one, the most similar first."""
        patterns = np.vstack([_patterns(plane) for plane in planes[: 1 + self._has_two[image]]])
        views, rows = self._look_up(patterns)
        similarities = np.einsum("ij,ij->i", patterns[views], self._patterns[rows])
        rows = np.unique(rows[(similarities > _MIN_SIMILARITY - 0.15) & (rows // 2 != image)])
        # The view that shared a hash is seldom the best one.
        table = self._patterns[rows] @ patterns.T
        best = table.max(axis=1)
        windows = _views().windows
        seen = set()
        for place in np.argsort(-best)[: np.count_nonzero(best > _MIN_SIMILARITY)]:
            other, other_plane = divmod(int(rows[place]), 2)
            plane, view = divmod(int(table[place].argmax()), len(windows))
            if other not in seen:
                seen.add(other)
                yield _Candidate(other, max(plane, other_plane), windows[view])


# Deciding


def _cut(plane: Floats, window: Floats, count: int = _SAMPLES) -> Floats:
    top, bottom, left, right = window.tolist()
    return _sampler(top, bottom, count) @ plane @ _sampler(left, right, count).T


def _slopes(samples: Floats) -> Floats:
    """Gives the vertical and the horizontal gradient, without the border."""
    return np.array(
        [samples[2:, 1:-1] - samples[:-2, 1:-1], samples[1:-1, 2:] - samples[1:-1, :-2]], np.float32
    ) / np.float32(2)


def _agreement(first: Floats, second: Floats) -> float:
    """Correlates two images' gradients. Unlike their brightness, those do not agree just because both have a sky."""
    return float(_unit(_slopes(first).ravel()) @ _unit(_slopes(second).ravel()))


def _improved(plane: Floats, window: Floats, target: Floats) -> Floats:
    """Moves a window's edges by one Gauss-Newton step, so that it fits `target` up to brightness and contrast."""
    count = len(target)
    samples = _cut(plane, window, count)
    down, across = _slopes(samples)
    ramp = _positions(0, 1, count)[1:-1]
    by_edge = [down * (1 - ramp[:, None]), down * ramp[:, None], across * (1 - ramp), across * ramp]
    design = np.stack([samples[1:-1, 1:-1], *by_edge]).reshape(5, -1).astype(np.float64)
    design -= design.mean(axis=1, keepdims=True)
    gain, *moves = np.linalg.solve(design @ design.T + 1e-3 * np.eye(5), design @ target[1:-1, 1:-1].ravel())
    cell_sizes = np.repeat(window[1::2] - window[::2], 2) / count
    moved: Floats = window + np.clip(np.array(moves) / max(gain, 1e-3), -1, 1) * cell_sizes
    return moved


def _overlap(window: Floats) -> tuple[Floats, Floats]:
    """Gives all that two images share, as a window in each. `window` is where the second's centre is in the first."""
    edges = window.reshape(2, 2)
    scale = (edges[:, 1:] - edges[:, :1]) / (1 - 2 * _MARGIN)
    offset = edges[:, :1] - _MARGIN * scale
    in_first = np.clip(offset + scale * np.array([0, 1]), 0, 1)
    return in_first.ravel(), ((in_first - offset) / scale).ravel()


def _is_stripes(samples: Floats) -> bool:
    """Says whether an image is blank or varies along one direction only. All such gratings are crops of each other."""
    slopes = _slopes(samples).reshape(2, -1)
    weaker, stronger = np.linalg.eigvalsh(slopes @ slopes.T)
    return bool(samples.std() < _MIN_CONTRAST or stronger - weaker > _MAX_COHERENCE * (stronger + weaker))


def _is_flat(pixels: _Pixels) -> bool:
    """Says whether much of an image is of even brightness, as in a digit, an icon or an object on a background."""
    steepness = np.hypot(*_slopes(pixels.planes[0]))
    return bool(np.mean(steepness < _FLAT_SLOPE * steepness.mean()) > _FLAT_SHARE)


def _is_detailed(samples: Floats) -> bool:
    """Says whether an image's gradients are spread over many frequencies, as a photograph's are."""
    power = (abs(np.fft.fft2(_slopes(samples).astype(np.float64))) ** 2).sum(axis=0)
    return bool(power.sum() ** 2 > _MIN_BANDWIDTH * (power**2).sum())


def _is_moved(first: _Pixels, second: _Pixels) -> bool:
    """Says whether two images differ only in how far to the side one shape lies.

    Their difference is then the shape beside its negative, which has an autocorrelation of -0.5 at that distance.
    """
    difference = _slopes(first.planes[0] - second.planes[0])
    power = abs(np.fft.rfft(difference, 2 * _SIDE)) ** 2
    autocovariance = np.fft.irfft(power.sum(axis=(0, 1)))
    return bool(autocovariance[_MIN_MOVE:_SIDE].min() < _MOVED * autocovariance[0])


def _chroma(pixels: _Pixels, window: Floats) -> NDArray[np.complex64]:
    """Gives each place's colour as a complex number, whose angle is its hue."""
    channels = _cut(pixels.colours.transpose(2, 0, 1).astype(np.float32), window)
    return (_OPPONENT @ channels.reshape(3, -1)).astype(np.complex64)


def _colour_agreement(first: NDArray[np.complex64], second: NDArray[np.complex64]) -> float | None:
    """Correlates two images' colours after the best rotation or reflection of the hues. None if either is grey."""
    lengths = np.linalg.norm([first, second], axis=1)
    if lengths.min() < _GREY * _SAMPLES:
        return None
    return float(max(abs(first @ second), abs(first @ second.conj())) / lengths.prod())


def _align(plane: Floats, window: Floats, other: Floats) -> Floats | None:
    """Finds where the centre of `other` lies in a plane, from coarse to fine. None if it does not fit near `window`."""
    for count in (_SAMPLES // 2, _SAMPLES):
        target = _cut(other, _views().windows[0], count)
        if _is_stripes(target):
            return None
        window = _improved(plane, window, target)
        window = _improved(plane, window, target)
        if _agreement(_cut(plane, window, count), target) < _MIN_ALIGNED:
            return None
    return window


def _is_edit(first: _Pixels, second: _Pixels, candidate: _Candidate, group_size: int) -> bool:
    """Aligns two images, and compares them. The less that they show, the more closely they must agree."""
    window = _align(first.planes[candidate.plane], candidate.window, second.planes[candidate.plane])
    if window is None:
        return False
    own_window, other_window = _overlap(window)
    pairs = zip(_cut(first.planes, own_window), _cut(second.planes, other_window), strict=True)
    own, other = max(pairs, key=lambda pair: _agreement(*pair))
    agreement = _agreement(own, other)
    if agreement < _MIN_WITH_COLOURS:
        return False

    is_flat = _is_flat(first) and _is_flat(second)
    is_detailed = not is_flat and _is_detailed(own) and _is_detailed(other)
    if not is_detailed and group_size > _MAX_PLAIN_GROUP:
        return False
    colours = _colour_agreement(_chroma(first, own_window), _chroma(second, other_window))
    is_mirrored = window[2] > window[3]
    if is_flat and is_mirrored and _is_moved(first, second):  # A symmetric shape at two places is a design.
        return False
    if is_flat:  # The same icon in another colour is another stimulus, unless its background changed likewise.
        return agreement >= _MIN_FLAT and (colours is None or colours >= _MIN_FLAT_CHROMA)
    if colours is not None and colours >= _MIN_CHROMA:
        return True
    return agreement >= (_MIN_DETAILED if is_detailed else _MIN_AGREEMENT)


def find_edits(
    descriptors: Mapping[str, bytes],
    new: Sequence[str],
    read_thumbnail: Callable[[str], bytes],
    groups: DisjointSet,
) -> None:
    """Merges, in `groups`, each `new` image with its edits. Both other collections have every image, under its key.

    Plain images form small groups at most. Where many of them match, they are alike by design.
    """
    if not new:
        return
    keys = list(descriptors)
    places = {key: place for place, key in enumerate(keys)}
    index = _Index(list(descriptors.values()))

    @lru_cache(maxsize=1024)
    def read_pixels(key: str) -> _Pixels:
        return _pixels(read_thumbnail(key))

    for key in new:
        pixels = read_pixels(key)
        failures = 0
        for candidate in index.candidates(places[key], pixels.planes):
            other = keys[candidate.image]
            if groups.connected(key, other):
                continue
            group_size = groups.subset_size(key) + groups.subset_size(other)
            if _is_edit(pixels, read_pixels(other), candidate, group_size):
                groups.merge(key, other)
                continue
            failures += 1
            if failures == _MAX_FAILURES:
                break
