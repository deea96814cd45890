"""Exact N-way accuracy from ranks, with intervals bootstrapped over images."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxelkeep.scoring.scores import POOL, Estimate, Score

_RESAMPLES = 1000


@dataclass(frozen=True)
class Ranks:
    rank: NDArray[np.int64]  # 1 is best
    candidates: NDArray[np.int64]  # the right answer included
    image: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.rank)

    def __getitem__(self, rows: NDArray[Any]) -> "Ranks":
        return Ranks(self.rank[rows], self.candidates[rows], self.image[rows])

    def hits(self, pool: int, top: int = 1) -> NDArray[np.float64]:
        """Each trial's chance of being in the `top`, over all draws of `pool` - 1 distractors."""
        if (pool, top) == (2, 1):
            return (self.candidates - self.rank) / (self.candidates - 1)
        log_factorial = np.concatenate([[0.0], np.log(np.arange(1, self.candidates.max() + 1)).cumsum()])

        def log_choose(n: NDArray[np.int64], k: int) -> NDArray[np.float64]:
            if not 0 <= k < len(log_factorial):
                return np.full(len(n), -np.inf)
            return np.where(n >= k, log_factorial[n] - log_factorial[k] - log_factorial[abs(n - k)], -np.inf)

        better, worse = self.rank - 1, self.candidates - self.rank
        draws = log_choose(self.candidates - 1, pool - 1)
        chances = [np.exp(log_choose(better, k) + log_choose(worse, pool - 1 - k) - draws) for k in range(top)]
        return np.asarray(np.minimum(sum(chances), 1.0))


def estimate(values: NDArray[np.float64], images: NDArray[np.int64]) -> Estimate:
    """The mean over trials. Repeats of an image are not independent, so images are what is resampled."""
    _, groups = np.unique(images, return_inverse=True)
    sums, counts = np.bincount(groups, values), np.bincount(groups)
    draws = np.random.default_rng(0).integers(len(sums), size=(_RESAMPLES, len(sums)))
    low, high = np.quantile(sums[draws].sum(1) / counts[draws].sum(1), [0.025, 0.975])
    return Estimate(value=float(values.mean()), low=float(low), high=float(high))


def _accuracy(hits: NDArray[np.float64], images: NDArray[np.int64]) -> Estimate:
    result = estimate(hits, images)
    # A bootstrap of few images, or of nothing but misses, claims certainty. None is claimed beyond what
    # that many images allow: the exact bounds after all misses and all hits.
    all_hits = 0.025 ** (1 / len(np.unique(images)))
    return Estimate(value=result.value, low=min(result.low, all_hits), high=max(result.high, 1 - all_hits))


def score(ranks: Ranks, pool: int = POOL) -> Score | None:
    """None where there is no trial, or nothing to tell a trial from."""
    if not len(ranks) or ranks.candidates.min() < 2:
        return None
    pool = min(pool, int(ranks.candidates.min()))
    return Score(
        pool=pool,
        trials=len(ranks),
        top1=_accuracy(ranks.hits(pool), ranks.image),
        top5=_accuracy(ranks.hits(pool, 5), ranks.image),
        two_way=_accuracy(ranks.hits(2), ranks.image),
    )


def paired_change(before: Ranks, after: Ranks) -> Estimate | None:
    """The change in two-way score on the same trials."""
    if not len(after) or min(before.candidates.min(), after.candidates.min()) < 2:
        return None
    return estimate(after.hits(2) - before.hits(2), after.image)
