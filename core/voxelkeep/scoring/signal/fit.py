"""How well a way of pairing the table's rows with the betas fits, in standard deviations above chance.

A pairing is an array whose i-th entry is the trial whose betas go with the table's i-th row. Chance is measured on
pairings that rotate the table far from its place. They keep its blocks and the betas' drift, which shuffling would not.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxelkeep.scoring.alignment import rotations
from voxelkeep.scoring.signal.showings import Floats, Integers, Mask, Showings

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
