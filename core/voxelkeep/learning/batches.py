"""Batches that pass over the new trials and mix in earlier ones."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from voxelkeep.learning.trials import Lesson, TrainingSession
from voxelkeep.recipes import Weighting

# Betas held for training (3 GB as float16). Past this, each update draws a sample.
MOST_BETAS = 1_500_000_000


class Batch(NamedTuple):
    """The trials of one step of the optimiser."""

    rows: Tensor  # each trial's row in the training set, on the same device as the betas
    new: int  # how many of the leading rows are new trials


def _shuffled(rows: Tensor) -> Tensor:
    return rows[torch.randperm(len(rows), device=rows.device)]


@dataclass(frozen=True)
class TrainingSet:
    """The new trials first, then the earlier ones that may be replayed."""

    betas: Tensor  # trials x voxels, float16
    images: Tensor  # each trial's row in the targets
    weights: Tensor  # each trial's weight in the loss
    new: int  # how many of the trials are new
    replay_share: float  # the share of a batch that comes from earlier trials

    def to(self, device: torch.device, betas_too: bool) -> "TrainingSet":
        """Gives the same set with its weights on `device`, and its betas there or on the host. The images stay put."""
        betas = self.betas.to(device) if betas_too else self.betas.cpu()
        return replace(self, betas=betas, weights=self.weights.to(device))

    def batches_per_epoch(self, batch_size: int) -> int:
        """Counts the batches that it takes to see every new trial once."""
        new_per_batch = max(1, round(batch_size * (1 - self.replay_share)))
        return math.ceil(self.new / new_per_batch)

    def epoch(self, batch_size: int) -> Iterator[Batch]:
        """Deals the new trials into batches at random, and fills each batch up with earlier trials."""
        rows = torch.arange(len(self.betas), device=self.betas.device)
        for new_rows in _shuffled(rows[: self.new]).tensor_split(self.batches_per_epoch(batch_size)):
            replayed = batch_size - len(new_rows) if self.replay_share else 0
            yield Batch(torch.cat([new_rows, _shuffled(rows[self.new :])[:replayed]]), len(new_rows))


class _Sample(NamedTuple):
    """The trials that were drawn from one session."""

    session: TrainingSession
    rows: Tensor


def _draw(sessions: Sequence[TrainingSession], most: int) -> list[_Sample]:
    """Draws the same share of each session's trials, about `most` in all."""
    trials = sum(len(session) for session in sessions)
    share = min(1.0, most / max(1, trials))
    samples = []
    for session in sessions:
        count = math.ceil(share * len(session))
        samples.append(_Sample(session, torch.randperm(len(session))[:count]))
    return samples


def _read_betas(samples: Sequence[_Sample], lesson: Lesson) -> Tensor:
    """Reads the drawn trials, a session at a time, into one tensor (trials x voxels) where the lesson's data lie."""
    counts = [len(sample.rows) for sample in samples]
    betas = torch.empty(sum(counts), lesson.voxels, dtype=torch.float16, device=lesson.validation.betas.device)
    for (session, rows), destination in zip(samples, betas.split(counts), strict=True):
        if len(rows):
            destination.copy_(session.read_betas()[rows])
    return betas


def gather_training_set(lesson: Lesson, replay: float, epochs: int, weighting: Weighting = "responses") -> TrainingSet:
    """Reads the trials that a step trains on. `replay` is the largest share of a batch for earlier trials."""
    new = lesson.new_trials
    earlier = lesson.earlier_trials
    replay_share = min(replay, earlier / (earlier + new))
    most_trials = MOST_BETAS // lesson.voxels

    new_samples = _draw(lesson.new, int(most_trials * (1 - replay_share)))
    # No more earlier trials are read than training will look at, so late updates cost what early ones do.
    looked_at = epochs * new * replay_share / (1 - replay_share)
    earlier_samples = _draw(lesson.earlier, int(min(most_trials * replay_share, looked_at)))

    samples = new_samples + earlier_samples
    return TrainingSet(
        betas=_read_betas(samples, lesson),
        images=torch.cat([session.images[rows] for session, rows in samples]),
        weights=torch.cat([torch.full((len(rows),), session.weight_by(weighting)) for session, rows in samples]),
        new=sum(len(sample.rows) for sample in new_samples),
        replay_share=replay_share,
    )
