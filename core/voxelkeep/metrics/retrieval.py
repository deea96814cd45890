"""Retrieval accuracy and forgetting, computed exactly from ranks, with intervals bootstrapped over images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from voxelkeep.errors import InputError
from voxelkeep.metrics.input_checks import real_array
from voxelkeep.metrics.scores import POOL, Estimate, Forgetting, Score

_RESAMPLES = 1000
_MIN_IMAGES_FOR_GAIN = 20


def _log_choose(counts: NDArray[np.int64], chosen: int, log_factorial: NDArray[np.float64]) -> NDArray[np.float64]:
    """Returns the log of the number of ways to choose `chosen` from each of `counts`, or -inf where there is none.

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
        return Ranks(
            rank=np.concatenate([group.rank for group in groups]),
            candidates=np.concatenate([group.candidates for group in groups]),
            image=np.concatenate([group.image for group in groups]),
        )

    def hits(self, pool: int, top: int = 1) -> NDArray[np.float64]:
        """Returns each trial's chance of being in the `top`, over all draws of `pool` - 1 distractors."""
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
def _bootstrap_counts(count: int, seed: int) -> NDArray[np.float64]:
    """Counts how often each of `count` things is drawn in each resample (resamples x count)."""
    drawn = np.random.default_rng(seed).integers(count, size=(_RESAMPLES, count))
    drawn += count * np.arange(_RESAMPLES)[:, None]  # Each resample gets bins of its own.
    times_drawn = np.bincount(drawn.ravel(), minlength=drawn.size)
    return times_drawn.reshape(drawn.shape).astype(float)


def _student_widening(trials_per_image: NDArray[np.int64]) -> float:
    """Returns the standard errors that widen a bootstrap interval, too narrow with few images, to Student's t."""
    from scipy.special import ndtri, stdtrit  # The window imports this module as it opens, and needs no SciPy.

    # The effective number of images is lower where a few of them have many of the trials.
    images = max(2.0, float(trials_per_image.sum() ** 2 / np.square(trials_per_image).sum()))
    dof = images - 1
    return float(stdtrit(dof, 0.975) * np.sqrt(images / dof) - ndtri(0.975))


def estimate(values: NDArray[np.float64], images: NDArray[np.int64]) -> Estimate:
    """Returns the mean of `values` (trials, or seeds x trials) with its interval. `images` has each trial's image.

    Repeats of an image are not independent, so images are what is resampled, and seeds with them.
    """
    _, image_of_trial = np.unique(images, return_inverse=True)
    sums = np.array([np.bincount(image_of_trial, weights=row) for row in np.atleast_2d(values)])  # seeds x images
    trials_per_image = np.bincount(image_of_trial)

    image_draws = _bootstrap_counts(len(trials_per_image), seed=0)  # resamples x images
    seed_weights = _bootstrap_counts(len(sums), seed=1) / len(sums)  # resamples x seeds
    resampled_sums = (image_draws @ sums.T * seed_weights).sum(1)
    resampled = resampled_sums / (image_draws @ trials_per_image)
    low, high = np.quantile(resampled, [0.025, 0.975])
    value = float(values.mean())
    if len(trials_per_image) == 1:  # One image says nothing of others.
        return Estimate(value=value, low=min(value, -1), high=max(value, 1))
    margin = _student_widening(trials_per_image) * resampled.std()
    return Estimate(value=value, low=float(low - margin), high=float(high + margin))


def accuracy(hits: NDArray[np.float64], images: NDArray[np.int64]) -> Estimate:
    """Returns the mean of `hits` (trials, or seeds x trials) with an interval that suits a proportion."""
    bootstrapped = estimate(hits, images)
    # A bootstrap of few images, or of nothing but misses, claims too much certainty. So the interval reaches at least
    # to the exact binomial bounds for that many images after all hits and after all misses.
    low_after_all_hits = 0.025 ** (1 / len(np.unique(images)))
    high_after_all_misses = 1 - low_after_all_hits
    return Estimate(
        value=bootstrapped.value,
        low=max(0.0, min(bootstrapped.low, low_after_all_hits)),
        high=min(1.0, max(bootstrapped.high, high_after_all_misses)),
    )


def hits_by_seed(by_seed: Sequence[Ranks], pool: int, top: int = 1) -> NDArray[np.float64]:
    """Returns the hits (seeds x trials) of the same trials, from their ranks under each seed."""
    return np.array([ranks.hits(pool, top) for ranks in by_seed])


def mean_score(by_seed: Sequence[Ranks], pool: int = POOL) -> Score | None:
    """Scores the same trials under each seed, and averages. The pool shrinks to the fewest candidates of any trial.

    Returns None if there is no trial, or if a trial has no distractor.
    """
    ranks = by_seed[0]
    if not len(ranks) or ranks.candidates.min() < 2:
        return None
    pool = min(pool, int(ranks.candidates.min()))
    return Score(
        pool=pool,
        trials=len(ranks),
        top1=accuracy(hits_by_seed(by_seed, pool), ranks.image),
        top5=accuracy(hits_by_seed(by_seed, pool, top=5), ranks.image),
        two_way=accuracy(hits_by_seed(by_seed, pool=2), ranks.image),
    )


def score(ranks: Ranks, pool: int = POOL) -> Score | None:
    """Scores one model's ranks, as `mean_score` does those of several seeds."""
    return mean_score([ranks], pool)


def retrieval_accuracy(scores: ArrayLike, true_columns: ArrayLike, pool: int = POOL) -> Score:
    """Measures how well the image seen is identified: top-1 and top-5 among `pool` candidates, and pairwise.

    No distractors are drawn. The accuracy is the exact mean over all draws of `pool` - 1 of them: if the true image
    beats w of the n - 1 other candidates, the trial's top-1 is C(w, pool - 1) / C(n - 1, pool - 1). Pairwise is top-1
    with a pool of 2. A tie or a NaN counts against the trial. The 95% intervals are bootstrapped over images, since
    repeats of an image are not independent, and are widened as by Student's t where there are few images.

    Args:
        scores: Trials x candidates, as `decision_function` returns them. Higher is better. Each image must be a
            candidate only once, or it would be its own distractor.
        true_columns: For each trial, the column of the image that it showed.
        pool: How many candidates a trial chooses among. If `scores` has fewer, the result's `pool` says how many.

    Example:
        >>> import numpy as np
        >>> from voxelkeep.metrics import retrieval_accuracy
        >>> scores = np.random.default_rng(0).normal(size=(300, 300)) + 3 * np.eye(300)
        >>> score = retrieval_accuracy(scores, np.arange(300))
        >>> score.pool, score.trials, score.chance("top1")
        (200, 300, 0.005)
        >>> 0.5 < score.top1.low < score.top1.value < score.top1.high < score.top5.value
        True

    References:
        Kay, Naselaris, Prenger and Gallant (2008). Identifying natural images from human brain activity. Nature 452,
        352-355.
    """
    matrix = real_array(scores, "scores", "trials", "candidates")
    trials, candidates = matrix.shape
    if trials < 1 or candidates < 2:
        raise InputError(
            "invalid_shape", f"scores needs at least one trial and two candidates, but its shape is {matrix.shape}."
        )
    columns = real_array(true_columns, "true_columns", trials)
    if columns.dtype == bool or not np.isin(columns, np.arange(candidates)).all():
        raise InputError("invalid_column", f"true_columns must be whole numbers from 0 to {candidates - 1}.")
    if not isinstance(pool, Integral) or pool < 2:
        raise InputError("invalid_argument", f"pool must be a whole number of at least 2, but is {pool!r}.")

    columns = columns.astype(np.int64)
    # Counting what is strictly lower makes a tie, or a NaN on either side, count against the trial.
    beaten = (matrix < matrix[np.arange(trials), columns][:, None]).sum(1)
    result = score(Ranks(candidates - beaten, np.full(trials, candidates), columns), int(pool))
    assert result is not None
    return result


def paired_change(before: Ranks, after: Ranks) -> Estimate | None:
    """Estimates the change in pairwise accuracy on the same trials. Returns None if they cannot be scored."""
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
    if len(sums) < _MIN_IMAGES_FOR_GAIN:
        return RankGain(0.0, np.inf)
    trials_per_image = len(after) / len(sums)
    gains = sums / trials_per_image
    return RankGain(float(gains.mean()), float(gains.std(ddof=1) / np.sqrt(len(gains))))


# The ranks of one session's test trials, under each version since the first that was trained on the session.
History = Sequence[Ranks]


def _comparable(histories: Sequence[History]) -> list[History]:
    """Keeps the versions that had distractors, and the sessions that have two such versions."""
    comparable: list[History] = []
    for history in histories:
        scored = [ranks for ranks in history if len(ranks) and ranks.candidates.min() > 1]
        if len(scored) > 1:
            comparable.append(scored)
    return comparable


def backward_transfer(by_seed: Sequence[Sequence[History]]) -> Estimate | None:
    """Estimates each trial's last pairwise score minus its first, from each seed's histories of the same sessions."""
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
    """Measures one model's forgetting. Returns None until a session has been scored by two versions."""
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
