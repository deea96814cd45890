"""Keeps pictures of another kind out of the pool. A model would rule them out without any brain data."""

import torch
from torch import Tensor

from voxelkeep.learning.algebra import evenly_spaced
from voxelkeep.tasks.loading import Loader

_MOST_SHOWN = 600
_SHUFFLES = 300
_CLEAR_DIFFERENCE = 4.5  # standard deviations of what shuffling gives


def _stands_out(values: Tensor) -> Tensor:
    """Measures the first of `values` against the others, in their standard deviations."""
    return (values[0] - values[1:].mean()) / (values[1:].std() + 1e-12)


def are_of_one_kind(first: Tensor, second: Tensor) -> bool:
    """Says whether two sets of targets (each images x entries) could be drawn from one collection.

    They are compared with shuffled sets, by their energy distance and by how far from the middle they lie.
    """
    targets = torch.cat([first, second])
    contrast = torch.cat([torch.full((len(first),), 1 / len(first)), torch.full((len(second),), -1 / len(second))])
    random = torch.Generator().manual_seed(0)
    shuffles = [contrast[torch.randperm(len(contrast), generator=random)] for _ in range(_SHUFFLES)]
    contrasts = torch.stack([contrast, *shuffles])

    targets -= targets.mean(0)
    energies = -(contrasts @ torch.cdist(targets, targets) * contrasts).sum(1)
    radii = contrasts @ targets.norm(dim=1)
    return bool(max(_stands_out(energies), _stands_out(radii).abs()) < _CLEAR_DIFFERENCE)


def fair_pool(loader: Loader, pool: list[int]) -> list[int]:
    """Drops from a pool the images that the loader's sessions did not show, if they are unlike those that they did."""
    shown = {image for session in loader.data.sessions for image in session.shown}
    fillers = [image for image in pool if image not in shown]
    if not fillers:
        return pool
    shown_rows = evenly_spaced(loader.rows(shown).sort().values, _MOST_SHOWN)
    filler_rows = loader.rows(fillers).sort().values
    if are_of_one_kind(loader.sampled_targets(shown_rows), loader.sampled_targets(filler_rows)):
        return pool
    return [image for image in pool if image in shown]
