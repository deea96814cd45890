"""The baselines against which BRAIN compares AFM: L2, Learning without Forgetting (LwF), PLOP and rehearsal."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import kl_div, normalize

from voxelkeep.learning.data import TrainingData, TrainingSession

_LWF_TEMPERATURE = 2.0
_PLOP_SCALES = (1, 2, 4)


def l2(old: Sequence[Tensor], new: Sequence[Tensor]) -> Tensor:
    """Computes the mean squared difference between the old and the new layers, each trials x features.

    The mean is also over the features, so that one weight suits every width.
    """
    distances = [(before.float() - after.float()).square().mean() for before, after in zip(old, new, strict=True)]
    return torch.stack(distances).mean()


def lwf(old_logits: Tensor, new_logits: Tensor) -> Tensor:
    """Computes the loss of Learning without Forgetting (Li and Hoiem 2017), with a batch's images as the classes.

    It is T² KL(softmax(old / T) || softmax(new / T)) for logits of trials x images. The factor T² keeps the size of the
    gradient independent of the temperature T.
    """
    old = (old_logits / _LWF_TEMPERATURE).log_softmax(1)
    new = (new_logits / _LWF_TEMPERATURE).log_softmax(1)
    return _LWF_TEMPERATURE**2 * kl_div(new, old, reduction="batchmean", log_target=True)


def _strips(layer: Tensor) -> Tensor:
    """Pools a layer (trials x features) into vectors of unit length (trials x strips).

    At each scale the grid is cut into regions, and each region gives the means of its rows and of its columns.
    """
    cells = layer.shape[1]
    rows = next(rows for rows in range(math.isqrt(cells), 0, -1) if cells % rows == 0)  # for the squarest grid
    grid = layer.float().square().unflatten(1, (rows, -1))  # trials x rows x columns
    means = []
    for scale in _PLOP_SCALES:
        for axis in (1, 2):
            for band in grid.tensor_split(min(scale, grid.shape[axis]), axis):
                means.append(band.mean(axis))
    return normalize(torch.cat(means, 1))


def plop(old: Sequence[Tensor], new: Sequence[Tensor]) -> Tensor:
    """Computes PLOP's loss (Douillard et al. 2021): the mean distance between the old and the new pooled layers.

    PLOP pools feature maps. These encoders have none, so each layer (trials x features) is folded into a grid.
    """
    distances = [(_strips(before) - _strips(after)).norm(dim=1) for before, after in zip(old, new, strict=True)]
    return torch.stack(distances).mean()


def _sample_of(session: TrainingSession, share: float, seed: int) -> TrainingSession:
    """Draws a share of a session's trials. Which ones depends on `seed` alone, not on other random draws."""
    generator = torch.Generator().manual_seed(seed)
    count = round(share * len(session))
    rows = torch.randperm(len(session), generator=generator)[:count]
    return replace(session, images=session.images[rows], read_betas=lambda: session.read_betas()[rows])


def with_rehearsal(data: TrainingData, share: float, seed: int) -> TrainingData:
    """Adds a share of each earlier session to the new ones, for rehearsal. The same trials are kept at every step."""
    rehearsed = [_sample_of(session, share, seed * 100_003 + place) for place, session in enumerate(data.earlier)]
    return replace(data, new=[*data.new, *rehearsed])
