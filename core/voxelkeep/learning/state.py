"""Where a training run stands after an epoch: all that is needed to go on as if it had never stopped."""

import copy
import math
from typing import Protocol

import torch
from torch import Tensor, nn


class Checkpoints(Protocol):
    """Keeps the latest state of one training run."""

    def load(self) -> dict[str, Tensor] | None:
        """Gives the state that was saved last, if there is one."""

    def is_due(self) -> bool:
        """Says whether it is time to save again."""

    def save(self, tensors: dict[str, Tensor]) -> None: ...

    def discard(self) -> None: ...


def under_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Picks the tensors whose names start with `prefix`, and takes that off."""
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


class TrainingState:
    """A run's weights, optimiser and random generators, with its losses and its best point so far."""

    def __init__(self, network: nn.Module, optimiser: torch.optim.Optimizer, device: torch.device) -> None:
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
        """Remembers the present weights as the best, with their `loss` on validation."""
        self.best_loss = loss
        self.best_epoch = len(self.losses)
        self.best_weights = copy.deepcopy(self._network.state_dict())

    def capture(self) -> dict[str, Tensor]:
        """Gives the whole state as named tensors on the CPU."""
        groups = {
            "weights": self._network.state_dict(),
            "best": self.best_weights,
            "random": {name: generator.get_rng_state() for name, generator in self._generators.items()},
        }
        for index, moments in self._optimiser.state_dict()["state"].items():
            groups[f"moments.{index}"] = moments

        tensors = {}
        for prefix, group in groups.items():
            for name, tensor in group.items():
                tensors[f"{prefix}.{name}"] = tensor.cpu()
        tensors["record"] = torch.tensor([self.best_loss, self.best_epoch], dtype=torch.float64)
        tensors["losses"] = torch.stack(self.losses)
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        """Goes back to a state that `capture` gave."""
        self._network.load_state_dict(under_prefix(tensors, "weights."))

        optimiser_state = self._optimiser.state_dict()
        parameter_indices = [index for group in optimiser_state["param_groups"] for index in group["params"]]
        optimiser_state["state"] = {index: under_prefix(tensors, f"moments.{index}.") for index in parameter_indices}
        self._optimiser.load_state_dict(optimiser_state)

        for name, generator in self._generators.items():
            generator.set_rng_state(tensors[f"random.{name}"])

        best_loss, best_epoch = tensors["record"].tolist()
        self.losses = list(tensors["losses"])
        self.best_loss = best_loss
        self.best_epoch = int(best_epoch)
        self.best_weights = under_prefix(tensors, "best.")
