"""De-bias contrastive learning (DCL; BRAIN, equations 4 and 5), and MindEye's SoftCLIP and MixCo losses.

Each loss is one number for a batch. `logits` are trials x trials, and `logits[i, j]` compares trial i with the image of
trial j. `images` and `weights` have an entry for each trial. The weights are not renormalised.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from voxelkeep.learning.recipes import Direction

_Directions = Direction | Literal["both"]

# The dimensions of the logits over which the softmax runs.
_SUMMED_OVER = {"brain_to_image": [1], "image_to_brain": [0], "both": [0, 1]}
_MIXED_SHARE = 0.5  # of a batch's trials
_CONCENTRATION = 0.15  # of the Beta distribution from which a mixed trial's share is drawn


def _same_image(images: Tensor) -> Tensor:
    """Marks the pairs of trials (trials x trials) that showed the same image."""
    return images[:, None] == images


def dcl(logits: Tensor, images: Tensor, weights: Tensor, direction: _Directions) -> Tensor:
    """Computes the DCL loss. From brain to image, it is the mean over the trials i of

        -w[i] log(exp(logits[i, i]) / Σ_j exp(logits[i, j]))

    From image to brain, the sum is over logits[j, i]. The weight w = exp(1 - r) comes from the response accuracy r of
    the trial's session (`qc.behaviour.dcl_weight`). Repeats of the trial's image are not counted as negatives.
    """
    diagonal = torch.eye(len(images), dtype=torch.bool, device=images.device)
    repeats = _same_image(images) & ~diagonal
    logits = logits.masked_fill(repeats, -torch.inf)
    losses = [logits.logsumexp(dim) - logits.diagonal() for dim in _SUMMED_OVER[direction]]
    return (weights * torch.stack(losses)).mean()


def soft_clip(logits: Tensor, image_logits: Tensor, weights: Tensor, direction: _Directions) -> Tensor:
    """Computes MindEye's SoftCLIP loss, a cross-entropy against soft labels.

    The labels are the softmax of the similarities between the batch's images (`image_logits`, trials x trials).
    """
    losses = [_cross_entropy(logits, image_logits.softmax(dim), dim) for dim in _SUMMED_OVER[direction]]
    return (weights * torch.stack(losses)).mean()


def _cross_entropy(logits: Tensor, labels: Tensor, dim: int) -> Tensor:
    return -(labels * logits.log_softmax(dim)).sum(dim)


@dataclass(frozen=True)
class MixCo:
    """MindEye's MixCo: each trial keeps a share of itself, and takes the rest from a partner."""

    partners: Tensor  # each trial's partner, as a row of the batch
    shares: Tensor  # how much of itself each trial keeps

    @staticmethod
    def draw_shares(batches: int, batch_size: int) -> Tensor:
        """Draws each trial's own share for a whole epoch, as batches x trials. About half stay as they are."""
        shares = torch.distributions.Beta(_CONCENTRATION, _CONCENTRATION).sample((batches, batch_size))
        return torch.where(torch.rand(batches, batch_size) < _MIXED_SHARE, shares, 1.0)

    @staticmethod
    def of(shares: Tensor) -> "MixCo":
        """Draws a partner for each trial of a batch, on the device of their `shares`."""
        return MixCo(torch.randperm(len(shares), device=shares.device), shares)

    def apply(self, rows: Tensor) -> Tensor:
        """Blends each of `rows` (trials x any) with its partner's."""
        return torch.lerp(rows[self.partners], rows, self.shares[:, None])

    def loss(self, logits: Tensor, images: Tensor, weights: Tensor, direction: _Directions) -> Tensor:
        """Computes the loss of mixed trials, with labels mixed in the same way. Repeats are left out, as in `dcl`."""
        labels = self.apply(torch.eye(len(images), device=logits.device))
        is_right_image = labels @ _same_image(images).float() > 0
        repeats = is_right_image & (labels == 0)
        # Finite, since a label of 0 times an infinite log would be NaN.
        logits = logits.masked_fill(repeats, -1e9)
        losses = [_cross_entropy(logits, labels, dim) for dim in _SUMMED_OVER[direction]]
        return (weights * torch.stack(losses)).mean()
