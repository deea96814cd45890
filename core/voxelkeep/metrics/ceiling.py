"""The noise ceiling of Allen et al. (2022), and the share of it that a model explains.

Each voxel is z-scored within its session, so its variance is 1. The noise is the variance over an image's repeats,
averaged over the images, and the signal is the rest.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]

# Images are dealt into groups. Leaving out one group at a time gives the intervals.
GROUPS = 32
_T_95 = 2.04  # Student's t for that many groups
# In a session without runs, showings this many trials apart are taken to share no noise.
FAR_APART = 30
FEWEST_IMAGES = 20
_WIDEST_SHARE_MARGIN = 0.25
_LEAST_NOISE = 1e-6


def z_scores(betas: Floats, rows: NDArray[np.bool_]) -> Floats:
    """Z-scores each voxel of `betas` (trials x voxels) over the trials `rows`. A constant voxel becomes NaN."""
    reference = np.ma.masked_invalid(betas[rows]) if np.isnan(betas).any() else betas[rows]
    mean = np.ma.filled(reference.mean(0, dtype=np.float64), np.nan)
    spread = np.ma.filled(reference.std(0, dtype=np.float64), np.nan)
    spread[spread <= 1e-6 * abs(mean)] = np.nan
    return np.asarray((betas - mean.astype(np.float32)) / spread.astype(np.float32))


def independent_showings(images: Sequence[Hashable | None], runs: Sequence[int]) -> list[Hashable | None]:
    """Gives each of a session's trials its image, or None if it may share noise with an earlier showing of that.

    Trials of one run share noise, which would pass for signal. So an image counts once in each run.
    """
    has_runs = len(set(runs)) > 1
    last_counted: dict[Hashable, int] = {}
    counted: list[Hashable | None] = []
    for place, (image, run) in enumerate(zip(images, runs, strict=True)):
        earlier = last_counted.get((image, run))
        if earlier is not None and (has_runs or place - earlier < FAR_APART):
            counted.append(None)
        else:
            last_counted[image, run] = place
            counted.append(image)
    return counted


def ncsnr(single_trial_ceiling: Floats) -> Floats:
    """Gives NSD's "noise ceiling signal-to-noise ratio": the signal's standard deviation over the noise's."""
    signal = single_trial_ceiling.clip(min=0)
    noise = (1 - signal).clip(min=_LEAST_NOISE)
    return np.asarray(np.sqrt(signal / noise))


def ceiling_of_averages(ratio: Floats, showings: Sequence[int]) -> Floats:
    """Gives the ceiling once each image's repeats are averaged, from the ncsnr and how often each image was shown.

    With A images shown three times, B twice and C once, 1/n is (A/3 + B/2 + C) / (A + B + C).
    """
    one_over_n = float(np.mean(1 / np.array(showings)))
    return ratio**2 / (ratio**2 + one_over_n)


class Measured(NamedTuple):
    """A value for each column, and half the width of its 95% interval. Both are NaN where nothing is known."""

    value: Floats
    margin: Floats


def _divide(above: Floats, below: Floats) -> Floats:
    """Divides, and gives NaN where `below` is not positive."""
    return above / np.where(below > 0, below, np.nan)


def _jackknife(value: Floats, without_each_group: Floats) -> Measured:
    spread = without_each_group.std(0) * (GROUPS - 1) ** 0.5
    return Measured(value, _T_95 * spread)


@dataclass(frozen=True)
class Variance:
    """How much variance there is, and how much of it is left unexplained. Both are groups x columns.

    A column is a voxel, a region or a session. What repeats explain is the ceiling, and what a model explains is R².
    """

    left: Floats
    total: Floats

    @staticmethod
    def empty(columns: int) -> "Variance":
        return Variance(np.zeros((GROUPS, columns)), np.zeros((GROUPS, columns)))

    def pooled(self, columns: NDArray[np.bool_] | slice = slice(None)) -> "Variance":
        """Adds some columns up into one. No voxel is first raised to zero, which would turn noise into a ceiling."""
        left = self.left[:, columns].sum(1, keepdims=True, dtype=np.float64)
        total = self.total[:, columns].sum(1, keepdims=True, dtype=np.float64)
        return Variance(left, total)

    def _explained(self) -> Floats:
        return 1 - _divide(self.left.sum(0), self.total.sum(0))

    def _explained_without_each_group(self) -> Floats:
        return 1 - _divide(self.left.sum(0) - self.left, self.total.sum(0) - self.total)

    def explained(self) -> Measured:
        """Gives the explained share of each column's variance. Chance can make it negative."""
        return _jackknife(self._explained(), self._explained_without_each_group())

    def share_of(self, repeats: "Variance") -> Measured:
        """Divides what this explains by the ceiling of `repeats`. It gives NaN where that is too uncertain to tell."""
        ceiling = repeats.explained()
        without_each_group = _divide(self._explained_without_each_group(), repeats._explained_without_each_group())
        share = _jackknife(_divide(self._explained(), ceiling.value), without_each_group)
        is_known = (ceiling.value > ceiling.margin) & (share.margin <= _WIDEST_SHARE_MARGIN)
        return Measured(np.where(is_known, share.value, np.nan), np.where(is_known, share.margin, np.nan))


class Repeats:
    """Measures the noise as the sessions go by. It holds an image's trials only until its last showing."""

    def __init__(self, showings: Counter[Hashable], groups: dict[Hashable, int], voxels: int) -> None:
        """Expects each image as often as `showings` says. `groups` has each image's group."""
        self._showings = showings
        self._groups = groups
        self._held: dict[Hashable, list[Floats]] = {}
        # Each is groups x voxels.
        self._noise = np.zeros((GROUPS, voxels))
        self._repeated_images = np.zeros((GROUPS, voxels))
        self._squares = np.zeros((GROUPS, voxels))
        self._trials = np.zeros((GROUPS, voxels))

    def add(self, scores: Floats, images: Sequence[Hashable | None]) -> None:
        """Takes a session's z-scores (trials x voxels), and each trial's image or None."""
        groups = np.array([self._groups.get(image, -1) for image in images])
        for group in range(GROUPS):
            squares = np.square(scores[groups == group])
            self._squares[group] += np.nansum(squares, 0)
            self._trials[group] += np.isfinite(squares).sum(0)

        for trial, image in zip(scores, images, strict=True):
            if self._showings[image] < 2:
                continue
            held = self._held.setdefault(image, [])
            held.append(trial.astype(np.float16))
            if len(held) == self._showings[image]:
                self._add_image(self._groups[image], np.array(self._held.pop(image), np.float32))

    def _add_image(self, group: int, trials: Floats) -> None:
        """Adds the unbiased variance of one image's trials (repeats x voxels), for each voxel that has two of them."""
        is_present = np.isfinite(trials)
        counts = is_present.sum(0, dtype=np.float32)
        values = np.where(is_present, trials, 0)
        deviations = (values - values.sum(0) / counts.clip(min=1)) * is_present
        self._noise[group] += np.square(deviations).sum(0) / (counts - 1).clip(min=1)
        self._repeated_images[group] += counts > 1

    def variance(self) -> Variance:
        """Gives the noise, out of a variance of 1 for each repeated image.

        Other images would have been z-scored by another spread. So that the intervals allow for it, a group's total
        follows how much its own trials vary. The sum over the groups stays as it is.
        """
        part_of_squares = _divide(self._squares, self._squares.sum(0))
        part_of_trials = _divide(self._trials, self._trials.sum(0))
        excess = np.nan_to_num(part_of_squares - part_of_trials)
        return Variance(self._noise, self._repeated_images + excess * self._repeated_images.sum(0))
