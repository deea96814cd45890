"""Do the table's rows go with the betas? A model that has not learned the session can tell.

Each way of pairing rows with betas is weighed by how much likelier it makes the ranks of the images than
chance would. By chance alone, that log-likelihood ratio passes t at most once in e^t tries.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from voxelkeep.records import Flag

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

    def gain(self, betas: Integers, tries: int) -> float:
        """Above zero if this pairing, as one of `tries`, clearly beats both the table as given and chance."""
        return float(self.evidence(betas).sum() - max(0, self.evidence(self.rows).sum()) - np.log(tries * _ODDS))

    def contrast(self, betas: Integers) -> str:
        among = betas != self.rows
        after, before = (np.nanmean(self._lookup(self.two_ways, b, np.nan)[among]) for b in (betas, self.rows))
        return f"they score {after:.0%} two-way, against {before:.0%} as handed over"


def _stretches(gains: Floats) -> set[tuple[int, int]]:
    """The whole session, its best tail, and its best stretch anywhere, as starts and ends."""
    totals = np.concatenate([[0], gains.cumsum()])
    end = int((totals - np.minimum.accumulate(totals)).argmax())
    return {(0, len(gains)), (int(totals.argmin()), len(gains)), (int(totals[: end + 1].argmin()), end)}


def _shifts(pairings: _Pairings) -> Iterator[_Finding]:
    rows = pairings.rows
    for shift in _SHIFTS:
        for start, end in _stretches(pairings.evidence(rows + shift) - pairings.evidence(rows)):
            moved = (start <= np.arange(len(rows))) & (np.arange(len(rows)) < end)
            # Each free end gives chance more places to appear in.
            tries = len(_SHIFTS) * len(rows) ** ((start > 0) + (end < len(rows)))
            if (gain := pairings.gain(betas := rows + shift * moved, tries)) > 0:
                where = f" from about trial {rows[start] + 1}" * (
                    start > 0
                ) + f" up to about trial {rows[end - 1] + 1}" * (end < len(rows))
                message = (
                    f"The table looks shifted by {abs(shift)} row{'s' * (abs(shift) > 1)}{where}: with each row paired "
                    f"with the beta {abs(shift)} {'later' if shift > 0 else 'earlier'}, {pairings.contrast(betas)}. "
                    "Mend the table and replace the session."
                )
                yield _Finding(gain, Flag(code="shifted_trials", message=message, holds=True))


def _swaps(pairings: _Pairings, runs: Integers) -> Iterator[_Finding]:
    order = list(dict.fromkeys(runs.tolist()))
    pairs = list(combinations(range(len(order)), 2))
    for first, second in pairs:
        swapped = order.copy()
        swapped[first], swapped[second] = order[second], order[first]
        # Runs may differ in length, so a swap also moves the runs between the two.
        betas = np.concatenate([np.flatnonzero(runs == run) for run in swapped]).argsort()[pairings.rows]
        if (gain := pairings.gain(betas, len(pairs))) > 0:
            message = (
                f"Runs {order[first]} and {order[second]} look swapped: with their betas exchanged, "
                f"{pairings.contrast(betas)}. Put the files in order and replace the session."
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
