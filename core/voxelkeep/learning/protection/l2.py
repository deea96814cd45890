"""BRAIN's baseline: the squared distance of the features that AFM compares."""

from collections.abc import Sequence

import torch
from torch import Tensor


def l2(old: Sequence[Tensor], new: Sequence[Tensor]) -> Tensor:
    """Gives the mean squared difference between the old and the new layers, each trials x features.

    It is a mean over features too, so that one weight suits every width.
    """
    distances = []
    for old_layer, new_layer in zip(old, new, strict=True):
        distances.append((old_layer.float() - new_layer.float()).square().mean())
    return torch.stack(distances).mean()
