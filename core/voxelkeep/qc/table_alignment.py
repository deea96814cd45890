"""Tests whether the rows of a trial table are aligned with the betas, given a decoder's scores for each trial.

A pairing is an array that gives, for each row of the table, the trial whose betas go with it. The table as given is
compared with shifted pairings and with swapped runs by a likelihood-ratio test on the ranks of the images shown. By
chance, a log-likelihood ratio exceeds t at most once in e^t tries, which gives a Bonferroni threshold.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxelkeep.qc.results import Problem

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]

SHIFTS = (1, -1, 2, -2, 3, -3, 4, -4, 5, -5)
_MIN_IMAGES = 10
_LAPSE_RATE = 0.1  # Even in a good session, some trials say nothing about their image.
_ODDS = 300  # against finding a problem by chance
_CLEARLY_ABOVE_CHANCE = 0.6
_MAX_RUNS = 40  # whose swaps are tried
_PERMUTATIONS = 100
_MIN_PERMUTATIONS = 20


def circular_shifts(sessions: Sequence[Integers], trials: int) -> list[Integers]:
    """Draws the pairings of a null distribution: each session's rows are shifted circularly, forwards or reversed.

    Unlike shuffling, that keeps the blocks of the design and the drift of the betas. No shift is as small as a
    clerical error would be. Very short sessions give no pairings.
    """
    random = np.random.default_rng(0)
    pairings = np.tile(np.arange(trials), (_PERMUTATIONS, 1))
    possible = 1
    for rows in sessions:
        forwards = [(rows, steps) for steps in range(max(SHIFTS) + 1, len(rows) - max(SHIFTS))]
        reversals = [(rows[::-1], steps) for steps in range(len(rows))]
        choices = forwards + reversals
        possible *= len(choices)
        drawn = np.concatenate([random.permutation(len(choices)) for _ in range(1 + _PERMUTATIONS // len(choices))])
        for pairing, choice in zip(pairings, drawn, strict=False):
            pairing[rows] = np.roll(*choices[choice])
    return list(pairings[:possible]) if possible >= _MIN_PERMUTATIONS else []


def run_swaps(runs: Integers) -> dict[tuple[int, int], Integers]:
    """Gives, for every two runs, the pairing in which their betas are exchanged."""
    run_order = list(dict.fromkeys(runs.tolist()))
    if len(run_order) > _MAX_RUNS:
        return {}
    swaps = {}
    for first, second in combinations(run_order, 2):
        exchange = {first: second, second: first}
        # Runs may differ in length, so a swap also moves the runs between the two.
        row_of_trial = np.concatenate([np.flatnonzero(runs == exchange.get(run, run)) for run in run_order])
        swaps[first, second] = row_of_trial.argsort()
    return swaps


def _log_ratio_by_rank(images: int, expected: float) -> Floats:
    """Gives the log-likelihood ratio of a correct pairing against chance, for each rank from the worst to the best.

    Under a correct pairing, the percentile of the image shown follows Beta(a, 1), whose mean a / (a + 1) is the
    pairwise accuracy. Under chance, and on a lapse, it is uniform.
    """
    mean = float(np.clip(expected, 0.7, 0.9))
    a = mean / (1 - mean)
    cumulative = (np.arange(images + 1) / images) ** a
    return np.log(_LAPSE_RATE + (1 - _LAPSE_RATE) * images * np.diff(cumulative))


class _Ranks:
    """Scores pairings of the rows that have an image. `rows` is itself the pairing as given."""

    def __init__(
        self, scores: NDArray[np.float32], shown: Integers, usable: NDArray[np.bool_], expected: float
    ) -> None:
        self.rows = np.flatnonzero(shown >= 0)
        self._columns = shown[self.rows]
        self._usable = usable

        images = scores.shape[1]
        # These three are trials x images. A rank counts the images that score lower for the same trial.
        ranks = np.array([np.searchsorted(np.sort(row), row) for row in scores])
        self._percentiles = ranks / (images - 1)
        self._log_ratios = _log_ratio_by_rank(images, expected)[ranks]
        self._own = self._percentiles[self.rows, self._columns]
        self.accuracy = float(self._own.mean())

    def standard_error(self) -> float:
        """Gives the standard error of `accuracy`, clustered by image, since repeats hit or miss together."""
        by_image = np.bincount(self._columns, self._own - self.accuracy)
        by_chance = np.sqrt(len(self.rows) / 12)  # A trial's percentile is then uniform, with a variance of 1/12.
        return float(max(np.linalg.norm(by_image), by_chance) / len(self.rows))

    def _look_up(self, values: Floats, pairing: Integers, fill: float) -> Floats:
        """Picks each pair's entry of `values` (trials x images), or `fill` where its trial is absent or not usable."""
        trials = np.clip(pairing, 0, len(self._usable) - 1)
        is_available = (pairing == trials) & self._usable[trials]
        return np.where(is_available, values[trials, self._columns], fill)

    def z(self) -> float:
        """Standardises the pairwise accuracy of the table as given by that of its circular shifts."""
        trials = len(self._usable)
        pairings = circular_shifts([np.arange(trials)], trials)
        if not pairings:
            return 0.0
        null = [self._look_up(self._percentiles, pairing[self.rows], fill=0.5).mean() for pairing in pairings]
        # Some shifted rows land on trials that are not usable, and so vary less than the table as given would.
        spread = np.std(null, ddof=1) / np.sqrt(self._usable.mean())
        return float((self.accuracy - np.mean(null)) / (spread + 1e-6))

    def log_ratios(self, pairing: Integers) -> Floats:
        return self._look_up(self._log_ratios, pairing, fill=0.0)

    def margin(self, pairing: Integers, tries: int) -> float:
        """Gives a figure above zero if this pairing, as one of `tries`, clearly beats the table as given and chance."""
        moved = pairing != self.rows
        best_rival = max(0, self.log_ratios(self.rows)[moved].sum())
        return float(self.log_ratios(pairing)[moved].sum() - best_rival - np.log(tries * _ODDS))

    def accuracies(self, pairing: Integers) -> dict[str, float]:
        """Gives the pairwise accuracy of the rows that a pairing moves, with it and without it."""
        moved = pairing != self.rows
        after = np.nanmean(self._look_up(self._percentiles, pairing, fill=np.nan)[moved])
        before = np.nanmean(self._look_up(self._percentiles, self.rows, fill=np.nan)[moved])
        return {"accuracy": float(after), "accuracy_as_given": float(before)}


def _stretches_to_shift(gains: Floats) -> set[tuple[int, int]]:
    """Gives the start and end of the whole session, and of its tail and its stretch with the highest total gain."""
    totals = np.concatenate([[0], gains.cumsum()])
    rises = totals - np.minimum.accumulate(totals)
    best_end = int(rises.argmax())
    best_start = int(totals[: best_end + 1].argmin())
    return {(0, len(gains)), (int(totals.argmin()), len(gains)), (best_start, best_end)}


def _shifts(ranks: _Ranks, runs: Integers) -> Iterator[tuple[float, Problem]]:
    """Yields, with its margin, each stretch of the table that fits the betas better when moved by a few rows."""
    rows = ranks.rows
    run_starts = (np.flatnonzero(np.diff(runs[rows])) + 1).tolist()
    whole_runs = set(pairwise([0, *run_starts, len(rows)]))
    for shift in SHIFTS:
        gains = ranks.log_ratios(rows + shift) - ranks.log_ratios(rows)
        for start, end in _stretches_to_shift(gains) | whole_runs:
            pairing = rows.copy()
            pairing[start:end] += shift
            # Chance could appear in any run, or else at any position of each end that was searched for.
            free_ends = (start > 0) + (end < len(rows))
            stretches = len(whole_runs) if (start, end) in whole_runs else len(rows) ** free_ends
            margin = ranks.margin(pairing, tries=len(SHIFTS) * stretches)
            if margin > 0:
                first_row = int(rows[start]) if start > 0 else None
                last_row = int(rows[end - 1]) if end < len(rows) else None
                details = {"shift": shift, "first_row": first_row, "last_row": last_row, **ranks.accuracies(pairing)}
                yield margin, Problem("shifted_trials", details)


def _swaps(ranks: _Ranks, runs: Integers) -> Iterator[tuple[float, Problem]]:
    """Yields, with its margin, each pair of runs that fits the betas better when exchanged."""
    swaps = run_swaps(runs)
    for pair, trial_of_row in swaps.items():
        pairing = trial_of_row[ranks.rows]
        margin = ranks.margin(pairing, tries=len(swaps))
        if margin > 0:
            yield margin, Problem("swapped_runs", {"runs": pair, **ranks.accuracies(pairing)})


def _at_chance(ranks: _Ranks, expected: float) -> Problem | None:
    """Finds a session that scores at chance, where the earlier ones score clearly better."""
    accuracy = ranks.accuracy
    standard_error = ranks.standard_error()
    could_be_chance = accuracy < 0.5 + max(3 * standard_error, 0.04)
    is_below_expected = accuracy < expected - 2.5 * standard_error
    if expected > _CLEARLY_ABOVE_CHANCE and could_be_chance and is_below_expected:
        return Problem("at_chance", {"accuracy": accuracy, "trials": len(ranks.rows), "expected": expected})
    return None


class Alignment(NamedTuple):
    """How well a session's table goes with its betas."""

    accuracy: float | None  # pairwise. None where there are too few images to tell
    z: float
    problem: Problem | None


def check_alignment(
    scores: NDArray[np.float32],
    shown: Integers,
    usable: NDArray[np.bool_],
    runs: Integers,
    expected: float,
    familiar: NDArray[np.bool_] | None = None,
) -> Alignment:
    """Gives a session's pairwise accuracy, and the likeliest thing that is wrong with its table.

    Args:
        scores: Trials x images, from a decoder that was not trained on these trials.
        shown: For each row of the table, the column of its image in `scores`, or -1.
        usable: Marks the trials whose betas may be looked at.
        runs: Each trial's run.
        expected: A lower bound on the decoder's pairwise accuracy in earlier sessions.
        familiar: Marks the rows whose image the decoder has learned at the same place in a run. It could know them by
            the course of the noise, so they may show a problem, but are no evidence of a signal.
    """
    if scores.shape[1] < _MIN_IMAGES:
        return Alignment(accuracy=None, z=0.0, problem=None)
    ranks = _Ranks(scores, shown, usable, expected)
    if found := [*_shifts(ranks, runs), *_swaps(ranks, runs)]:
        problem: Problem | None = max(found, key=lambda pair: pair[0])[1]
    else:
        problem = _at_chance(ranks, expected)
    if familiar is not None and familiar.any():
        others = np.where(familiar, -1, shown)
        if len(np.unique(others[others >= 0])) < _MIN_IMAGES:
            return Alignment(accuracy=None, z=0.0, problem=problem)
        ranks = _Ranks(scores, others, usable, expected)
    return Alignment(ranks.accuracy, ranks.z(), problem)
