"""What a learner is given. Test trials are never among it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from voxelkeep.recipes import Weighting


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
        """Puts groups of trials one after another."""
        betas = torch.cat([group.betas for group in groups])
        images = torch.cat([group.images for group in groups])
        return Trials(betas, images)


@dataclass(frozen=True)
class TrainingSession:
    """One session's training trials. The betas are read on demand: a year of them may not fit in memory."""

    key: str  # names the session in sums that are carried between updates
    images: Tensor  # each trial's row in the targets
    weight: float  # from response accuracy, or from voxel activation where there are no responses
    read_betas: Callable[[], Tensor]  # gives trials x voxels, z-scored
    activation_weight: float = 1.0  # from voxel activation alone

    def __len__(self) -> int:
        return len(self.images)

    def weight_by(self, weighting: Weighting) -> float:
        """Gives the weight that each of the session's trials has in the loss."""
        weights = {"responses": self.weight, "activation": self.activation_weight, "none": 1.0}
        return weights[weighting]


@dataclass(frozen=True)
class Lesson:
    """What one step learns from: the sessions that were learned before, the new ones, and validation trials."""

    earlier: Sequence[TrainingSession]
    new: Sequence[TrainingSession]
    validation: Trials
    targets: Tensor  # images x tokens x size

    @property
    def sessions(self) -> list[TrainingSession]:
        """The sessions that have training trials, the earlier ones first."""
        return [session for session in (*self.earlier, *self.new) if len(session)]

    @property
    def earlier_trials(self) -> int:
        return sum(len(session) for session in self.earlier)

    @property
    def new_trials(self) -> int:
        return sum(len(session) for session in self.new)

    @property
    def voxels(self) -> int:
        return self.validation.betas.shape[1]
