"""Do the table's rows go with the betas? A model that has not learned the session can tell.

Each way of pairing rows with betas is weighed by how much likelier it makes the ranks of the images than
chance would. By chance alone, that log-likelihood ratio passes t at most once in e^t tries.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxelkeep.qc.results import Flag
from voxelkeep.text import counted

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]

SHIFTS = (1, -1, 2, -2, 3, -3, 4, -4, 5, -5)
_FEWEST_IMAGES = 10
_LAPSES = 0.1  # Even in a good session, some trials say nothing about their image.
_ODDS = 300  # against raising a flag by chance
_CLEARLY_ABOVE_CHANCE = 0.6
_MOST_RUNS = 40  # whose swaps are tried
_ROTATIONS = 100
_FEWEST_ROTATIONS = 20


@dataclass(frozen=True)
class _Finding:
    """A pairing that beats the table as given, and by how much."""

    gain: float
    flag: Flag


class _Stretch(NamedTuple):
    """A slice of the table's rows that have an image."""

    start: int
    end: int


def _evidence_by_place(images: int, expected: float) -> Floats:
    """Gives the log-likelihood ratio of a right pairing against chance, for each place of an image, the worst first."""
    # Under a right pairing an image's percentile follows Beta(a, 1), whose mean is the two-way score.
    mean = float(np.clip(expected, 0.7, 0.9))
    a = mean / (1 - mean)
    cumulative = (np.arange(images + 1) / images) ** a
    return np.log(_LAPSES + (1 - _LAPSES) * images * np.diff(cumulative))


class _Pairings:
    """Weighs ways of pairing the table's rows with the betas.

    A pairing is an array whose i-th entry is the trial whose betas go with the table's i-th row that has an image.
    So `rows` is itself the pairing as handed over.
    """

    def __init__(
        self, scores: NDArray[np.float32], shown: Integers, usable: NDArray[np.bool_], expected: float
    ) -> None:
        """Ranks every image for every trial. The arguments are those of `check_alignment`."""
        self.rows = np.flatnonzero(shown >= 0)
        self._columns = shown[self.rows]
        self._usable = usable

        images = scores.shape[1]
        # These three are trials x images. The first counts the images that score lower for the same trial.
        places = np.array([np.searchsorted(np.sort(row), row) for row in scores])
        self._two_ways = places / (images - 1)
        self._evidences = _evidence_by_place(images, expected)[places]

    def _look_up(self, values: Floats, pairing: Integers, fill: float) -> Floats:
        """Picks each pair's entry of `values` (trials x images), or `fill` where its trial is absent or not usable."""
        trials = np.clip(pairing, 0, len(self._usable) - 1)
        is_available = (pairing == trials) & self._usable[trials]
        return np.where(is_available, values[trials, self._columns], fill)

    def two_way_as_given(self) -> float:
        return float(self._two_ways[self.rows, self._columns].mean())

    def strength(self) -> float:
        """Says by how many standard deviations the table as given beats its rotations."""
        trials = len(self._usable)
        orders = rotations([np.arange(trials)], trials)
        if not orders:
            return 0.0
        by_chance = [self._look_up(self._two_ways, order[self.rows], fill=0.5).mean() for order in orders]
        # Some rotated rows land on trials that are not usable, and so vary less than the table as given would.
        spread = np.std(by_chance, ddof=1) / np.sqrt(self._usable.mean())
        return float((self.two_way_as_given() - np.mean(by_chance)) / (spread + 1e-6))

    def evidence(self, pairing: Integers) -> Floats:
        """Gives each pair's log-likelihood ratio against chance."""
        return self._look_up(self._evidences, pairing, fill=0.0)

    def gain(self, pairing: Integers, tries: int) -> float:
        """Gives a figure above zero if this pairing, as one of `tries`, clearly beats the table as given and chance."""
        moved = pairing != self.rows
        best_rival = max(0, self.evidence(self.rows)[moved].sum())
        return float(self.evidence(pairing)[moved].sum() - best_rival - np.log(tries * _ODDS))

    def contrast(self, pairing: Integers) -> str:
        """Says how the rows that a pairing moves score with it, and without."""
        moved = pairing != self.rows
        after = np.nanmean(self._look_up(self._two_ways, pairing, fill=np.nan)[moved])
        before = np.nanmean(self._look_up(self._two_ways, self.rows, fill=np.nan)[moved])
        return f"they score {after:.0%} two-way, against {before:.0%} as handed over"


def _stretches(gains: Floats) -> set[_Stretch]:
    """Finds where a shift is worth trying, from each row's gain: the whole session, its best tail, its best stretch."""
    totals = np.concatenate([[0], gains.cumsum()])
    whole = _Stretch(0, len(gains))
    best_tail = _Stretch(int(totals.argmin()), len(gains))

    rises = totals - np.minimum.accumulate(totals)
    best_end = int(rises.argmax())
    best_start = int(totals[: best_end + 1].argmin())
    return {whole, best_tail, _Stretch(best_start, best_end)}


def _where(stretch: _Stretch, rows: Integers) -> str:
    """Words which trials a stretch covers, or nothing if it covers all."""
    where = ""
    if stretch.start > 0:
        where += f" from about trial {rows[stretch.start] + 1}"
    if stretch.end < len(rows):
        where += f" up to about trial {rows[stretch.end - 1] + 1}"
    return where


def shift_flag(shift: int, where: str, contrast: str) -> Flag:
    """Makes the flag for a table whose rows go with the betas `shift` later."""
    direction = "later" if shift > 0 else "earlier"
    message = (
        f"The table looks shifted by {counted(abs(shift), 'row')}{where}: with each row paired "
        f"with the beta {abs(shift)} {direction}, {contrast}. Mend the table and replace the session."
    )
    return Flag(code="shifted_trials", message=message, holds=True)


def swap_flag(first: int, second: int, contrast: str) -> Flag:
    """Makes the flag for two runs whose betas are in each other's place."""
    message = (
        f"Runs {first} and {second} look swapped: with their betas exchanged, {contrast}. "
        "Put the files in order and replace the session."
    )
    return Flag(code="swapped_runs", message=message, holds=True)


def _run_stretches(runs_of_rows: Integers) -> set[_Stretch]:
    starts = [0, *(np.flatnonzero(np.diff(runs_of_rows)) + 1).tolist()]
    return {_Stretch(start, end) for start, end in pairwise([*starts, len(runs_of_rows)])}


def _tries(stretch: _Stretch, rows: int, whole_runs: set[_Stretch]) -> int:
    """Counts the stretches of its sort in which chance could appear: the runs, or each place of each free end."""
    if stretch in whole_runs:
        return len(whole_runs)
    starts = rows if stretch.start > 0 else 1
    ends = rows if stretch.end < rows else 1
    return starts * ends


def _shifts(pairings: _Pairings, runs: Integers) -> Iterator[_Finding]:
    """Finds stretches of the table that fit the betas better when moved by a few rows."""
    rows = pairings.rows
    whole_runs = _run_stretches(runs[rows])
    for shift in SHIFTS:
        row_gains = pairings.evidence(rows + shift) - pairings.evidence(rows)
        for stretch in _stretches(row_gains) | whole_runs:
            pairing = rows.copy()
            pairing[stretch.start : stretch.end] += shift
            gain = pairings.gain(pairing, len(SHIFTS) * _tries(stretch, len(rows), whole_runs))
            if gain > 0:
                yield _Finding(gain, shift_flag(shift, _where(stretch, rows), pairings.contrast(pairing)))


def run_swaps(runs: Integers) -> list[tuple[int, int, Integers]]:
    """Lists every two runs, each with the trial that every row of the table goes with if those two are exchanged."""
    run_order = list(dict.fromkeys(runs.tolist()))
    if len(run_order) > _MOST_RUNS:
        return []
    swaps = []
    for first, second in combinations(run_order, 2):
        exchange = {first: second, second: first}
        swapped_order = [exchange.get(run, run) for run in run_order]
        # Runs may differ in length, so a swap also moves the runs between the two.
        row_of_trial = np.concatenate([np.flatnonzero(runs == run) for run in swapped_order])
        swaps.append((first, second, row_of_trial.argsort()))
    return swaps


def _swaps(pairings: _Pairings, runs: Integers) -> Iterator[_Finding]:
    """Finds pairs of runs that fit the betas better when exchanged."""
    swaps = run_swaps(runs)
    for first, second, trial_of_row in swaps:
        pairing = trial_of_row[pairings.rows]
        gain = pairings.gain(pairing, tries=len(swaps))
        if gain > 0:
            yield _Finding(gain, swap_flag(first, second, pairings.contrast(pairing)))


def rotations(sessions: Sequence[Integers], trials: int) -> list[Integers]:
    """Draws orders of `trials` trials in which each session's rows are rotated, forwards or reversed.

    They show what chance does. None is as near to the table as a slip would be. Very short sessions give none.
    """
    random = np.random.default_rng(0)
    orders = np.tile(np.arange(trials), (_ROTATIONS, 1))
    possible = 1
    for rows in sessions:
        forwards = [(rows, steps) for steps in range(max(SHIFTS) + 1, len(rows) - max(SHIFTS))]
        reversals = [(rows[::-1], steps) for steps in range(len(rows))]
        choices = forwards + reversals
        possible *= len(choices)
        drawn = np.concatenate([random.permutation(len(choices)) for _ in range(1 + _ROTATIONS // len(choices))])
        for order, choice in zip(orders, drawn, strict=False):
            order[rows] = np.roll(*choices[choice])
    if possible < _FEWEST_ROTATIONS:
        return []
    return list(orders[:possible])


def _chance_flags(two_way: float, trials: int, expected: float) -> list[Flag]:
    """Flags a session that scores at chance, where the earlier ones score clearly better."""
    chance_error = np.sqrt(1 / 12 / trials)  # By chance a trial's score is uniform, with a variance of 1/12.
    could_be_chance = two_way < 0.5 + max(3 * chance_error, 0.04)
    is_below_expected = two_way < expected - 2.5 * chance_error
    if expected > _CLEARLY_ABOVE_CHANCE and could_be_chance and is_below_expected:
        message = (
            f"The model scores at chance on it ({two_way:.0%} two-way over {trials} trials), where earlier "
            f"sessions score at least {expected:.0%}. The table may be another session's, or the betas another "
            "person's or not aligned with the earlier ones."
        )
        return [Flag(code="at_chance", message=message, holds=True)]
    return []


class Alignment(NamedTuple):
    """How well a session's table goes with its betas."""

    two_way: float | None  # None where there are too few images to tell
    strength: float  # in standard deviations above chance
    flags: list[Flag]


def check_alignment(
    scores: NDArray[np.float32], shown: Integers, usable: NDArray[np.bool_], runs: Integers, expected: float
) -> Alignment:
    """Gives the session's two-way score, and the likeliest thing that is wrong with it.

    `scores` is trials x images. The other arrays have an entry for each trial: `shown` is its row's column or -1,
    `usable` marks the betas that may be looked at, and `runs` is its run. `expected` is a lower bound on the model's
    two-way score for earlier sessions.
    """
    if scores.shape[1] < _FEWEST_IMAGES:
        return Alignment(two_way=None, strength=0.0, flags=[])
    pairings = _Pairings(scores, shown, usable, expected)
    two_way = pairings.two_way_as_given()

    findings = [*_shifts(pairings, runs), *_swaps(pairings, runs)]
    if findings:
        likeliest = max(findings, key=lambda finding: finding.gain)
        return Alignment(two_way, pairings.strength(), [likeliest.flag])
    return Alignment(two_way, pairings.strength(), _chance_flags(two_way, len(pairings.rows), expected))
