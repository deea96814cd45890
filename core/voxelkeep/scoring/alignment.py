"""Do the table's rows go with the betas? A model that has not learned the session can tell.

Each way of pairing rows with betas is weighed by how much likelier it makes the ranks of the images than
chance would. By chance alone, that log-likelihood ratio passes t at most once in e^t tries.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from voxelkeep.facts import Flag

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]

_SHIFTS = [shift for size in range(1, 6) for shift in (size, -size)]
_FEWEST_IMAGES = 10
_LAPSES = 0.1  # Even in a good session, some trials say nothing about their image.
_ODDS = 300  # against raising a flag by chance
_CLEARLY_ABOVE_CHANCE = 0.6


@dataclass(frozen=True)
class _Finding:
    gain: float
    flag: Flag


class _Pairings:
    def __init__(
        self, scores: NDArray[np.float32], shown: Integers, usable: NDArray[np.bool_], expected: float
    ) -> None:
        self.rows = np.flatnonzero(shown >= 0)
        self.shown, self.usable = shown, usable
        images = scores.shape[1]
        below = np.array([np.searchsorted(np.sort(row), row) for row in scores])
        self.two_ways = below / (images - 1)
        # Under a right pairing an image's percentile follows Beta(a, 1), whose mean is the two-way score.
        mean = float(np.clip(expected, 0.7, 0.9))
        cumulative = (np.arange(images + 1) / images) ** (mean / (1 - mean))
        self.evidences = np.log(_LAPSES + (1 - _LAPSES) * images * np.diff(cumulative))[below]

    def _lookup(self, table: Floats, betas: Integers, fill: float) -> Floats:
        """`betas[i]` is the trial that is paired with the table's i-th row that has an image."""
        inside = np.clip(betas, 0, len(self.usable) - 1)
        return np.where((betas == inside) & self.usable[inside], table[inside, self.shown[self.rows]], fill)

    def evidence(self, betas: Integers) -> Floats:
        return self._lookup(self.evidences, betas, 0.0)

    def contrast(self, betas: Integers, among: NDArray[np.bool_]) -> str:
        after, before = (np.nanmean(self._lookup(self.two_ways, b, np.nan)[among]) for b in (betas, self.rows))
        return f"they score {after:.0%} two-way, against {before:.0%} as handed over"


def _shifts(pairings: _Pairings) -> Iterator[_Finding]:
    rows = pairings.rows
    as_given = pairings.evidence(rows)
    for shift in _SHIFTS:
        evidence = pairings.evidence(rows + shift)
        gains = (evidence - as_given)[::-1].cumsum()[::-1]
        # A slip part way through has more places to appear by chance, so it needs more evidence.
        penalties = np.log(len(_SHIFTS) * _ODDS) + np.log(len(rows)) * (np.arange(len(rows)) > 0)
        start = int((gains - penalties).argmax())
        if gains[start] > penalties[start] and evidence[start:].sum() > 0:
            size = f"{abs(shift)} row{'s' * (abs(shift) > 1)}"
            message = (
                f"The table looks shifted by {size}{f' from about trial {rows[start] + 1}' * (start > 0)}: with "
                f"each row paired with the beta {abs(shift)} {'later' if shift > 0 else 'earlier'}, "
                f"{pairings.contrast(rows + shift, rows >= rows[start])}. Mend the table and replace the session."
            )
            yield _Finding(gains[start] - penalties[start], Flag(code="shifted_trials", message=message, holds=True))


def _swaps(pairings: _Pairings, runs: Integers) -> Iterator[_Finding]:
    order = list(dict.fromkeys(runs.tolist()))
    pairs = list(combinations(range(len(order)), 2))
    as_given = pairings.evidence(pairings.rows)
    for first, second in pairs:
        swapped = order.copy()
        swapped[first], swapped[second] = order[second], order[first]
        # Runs may differ in length, so a swap also moves the runs between the two.
        betas = np.concatenate([np.flatnonzero(runs == run) for run in swapped]).argsort()[pairings.rows]
        moved, evidence = betas != pairings.rows, pairings.evidence(betas)
        gain = (evidence - as_given).sum() - np.log(len(pairs) * _ODDS)
        if gain > 0 and evidence[moved].sum() > 0:
            message = (
                f"Runs {order[first]} and {order[second]} look swapped: with their betas exchanged, "
                f"{pairings.contrast(betas, moved)}. Put the files in order and replace the session."
            )
            yield _Finding(gain, Flag(code="swapped_runs", message=message, holds=True))


def check_alignment(
    scores: NDArray[np.float32], shown: Integers, usable: NDArray[np.bool_], runs: Integers, expected: float
) -> tuple[float | None, list[Flag]]:
    """The session's two-way score, and what is wrong with it.

    `scores` is trials x images, `shown` each row's column or -1, and `usable` marks the betas that may be
    looked at. `expected` is a lower bound on the model's two-way score for earlier sessions.
    """
    if scores.shape[1] < _FEWEST_IMAGES:
        return None, []
    pairings = _Pairings(scores, shown, usable, expected)
    rows = pairings.rows
    two_way = float(pairings.two_ways[rows, shown[rows]].mean())
    if findings := [*_shifts(pairings), *_swaps(pairings, runs)]:
        return two_way, [max(findings, key=lambda finding: finding.gain).flag]

    chance_error = np.sqrt(1 / 12 / len(rows))
    could_be_chance = two_way < 0.5 + max(3 * chance_error, 0.04)
    if expected > _CLEARLY_ABOVE_CHANCE and could_be_chance and two_way < expected - 2.5 * chance_error:
        message = (
            f"The model scores at chance on it ({two_way:.0%} two-way over {len(rows)} trials), where earlier "
            f"sessions score at least {expected:.0%}. The table may be another session's, or the betas another "
            "person's or not aligned with the earlier ones."
        )
        return two_way, [Flag(code="at_chance", message=message, holds=True)]
    return two_way, []
