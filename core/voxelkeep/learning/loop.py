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
    epochs: int
    batches: int  # in an epoch
    learning_rate: float
    weight_decay: float


@dataclass(frozen=True)
class Validation:
    loss: float | None = None  # None where nothing may be chosen by it
    two_way: float | None = None


def train(
    network: nn.Module,
    schedule: Schedule,
    batch_losses: Callable[[int], Iterator[Tensor]],
    validate: Callable[[], Validation],
    progress: Progress,
    checkpoints: Checkpoints | None = None,
) -> TrainingState:
    """`batch_losses` yields the losses of an epoch, counted from 1. The network is left at its best point."""
    device, epochs = next(network.parameters()).device, schedule.epochs
    optimiser = torch.optim.AdamW(
        network.parameters(), schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
    )
    state = TrainingState(network, optimiser, device)
    if checkpoints and (saved := checkpoints.load()):
        state.restore(saved)
    losses = state.losses
    for epoch in range(len(losses) + 1, epochs + 1):
        message = f"epoch {epoch} of {epochs}"
        network.train()
        total = torch.zeros((), device=device)
        for batch, loss in enumerate(batch_losses(epoch)):
            done = (epoch - 1 + batch / schedule.batches) / epochs
            progress(message, done)
            optimiser.param_groups[0]["lr"] = schedule.learning_rate * (1 + math.cos(math.pi * done)) / 2
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            total += loss.detach()
        losses.append(total.item() / schedule.batches)  # The epoch's only wait for the device.
        if not math.isfinite(losses[-1]):
            raise VoxelkeepError(
                f"The loss stopped being finite in epoch {epoch}. The active version stays. "
                "Make a model with a lower learning rate or a higher temperature."
            )
        found = validate() if (epochs - epoch) % math.ceil(epochs / _MOST_CHECKS) == 0 else Validation()
        if found.loss is not None and found.loss < state.best_loss:
            state.mark_best(found.loss)
        if checkpoints and checkpoints.is_due():
            checkpoints.save(state.capture())
        progress(message, epoch / epochs, epoch=epoch, loss=losses[-1], validation=found.two_way)
    if state.best_weights:
        network.load_state_dict(state.best_weights)
    return state
