"""Reads a decoder backwards: what it expects of each voxel for an image, and what each voxel adds to its scores."""

import torch
from torch import Tensor

from voxelkeep.learning.decoders import CorrectedDecoder, Decoder, LinearDecoder, NetworkDecoder
from voxelkeep.learning.linear.sums import Sums, sum_trials
from voxelkeep.learning.teaching import linearised
from voxelkeep.learning.trials import Lesson
from voxelkeep.progress import Progress

_PENALTIES = [10 ** (power / 2) for power in range(-8, 5)]  # as multiples of the largest axis's sum of squares


def expected_responses(decoder: Decoder, lesson: Lesson) -> Tensor:
    """Gives each image's vector (images x axes), as if it had not been learned, centred over the lesson's trials."""
    vectors = decoder.embed_as_unseen(lesson.targets, lesson.keys)[:, decoder.embedding_axes].cpu().float()
    return vectors - vectors[lesson.shown].mean(0)


def _ridge(sums: Sums, penalty: float) -> Tensor:
    gram = sums.gram + penalty * torch.eye(len(sums.gram), dtype=torch.float64)
    patterns: Tensor = torch.linalg.inv(gram).float() @ sums.cross
    return patterns


def _left_out_error(total: Sums, without_folds: list[Sums], penalty: float) -> float:
    """Sums the squared errors of each fold under a fit to the others, but for a part that no penalty changes."""
    error = 0.0
    for others in without_folds:
        patterns = _ridge(others, penalty)
        gram = (total.gram - others.gram).float()
        cross = total.cross - others.cross
        error += float((patterns * (gram @ patterns - 2 * cross)).sum())
    return error


def fit_patterns(lesson: Lesson, responses: Tensor, progress: Progress) -> Tensor:
    """Fits the map (axes x voxels) from `expected_responses` to z-scored betas. No test trial has a say in it."""
    total, without_folds = sum_trials(lesson, responses, progress)
    scale = float(total.gram.diagonal().max()) + 1e-9
    penalties = [scale * multiple for multiple in _PENALTIES]
    best = min(penalties, key=lambda penalty: _left_out_error(total, without_folds, penalty))
    return _ridge(total, best)


def voxel_weights(decoder: Decoder, betas: Tensor) -> Tensor | None:
    """Gives the weights (voxels x axes) with which a decoder reads trials. None if it has no encoding model's axes.

    A network's are its mean derivatives at `betas` (trials x voxels).
    """
    if isinstance(decoder, NetworkDecoder) and decoder.guide and len(betas):
        return linearised(decoder.encoder, betas.to(decoder.guide.r2)).cpu()
    linear = decoder.guide if isinstance(decoder, CorrectedDecoder) else decoder
    if isinstance(linear, LinearDecoder):
        return linear.voxel_weights.cpu().float()
    return None
