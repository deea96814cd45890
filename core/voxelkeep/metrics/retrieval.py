"""What later updates did to the sessions that were learned earlier."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxelkeep.metrics.scores import POOL, Estimate, Forgetting, Score

# -- Exact N-way accuracy from ranks, with intervals bootstrapped over images.


_RESAMPLES = 1000
_FEWEST_IMAGES_TO_CHOOSE = 20


def _log_choose(counts: NDArray[np.int64], chosen: int, log_factorial: NDArray[np.float64]) -> NDArray[np.float64]:
    """Gives the log of the number of ways to choose `chosen` from each of `counts`, or -inf where there is none.

    `log_factorial[n]` is log(n!), up to the largest of `counts` at least.
    """
    if not 0 <= chosen < len(log_factorial):
        return np.full(len(counts), -np.inf)
    log_ways = log_factorial[counts] - log_factorial[chosen] - log_factorial[abs(counts - chosen)]
    return np.where(counts >= chosen, log_ways, -np.inf)


@dataclass(frozen=True)
class Ranks:
    """Where the right answer came among the candidates. Each array has an entry for each trial."""

    rank: NDArray[np.int64]  # 1 is best
    candidates: NDArray[np.int64]  # how many there were, the right answer included
    image: NDArray[np.int64]  # which image the trial showed

    def __len__(self) -> int:
        return len(self.rank)

    def __getitem__(self, rows: NDArray[Any]) -> "Ranks":
        return Ranks(self.rank[rows], self.candidates[rows], self.image[rows])

    @staticmethod
    def join(groups: Sequence["Ranks"]) -> "Ranks":
        """Puts the ranks of groups of trials one after another."""
        return Ranks(
            rank=np.concatenate([group.rank for group in groups]),
            candidates=np.concatenate([group.candidates for group in groups]),
            image=np.concatenate([group.image for group in groups]),
        )

    def hits(self, pool: int, top: int = 1) -> NDArray[np.float64]:
        """Gives each trial's chance of being in the `top`, over all draws of `pool` - 1 distractors."""
        better = self.rank - 1
        worse = self.candidates - self.rank
        if pool == 2 and top == 1:
            return worse / (self.candidates - 1)

        logs = np.log(np.arange(1, self.candidates.max() + 1))
        log_factorial = np.concatenate([[0.0], logs.cumsum()])
        distractors = pool - 1
        log_all_draws = _log_choose(self.candidates - 1, distractors, log_factorial)

        # A draw is a hit if fewer than `top` of its distractors beat the right answer.
        chance = np.zeros(len(self))
        for better_drawn in range(top):
            log_better = _log_choose(better, better_drawn, log_factorial)
            log_worse = _log_choose(worse, distractors - better_drawn, log_factorial)
            chance += np.exp(log_better + log_worse - log_all_draws)
        return np.minimum(chance, 1.0)


@lru_cache(maxsize=8)
def _draws(count: int, seed: int) -> NDArray[np.float64]:
    """Counts how often each of `count` things is drawn in each resample (resamples x count)."""
    drawn = np.random.default_rng(seed).integers(count, size=(_RESAMPLES, count))
    drawn += count * np.arange(_RESAMPLES)[:, None]  # Each resample gets bins of its own.
    times_drawn = np.bincount(drawn.ravel(), minlength=drawn.size)
    return times_drawn.reshape(drawn.shape).astype(float)


def _extra_errors(trials_per_image: NDArray[np.int64]) -> float:
    """Gives the standard errors that make a bootstrap's interval, too narrow with few images, as wide as Student's."""
    # A few images with many of the trials count as fewer.
    images = max(2.0, float(trials_per_image.sum() ** 2 / np.square(trials_per_image).sum()))
    degrees = images - 1
    student_quantile = 1.96 + 2.37 / degrees + 2.82 / degrees**2 + 5.55 / degrees**3  # to within 8%
    return float(student_quantile * np.sqrt(images / degrees) - 1.96)


def estimate(values: NDArray[np.float64], images: NDArray[np.int64]) -> Estimate:
    """Gives the mean of `values` (trials, or seeds x trials) with its interval. `images` has each trial's image.

    Repeats of an image are not independent, so images are what is resampled, and seeds with them.
    """
    _, image_of_trial = np.unique(images, return_inverse=True)
    sums = np.array([np.bincount(image_of_trial, weights=row) for row in np.atleast_2d(values)])  # seeds x images
    trials_per_image = np.bincount(image_of_trial)

    image_draws = _draws(len(trials_per_image), seed=0)  # resamples x images
    seed_shares = _draws(len(sums), seed=1) / len(sums)  # resamples x seeds
    resampled_sums = (image_draws @ sums.T * seed_shares).sum(1)
    resampled_trials = image_draws @ trials_per_image
    resampled = resampled_sums / resampled_trials
    low, high = np.quantile(resampled, [0.025, 0.975])
    value = float(values.mean())
    if len(trials_per_image) == 1:  # One image says nothing of others.
        return Estimate(value=value, low=min(value, -1), high=max(value, 1))
    margin = _extra_errors(trials_per_image) * resampled.std()
    return Estimate(value=value, low=float(low - margin), high=float(high + margin))


def accuracy(hits: NDArray[np.float64], images: NDArray[np.int64]) -> Estimate:
    """Gives the mean of `hits` (trials, or seeds x trials) with an interval that suits a share."""
    bootstrapped = estimate(hits, images)
    # A bootstrap of few images, or of nothing but misses, claims certainty. None is claimed beyond what
    # that many images allow: the exact bounds after all misses and all hits.
    low_after_all_hits = 0.025 ** (1 / len(np.unique(images)))
    high_after_all_misses = 1 - low_after_all_hits
    return Estimate(
        value=bootstrapped.value,
        low=max(0.0, min(bootstrapped.low, low_after_all_hits)),
        high=min(1.0, max(bootstrapped.high, high_after_all_misses)),
    )


def hits_by_seed(runs: Sequence[Ranks], pool: int, top: int = 1) -> NDArray[np.float64]:
    """Gives the hits (seeds x trials) of the same trials, from their ranks under each seed."""
    return np.array([ranks.hits(pool, top) for ranks in runs])


def mean_score(runs: Sequence[Ranks], pool: int = POOL) -> Score | None:
    """Scores the same trials under each seed, and averages. The pool shrinks to the fewest candidates of any trial.

    None where there is no trial, or nothing to tell a trial from.
    """
    ranks = runs[0]
    if not len(ranks) or ranks.candidates.min() < 2:
        return None
    pool = min(pool, int(ranks.candidates.min()))
    return Score(
        pool=pool,
        trials=len(ranks),
        top1=accuracy(hits_by_seed(runs, pool), ranks.image),
        top5=accuracy(hits_by_seed(runs, pool, top=5), ranks.image),
        two_way=accuracy(hits_by_seed(runs, pool=2), ranks.image),
    )


def score(ranks: Ranks, pool: int = POOL) -> Score | None:
    """Scores one model's ranks, as `mean_score` does those of several seeds."""
    return mean_score([ranks], pool)


def paired_change(before: Ranks, after: Ranks) -> Estimate | None:
    """Estimates the change in two-way score on the same trials. None where they cannot be scored."""
    if not len(after) or min(before.candidates.min(), after.candidates.min()) < 2:
        return None
    return estimate(after.hits(pool=2) - before.hits(pool=2), after.image)


class RankGain(NamedTuple):
    """How far the mean log rank fell. Its error is infinite where there are too few images to tell."""

    mean: float
    standard_error: float

    def is_clear(self, standard_errors: float) -> bool:
        return self.mean > standard_errors * self.standard_error


def rank_gain(before: Ranks, after: Ranks) -> RankGain:
    """Compares two rankings of the same trials. Repeats are not independent, so the error is taken over images."""
    _, image_of_trial = np.unique(after.image, return_inverse=True)
    sums = np.bincount(image_of_trial, weights=np.log(before.rank / after.rank))
    if len(sums) < _FEWEST_IMAGES_TO_CHOOSE:
        return RankGain(0.0, np.inf)
    trials_per_image = len(after) / len(sums)
    gains = sums / trials_per_image
    return RankGain(float(gains.mean()), float(gains.std(ddof=1) / np.sqrt(len(gains))))


# -- What later updates did to the sessions that were learned earlier.


# One session's test trials, under each version since the one that learned it.
History = Sequence[Ranks]


def _comparable(histories: Sequence[History]) -> list[History]:
    """Keeps the versions that had something to rank, and the sessions that have two such versions."""
    comparable: list[History] = []
    for history in histories:
        scored = [ranks for ranks in history if len(ranks) and ranks.candidates.min() > 1]
        if len(scored) > 1:
            comparable.append(scored)
    return comparable


def backward_transfer(by_seed: Sequence[Sequence[History]]) -> Estimate | None:
    """Estimates each trial's last two-way score minus its first, from each seed's histories of the same sessions."""
    comparable = [_comparable(histories) for histories in by_seed]
    if not comparable[0]:
        return None
    changes = []  # seeds x trials
    for histories in comparable:
        by_session = [history[-1].hits(pool=2) - history[0].hits(pool=2) for history in histories]
        changes.append(np.concatenate(by_session))
    images = np.concatenate([history[-1].image for history in comparable[0]])
    return estimate(np.array(changes), images)


def forgetting(histories: Sequence[History]) -> Forgetting | None:
    """Measures one model's forgetting. None until a session has been scored by two versions."""
    transfer = backward_transfer([histories])
    if transfer is None:
        return None
    trials = 0
    drops = []
    for history in _comparable(histories):
        two_ways = [ranks.hits(pool=2).mean() for ranks in history]
        drops.append(max(two_ways) - two_ways[-1])
        trials += len(history[-1])
    return Forgetting(trials, backward_transfer=transfer, best_minus_last=float(np.mean(drops)))
