"""BRAIN's baseline: the squared distance of the features that AFM compares."""

from collections.abc import Sequence

import torch
from torch import Tensor


def l2(old: Sequence[Tensor], new: Sequence[Tensor]) -> Tensor:
    """A mean over features too, so that one weight suits every width."""
    return torch.stack([(a.float() - b.float()).square().mean() for a, b in zip(old, new, strict=True)]).mean()
