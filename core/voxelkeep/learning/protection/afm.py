"""Angular-based forgetting mitigation (BRAIN, equations 6 and 7)."""

from collections.abc import Sequence

import torch
from torch import Tensor


def afm(old: Sequence[Tensor], new: Sequence[Tensor]) -> Tensor:
    """Gives the mean, over layers and trials, of (1 - cos(old, new))². Each layer is trials x features."""
    cosines = []
    for old_layer, new_layer in zip(old, new, strict=True):
        cosines.append(torch.cosine_similarity(old_layer.float(), new_layer.float()))
    return (1 - torch.stack(cosines)).square().mean()
