"""Interprets a decoder voxel by voxel, for the brain maps and the inspection.

Its patterns predict each voxel from an image's vector, as in an encoding model. Its weights say how it reads each
voxel. Both can be had for networks too, and for versions that store no patterns of their own.
"""

import torch
from torch import Tensor

from voxelkeep.learning.algebra import fit_components, solve_ridge
from voxelkeep.learning.data import FOLDS, TrainingData
from voxelkeep.learning.decoders import CorrectedDecoder, Decoder, LinearDecoder, NetworkDecoder
from voxelkeep.learning.networks.teacher import mean_jacobian
from voxelkeep.progress import Progress

_MAX_AXES = 4096
_COMPONENTS = 512
_PENALTIES = [10 ** (power / 2) for power in range(-8, 5)]  # as multiples of the largest axis's sum of squares


def expected_responses(decoder: Decoder, data: TrainingData) -> Tensor:
    """Computes each image's leave-one-out vector (images x axes), centred over the trials of `data`."""
    vectors = decoder.embed_as_unseen(data.targets, data.keys)[:, decoder.embedding_axes].cpu().float()
    # In the space of CLIP's tokens, the Gram matrix would not fit in memory.
    if vectors.shape[1] > _MAX_AXES:
        vectors = fit_components(vectors, data.shown, _COMPONENTS, vectors.device).reduce(vectors)
    return vectors - vectors[data.shown].mean(0)


def _sums_by_fold(data: TrainingData, responses: Tensor, progress: Progress) -> tuple[Tensor, Tensor]:
    """Sums U'U (folds x axes x axes) and U'X (folds x axes x voxels), for the trials' responses U and betas X."""
    fold_of_image = data.folds
    grams = torch.zeros(FOLDS, responses.shape[1], responses.shape[1], dtype=torch.float64)
    crosses = torch.zeros(FOLDS, responses.shape[1], data.voxels)
    for trials in progress.track(data.read_trials(), "summing over sessions", len(data.sessions) + 1):
        for fold in range(FOLDS):
            own = trials[fold_of_image[trials.images] == fold]
            design = responses[own.images]
            grams[fold].addmm_(design.T.double(), design.double())
            crosses[fold].addmm_(design.T, own.betas.cpu().float())
    return grams, crosses


def fit_patterns(data: TrainingData, responses: Tensor, progress: Progress) -> Tensor:
    """Fits the patterns (axes x voxels) that predict z-scored betas X from the `responses` U (images x axes).

    They are the ridge solution (U'U + λI)⁻¹U'X over all trials of `data`, with λ cross-validated over images.
    """
    grams, crosses = _sums_by_fold(data, responses, progress)
    total_gram, total_cross = grams.sum(0), crosses.sum(0)
    identity = torch.eye(len(total_gram))

    def fit(gram: Tensor, cross: Tensor, penalty: float) -> Tensor:
        # There are far more voxels than axes, so it is quicker to invert first and multiply in float32.
        return solve_ridge(gram, identity, penalty) @ cross

    def held_out_error(penalty: float) -> float:
        """Sums the squared errors of each fold under a fit to the others, up to a constant."""
        error = 0.0
        for gram, cross in zip(grams, crosses, strict=True):
            patterns = fit(total_gram - gram, total_cross - cross, penalty)
            error += float((patterns * (gram.float() @ patterns - 2 * cross)).sum())
        return error

    scale = float(total_gram.diagonal().max()) + 1e-9
    return fit(total_gram, total_cross, min((scale * multiple for multiple in _PENALTIES), key=held_out_error))


def voxel_weights(decoder: Decoder, betas: Tensor) -> Tensor | None:
    """Returns a decoder's weights (voxels x axes), or None if it does not work on an encoding model's axes.

    For a network, they are its mean Jacobian at `betas` (trials x voxels).
    """
    if isinstance(decoder, NetworkDecoder) and decoder.guide and len(betas):
        return mean_jacobian(decoder.encoder, betas.to(decoder.guide.r2)).cpu()
    linear = decoder.guide if isinstance(decoder, CorrectedDecoder) else decoder
    if isinstance(linear, LinearDecoder):
        return linear.voxel_weights.cpu().float()
    return None
