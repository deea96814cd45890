"""The training loop of the networks and the projector: AdamW with cosine decay, early stopping, and checkpoints."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from voxelkeep.errors import VoxelkeepError
from voxelkeep.progress import Progress

_MAX_VALIDATIONS = 10
_ADAMW_SETTINGS: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "amsgrad": False,
    "maximize": False,
    "fused": True,
}


class Checkpoints(Protocol):
    """Keeps the latest state of one training run."""

    def load(self) -> dict[str, Tensor] | None:
        """Returns the state that was saved last, if there is one."""

    def is_due(self) -> bool:
        """Says whether it is time to save again."""

    def save(self, tensors: dict[str, Tensor]) -> None: ...

    def discard(self) -> None: ...


def under_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Picks the tensors whose names start with `prefix`, and strips the prefix."""
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


class _AdamW:
    """AdamW, with a factor on the learning rate of each parameter.

    It calls torch's function, because the class opens a GPU even to train on the CPU.
    """

    def __init__(self, network: nn.Module, weight_decay: float, rate_factors: Mapping[str, float]) -> None:
        self._weight_decay = weight_decay
        self._by_factor: dict[float, dict[str, Tensor]] = defaultdict(dict)
        self.moments: dict[str, Tensor] = {}
        for name, parameter in network.named_parameters():
            self._by_factor[rate_factors.get(name, 1.0)][name] = parameter
            self.moments[f"{name}.first"] = torch.zeros_like(parameter)
            self.moments[f"{name}.second"] = torch.zeros_like(parameter)
            self.moments[f"{name}.steps"] = parameter.new_zeros(())

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Moves the parameters that have a gradient, and clears their gradients."""
        for factor, parameters in self._by_factor.items():
            gradients = {name: each.grad for name, each in parameters.items() if each.grad is not None}
            adamw(
                params=[parameters[name] for name in gradients],
                grads=list(gradients.values()),
                exp_avgs=[self.moments[f"{name}.first"] for name in gradients],
                exp_avg_sqs=[self.moments[f"{name}.second"] for name in gradients],
                max_exp_avg_sqs=[],
                state_steps=[self.moments[f"{name}.steps"] for name in gradients],
                lr=factor * learning_rate,
                weight_decay=self._weight_decay,
                **_ADAMW_SETTINGS,
            )
            for parameter in parameters.values():
                parameter.grad = None


class TrainingState:
    """All that is needed to resume a run exactly: its weights, optimiser, random generators, losses and best epoch."""

    def __init__(self, network: nn.Module, optimiser: _AdamW, device: torch.device) -> None:
        self._network = network
        self._optimiser = optimiser
        self._generators = {"cpu": torch}  # modules that have `get_rng_state` and `set_rng_state`
        if device.type != "cpu":
            self._generators["device"] = getattr(torch, device.type)

        self.losses: list[Tensor] = []  # for each finished epoch, batches x the terms of the loss
        self.best_loss = math.inf  # on validation
        self.best_epoch = 0  # counted from 1, so 0 stands for none
        self.best_weights: dict[str, Tensor] = {}

    def mark_best(self, loss: float) -> None:
        """Records the current weights as the best so far, with their validation `loss`."""
        self.best_loss = loss
        self.best_epoch = len(self.losses)
        self.best_weights = copy.deepcopy(self._network.state_dict())

    def capture(self) -> dict[str, Tensor]:
        """Returns the whole state as named tensors on the CPU."""
        groups = {
            "weights": self._network.state_dict(),
            "best": self.best_weights,
            "random": {name: generator.get_rng_state() for name, generator in self._generators.items()},
            "moments": self._optimiser.moments,
        }
        tensors = {}
        for prefix, group in groups.items():
            for name, tensor in group.items():
                tensors[f"{prefix}.{name}"] = tensor.cpu()
        tensors["record"] = torch.tensor([self.best_loss, self.best_epoch], dtype=torch.float64)
        tensors["losses"] = torch.stack(self.losses)
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        """Loads a state that `capture` returned."""
        self._network.load_state_dict(under_prefix(tensors, "weights."))
        for name, moment in self._optimiser.moments.items():
            moment.copy_(tensors[f"moments.{name}"])
        for name, generator in self._generators.items():
            generator.set_rng_state(tensors[f"random.{name}"])

        best_loss, best_epoch = tensors["record"].tolist()
        self.losses = list(tensors["losses"])
        self.best_loss = best_loss
        self.best_epoch = int(best_epoch)
        self.best_weights = under_prefix(tensors, "best.")


@dataclass(frozen=True)
class Schedule:
    """How long a network trains, and AdamW's settings."""

    epochs: int
    batches: int  # in an epoch
    learning_rate: float  # at the start
    weight_decay: float
    warm_up: float = 0.0  # the share of the run over which the learning rate rises
    patience: int | None = None  # epochs without a lower validation loss after which the run stops

    def learning_rate_at(self, done: float) -> float:
        """Computes the learning rate after the share `done` of the run. It decays to zero along a cosine."""
        rate = self.learning_rate * (1 + math.cos(math.pi * done)) / 2
        return rate * done / self.warm_up if done < self.warm_up else rate

    def validates_after(self, epoch: int) -> bool:
        """Says whether to validate after an epoch. Checks are evenly spaced, and one follows the last epoch."""
        interval = math.ceil(self.epochs / _MAX_VALIDATIONS)
        return (self.epochs - epoch) % interval == 0

    def is_out_of_patience(self, epoch: int, best_epoch: int) -> bool:
        return self.patience is not None and epoch - best_epoch >= self.patience


@dataclass(frozen=True)
class Validation:
    """How a network does on validation trials after an epoch."""

    loss: float | None = None  # None if this epoch may not be chosen as the best
    two_way: float | None = None


def _require_finite(loss: float, epoch: int) -> None:
    if not math.isfinite(loss):
        raise VoxelkeepError(
            "loss_not_finite",
            f"The loss became NaN or infinite in epoch {epoch}. The active version is unchanged. Create a model with "
            "a lower learning rate or a higher temperature.",
        )


def train(
    network: nn.Module,
    schedule: Schedule,
    batch_losses: Callable[[int], Iterator[Tensor]],
    validate: Callable[[], Validation],
    progress: Progress,
    checkpoints: Checkpoints | None = None,
    rate_factors: Mapping[str, float] | None = None,
) -> TrainingState:
    """Trains a network, resuming from its checkpoint if there is one, and leaves it with its best weights.

    `batch_losses` yields the loss of each batch of an epoch, counted from 1. A loss may have several terms, whose sum
    is minimised. `rate_factors` multiply the learning rates of the parameters that they name.
    """
    optimiser = _AdamW(network, schedule.weight_decay, rate_factors or {})
    state = TrainingState(network, optimiser, next(network.parameters()).device)
    saved = checkpoints.load() if checkpoints else None
    if saved:
        state.restore(saved)

    for epoch in range(len(state.losses) + 1, schedule.epochs + 1):
        message = f"epoch {epoch} of {schedule.epochs}"
        network.train()
        losses = []
        for batch, loss in enumerate(batch_losses(epoch)):
            done = (epoch - 1 + batch / schedule.batches) / schedule.epochs
            progress(message, done)
            loss.sum().backward()
            optimiser.step(schedule.learning_rate_at(done))
            losses.append(loss.detach())
        state.losses.append(torch.stack(losses).cpu())  # This is the epoch's only wait for the device.
        mean_loss = float(state.losses[-1].sum()) / schedule.batches
        _require_finite(mean_loss, epoch)

        validation = validate() if schedule.validates_after(epoch) else Validation()
        if validation.loss is not None and validation.loss < state.best_loss:
            state.mark_best(validation.loss)
        stops = validation.loss is not None and schedule.is_out_of_patience(epoch, state.best_epoch)
        if checkpoints and checkpoints.is_due() and not stops:
            checkpoints.save(state.capture())
        progress(message, epoch / schedule.epochs, epoch=epoch, loss=mean_loss, validation=validation.two_way)
        if stops:
            break

    if state.best_weights:
        network.load_state_dict(state.best_weights)
    return state
