"""Rehearsal: a fixed share of each earlier session is kept, and learned again with the new ones."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import kl_div, normalize

from voxelkeep.learning.data import Lesson, TrainingSession

# -- BRAIN's baseline: the squared distance of the features that AFM compares.


def l2(old: Sequence[Tensor], new: Sequence[Tensor]) -> Tensor:
    """Gives the mean squared difference between the old and the new layers, each trials x features.

    It is a mean over features too, so that one weight suits every width.
    """
    distances = []
    for old_layer, new_layer in zip(old, new, strict=True):
        distances.append((old_layer.float() - new_layer.float()).square().mean())
    return torch.stack(distances).mean()


# -- Learning without Forgetting (Li and Hoiem 2017), with a batch's images in the place of classes.


_TEMPERATURE = 2.0


def lwf(old_logits: Tensor, new_logits: Tensor) -> Tensor:
    """Gives the KL divergence between the old and the new logits (trials x images), softened by a temperature T.

    The factor T² keeps the gradient as large as it is without softening.
    """
    old_log_chances = (old_logits / _TEMPERATURE).log_softmax(1)
    new_log_chances = (new_logits / _TEMPERATURE).log_softmax(1)
    return _TEMPERATURE**2 * kl_div(new_log_chances, old_log_chances, reduction="batchmean", log_target=True)


# -- PLOP (Douillard et al. 2021). It pools feature maps; these encoders have none, so a layer is folded into a grid.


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


# -- Rehearsal: a fixed share of each earlier session is kept, and learned again with the new ones.


def _sample_of(session: TrainingSession, share: float, seed: int) -> TrainingSession:
    """Draws a share of a session's trials. Which ones depends on `seed` alone, not on other random draws."""
    generator = torch.Generator().manual_seed(seed)
    count = round(share * len(session))
    rows = torch.randperm(len(session), generator=generator)[:count]
    return replace(session, images=session.images[rows], read_betas=lambda: session.read_betas()[rows])


def with_rehearsal(lesson: Lesson, share: float, seed: int) -> Lesson:
    """Adds a share of each earlier session to the lesson's new ones. The same trials are kept at every step."""
    rehearsed = [_sample_of(session, share, seed * 100_003 + place) for place, session in enumerate(lesson.earlier)]
    return replace(lesson, new=[*lesson.new, *rehearsed])
