"""Runs a decoder over trials, and keeps what it retrieved."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from voxelkeep.facts import Check
from voxelkeep.learning.decoders import Decoder
from voxelkeep.learning.trials import Trials
from voxelkeep.scoring.accuracy import Ranks
from voxelkeep.scoring.alignment import check_alignment
from voxelkeep.scoring.ranking import brain_to_image, image_to_brain
from voxelkeep.steps.loading import Loader, TestTrials
from voxelkeep.steps.specs import VersionSpec
from voxelkeep.store.arrays import KEPT_TOP, MOST_TOP, ImageRankings, TestRankings


def _scores(decoder: Decoder, betas: Tensor, targets: Tensor) -> Tensor:
    if not len(betas) or not len(targets):
        return torch.zeros(len(betas), len(targets))
    return (decoder.embed_trials(betas) @ decoder.embed_images(targets).T).cpu()


def _top(scores: Tensor, labels: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Labels and scores of each row's best columns; -1 where only excluded ones are left."""
    values, columns = scores.topk(min(count, scores.shape[1]))
    return labels[columns].masked_fill(values.isneginf(), -1).int(), values


def _top_trials(scores: Tensor, shown: Tensor) -> tuple[Tensor, Tensor]:
    """For each trial's image, the best of that trial and those that showed other images."""
    rows = torch.arange(len(shown))
    own = scores[rows, shown]
    rivals, rival_scores = _top(scores.index_put((rows, shown), torch.tensor(-torch.inf)).T, rows, KEPT_TOP)
    best, places = torch.column_stack([rival_scores[shown], own]).topk(min(KEPT_TOP, rivals.shape[1] + 1))
    return torch.column_stack([rivals[shown], rows.int()]).gather(1, places), best


def validation_ranks(decoder: Decoder, trials: Trials, targets: Tensor) -> Ranks:
    """Among the validation images alone."""
    images, shown = trials.images.unique(return_inverse=True)
    return brain_to_image(_scores(decoder, trials.betas, targets[images]), shown)


class _TestScores:
    """Test trials against the pool: singly, and with each image's repeats averaged."""

    def __init__(self, decoder: Decoder, loader: Loader, test: TestTrials, pool: list[int]) -> None:
        self.pool = torch.tensor(sorted(pool), dtype=torch.int64)
        image = loader.image_ids[test.trials.images]
        self.shown = torch.searchsorted(self.pool, image)
        candidates = loader.targets[loader.rows(self.pool.tolist())]
        self.single = _scores(decoder, test.trials.betas, candidates)

        self.distinct, group, counts = self.shown.unique(return_inverse=True, return_counts=True)
        sums = torch.zeros(len(self.distinct), test.trials.betas.shape[1])
        for rows, betas in zip(group.split(256), test.trials.betas.split(256), strict=True):
            sums.index_add_(0, rows, betas.float())
        self.averaged = _scores(decoder, sums / counts[:, None], candidates)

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
    top_images, top_scores = _top(scores.single, scores.pool, KEPT_TOP)
    top_trials, top_trial_scores = _top_trials(scores.single, scores.shown)
    averaged_top_images, averaged_top_scores = _top(scores.averaged, scores.pool, KEPT_TOP)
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


def rank_session(decoder: Decoder, loader: Loader, pool: list[int]) -> ImageRankings:
    """Every used trial of the loader's one session, among the pool and its own image."""
    (session,) = loader.material.sessions
    used = loader.showing(session, "train", "validation", "test")
    shown = loader.rows(session.images)[used]
    scores = _scores(decoder, loader.z_scored(session)[used], loader.targets)
    allowed = torch.zeros_like(scores, dtype=torch.bool)
    allowed[:, loader.rows(pool)] = True
    allowed[torch.arange(len(shown)), shown] = True
    scores = scores.masked_fill(~allowed, -torch.inf)
    top_images, top_scores = _top(scores, loader.image_ids, min(MOST_TOP, len(pool) + 1))
    return ImageRankings(
        session=np.full(len(shown), session.id),
        trial=used.nonzero()[:, 0].numpy() + 1,
        image=loader.image_ids[shown].numpy(),
        rank=brain_to_image(scores, shown).rank,
        candidates=allowed.sum(1).numpy(),
        top_images=top_images.numpy(),
        top_scores=top_scores.numpy(),
    )


def check_session(decoder: Decoder, loader: Loader, version: VersionSpec, model: str, number: int) -> Check:
    """Scores the loader's one session before it is learned, without its test trials."""
    (session,) = loader.material.sessions
    labelled = loader.showing(session, "train", "validation")
    images, columns = loader.rows(session.images)[labelled].unique(return_inverse=True)
    shown = np.full(len(labelled), -1)
    shown[labelled.numpy()] = columns.numpy()
    scores = _scores(decoder, loader.z_scored(session), loader.targets[images])
    usable = loader.showing(session, "train", "validation", None).numpy()
    expected = version.facts.validation.two_way.low if version.facts.validation else 0.5
    two_way, flags = check_alignment(scores.numpy(), shown, usable, np.array(session.runs), expected)
    return Check(model=model, version=number, trials=len(columns), two_way=two_way, flags=flags)
