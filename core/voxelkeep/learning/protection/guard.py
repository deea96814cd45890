"""Holds a network near its previous version, in the way that its recipe names."""

import torch
from torch import Tensor

from voxelkeep.learning.decoders import NetworkDecoder
from voxelkeep.learning.protection.afm import afm
from voxelkeep.learning.protection.l2 import l2
from voxelkeep.learning.protection.lwf import lwf
from voxelkeep.learning.protection.plop import plop
from voxelkeep.recipes import NetworkRecipe

_ON_FEATURES = {"afm": afm, "l2": l2, "plop": plop}


class Guard:
    """The previous version sees the same new trials in every epoch, so it runs once, without dropout."""

    @torch.no_grad()
    def __init__(
        self, parent: NetworkDecoder, recipe: NetworkRecipe, betas: Tensor, targets: Tensor, device: torch.device
    ) -> None:
        self._recipe, self._device = recipe, device
        self._on_features = _ON_FEATURES.get(recipe.protection)
        parent.eval()
        chunks = []
        for chunk in betas.split(128):
            vectors, features, _ = parent(chunk.to(device).float())
            chunks.append([part.to(betas) for part in (features if self._on_features else [vectors])])
        self._outputs = [torch.cat(parts) for parts in zip(*chunks, strict=True)]
        self._images = parent.embed_images(targets[:0] if self._on_features else targets)

    def loss(self, rows: Tensor, images: Tensor, features: list[Tensor], logits: Tensor) -> Tensor:
        """`rows` are the batch's new trials, which lead it. `images` are the columns of `logits`."""
        old, new = [part[rows].to(self._device, non_blocking=True) for part in self._outputs], len(rows)
        if self._on_features:
            distance = self._on_features(old, [layer[:new] for layer in features])
        else:
            distance = lwf(old[0].float() @ self._images[images].T / self._recipe.temperature, logits[:new])
        return self._recipe.protection_weight * distance
