"""Says whether sessions hold a response to their pictures, and names the slip if another pairing fits better."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxelkeep.qc.alignment import SHIFTS, check_alignment, rotations, run_swaps, shift_flag, swap_flag
from voxelkeep.qc.results import ENOUGH_TRIALS, PRESENT_STRENGTH, Basis, Evidence, Flag, Signal
from voxelkeep.text import numbered

# -- The trials that are judged, and how alike their betas are.


Integers = NDArray[np.int64]
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

_SHORTEST_RUN = 4  # Taking out the mean of a shorter one would leave little of its trials.


@dataclass(frozen=True)
class Showings:
    """The trials of one or more sessions, in order. An array has an entry for each trial, unless it says."""

    z_scores: Floats  # trials x voxels
    usable: Mask  # kept, and not a test trial. No other trial's betas are looked at
    sessions: Integers
    runs: Integers
    labels: Integers  # the same for trials that showed the same picture, also without its file; -1 for none
    images: Integers  # rows of `image_products`, or -1
    image_products: Floats  # images x images, of their centred targets
    is_blocked: bool  # Similar pictures follow each other.

    @property
    def run_codes(self) -> Integers:
        """A number for each trial's run, which no run of another session shares. Very short runs count as one."""
        sessions_and_runs = np.column_stack([self.sessions, self.runs])
        _, codes, lengths = np.unique(sessions_and_runs, axis=0, return_inverse=True, return_counts=True)
        sessions_and_runs[lengths[codes.ravel()] < _SHORTEST_RUN, 1] = -1
        _, codes = np.unique(sessions_and_runs, axis=0, return_inverse=True)
        return codes.ravel()

    def without_lag_means(self, pairs: Floats, is_pair: Mask) -> Floats:
        """Takes from `pairs` (trials x trials) what is usual for two trials that far apart in a run."""
        places = np.arange(len(pairs))
        runs = self.run_codes
        lags = np.where(runs[:, None] == runs, abs(places[:, None] - places), 0)
        totals = np.bincount(lags[is_pair], pairs[is_pair], minlength=len(pairs))
        counts = np.bincount(lags[is_pair], minlength=len(pairs))
        means = (totals / np.maximum(counts, 1)).astype(np.float32)
        return np.where(is_pair, pairs - means[lags], 0)


def _evened_out(products: Floats, voxels: int) -> Floats:
    """Turns down the few patterns that all voxels share, so that they do not decide. `products` is trials x trials."""
    variances, patterns = np.linalg.eigh(products)
    variances = variances.clip(min=0)
    floor = variances.sum() / min(len(products), voxels) + 1e-9
    evened: Floats = (patterns * (variances / (variances + floor))) @ patterns.T
    return evened


def trial_likeness(showings: Showings) -> Floats:
    """Correlates every two usable trials, beyond what their runs and their distance in time explain.

    It gives trials x trials, with 0 for any other pair. It reads no label.
    """
    rows = np.flatnonzero(showings.usable)
    betas = showings.z_scores[rows].astype(np.float32)
    runs = showings.run_codes[rows]
    for run in np.unique(runs):
        betas[runs == run] -= betas[runs == run].mean(0)
    products = _evened_out(betas @ betas.T, voxels=betas.shape[1])
    lengths = np.sqrt(products.diagonal().clip(min=1e-9))

    trials = len(showings.usable)
    likeness = np.zeros((trials, trials), np.float32)
    likeness[np.ix_(rows, rows)] = products / np.outer(lengths, lengths)
    is_pair = np.outer(showings.usable, showings.usable)
    np.fill_diagonal(is_pair, False)
    return showings.without_lag_means(likeness, is_pair)


# -- Which trials should have alike betas, going by the table. Each function gives weights, as trials x trials.


_PENALTY = 4.0  # of the ridge regression, where an image's centred target has a mean squared length of 1
_INTERCEPT_VARIANCE = 100.0
_FEWEST_IMAGES = 5


def by_pictures(showings: Showings) -> Floats:
    """Weighs each pair of trials as a ridge regression does when it predicts one image from all the others.

    So a sum over these weights is a cross-validated score. Repeats of an image have no weight.
    """
    trials = len(showings.usable)
    weights = np.zeros((trials, trials), np.float32)
    rows = np.flatnonzero(showings.usable & (showings.images >= 0))
    images, image_of_row, counts = np.unique(showings.images[rows], return_inverse=True, return_counts=True)
    if len(images) < _FEWEST_IMAGES:
        return weights

    products = showings.image_products[np.ix_(images, images)].astype(np.float64)
    precision = np.linalg.inv(products + _INTERCEPT_VARIANCE + np.diag(_PENALTY / counts))
    by_image = -precision / np.outer(counts, counts)
    by_row = by_image[np.ix_(image_of_row, image_of_row)]
    differ = image_of_row[:, None] != image_of_row
    weights[np.ix_(rows, rows)] = np.where(differ, by_row - by_row[differ].mean(), 0)
    return weights


def by_repeats(showings: Showings) -> Floats:
    """Gives a weight of 1 to each pair of trials that showed the same picture."""
    labels = showings.labels
    has_label = showings.usable & (labels >= 0)
    is_repeat = (labels[:, None] == labels) & np.outer(has_label, has_label)
    np.fill_diagonal(is_repeat, False)
    weights: Floats = is_repeat.astype(np.float32)
    return weights


# -- How well a way of pairing the table's rows with the betas fits, in standard deviations above chance. A pairing is
# an array whose i-th entry is the trial whose betas go with the table's i-th row. Chance is measured on pairings that
# rotate the table far from its place. They keep its blocks and the betas' drift, which shuffling would not.


_FEWEST_PAIRS = 5


class Fit(NamedTuple):
    """By how many standard deviations a pairing beats chance."""

    pictures: float  # similar pictures have similar betas
    repeats: float  # the same picture has
    both: float

    @property
    def strength(self) -> float:
        return max(self)


class _Pairs:
    """The pairs of rows that have a weight, and of which at least one is judged."""

    def __init__(self, weights: Floats, judged: Mask, usable: Mask) -> None:
        is_wanted = np.triu(weights != 0) & (judged[:, None] | judged)
        if is_wanted.sum() < _FEWEST_PAIRS:
            is_wanted[:] = False
        self._first, self._second = np.nonzero(is_wanted)
        self._weights = weights[is_wanted]
        self._usable = usable
        self.rows = judged & (is_wanted.any(0) | is_wanted.any(1))

    def score(self, likeness: Floats, pairing: Integers) -> float:
        """Sums the weighted `likeness` (trials x trials) of the pairs, scaled for how many have usable betas."""
        first = pairing[self._first]
        second = pairing[self._second]
        weights = self._weights * (self._usable[first] & self._usable[second])
        return float(weights @ likeness[first, second] / (np.linalg.norm(weights) + 1e-20))


def _standardised(values: NDArray[np.float64], by_chance: NDArray[np.float64]) -> NDArray[np.float64]:
    """Measures `values` against `by_chance`, whose first axis is the rotations. Where those do not vary it gives 0."""
    spread = by_chance.std(0, ddof=1)
    standardised: NDArray[np.float64] = (values - by_chance.mean(0)) / np.where(spread > 1e-6, spread, np.inf)
    return standardised


class Fitting:
    """Scores pairings that move only the `judged` trials. The other trials help as they stand."""

    def __init__(self, showings: Showings, likeness: Floats, weights: list[Floats], judged: Mask) -> None:
        """Measures chance. `likeness`, and the `weights` by pictures and by repeats, are each trials x trials."""
        self._showings = showings
        self._likeness = likeness
        self._weights = weights
        self._pairs = [_Pairs(each, judged, showings.usable) for each in weights]
        self._sessions = [
            np.flatnonzero(showings.sessions == number) for number in np.unique(showings.sessions[judged])
        ]
        self.as_given = np.arange(len(judged))
        self.picture_rows = self._pairs[0].rows
        self.rows = self._pairs[0].rows | self._pairs[1].rows  # those that say anything

        self._rotations = rotations(self._sessions, len(judged))
        self.can_tell = bool(self._rotations) and bool(self.rows.any())
        self._by_chance = np.array([self._scores(rotation) for rotation in self._rotations])

    def _scores(self, pairing: Integers) -> NDArray[np.float64]:
        return np.array([pairs.score(self._likeness, pairing) for pairs in self._pairs])

    def fit(self, pairing: Integers) -> Fit:
        """Measures a pairing against chance."""
        if not self.can_tell:
            return Fit(0.0, 0.0, 0.0)
        each = _standardised(self._scores(pairing), self._by_chance)
        sums_by_chance = _standardised(self._by_chance, self._by_chance).sum(1)
        both = _standardised(each.sum(), sums_by_chance)
        return Fit(pictures=float(each[0]), repeats=float(each[1]), both=float(both))

    def shifted(self, shift: int) -> Integers:
        """Pairs each judged row with the beta `shift` later in its session."""
        pairing = self.as_given.copy()
        for rows in self._sessions:
            pairing[rows] = np.roll(rows, -shift)
        return pairing

    def ceiling(self) -> float:
        """Gives the strength of betas that fit the table perfectly. It is low where rotations resemble the table."""
        strengths = [0.0]
        is_pair = np.outer(self._showings.usable, self._showings.usable)
        np.fill_diagonal(is_pair, False)
        for pairs, weights in zip(self._pairs, self._weights, strict=True):
            if self.can_tell and pairs.rows.any():
                perfect = self._showings.without_lag_means(weights / abs(weights).max(), is_pair)
                scores = np.array([pairs.score(perfect, pairing) for pairing in (self.as_given, *self._rotations)])
                strengths.append(float(_standardised(scores[0], scores[1:])))
        return max(strengths)


# -- Finds the part of a session that does not fit its table, with the rest of the session as the model.


_FEWEST_ROWS_IN_RUN = 10
_CLEARLY_DECODED = 4.0  # standard errors above chance
_CLEARLY_BELOW_OTHERS = 4.5
_LEAST_SHARE_OF_OTHERS = 0.2


def _scores(showings: Showings, likeness: Floats, weights: list[Floats], pairing: Integers) -> tuple[Floats, Integers]:
    """Scores every trial against every picture, from the other trials under `pairing`.

    Gives the scores (trials x pictures), each picture's with a spread of 1, and each row's column or -1.
    """
    by_pictures, by_repeats = weights
    has_weights = by_pictures.any(1) | by_repeats.any(1)
    rows = np.flatnonzero(has_weights)
    _, first_showings, columns = np.unique(showings.labels[rows], return_index=True, return_inverse=True)
    shown = np.full(len(pairing), -1)
    shown[rows] = columns

    examples = rows[first_showings]
    repeats = by_repeats[examples]
    repeats[np.arange(len(examples)), examples] = repeats.any(1)
    predictors = np.zeros_like(repeats)  # pictures x rows
    for part in (by_pictures[examples], repeats):
        predictors += part / (np.linalg.norm(part, axis=1, keepdims=True) + 1e-20)

    scores = likeness[:, pairing] @ predictors.T
    usable_scores = scores[showings.usable]
    return (scores - usable_scores.mean(0)) / (usable_scores.std(0) + 1e-20), shown


def _dead_run_flags(own_scores: Floats, runs: Integers) -> list[Flag]:
    """Flags runs that are at chance while others clearly are not. Both arrays have an entry for each scored row."""
    by_run = {run: own_scores[runs == run] for run in dict.fromkeys(runs.tolist())}
    by_run = {run: scores for run, scores in by_run.items() if len(scores) >= _FEWEST_ROWS_IN_RUN}
    decoded = [scores for scores in by_run.values() if scores.mean() * len(scores) ** 0.5 > _CLEARLY_DECODED]
    if not decoded:
        return []

    others = np.concatenate(decoded)
    dead = []
    for run, scores in by_run.items():
        error = np.sqrt(1 / len(scores) + others.var() / len(others))
        is_clearly_below = others.mean() - scores.mean() > _CLEARLY_BELOW_OTHERS * error
        if is_clearly_below and scores.mean() < _LEAST_SHARE_OF_OTHERS * others.mean():
            dead.append(run)
    if not dead:
        return []
    message = (
        f"There is no response to the pictures in {numbered('run', dead)}, though there is in other runs. The "
        "subject may have slept, or those rows of the table may be another run's. Mend or exclude them."
    )
    return [Flag(code="run_at_chance", message=message, holds=True)]


def located_flags(showings: Showings, likeness: Floats, weights: list[Floats], pairing: Integers) -> list[Flag]:
    """Flags a shifted stretch, swapped runs or dead runs in one session, most of which `pairing` gets right."""
    scores, shown = _scores(showings, likeness, weights, pairing)
    if flags := check_alignment(scores, shown, showings.usable, showings.runs, expected=0.5).flags:
        return flags
    rows = np.flatnonzero((shown >= 0) & showings.usable[pairing])
    return _dead_run_flags(scores[pairing[rows], shown[rows]], showings.runs[rows])


# -- Says whether sessions hold a response to their pictures, and names the slip if another pairing fits better.


# Strengths, in standard deviations above chance.
_HINT = 2.33  # Above this, a signal is not called absent.
_SLIP = 5.0  # It is higher than for a signal, since many slips are tried.
_SLIP_MARGIN = 4.0  # over the table as handed over
_LEAST_CEILING = 7.0
_ENOUGH_IMAGES = 200  # to expect that similar pictures have similar betas


class _Slip(NamedTuple):
    """Another pairing than the table's, with the flag that names it."""

    strength: float
    pairing: Integers
    flag: Flag


def _contrast(strength: float, as_given: Fit) -> str:
    before = max(0, as_given.strength)
    return f"they fit {strength:.0f} standard deviations above chance, against {before:.0f} as handed over"


def _no_signal_flag(trials: int) -> Flag:
    message = (
        f"The betas hold no response to the pictures, in {trials:,} trials. Check that the table and the betas are "
        "of the same scan and in the same order, and that the mask covers visual cortex."
    )
    return Flag(code="no_signal", message=message, holds=True)


def _wrong_pictures_flag(trials: int) -> Flag:
    message = (
        f"Repeats agree, but the betas have nothing to do with what the pictures show, in {trials:,} trials. The "
        "table's names may lead to other files than were shown, as when ids count from 0 and files from 1."
    )
    return Flag(code="wrong_pictures", message=message, holds=True)


class Judge:
    """Judges any of some sessions, with the help of the others."""

    def __init__(self, showings: Showings) -> None:
        self._showings = showings
        self._likeness = trial_likeness(showings)
        self._weights = [by_pictures(showings), by_repeats(showings)]
        self._is_one_session = len(np.unique(showings.sessions)) == 1

    def _slips(self, fitting: Fitting, as_given: Fit) -> Iterator[_Slip]:
        """Tries every shift of the whole table and, in a session by itself, every swap of two runs."""
        for shift in SHIFTS:
            pairing = fitting.shifted(shift)
            strength = fitting.fit(pairing).strength
            yield _Slip(strength, pairing, shift_flag(shift, "", _contrast(strength, as_given)))
        if self._is_one_session:
            for first, second, pairing in run_swaps(self._showings.runs):
                strength = fitting.fit(pairing).strength
                yield _Slip(strength, pairing, swap_flag(first, second, _contrast(strength, as_given)))

    def _best_slip(self, fitting: Fitting, as_given: Fit) -> _Slip | None:
        """Finds the pairing that clearly beats both chance and the table as it is, if any does."""
        best = max(self._slips(fitting, as_given), key=lambda slip: slip.strength)
        # A strength that is far above chance is itself less exact.
        margin = max(_SLIP_MARGIN, 0.2 * as_given.strength)
        return best if best.strength > max(_SLIP, as_given.strength + margin) else None

    def _has_regular_order(self, fitting: Fitting) -> bool:
        """Says whether a response may be there and not show, since it would look like a slow change or a rhythm."""
        return self._showings.is_blocked or fitting.ceiling() < _LEAST_CEILING

    def _located(self, fitting: Fitting, pairing: Integers) -> list[Flag]:
        """Looks for a part that does not fit. In blocks, neighbouring rows are too alike for that."""
        if not self._is_one_session or self._has_regular_order(fitting):
            return []
        return located_flags(self._showings, self._likeness, self._weights, pairing)

    def _has_wrong_pictures(self, fitting: Fitting, fit: Fit) -> bool:
        images = self._showings.images[fitting.picture_rows]
        has_enough = len(images) >= ENOUGH_TRIALS and len(np.unique(images)) >= _ENOUGH_IMAGES
        is_only_repeats = fit.pictures < _HINT and fit.repeats > 2 * PRESENT_STRENGTH
        return has_enough and is_only_repeats and not self._showings.is_blocked

    def _conclude(self, fitting: Fitting, fit: Fit) -> tuple[Signal, Basis, list[Flag]]:
        trials = int(fitting.rows.sum())
        if not fitting.can_tell:
            return "unknown", "too_few", []
        if slip := self._best_slip(fitting, fit):
            located = self._located(fitting, slip.pairing)
            same_cause = [flag for flag in located if flag.code == slip.flag.code]
            return "absent", "doubt", same_cause or [slip.flag]
        if self._has_wrong_pictures(fitting, fit):
            return "absent", "doubt", [_wrong_pictures_flag(trials)]
        if fit.strength >= PRESENT_STRENGTH:
            basis: Basis = "pictures" if fit.pictures >= _HINT else "repeats"
            return "present", basis, self._located(fitting, fitting.as_given)
        if trials < ENOUGH_TRIALS:
            return "unknown", "too_few", []
        if self._has_regular_order(fitting):
            return "unknown", "regular_order", []
        if fit.strength >= _HINT:
            return "unknown", "faint", []
        return "absent", "doubt", [_no_signal_flag(trials)]

    def _fitting(self, sessions: Collection[int]) -> Fitting:
        judged = np.isin(self._showings.sessions, list(sessions))
        return Fitting(self._showings, self._likeness, self._weights, judged)

    def judge(self, sessions: Collection[int]) -> Evidence:
        """Judges some of the sessions as one."""
        fitting = self._fitting(sessions)
        fit = fitting.fit(fitting.as_given)
        signal, basis, flags = self._conclude(fitting, fit)
        return Evidence(
            signal=signal,
            basis=basis,
            strength=fit.strength,
            trials=int(fitting.rows.sum()),
            picture_trials=int(fitting.picture_rows.sum()),
            flags=flags,
        )
