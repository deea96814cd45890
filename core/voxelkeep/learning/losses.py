"""Contrastive losses. `logits[i, j]` compares trial i with the image of trial j. Weights are not renormalised."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from voxelkeep.recipes import Direction

Directions = Direction | Literal["both"]

_SUMMED_OVER = {"brain_to_image": [1], "image_to_brain": [0], "both": [0, 1]}
_MIXED_SHARE = 0.5
_BETA = 0.15


def dcl(logits: Tensor, images: Tensor, weights: Tensor, direction: Directions) -> Tensor:
    """De-bias contrastive learning (BRAIN, equation 5)."""
    own = torch.eye(len(images), dtype=torch.bool, device=images.device)
    repeats = (images[:, None] == images) & ~own
    logits = logits.masked_fill(repeats, -torch.inf)
    losses = torch.stack([logits.logsumexp(dim) - logits.diagonal() for dim in _SUMMED_OVER[direction]])
    return (weights * losses).mean()


def soft_clip(logits: Tensor, image_logits: Tensor, weights: Tensor, direction: Directions) -> Tensor:
    """MindEye's: the labels are how alike the batch's images are to each other, so repeats share theirs."""
    losses = [-(image_logits.softmax(dim) * logits.log_softmax(dim)).sum(dim) for dim in _SUMMED_OVER[direction]]
    return (weights * torch.stack(losses)).mean()


@dataclass(frozen=True)
class Mix:
    """MindEye's MixCo: each trial keeps a share of itself, and takes the rest from a partner."""

    partners: Tensor
    kept: Tensor

    @staticmethod
    def draw(count: int, device: torch.device) -> "Mix":
        shares = torch.distributions.Beta(_BETA, _BETA).sample((count,))
        kept = torch.where(torch.rand(count) < _MIXED_SHARE, shares, 1.0)
        return Mix(torch.randperm(count).to(device, non_blocking=True), kept.to(device, non_blocking=True))

    def apply(self, rows: Tensor) -> Tensor:
        return torch.lerp(rows[self.partners], rows, self.kept[:, None])

    def loss(self, logits: Tensor, images: Tensor, weights: Tensor, direction: Directions) -> Tensor:
        labels = self.apply(torch.eye(len(images), device=logits.device))
        repeats = (labels @ (images[:, None] == images).float() > 0) & (labels == 0)
        # Finite, since a label of 0 times an infinite log would be NaN.
        logits = logits.masked_fill(repeats, -1e9)
        losses = [-(labels * logits.log_softmax(dim)).sum(dim) for dim in _SUMMED_OVER[direction]]
        return (weights * torch.stack(losses)).mean()
