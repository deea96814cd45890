"""Ranks from a trials x images matrix of scores. A tie is not a hit."""

import torch
from torch import Tensor

from voxelkeep.scoring.accuracy import Ranks


def _image_ranks(scores: Tensor, shown: Tensor) -> Tensor:
    # Counting what is strictly lower puts a NaN last, not first.
    return scores.shape[1] - (scores < scores.gather(1, shown[:, None])).sum(1)


def brain_to_image(scores: Tensor, shown: Tensor) -> Ranks:
    """For each trial, the place of the image it showed (column `shown`) among all the images."""
    rank = _image_ranks(scores, shown).cpu()
    return Ranks(rank.numpy(), torch.full_like(rank, scores.shape[1]).numpy(), shown.cpu().numpy())


def image_to_brain(scores: Tensor, shown: Tensor) -> Ranks:
    """For each trial, its place for its own image among the trials that showed other images."""
    scores, shown = scores.cpu(), shown.cpu()
    rank, candidates = torch.ones_like(shown), torch.ones_like(shown)
    for image in shown.unique():
        own = shown == image
        rivals = scores[~own, image].nan_to_num(torch.inf).sort().values
        candidates[own] = len(rivals) + 1
        rank[own] = len(rivals) + 1 - torch.searchsorted(rivals, scores[own, image].nan_to_num(-torch.inf))
    return Ranks(rank.numpy(), candidates.numpy(), shown.numpy())


def two_way(scores: Tensor, shown: Tensor) -> float:
    return float(brain_to_image(scores, shown).hits(2).mean())


def mean_log_rank(scores: Tensor, shown: Tensor) -> float:
    """What settings are chosen by: nearly as steady as two-way, but it cares about the top of the list."""
    return float(_image_ranks(scores, shown).float().log().mean())
