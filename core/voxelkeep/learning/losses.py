"""De-bias contrastive learning (BRAIN, equation 5)."""

from typing import Literal

import torch
from torch import Tensor

from voxelkeep.recipes import Direction


def dcl(logits: Tensor, images: Tensor, weights: Tensor, direction: Direction | Literal["both"]) -> Tensor:
    """`logits[i, j]` compares trial i with the image of trial j. The weights are not renormalised."""
    own = torch.eye(len(images), dtype=torch.bool, device=images.device)
    repeats = (images[:, None] == images) & ~own
    logits = logits.masked_fill(repeats, -torch.inf)
    over = {"brain_to_image": [1], "image_to_brain": [0], "both": [0, 1]}[direction]
    losses = torch.stack([logits.logsumexp(dim) - logits.diagonal() for dim in over])
    return (weights * losses).mean()
