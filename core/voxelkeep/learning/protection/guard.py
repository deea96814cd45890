"""Holds a network near its previous version, in the way that its recipe names."""

from collections import defaultdict
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor

from voxelkeep.learning.decoders import Network
from voxelkeep.recipes import PROTECTIONS, NetworkRecipe


class Guard:
    """Gives the loss for straying from the previous version.

    That version sees the same new trials in every epoch, so it is run once, without dropout.
    """

    @torch.no_grad()
    def __init__(
        self, parent: Network, recipe: NetworkRecipe, betas: Tensor, targets: Tensor, device: torch.device
    ) -> None:
        """Runs `parent` on the new trials' `betas` (trials x voxels). `targets` are images x tokens x size."""
        protection = PROTECTIONS[recipe.protection]
        self._recipe = recipe
        self._device = device
        self._distance: Callable[[Any, Any], Tensor] = resolve_name(protection.distance)
        self._compares_features = protection.compares == "features"

        parent.eval()
        self._old_outputs = self._outputs_of(parent, betas)
        # Features are compared without any image.
        needed_targets = targets[:0] if self._compares_features else targets
        self._old_image_vectors = parent.embed_images(needed_targets)

    def _outputs_of(self, parent: Network, betas: Tensor) -> list[Tensor]:
        """Gives the parent's layers of features, or a list of just its brain vectors.

        Each is trials x any, and has the type and the device of `betas`.
        """
        chunks_by_layer: dict[int, list[Tensor]] = defaultdict(list)
        for chunk in betas.split(128):
            output = parent(chunk.to(self._device).float())
            layers = output.features if self._compares_features else [output.vectors]
            for index, layer in enumerate(layers):
                chunks_by_layer[index].append(layer.to(betas))
        return [torch.cat(chunks) for chunks in chunks_by_layer.values()]

    def loss(self, rows: Tensor, images: Tensor, features: list[Tensor], logits: Tensor) -> Tensor:
        """Gives the weighted distance from the previous version, for one batch.

        `rows` are the batch's new trials, which lead it. `images` are the columns of `logits` (trials x trials).
        `features` are the encoder's layers, each trials x any.
        """
        old_outputs = [output[rows].to(self._device) for output in self._old_outputs]
        new_trials = len(rows)
        if self._compares_features:
            distance = self._distance(old_outputs, [layer[:new_trials] for layer in features])
        else:
            (old_vectors,) = old_outputs
            old_logits = old_vectors.float() @ self._old_image_vectors[images].T / self._recipe.temperature
            distance = self._distance(old_logits, logits[:new_trials])
        return self._recipe.protection_weight * distance
