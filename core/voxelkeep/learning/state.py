"""Where a training run stands after an epoch: all that is needed to go on as if it had never stopped."""

import copy
import math
from typing import Protocol

import torch
from torch import Tensor, nn


class Checkpoints(Protocol):
    def load(self) -> dict[str, Tensor] | None: ...
    def is_due(self) -> bool: ...
    def save(self, tensors: dict[str, Tensor]) -> None: ...

    def discard(self) -> None: ...


def with_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Picks the tensors whose names start with `prefix`, and takes that off."""
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


class TrainingState:
    def __init__(self, network: nn.Module, optimiser: torch.optim.Optimizer, device: torch.device) -> None:
        self._network, self._optimiser = network, optimiser
        self._generators = {"cpu": torch} | ({} if device.type == "cpu" else {"device": getattr(torch, device.type)})
        self.losses: list[float] = []
        self.best_loss, self.best_epoch = math.inf, 0
        self.best_weights: dict[str, Tensor] = {}

    def mark_best(self, loss: float) -> None:
        self.best_loss, self.best_epoch = loss, len(self.losses)
        self.best_weights = copy.deepcopy(self._network.state_dict())

    def capture(self) -> dict[str, Tensor]:
        parts = {
            "weights": self._network.state_dict(),
            "best": self.best_weights,
            "random": {name: generator.get_rng_state() for name, generator in self._generators.items()},
            **{f"moments.{index}": moments for index, moments in self._optimiser.state_dict()["state"].items()},
        }
        tensors = {f"{part}.{name}": value.cpu() for part, values in parts.items() for name, value in values.items()}
        return tensors | {"record": torch.tensor([self.best_loss, self.best_epoch, *self.losses], dtype=torch.float64)}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        self._network.load_state_dict(with_prefix(tensors, "weights."))
        saved = self._optimiser.state_dict()
        saved["state"] = {
            index: with_prefix(tensors, f"moments.{index}.") for index in saved["param_groups"][0]["params"]
        }
        self._optimiser.load_state_dict(saved)
        for name, generator in self._generators.items():
            generator.set_rng_state(tensors[f"random.{name}"])
        self.best_loss, epoch, *self.losses = tensors["record"].tolist()
        self.best_epoch, self.best_weights = int(epoch), with_prefix(tensors, "best.")
