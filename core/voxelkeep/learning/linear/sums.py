"""The sums over trials that a ridge regression from features to voxels needs. Their order does not matter."""

from dataclasses import dataclass

import torch
from torch import Tensor

from voxelkeep.learning.trials import FOLDS, Lesson
from voxelkeep.progress import Progress


@dataclass
class Sums:
    """With F for the trials' features and X for their betas: F'F, F'X, and the diagonal of X'X."""

    trials: int
    gram: Tensor  # features x features, float64
    cross: Tensor  # features x voxels
    squares: Tensor  # voxels

    @staticmethod
    def empty(features: int, voxels: int, device: torch.device) -> "Sums":
        gram = torch.zeros(features, features, dtype=torch.float64, device=device)
        return Sums(0, gram, torch.zeros(features, voxels, device=device), torch.zeros(voxels, device=device))

    def add_trials(self, features: Tensor, betas: Tensor) -> None:
        """Adds trials, given as trials x features and trials x voxels. The betas are overwritten."""
        self.trials += len(features)
        self.gram.addmm_(features.T.double(), features.double())
        self.cross.addmm_(features.T, betas)
        self.squares += betas.square_().sum(0)

    def add(self, other: "Sums") -> None:
        self.trials += other.trials
        self.gram += other.gram
        self.cross += other.cross
        self.squares += other.squares

    def take_from(self, total: "Sums") -> None:
        """Turns these into the sums over all the other trials of `total`. It is done in place, as they are large."""
        self.trials = total.trials - self.trials
        self.gram.neg_().add_(total.gram)
        self.cross.neg_().add_(total.cross)
        self.squares.neg_().add_(total.squares)


def sum_trials(lesson: Lesson, features: Tensor, progress: Progress) -> tuple[Sums, list[Sums]]:
    """Gives the sums over all of a lesson's trials, and over all but each fold's. `features` is images x features."""
    fold_of_image = lesson.folds
    by_fold = [Sums.empty(features.shape[1], lesson.voxels, features.device) for _ in range(FOLDS)]
    for index, trials in enumerate(lesson.read_trials()):
        progress("summing over sessions", index / (len(lesson.sessions) + 1))
        for fold, sums in enumerate(by_fold):
            own = trials[fold_of_image[trials.images] == fold]
            sums.add_trials(features[own.images], own.betas.to(features.device, torch.float32, copy=True))

    total = Sums.empty(features.shape[1], lesson.voxels, features.device)
    for sums in by_fold:
        total.add(sums)
    for sums in by_fold:
        sums.take_from(total)
    return total, by_fold
