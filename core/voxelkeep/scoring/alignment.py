"""Do the table's rows go with the betas? A model that has not learned the session can tell.

Each way of pairing rows with betas is weighed by how much likelier it makes the ranks of the images than
chance would. By chance alone, that log-likelihood ratio passes t at most once in e^t tries.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxelkeep.records import Flag
from voxelkeep.wording import counted

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]

_SHIFTS = (1, -1, 2, -2, 3, -3, 4, -4, 5, -5)
_FEWEST_IMAGES = 10
_LAPSES = 0.1  # Even in a good session, some trials say nothing about their image.
_ODDS = 300  # against raising a flag by chance
_CLEARLY_ABOVE_CHANCE = 0.6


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

    def evidence(self, pairing: Integers) -> Floats:
        """Gives each pair's log-likelihood ratio against chance."""
        return self._look_up(self._evidences, pairing, fill=0.0)

    def gain(self, pairing: Integers, tries: int) -> float:
        """Gives a figure above zero if this pairing, as one of `tries`, clearly beats the table as given and chance."""
        best_rival = max(0, self.evidence(self.rows).sum())
        return float(self.evidence(pairing).sum() - best_rival - np.log(tries * _ODDS))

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


def _shift_flag(shift: int, stretch: _Stretch, rows: Integers, contrast: str) -> Flag:
    where = ""
    if stretch.start > 0:
        where += f" from about trial {rows[stretch.start] + 1}"
    if stretch.end < len(rows):
        where += f" up to about trial {rows[stretch.end - 1] + 1}"
    direction = "later" if shift > 0 else "earlier"
    message = (
        f"The table looks shifted by {counted(abs(shift), 'row')}{where}: with each row paired "
        f"with the beta {abs(shift)} {direction}, {contrast}. Mend the table and replace the session."
    )
    return Flag(code="shifted_trials", message=message, holds=True)


def _shifts(pairings: _Pairings) -> Iterator[_Finding]:
    """Finds stretches of the table that fit the betas better when moved by a few rows."""
    rows = pairings.rows
    for shift in _SHIFTS:
        row_gains = pairings.evidence(rows + shift) - pairings.evidence(rows)
        for stretch in _stretches(row_gains):
            pairing = rows.copy()
            pairing[stretch.start : stretch.end] += shift

            # Each free end gives chance more places to appear in.
            tries = len(_SHIFTS)
            if stretch.start > 0:
                tries *= len(rows)
            if stretch.end < len(rows):
                tries *= len(rows)

            gain = pairings.gain(pairing, tries)
            if gain > 0:
                yield _Finding(gain, _shift_flag(shift, stretch, rows, pairings.contrast(pairing)))


def _swaps(pairings: _Pairings, runs: Integers) -> Iterator[_Finding]:
    """Finds pairs of runs that fit the betas better when exchanged."""
    run_order = list(dict.fromkeys(runs.tolist()))
    run_pairs = list(combinations(run_order, 2))
    for first, second in run_pairs:
        exchange = {first: second, second: first}
        swapped_order = [exchange.get(run, run) for run in run_order]
        # Runs may differ in length, so a swap also moves the runs between the two.
        row_of_trial = np.concatenate([np.flatnonzero(runs == run) for run in swapped_order])
        trial_of_row = row_of_trial.argsort()
        pairing = trial_of_row[pairings.rows]

        gain = pairings.gain(pairing, tries=len(run_pairs))
        if gain > 0:
            message = (
                f"Runs {first} and {second} look swapped: with their betas exchanged, "
                f"{pairings.contrast(pairing)}. Put the files in order and replace the session."
            )
            yield _Finding(gain, Flag(code="swapped_runs", message=message, holds=True))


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
        return Alignment(two_way=None, flags=[])
    pairings = _Pairings(scores, shown, usable, expected)
    two_way = pairings.two_way_as_given()

    findings = [*_shifts(pairings), *_swaps(pairings, runs)]
    if findings:
        likeliest = max(findings, key=lambda finding: finding.gain)
        return Alignment(two_way, [likeliest.flag])
    return Alignment(two_way, _chance_flags(two_way, len(pairings.rows), expected))
