"""The noise ceiling of Allen et al. (2022), and the share of it that a model explains. Start at `noise_ceiling`."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from voxelkeep.errors import InputError
from voxelkeep.metrics.input_checks import copied_rows, real_array
from voxelkeep.metrics.scores import Estimate
from voxelkeep.results import Record, Result

Floats = NDArray[np.floating]

GROUPS = 32  # The images are divided into so many groups, and the jackknife leaves out one group at a time.
MIN_IMAGES = 20
# In a session without runs, presentations this many trials apart are taken to share no noise.
_INDEPENDENT_LAG = 30
_MAX_SHARE_MARGIN = 0.25
_MIN_NOISE = 1e-6


def z_scores(betas: Floats, rows: NDArray[np.bool_]) -> Floats:
    """Z-scores each voxel of `betas` (trials x voxels) over the trials `rows`. Others, and constant voxels, are NaN."""
    if not rows.any():
        return np.full_like(betas, np.nan)
    reference = np.ma.masked_invalid(betas[rows]) if np.isnan(betas).any() else betas[rows]
    mean = np.ma.filled(reference.mean(0, dtype=np.float64), np.nan)
    std = np.ma.filled(reference.std(0, dtype=np.float64), np.nan)
    std[std <= 1e-6 * abs(mean)] = np.nan
    scores: Floats = np.asarray((betas - mean.astype(np.float32)) / std.astype(np.float32))
    scores[~rows] = np.nan
    return scores


def _once_at_each_place(images: list[Hashable | None], runs: Sequence[Hashable]) -> list[Hashable | None]:
    """Drops the repeats at a place in the run where their image was shown before, if most repeats are like that."""
    lengths: Counter[Hashable] = Counter()
    firsts: dict[tuple[Hashable, int], int] = {}
    for trial, (image, run) in enumerate(zip(images, runs, strict=True)):
        lengths[run] += 1
        if image is not None:
            firsts.setdefault((image, lengths[run]), trial)
    presentations = count_presentations([images])
    repeats = presentations.total() - len(presentations)
    if 2 * (presentations.total() - len(firsts)) <= repeats:
        return images
    kept = set(firsts.values())
    return [image if trial in kept else None for trial, image in enumerate(images)]


def independent_presentations(images: Sequence[Hashable | None], runs: Sequence[Hashable]) -> list[Hashable | None]:
    """Returns the image of each trial of a session, or None if it may share noise with an earlier presentation.

    Trials of one run share noise, which would pass for signal. So an image counts only once in each run. Noise also
    takes a similar course in every run, so if the runs have a fixed order, an image counts only once at each place.
    """
    has_runs = len(set(runs)) > 1
    last_counted: dict[Hashable, int] = {}
    counted: list[Hashable | None] = []
    for trial, (image, run) in enumerate(zip(images, runs, strict=True)):
        earlier = last_counted.get((image, run))
        if earlier is not None and (has_runs or trial - earlier < _INDEPENDENT_LAG):
            counted.append(None)
        else:
            last_counted[image, run] = trial
            counted.append(image)
    return _once_at_each_place(counted, runs)


def count_presentations(sessions: Iterable[Sequence[Hashable | None]]) -> Counter[Hashable]:
    return Counter(image for images in sessions for image in images if image is not None)


def ncsnr(single_trial_ceiling: Floats) -> Floats:
    """Returns NSD's "noise ceiling signal-to-noise ratio": the signal's standard deviation over the noise's."""
    signal = single_trial_ceiling.clip(min=0)
    noise = (1 - signal).clip(min=_MIN_NOISE)
    return np.asarray(np.sqrt(signal / noise))


def ceiling_of_averages(ratio: Floats, presentations: ArrayLike) -> Floats:
    """Returns the ceiling once each image's repeats are averaged, from the ncsnr and how often each image was shown."""
    one_over_n = float(np.mean(1 / np.asarray(presentations)))
    return ratio**2 / (ratio**2 + one_over_n)


class Measured(NamedTuple):
    """A value for each column, and half the width of its 95% interval. Both are NaN where nothing is known."""

    value: Floats
    margin: Floats

    def as_estimate(self, lowest: float = -np.inf, highest: float = np.inf) -> Estimate | None:
        """Turns a single column into an estimate within bounds."""
        value = float(self.value[0])
        margin = float(self.margin[0])
        if np.isnan(value + margin):
            return None
        low, value, high = np.clip([value - margin, value, value + margin], lowest, highest).tolist()
        return Estimate(value=value, low=low, high=high)


def _divide(numerator: Floats, denominator: Floats) -> Floats:
    return numerator / np.where(denominator > 0, denominator, np.nan)


def _jackknife(value: Floats, without_each_group: Floats) -> Measured:
    standard_error = without_each_group.std(0) * (GROUPS - 1) ** 0.5
    return Measured(value, float(scipy.special.stdtrit(GROUPS - 1, 0.975)) * standard_error)


@dataclass(frozen=True)
class Variance:
    """Sums of the variance that is left unexplained, and of the total. Both are groups of images x columns.

    A column is a voxel, a region or a session. What repeats explain is the ceiling, and what a model explains is R².
    """

    left: Floats
    total: Floats

    @staticmethod
    def empty(columns: int) -> "Variance":
        return Variance(np.zeros((GROUPS, columns)), np.zeros((GROUPS, columns)))

    def pooled(self, columns: NDArray[np.bool_] | slice = slice(None)) -> "Variance":
        """Adds some columns up into one. No voxel is first clipped at zero, which would turn noise into a ceiling."""
        left = self.left[:, columns].sum(1, keepdims=True, dtype=np.float64)
        total = self.total[:, columns].sum(1, keepdims=True, dtype=np.float64)
        return Variance(left, total)

    def _explained(self) -> Floats:
        return 1 - _divide(self.left.sum(0), self.total.sum(0))

    def _explained_without_each_group(self) -> Floats:
        return 1 - _divide(self.left.sum(0) - self.left, self.total.sum(0) - self.total)

    def explained(self) -> Measured:
        """Returns the explained fraction of each column's variance. Chance can make it negative."""
        return _jackknife(self._explained(), self._explained_without_each_group())

    def share_of(self, repeats: "Variance") -> Measured:
        """Divides what this explains by the ceiling of `repeats`. The share is NaN where it is too uncertain."""
        ceiling = repeats.explained()
        without_each_group = _divide(self._explained_without_each_group(), repeats._explained_without_each_group())
        share = _jackknife(_divide(self._explained(), ceiling.value), without_each_group)
        is_known = (ceiling.value > ceiling.margin) & (share.margin <= _MAX_SHARE_MARGIN)
        return Measured(np.where(is_known, share.value, np.nan), np.where(is_known, share.margin, np.nan))


def _squared_differences(trials: Floats) -> tuple[Floats, Floats]:
    """Sums the squared differences over all pairs of `trials` (repeats x voxels), and counts each voxel's trials."""
    is_present = np.isfinite(trials)
    counts = is_present.sum(0, dtype=np.float32)
    values = np.where(is_present, trials, 0)
    deviations = (values - values.sum(0) / counts.clip(min=1)) * is_present
    return counts * np.square(deviations).sum(0), counts


class RepeatNoise:
    """Sums the variance over repeats, session by session. It holds an image's trials until its last presentation."""

    def __init__(self, presentations: Counter[Hashable], groups: Mapping[Hashable, int], voxels: int) -> None:
        self._presentations = presentations
        self._groups = groups
        self._held: dict[Hashable, list[tuple[int, Floats]]] = {}  # each trial with the index of its session
        self._session_sizes: list[int] = []
        # Each is groups x voxels.
        self._noise = np.zeros((GROUPS, voxels))
        self._repeated_images = np.zeros((GROUPS, voxels))
        self._squares = np.zeros((GROUPS, voxels))
        self._trials = np.zeros((GROUPS, voxels))

    def add(self, scores: Floats, images: Sequence[Hashable | None]) -> None:
        """Takes a session's z-scores (trials x voxels), and each trial's image or None."""
        session = len(self._session_sizes)
        self._session_sizes.append(int(np.isfinite(scores).any(1).sum()))
        groups = np.array([self._groups.get(image, -1) for image in images])
        for group in range(GROUPS):
            squares = np.square(scores[groups == group])
            self._squares[group] += np.nansum(squares, 0)
            self._trials[group] += np.isfinite(squares).sum(0)

        for trial, image in zip(scores, images, strict=True):
            if self._presentations[image] < 2:
                continue
            held = self._held.setdefault(image, [])
            held.append((session, trial))
            if len(held) == self._presentations[image]:
                sessions, trials = zip(*self._held.pop(image), strict=True)
                self._add_image(self._groups[image], np.array(trials, np.float32), np.array(sessions))
        # The trials that wait for a later session must not keep all of `scores` in memory.
        for image in self._held.keys() & set(images):
            self._held[image] = [(at, trial.astype(np.float16, copy=False)) for at, trial in self._held[image]]

    def _add_image(self, group: int, trials: Floats, sessions: NDArray[np.int64]) -> None:
        """Adds the unbiased variance of one image's trials (repeats x voxels), for each voxel that has two of them.

        Z-scoring N trials makes any two of them differ by N / (N - 1) times too much. That is undone for pairs from
        one session, which gives NSD's figure there. Pairs from different sessions need no correction.
        """
        differences, counts = _squared_differences(trials)
        for session in set(sessions.tolist()):
            if len(own := trials[sessions == session]) > 1:
                differences -= _squared_differences(own)[0] / max(1, self._session_sizes[session])
        self._noise[group] += differences / (counts * (counts - 1)).clip(min=1)
        self._repeated_images[group] += counts > 1

    def variance(self) -> Variance:
        """Returns the noise, out of a total variance of 1 for each repeated image.

        Another sample of images would have been z-scored by another standard deviation. To let the jackknife see that,
        each group's total follows the variance of its own trials. The sum over the groups is unchanged.
        """
        part_of_squares = _divide(self._squares, self._squares.sum(0))
        part_of_trials = _divide(self._trials, self._trials.sum(0))
        excess = np.nan_to_num(part_of_squares - part_of_trials)
        return Variance(self._noise, self._repeated_images + excess * self._repeated_images.sum(0))


@dataclass(frozen=True, repr=False)
class NoiseCeiling(Result):
    """The fraction of the variance that the image decides, and so the most that a model can explain.

    Each array has a value for each voxel, which is NaN for a voxel that is constant or has no data.
    """

    overall: Estimate | None  # for single trials in the average voxel. None if no voxel varies
    repeated_images: int
    ceiling: Floats  # for single trials
    margin: Floats  # half the width of the 95% interval of `ceiling`
    ncsnr: Floats
    averaged_ceiling: Floats  # with each image's repeats averaged

    @staticmethod
    def of(noise: Variance, presentations: NDArray[np.int64]) -> "NoiseCeiling":
        """Derives the ceiling from each voxel's noise, and from how often each image was shown."""
        signal, margin = noise.explained()
        ratio = ncsnr(signal)
        return NoiseCeiling(
            overall=noise.pooled().explained().as_estimate(lowest=0, highest=1),
            repeated_images=int((presentations > 1).sum()),
            ceiling=signal.clip(min=0),
            margin=margin,
            ncsnr=ratio,
            averaged_ceiling=ceiling_of_averages(ratio, presentations),
        )

    def _brief(self) -> str:
        overall = f"{self.overall.value:.1%}" if self.overall else "unknown"
        return f"{overall} in {len(self.ceiling):,} voxels, from {self.repeated_images:,} repeated images"

    def _records(self) -> list[Record]:
        names = ("ceiling", "margin", "ncsnr", "averaged_ceiling")
        voxels = zip(self.ceiling, self.margin, self.ncsnr, self.averaged_ceiling, strict=True)
        return [dict(zip(names, voxel, strict=True)) for voxel in voxels]


def _checked_labels(values: Any, name: str, trials: int) -> list[Hashable | None]:
    """Returns a label for each trial, with None in place of NaN."""
    labels = np.asarray(values, dtype=object)
    if labels.shape != (trials,) or not all(isinstance(label, Hashable) for label in labels):
        raise InputError(
            "invalid_shape",
            f"{name} must have a number or a name for each of the {trials:,} trials, but its shape is {labels.shape}.",
        )
    return [None if isinstance(label, float | np.floating) and np.isnan(label) else label for label in labels]


def noise_ceiling(
    betas: ArrayLike, images: ArrayLike, runs: ArrayLike | None = None, sessions: ArrayLike | None = None
) -> NoiseCeiling:
    """Estimates from repeated images how much of each voxel's variance any model could explain.

    Each voxel is z-scored within its session. The noise is the unbiased variance over an image's repeats, averaged
    over the images, and the signal is max(0, 1 - noise). Then

        ncsnr = √(signal / noise)        ceiling = ncsnr² / (ncsnr² + 1/n)

    For single trials n is 1. With repeats averaged, and A images shown three times, B twice and C once, 1/n is
    (A/3 + B/2 + C) / (A + B + C). The overall ceiling averages the voxels before the signal is clipped at zero, so it
    is lower than their mean where there is little signal. The intervals are jackknifed over images.

    Args:
        betas: Trials x voxels, in any units, with each session's trials in the order shown. NaN is missing data.
        images: A number or a name for each trial's image. A trial with None or NaN is left out.
        runs: Each trial's run within its session. Unlike in NSD, an image counts only once in each run, since trials
            of one run share noise. In a session without runs, repeats count if they are 30 trials apart. If most
            repeats are at the same place in their runs, those do not count. Nor does an exact copy of another row.
        sessions: Each trial's session. None means that there is only one.

    Example:
        >>> import numpy as np
        >>> from voxelkeep.metrics import noise_ceiling
        >>> random = np.random.default_rng(0)
        >>> images = np.concatenate([random.permutation(200) for run in range(3)])
        >>> betas = random.normal(size=(200, 50))[images] + random.normal(size=(600, 50))
        >>> result = noise_ceiling(betas, images, runs=np.repeat([1, 2, 3], 200))
        >>> round(result.overall.value, 1), result.ceiling.shape
        (0.5, (50,))

    References:
        Allen et al. (2022). A massive 7T fMRI dataset to bridge cognitive neuroscience and artificial intelligence.
        Nature Neuroscience 25, 116-126.
    """
    matrix = real_array(betas, "betas", "trials", "voxels")
    if np.isinf(matrix).any():
        raise InputError("not_finite", "betas holds infinite values. Use NaN for a voxel that is missing.")
    trials, voxels = matrix.shape
    image_of = _checked_labels(images, "images", trials)
    is_copy = copied_rows(matrix, np.array([image is not None for image in image_of], bool))
    image_of = [None if copied else image for image, copied in zip(image_of, is_copy, strict=True)]
    run_of = _checked_labels([0] * trials if runs is None else runs, "runs", trials)
    session_of = _checked_labels([0] * trials if sessions is None else sessions, "sessions", trials)

    rows_by_session: dict[Hashable, list[int]] = {}
    for row, session in enumerate(session_of):
        rows_by_session.setdefault(session, []).append(row)
    counted_by_session = [
        independent_presentations([image_of[row] for row in rows], [run_of[row] for row in rows])
        for rows in rows_by_session.values()
    ]
    presentations = count_presentations(counted_by_session)
    counts = np.array(list(presentations.values()), np.int64)
    if (repeated := (counts > 1).sum()) < MIN_IMAGES:
        raise InputError(
            "too_few_repeats",
            f"A noise ceiling needs at least {MIN_IMAGES} images that are repeated at a different position in another "
            f"run or, if no runs are given, at least {_INDEPENDENT_LAG} trials later. There are {repeated}.",
        )

    noise = RepeatNoise(presentations, {image: index % GROUPS for index, image in enumerate(presentations)}, voxels)
    for rows, counted in zip(rows_by_session.values(), counted_by_session, strict=True):
        has_image = np.array([image_of[row] is not None for row in rows])
        if has_image.any():
            noise.add(z_scores(matrix[rows].astype(np.float32), has_image), counted)
    return NoiseCeiling.of(noise.variance(), counts)
