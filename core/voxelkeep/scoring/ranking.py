"""Ranks from a matrix of scores. A tie is not a hit.

`scores` is always trials x images, and `shown` holds for each trial the column of the image that it showed.
"""

import torch
from torch import Tensor

from voxelkeep.scoring.accuracy import Ranks

_TRIALS_AT_ONCE = 256


def _image_ranks(scores: Tensor, shown: Tensor) -> Tensor:
    """Gives the rank of each trial's image, on the device of the scores."""
    shown_scores = scores.gather(1, shown[:, None])
    # Counting what is strictly lower puts a NaN last, not first.
    beaten = (scores < shown_scores).sum(1)
    return scores.shape[1] - beaten


def brain_to_image(scores: Tensor, shown: Tensor) -> Ranks:
    """Ranks, for each trial, the image that it showed among all the images."""
    rank = _image_ranks(scores, shown).cpu()
    candidates = torch.full_like(rank, scores.shape[1])
    return Ranks(rank.numpy(), candidates.numpy(), shown.cpu().numpy())


def image_to_brain(scores: Tensor, shown: Tensor) -> Ranks:
    """Ranks each trial, by its score for its own image, among the trials that showed other images."""
    scores = scores.cpu()
    shown = shown.cpu()
    trials = torch.arange(len(shown))
    right_scores = scores[trials, shown]
    rival_scores = scores.T.clone(memory_format=torch.contiguous_format)  # images x trials
    rival_scores[shown, trials] = torch.inf

    beaten = torch.zeros_like(shown)
    for rows in trials.split(_TRIALS_AT_ONCE):
        # Counting what is strictly lower makes a NaN on either side count against the trial.
        beaten[rows] = (rival_scores[shown[rows]] < right_scores[rows, None]).sum(1)
    candidates = len(shown) - shown.bincount()[shown] + 1
    return Ranks((candidates - beaten).numpy(), candidates.numpy(), shown.numpy())


def two_way(scores: Tensor, shown: Tensor) -> float:
    """Gives the chance that a trial's image beats one other image, drawn at random."""
    return float(brain_to_image(scores, shown).hits(pool=2).mean())


def mean_log_rank(scores: Tensor, shown: Tensor) -> float:
    """Gives the mean log of the shown images' ranks, which is lower for a better model.

    Settings are chosen by it: it is nearly as steady as two-way, but it cares about the top of the list.
    """
    return float(_image_ranks(scores, shown).float().log().mean())
