"""Scores of a classification."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from voxelkeep.scores import Estimate
from voxelkeep.scoring.accuracy import accuracy
from voxelkeep.scoring.ranking import brain_to_image


class ClassScore(NamedTuple):
    """A score, and the most that a guess without the brain can expect."""

    estimate: Estimate
    chance: float


def class_scores(scores: Tensor, truth: Tensor, images: Tensor) -> dict[str, ClassScore]:
    """Scores a classification in several ways, each under its name.

    `scores` is trials x classes. `truth` holds each trial's right column, and `images` the image that it showed.
    A guess without the brain names the commonest classes, so with uneven classes only the balanced score has a low bar.
    """
    ranks = brain_to_image(scores, truth)
    trial_images = images.numpy()
    _, class_of_trial, class_sizes = np.unique(ranks.image, return_inverse=True, return_counts=True)
    classes = len(class_sizes)
    class_shares = np.sort(class_sizes)[::-1] / len(truth)  # the commonest first

    top1_hits = (ranks.rank == 1).astype(float)
    # Weighted so that every class counts alike. A resample of such hits can pass 1.
    balanced_hits = top1_hits * len(truth) / (classes * class_sizes[class_of_trial])
    balanced = accuracy(balanced_hits, trial_images)
    balanced = balanced.model_copy(update={"high": min(balanced.high, 1.0)})

    by_name = {
        "balanced top-1": ClassScore(balanced, chance=1 / classes),
        "top-1": ClassScore(accuracy(top1_hits, trial_images), chance=float(class_shares[0])),
    }
    if scores.shape[1] > 5:
        top5_hits = (ranks.rank <= 5).astype(float)
        by_name["top-5"] = ClassScore(accuracy(top5_hits, trial_images), chance=float(class_shares[:5].sum()))
    return by_name
