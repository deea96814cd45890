"""PLOP (Douillard et al. 2021). It pools feature maps; these encoders have none, so a layer is folded into a grid."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

_SCALES = (1, 2, 4)


def _strips(features: Tensor) -> Tensor:
    """At each scale the grid is cut into regions, and each region gives the means of its rows and of its columns."""
    width = features.shape[1]
    rows = next(count for count in range(math.isqrt(width), 0, -1) if width % count == 0)
    grid = features.float().square().unflatten(1, (rows, -1))
    means = [
        part.mean(axis)
        for scale in _SCALES
        for axis in (1, 2)
        for part in grid.tensor_split(min(scale, grid.shape[axis]), axis)
    ]
    return normalize(torch.cat(means, 1))


def plop(old: Sequence[Tensor], new: Sequence[Tensor]) -> Tensor:
    return torch.stack([(_strips(a) - _strips(b)).norm(dim=1) for a, b in zip(old, new, strict=True)]).mean()
