"""Recognises trial orders in which the images are confounded with time, or with their place in the run.

Noise is not independent of time. It has rhythms, and it follows a similar course in every run, starting with the
scanner's transient. Where similar images follow the same pattern, that noise cannot be told from a response to them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxelkeep.qc.results import Problem

Integers = NDArray[np.int64]
Floats = NDArray[np.float32]

_OPENING_TRIALS = 3  # They share the run's initial transient, and so count as one place.
_NEAR_LAGS = 5
_MIN_PAIRS = 20
_MIN_CYCLES = 3
_MIN_Z = 6.0  # It is high, because every lag is tried and the similarities are skewed.
_MIN_EXCESS = 0.25  # in standard deviations of the similarity of two images
_SHARE_OF_NEIGHBOURS = 0.8


def _places(runs: Integers) -> tuple[Integers, Integers]:
    """Counts each trial's place from the start of its run, and from the end."""
    from_start, from_end = np.zeros((2, len(runs)), np.int64)
    for run in np.unique(runs):
        rows = np.flatnonzero(runs == run)
        from_start[rows] = np.arange(len(rows))
        from_end[rows] = np.arange(len(rows))[::-1]
    return from_start, from_end


def place_codes(runs: Integers) -> Integers:
    """Gives each trial's place as 2 x trials: counted from the start of its run and, below zero, from the end."""
    from_start, from_end = _places(runs)
    return np.stack([from_start.clip(min=_OPENING_TRIALS - 1), -1 - from_end])


def at_same_place(runs: Integers) -> NDArray[np.bool_]:
    """Marks, as trials x trials, the pairs that are at the same place in different runs."""
    from_start, from_end = place_codes(runs)
    is_same_place = (from_start[:, None] == from_start) | (from_end[:, None] == from_end)
    return np.asarray(is_same_place & (runs[:, None] != runs))


def lag_classes(runs: Integers) -> Integers:
    """Classes the pairs of trials, as trials x trials, by how far apart their places are, within or between runs."""
    from_start, _ = _places(runs)
    return np.asarray(2 * abs(from_start[:, None] - from_start) + (runs[:, None] != runs))


class _Pairs(NamedTuple):
    """Pairs of trials that showed different images."""

    excess: Floats  # the similarity of the images, z-scored over all pairs
    images: Integers  # a number for the two images
    lags: Integers
    is_at_same_place: NDArray[np.bool_]

    def are_alike(self, chosen: NDArray[np.bool_], least_excess: float) -> bool:
        """Tests the mean excess of some pairs. Two images that meet in every run are still only one observation."""
        if chosen.sum() < _MIN_PAIRS:
            return False
        _, counts = np.unique(self.images[chosen], return_counts=True)
        standard_error = np.linalg.norm(counts) / counts.sum()
        return bool(self.excess[chosen].mean() > max(least_excess, _MIN_Z * standard_error))


def _pairs(images: Integers, features: Floats, runs: Integers) -> _Pairs:
    trials = np.flatnonzero(images >= 0)
    centred = features - features.mean(0)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True) + 1e-20
    first, second = np.nonzero(np.triu(images[trials, None] != images[trials]))
    cosines = (centred @ centred.T)[first, second]
    first, second = trials[first], trials[second]
    places, _ = _places(runs)
    lower, higher = np.sort([images[first], images[second]], axis=0)
    return _Pairs(
        excess=(cosines - cosines.mean()) / (cosines.std() + 1e-6),
        images=lower * (images.max() + 1) + higher,
        lags=second - first,
        is_at_same_place=(places[first] == places[second]) & (runs[first] != runs[second]),
    )


def _peaks(excess_by_lag: NDArray[np.float64], least_excess: float, longest: int) -> Iterator[int]:
    """Yields the lags at which the images are alike again, after a shorter lag at which they were not."""
    for lag in range(2, longest + 1):
        if excess_by_lag[lag] > max(least_excess, 2 * excess_by_lag[1:lag].min()):
            yield lag


def find_confound(images: Integers, features: Floats, runs: Integers) -> Problem | None:
    """Looks in a session's table for similar images that come in a fixed cycle, or at the same places of every run.

    Args:
        images: A number for each trial's image, or -1 for a trial that is left out.
        features: A row for each trial that is not left out.
        runs: Each trial's run.
    """
    if len(np.unique(images[images >= 0])) < 2:
        return None
    pairs = _pairs(images, features, runs)
    counts = np.bincount(pairs.lags, minlength=len(runs))
    excess_by_lag = np.bincount(pairs.lags, pairs.excess, minlength=len(runs)) / counts.clip(min=1)
    # Blocks in random order make some lags alike by chance, but far less so than the neighbours within a block.
    least_excess = max(_MIN_EXCESS, _SHARE_OF_NEIGHBOURS * excess_by_lag[: 1 + _NEAR_LAGS].max())

    for lag in _peaks(excess_by_lag, least_excess, len(runs) // _MIN_CYCLES):
        could_be_clear = excess_by_lag[lag] * counts[lag] ** 0.5 > _MIN_Z
        if could_be_clear and pairs.are_alike(pairs.lags == lag, least_excess):
            return Problem("confounded_design", {"confound": "cycle", "period": lag})
    if pairs.are_alike(pairs.is_at_same_place, least_excess):
        return Problem("confounded_design", {"confound": "place"})
    return None
