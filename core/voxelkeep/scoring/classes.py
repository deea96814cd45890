"""Scores of a classification."""

import numpy as np
from torch import Tensor

from voxelkeep.scores import Estimate
from voxelkeep.scoring.accuracy import accuracy
from voxelkeep.scoring.ranking import brain_to_image


def class_scores(scores: Tensor, truth: Tensor, images: Tensor) -> dict[str, tuple[Estimate, float]]:
    """From trials x classes: each score, and the most that a guess without the brain can expect.

    Such a guess names the commonest classes, so with uneven classes only the balanced score has a low bar.
    """
    ranks = brain_to_image(scores, truth)
    _, group, counts = np.unique(ranks.image, return_inverse=True, return_counts=True)
    shares, is_first = np.sort(counts)[::-1] / len(truth), (ranks.rank == 1).astype(float)
    balanced = accuracy(is_first * len(truth) / (len(counts) * counts[group]), images.numpy())
    found = {
        "balanced top-1": (balanced.model_copy(update={"high": min(balanced.high, 1.0)}), 1 / len(counts)),
        "top-1": (accuracy(is_first, images.numpy()), float(shares[0])),
    }
    if scores.shape[1] > 5:
        found["top-5"] = accuracy((ranks.rank <= 5).astype(float), images.numpy()), float(shares[:5].sum())
    return found
