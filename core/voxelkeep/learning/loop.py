"""The one training loop: AdamW with cosine decay, the best point on validation, and checkpoints."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from voxelkeep.errors import VoxelkeepError
from voxelkeep.learning.state import Checkpoints, TrainingState
from voxelkeep.progress import Progress

_MOST_CHECKS = 10


@dataclass(frozen=True)
class Schedule:
    """How long a network trains, and AdamW's settings."""

    epochs: int
    batches: int  # in an epoch
    learning_rate: float  # at the start
    weight_decay: float
    patience: int | None = None  # From this epoch on, a run that has nothing to keep stops once it shows no promise.

    def learning_rate_at(self, done: float) -> float:
        """Gives the learning rate once the share `done` of the run is over. It falls to zero along a cosine."""
        return self.learning_rate * (1 + math.cos(math.pi * done)) / 2

    def validates_after(self, epoch: int) -> bool:
        """Says whether to validate after an epoch. Checks are evenly spaced, and one follows the last epoch."""
        interval = math.ceil(self.epochs / _MOST_CHECKS)
        return (self.epochs - epoch) % interval == 0 or epoch == self.patience

    def is_out_of_patience(self, epoch: int) -> bool:
        return self.patience is not None and epoch >= self.patience


@dataclass(frozen=True)
class Validation:
    """How a network does on validation trials after an epoch."""

    loss: float | None = None  # None where this point may not be chosen
    two_way: float | None = None
    shows_promise: bool = True


def _require_finite(loss: float, epoch: int) -> None:
    if not math.isfinite(loss):
        raise VoxelkeepError(
            f"The loss stopped being finite in epoch {epoch}. The active version stays. "
            "Make a model with a lower learning rate or a higher temperature."
        )


def train(
    network: nn.Module,
    schedule: Schedule,
    batch_losses: Callable[[int], Iterator[Tensor]],
    validate: Callable[[], Validation],
    progress: Progress,
    checkpoints: Checkpoints | None = None,
) -> TrainingState:
    """Trains a network, from its checkpoint if there is one, and leaves it at its best point.

    `batch_losses` yields the losses of an epoch, counted from 1.
    """
    device = next(network.parameters()).device
    optimiser = torch.optim.AdamW(
        network.parameters(), lr=schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
    )
    state = TrainingState(network, optimiser, device)
    saved = checkpoints.load() if checkpoints else None
    if saved:
        state.restore(saved)

    for epoch in range(len(state.losses) + 1, schedule.epochs + 1):
        message = f"epoch {epoch} of {schedule.epochs}"
        network.train()
        total_loss = torch.zeros((), device=device)
        for batch, loss in enumerate(batch_losses(epoch)):
            done = (epoch - 1 + batch / schedule.batches) / schedule.epochs
            progress(message, done)
            optimiser.param_groups[0]["lr"] = schedule.learning_rate_at(done)
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            total_loss += loss.detach()
        mean_loss = total_loss.item() / schedule.batches  # The epoch's only wait for the device.
        state.losses.append(mean_loss)
        _require_finite(mean_loss, epoch)

        validation = validate() if schedule.validates_after(epoch) else Validation()
        if validation.loss is not None and validation.loss < state.best_loss:
            state.mark_best(validation.loss)
        gives_up = schedule.is_out_of_patience(epoch) and not state.best_epoch and not validation.shows_promise
        if checkpoints and checkpoints.is_due() and not gives_up:
            checkpoints.save(state.capture())
        progress(message, epoch / schedule.epochs, epoch=epoch, loss=mean_loss, validation=validation.two_way)
        if gives_up:
            break

    if state.best_weights:
        network.load_state_dict(state.best_weights)
    return state
