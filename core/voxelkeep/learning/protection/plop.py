"""PLOP (Douillard et al. 2021). It pools feature maps; these encoders have none, so a layer is folded into a grid."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

_SCALES = (1, 2, 4)


def _squarest_height(cells: int) -> int:
    """Finds the number of rows of the squarest grid that has exactly this many cells."""
    return next(rows for rows in range(math.isqrt(cells), 0, -1) if cells % rows == 0)


def _strips(layer: Tensor) -> Tensor:
    """Pools a layer (trials x features) into vectors of unit length (trials x strips).

    At each scale the grid is cut into regions, and each region gives the means of its rows and of its columns.
    """
    rows = _squarest_height(layer.shape[1])
    grid = layer.float().square().unflatten(1, (rows, -1))  # trials x rows x columns
    means = []
    for scale in _SCALES:
        for axis in (1, 2):
            for band in grid.tensor_split(min(scale, grid.shape[axis]), axis):
                means.append(band.mean(axis))
    return normalize(torch.cat(means, 1))


def plop(old: Sequence[Tensor], new: Sequence[Tensor]) -> Tensor:
    """Gives the mean distance between the old and the new layers once pooled. Each layer is trials x features."""
    distances = []
    for old_layer, new_layer in zip(old, new, strict=True):
        distances.append((_strips(old_layer) - _strips(new_layer)).norm(dim=1))
    return torch.stack(distances).mean()
