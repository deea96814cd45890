"""Holds a network near its previous version, in the way that its recipe names."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor

from voxelkeep.learning.decoders import NetworkDecoder
from voxelkeep.recipes import PROTECTIONS, NetworkRecipe


class Guard:
    """Gives the loss for straying from the previous version.

    That version sees the same new trials in every epoch, so it is run once, without dropout.
    """

    @torch.no_grad()
    def __init__(
        self, parent: NetworkDecoder, recipe: NetworkRecipe, betas: Tensor, targets: Tensor, device: torch.device
    ) -> None:
        """Runs `parent` on the new trials' `betas` (trials x voxels). `targets` are images x tokens x size."""
        protection = PROTECTIONS[recipe.protection]
        self._recipe = recipe
        self._device = device
        self._distance: Callable[[Any, Any], Tensor] = resolve_name(protection.distance)
        self._compares_features = protection.compares == "features"

        parent.eval()
        chunks = []
        for chunk in betas.split(128):
            vectors, features, _ = parent(chunk.to(device).float())
            outputs = features if self._compares_features else [vectors]
            chunks.append([output.to(betas) for output in outputs])
        self._old_outputs = [torch.cat(parts) for parts in zip(*chunks, strict=True)]
        self._old_images = parent.embed_images(targets[:0] if self._compares_features else targets)

    def loss(self, rows: Tensor, images: Tensor, features: list[Tensor], logits: Tensor) -> Tensor:
        """Gives the weighted distance from the previous version, for one batch.

        `rows` are the batch's new trials, which lead it. `images` are the columns of `logits` (trials x trials).
        """
        old_outputs = [output[rows].to(self._device, non_blocking=True) for output in self._old_outputs]
        new_trials = len(rows)
        if self._compares_features:
            distance = self._distance(old_outputs, [layer[:new_trials] for layer in features])
        else:
            old_logits = old_outputs[0].float() @ self._old_images[images].T / self._recipe.temperature
            distance = self._distance(old_logits, logits[:new_trials])
        return self._recipe.protection_weight * distance
