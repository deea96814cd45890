"""Exact N-way accuracy from ranks, with intervals bootstrapped over images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxelkeep.scores import POOL, Estimate, Score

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

    @staticmethod
    def join(parts: Sequence["Ranks"]) -> "Ranks":
        return Ranks(
            *(np.concatenate([getattr(part, name) for part in parts]) for name in ("rank", "candidates", "image"))
        )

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


@lru_cache(maxsize=8)
def _draws(count: int, seed: int) -> NDArray[np.float64]:
    """How often each of `count` things is drawn, in each resample."""
    return np.random.default_rng(seed).multinomial(count, np.full(count, 1 / count), _RESAMPLES).astype(float)


def estimate(values: NDArray[np.float64], images: NDArray[np.int64]) -> Estimate:
    """The mean of `values`: one for each trial, or a row of them for each seed.

    Repeats of an image are not independent, so images are what is resampled, and seeds with them.
    """
    _, groups = np.unique(images, return_inverse=True)
    sums, counts = np.array([np.bincount(groups, row) for row in np.atleast_2d(values)]), np.bincount(groups)
    by_image, by_seed = _draws(len(counts), 0), _draws(len(sums), 1) / len(sums)
    low, high = np.quantile((by_image @ sums.T * by_seed).sum(1) / (by_image @ counts), [0.025, 0.975])
    return Estimate(value=float(values.mean()), low=float(low), high=float(high))


def accuracy(hits: NDArray[np.float64], images: NDArray[np.int64]) -> Estimate:
    result = estimate(hits, images)
    # A bootstrap of few images, or of nothing but misses, claims certainty. None is claimed beyond what
    # that many images allow: the exact bounds after all misses and all hits.
    all_hits = 0.025 ** (1 / len(np.unique(images)))
    return Estimate(value=result.value, low=min(result.low, all_hits), high=max(result.high, 1 - all_hits))


def hits_by_seed(runs: Sequence[Ranks], pool: int, top: int = 1) -> NDArray[np.float64]:
    return np.array([ranks.hits(pool, top) for ranks in runs])


def mean_score(runs: Sequence[Ranks], pool: int = POOL) -> Score | None:
    """Of the same trials under each seed. None where there is no trial, or nothing to tell a trial from."""
    ranks = runs[0]
    if not len(ranks) or ranks.candidates.min() < 2:
        return None
    pool = min(pool, int(ranks.candidates.min()))
    return Score(
        pool=pool,
        trials=len(ranks),
        top1=accuracy(hits_by_seed(runs, pool), ranks.image),
        top5=accuracy(hits_by_seed(runs, pool, 5), ranks.image),
        two_way=accuracy(hits_by_seed(runs, 2), ranks.image),
    )


def score(ranks: Ranks, pool: int = POOL) -> Score | None:
    return mean_score([ranks], pool)


def paired_change(before: Ranks, after: Ranks) -> Estimate | None:
    """The change in two-way score on the same trials."""
    if not len(after) or min(before.candidates.min(), after.candidates.min()) < 2:
        return None
    return estimate(after.hits(2) - before.hits(2), after.image)
