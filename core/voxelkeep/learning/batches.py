"""Batches that pass over the new trials and mix in earlier ones."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from voxelkeep.learning.trials import Lesson, TrainingSession
from voxelkeep.recipes import Weighting

# Betas held for training (3 GB as float16). Past this, each update draws a sample.
MOST_BETAS = 1_500_000_000


@dataclass(frozen=True)
class TrainingSet:
    """The new trials first, then the earlier ones that may be replayed."""

    betas: Tensor
    images: Tensor
    weights: Tensor
    new: int
    replay_share: float

    def to(self, device: torch.device, betas_too: bool) -> "TrainingSet":
        betas = self.betas.to(device) if betas_too else self.betas
        return TrainingSet(betas, self.images, self.weights.to(device), self.new, self.replay_share)

    def batches_per_epoch(self, batch_size: int) -> int:
        return math.ceil(self.new / max(1, round(batch_size * (1 - self.replay_share))))

    def epoch(self, batch_size: int) -> Iterator[tuple[Tensor, int]]:
        """Each batch's rows, and how many of the leading ones are new."""
        device, earlier = self.betas.device, len(self.betas) - self.new
        for fresh in torch.randperm(self.new, device=device).tensor_split(self.batches_per_epoch(batch_size)):
            replayed = min(earlier, batch_size - len(fresh)) if self.replay_share else 0
            yield torch.cat([fresh, self.new + torch.randperm(earlier, device=device)[:replayed]]), len(fresh)


def _draw(sessions: Sequence[TrainingSession], most: int) -> list[Tensor]:
    """The same share of each session's trials, about `most` in all."""
    share = min(1.0, most / max(1, sum(map(len, sessions))))
    return [torch.randperm(len(session))[: math.ceil(share * len(session))] for session in sessions]


def gather(lesson: Lesson, replay: float, epochs: int, weighting: Weighting = "responses") -> TrainingSet:
    new, earlier = sum(map(len, lesson.new)), sum(map(len, lesson.earlier))
    share = min(replay, earlier / (earlier + new))
    room = MOST_BETAS // lesson.voxels
    new_rows = _draw(lesson.new, int(room * (1 - share)))
    # No more earlier trials are read than training will look at, so late updates cost what early ones do.
    earlier_rows = _draw(lesson.earlier, int(min(room * share, epochs * new * share / (1 - share))))

    drawn = list(zip((*lesson.new, *lesson.earlier), new_rows + earlier_rows, strict=True))
    counts = [len(rows) for _, rows in drawn]
    betas = torch.empty(sum(counts), lesson.voxels, dtype=torch.float16)
    for (session, rows), part in zip(drawn, betas.split(counts), strict=True):
        if len(rows):
            part.copy_(session.read_betas()[rows])
    images = torch.cat([session.images[rows] for session, rows in drawn])
    weights = torch.cat([torch.full((len(rows),), session.weight_by(weighting)) for session, rows in drawn])
    return TrainingSet(betas, images, weights, sum(map(len, new_rows)), share)
