"""What a learner is given. Test trials are never among it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from voxelkeep.recipes import Weighting


@dataclass(frozen=True)
class Trials:
    betas: Tensor  # trials x voxels, z-scored
    images: Tensor  # each trial's row in the targets

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: Tensor | slice) -> "Trials":
        return Trials(self.betas[rows], self.images[rows])

    @staticmethod
    def join(parts: Sequence["Trials"]) -> "Trials":
        return Trials(torch.cat([part.betas for part in parts]), torch.cat([part.images for part in parts]))


@dataclass(frozen=True)
class TrainingSession:
    """One session's training trials. The betas are read on demand: a year of them may not fit in memory."""

    key: str
    images: Tensor
    weight: float
    read_betas: Callable[[], Tensor]
    activation_weight: float = 1.0

    def __len__(self) -> int:
        return len(self.images)

    def weight_by(self, weighting: Weighting) -> float:
        return {"responses": self.weight, "activation": self.activation_weight, "none": 1.0}[weighting]


@dataclass(frozen=True)
class Lesson:
    earlier: Sequence[TrainingSession]
    new: Sequence[TrainingSession]
    validation: Trials
    targets: Tensor  # images x tokens x size

    @property
    def sessions(self) -> list[TrainingSession]:
        return [session for session in (*self.earlier, *self.new) if len(session)]

    @property
    def new_trials(self) -> int:
        return sum(len(session) for session in self.new)

    @property
    def voxels(self) -> int:
        return self.validation.betas.shape[1]
