"""The data that a model learns from, and the batches that a network draws from it. Test trials are never included."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from voxelkeep.learning.recipes import Weighting

FOLDS = 5
VALIDATION_FOLD = 0
_MAX_BETAS = 1_500_000_000  # 3 GB as float16. With more, each update of a network draws a sample.


@dataclass(frozen=True)
class Trials:
    """Trials whose betas are in memory."""

    betas: Tensor  # trials x voxels, z-scored
    images: Tensor  # each trial's row in the targets

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: Tensor | slice) -> "Trials":
        return Trials(self.betas[rows], self.images[rows])

    @staticmethod
    def join(groups: Sequence["Trials"]) -> "Trials":
        betas = torch.cat([group.betas for group in groups])
        images = torch.cat([group.images for group in groups])
        return Trials(betas, images)


@dataclass(frozen=True)
class TrainingSession:
    """One session's training trials. The betas are read on demand, because a year of them may not fit in memory."""

    images: Tensor  # each trial's row in the targets
    weight: float  # for DCL: from response accuracy, or from voxel activation where there are no responses
    read_betas: Callable[[], Tensor]  # gives trials x voxels, z-scored, on the host or on the device
    activation_weight: float = 1.0  # from voxel activation alone

    def __len__(self) -> int:
        return len(self.images)

    def weight_by(self, weighting: Weighting) -> float:
        """Returns the weight that each of the session's trials has in DCL."""
        weights = {"responses": self.weight, "activation": self.activation_weight, "none": 1.0}
        return weights[weighting]


@dataclass(frozen=True)
class ImageFeatures:
    """The features of the images, with each image's key and fold."""

    features: Tensor  # images x tokens x size
    has_places: bool  # whether the tokens are places in the image
    keys: Tensor  # for each image, its `image_key`
    folds: Tensor  # each image's fold in cross-validation

    @property
    def by_token(self) -> Tensor:
        """The features as images x tokens x channels. Features without places form a single token."""
        return self.features if self.has_places else self.features.flatten(1)[:, None]


@dataclass(frozen=True)
class TrainingData:
    """The data of one learning step: the earlier sessions, the new ones, validation trials and the images' features."""

    earlier: Sequence[TrainingSession]
    new: Sequence[TrainingSession]
    validation: Trials
    targets: Tensor  # images x tokens x size
    keys: Tensor  # for each image, its `image_key`
    has_places: bool = False  # whether the tokens are places in the image

    @property
    def sessions(self) -> list[TrainingSession]:
        """The sessions that have training trials, the earlier ones first."""
        return [session for session in (*self.earlier, *self.new) if len(session)]

    def read_trials(self) -> Iterator[Trials]:
        """Yields each session's training trials, and then the validation trials."""
        for session in self.sessions:
            yield Trials(session.read_betas(), session.images)
        yield self.validation

    @property
    def shown(self) -> Tensor:
        """Each trial's row in the targets, in the order of `read_trials`."""
        return torch.cat([*(session.images for session in self.sessions), self.validation.images])

    @property
    def folds(self) -> Tensor:
        """Each image's fold in cross-validation. It depends on the image alone, so it is the same in every step.

        The validation images are a ninth of the images, and all lie in one fold. A ninth of the others fills that fold
        up.
        """
        ninths = self.keys % (2 * FOLDS - 1)
        folds = (ninths + 1) // 2
        folds[self.validation.images] = VALIDATION_FOLD
        return folds

    @property
    def stimuli(self) -> ImageFeatures:
        return ImageFeatures(self.targets, self.has_places, self.keys, self.folds)

    @property
    def earlier_trials(self) -> int:
        return sum(len(session) for session in self.earlier)

    @property
    def new_trials(self) -> int:
        return sum(len(session) for session in self.new)

    @property
    def target_shape(self) -> tuple[int, int]:
        """The tokens and the size of one target."""
        return self.targets.shape[1], self.targets.shape[2]

    @property
    def voxels(self) -> int:
        return self.validation.betas.shape[1]


class Batch(NamedTuple):
    """The trials of one step of the optimiser."""

    rows: Tensor  # each trial's row in the sampler, on the same device as the betas
    new: int  # how many of the leading rows are new trials


def _shuffled(rows: Tensor) -> Tensor:
    return rows[torch.randperm(len(rows), device=rows.device)]


@dataclass(frozen=True)
class BatchSampler:
    """Draws a network's batches. It holds the new trials first, and then the earlier trials that may be replayed."""

    betas: Tensor  # trials x voxels, float16
    images: Tensor  # each trial's row in the targets
    weights: Tensor  # each trial's weight in the loss
    new: int  # how many of the trials are new
    replay_share: float  # the share of a batch that comes from earlier trials

    def to(self, device: torch.device, betas_too: bool) -> "BatchSampler":
        """Moves the weights to `device`, and the betas there or to the host. The images are not moved."""
        betas = self.betas.to(device) if betas_too else self.betas.cpu()
        return replace(self, betas=betas, weights=self.weights.to(device))

    def batches_per_epoch(self, batch_size: int) -> int:
        """Counts the batches that it takes to see every new trial once."""
        new_per_batch = max(1, round(batch_size * (1 - self.replay_share)))
        return math.ceil(self.new / new_per_batch)

    def epoch(self, batch_size: int) -> Iterator[Batch]:
        """Splits the new trials into random batches, and fills each batch up with earlier trials."""
        rows = torch.arange(len(self.betas), device=self.betas.device)
        for new_rows in _shuffled(rows[: self.new]).tensor_split(self.batches_per_epoch(batch_size)):
            replayed = batch_size - len(new_rows) if self.replay_share else 0
            yield Batch(torch.cat([new_rows, _shuffled(rows[self.new :])[:replayed]]), len(new_rows))


class _Sample(NamedTuple):
    """The trials that were drawn from one session."""

    session: TrainingSession
    rows: Tensor


def _draw(sessions: Sequence[TrainingSession], max_trials: int) -> list[_Sample]:
    """Draws the same share of each session's trials, about `max_trials` in all."""
    trials = sum(len(session) for session in sessions)
    share = min(1.0, max_trials / max(1, trials))
    samples = []
    for session in sessions:
        count = math.ceil(share * len(session))
        samples.append(_Sample(session, torch.randperm(len(session))[:count]))
    return samples


def _read_betas(samples: Sequence[_Sample], data: TrainingData) -> Tensor:
    """Reads the drawn trials into one tensor (trials x voxels), on the device of the validation trials."""
    counts = [len(sample.rows) for sample in samples]
    betas = torch.empty(sum(counts), data.voxels, dtype=torch.float16, device=data.validation.betas.device)
    for (session, rows), destination in zip(samples, betas.split(counts), strict=True):
        if len(rows):
            destination.copy_(session.read_betas()[rows])
    return betas


def make_batch_sampler(
    data: TrainingData, replay: float, epochs: int, weighting: Weighting = "responses"
) -> BatchSampler:
    """Reads the trials that a network trains on. `replay` is the largest share of a batch for earlier trials."""
    new = data.new_trials
    earlier = data.earlier_trials
    replay_share = min(replay, earlier / (earlier + new))
    max_trials = _MAX_BETAS // data.voxels

    new_samples = _draw(data.new, int(max_trials * (1 - replay_share)))
    # Only as many earlier trials are read as the batches will use, so the cost does not grow with the sessions.
    used_in_batches = epochs * new * replay_share / (1 - replay_share)
    earlier_samples = _draw(data.earlier, int(min(max_trials * replay_share, used_in_batches)))

    samples = new_samples + earlier_samples
    return BatchSampler(
        betas=_read_betas(samples, data),
        images=torch.cat([session.images[rows] for session, rows in samples]),
        weights=torch.cat([torch.full((len(rows),), session.weight_by(weighting)) for session, rows in samples]),
        new=sum(len(sample.rows) for sample in new_samples),
        replay_share=replay_share,
    )
