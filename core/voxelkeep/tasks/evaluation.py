"""Runs a decoder over trials, and keeps what it retrieved."""

from typing import Any

import torch
from torch import Tensor

from voxelkeep.learning.decoders import Decoder
from voxelkeep.learning.trials import Trials
from voxelkeep.scoring.accuracy import Ranks
from voxelkeep.scoring.ranking import brain_to_image, image_to_brain
from voxelkeep.store.arrays import KEPT_TOP, TestRankings
from voxelkeep.tasks.loading import Loader, TestTrials


def score_pairs(decoder: Decoder, betas: Tensor, targets: Tensor) -> Tensor:
    if not len(betas) or not len(targets):
        return torch.zeros(len(betas), len(targets))
    return (decoder.embed_trials(betas) @ decoder.embed_images(targets).T).cpu()


def top_columns(scores: Tensor, labels: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Labels and scores of each row's best columns; -1 where only excluded ones are left."""
    values, columns = scores.topk(min(count, scores.shape[1]))
    return labels[columns].masked_fill(values.isneginf(), -1).int(), values


def _top_trials(scores: Tensor, shown: Tensor) -> tuple[Tensor, Tensor]:
    """For each trial's image, the best of that trial and those that showed other images."""
    rows = torch.arange(len(shown))
    own = scores[rows, shown]
    rivals, rival_scores = top_columns(scores.index_put((rows, shown), torch.tensor(-torch.inf)).T, rows, KEPT_TOP)
    best, places = torch.column_stack([rival_scores[shown], own]).topk(min(KEPT_TOP, rivals.shape[1] + 1))
    return torch.column_stack([rivals[shown], rows.int()]).gather(1, places), best


def validation_ranks(decoder: Decoder, trials: Trials, targets: Tensor) -> Ranks:
    """Among the validation images alone."""
    images, shown = trials.images.unique(return_inverse=True)
    return brain_to_image(score_pairs(decoder, trials.betas, targets[images]), shown)


class _TestScores:
    """Test trials against the pool: singly, and with each image's repeats averaged."""

    def __init__(self, decoder: Decoder, loader: Loader, test: TestTrials, pool: list[int]) -> None:
        self.pool = torch.tensor(sorted(pool), dtype=torch.int64)
        image = loader.image_ids[test.trials.images]
        self.shown = torch.searchsorted(self.pool, image)
        candidates = loader.targets[loader.rows(self.pool.tolist())]
        self.single = score_pairs(decoder, test.trials.betas, candidates)

        self.distinct, group, counts = self.shown.unique(return_inverse=True, return_counts=True)
        sums = torch.zeros(len(self.distinct), test.trials.betas.shape[1])
        for rows, betas in zip(group.split(256), test.trials.betas.split(256), strict=True):
            sums.index_add_(0, rows, betas.float())
        self.averaged = score_pairs(decoder, sums / counts[:, None], candidates)

        forward, backward = brain_to_image(self.single, self.shown), image_to_brain(self.single, self.shown)
        self.ranks: dict[str, Any] = {
            "session": test.sessions.numpy(),
            "trial": test.numbers.numpy(),
            "image": image.numpy(),
            "rank": forward.rank,
            "candidates": forward.candidates,
            "trial_rank": backward.rank,
            "trial_candidates": backward.candidates,
            "pool": self.pool.numpy(),
            "averaged_rank": brain_to_image(self.averaged, self.distinct).rank,
        }


def rank_test_trials(decoder: Decoder, loader: Loader, test: TestTrials, pool: list[int]) -> TestRankings:
    scores = _TestScores(decoder, loader, test, pool)
    top_images, top_scores = top_columns(scores.single, scores.pool, KEPT_TOP)
    top_trials, top_trial_scores = _top_trials(scores.single, scores.shown)
    averaged_top_images, averaged_top_scores = top_columns(scores.averaged, scores.pool, KEPT_TOP)
    return TestRankings(
        **scores.ranks,
        top_images=top_images.numpy(),
        top_scores=top_scores.numpy(),
        top_trials=top_trials.numpy(),
        top_trial_scores=top_trial_scores.numpy(),
        averaged_top_images=averaged_top_images.numpy(),
        averaged_top_scores=averaged_top_scores.numpy(),
    )


def rank_step(decoder: Decoder, loader: Loader, test: TestTrials, pool: list[int]) -> dict[str, Any]:
    """The ranks of a comparison's `StepRanks`."""
    scores = _TestScores(decoder, loader, test, pool)
    return scores.ranks | {"averaged_trial_rank": image_to_brain(scores.averaged, scores.distinct).rank}
