"""Computes what the inspection of a version shows: its scores, embeddings, filters and predictable voxels."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from voxelkeep.learning.algebra import fit_components
from voxelkeep.learning.data import TrainingData, Trials
from voxelkeep.learning.decoders import Decoder, Network
from voxelkeep.learning.networks.dft import FilterBlock
from voxelkeep.learning.patterns import fit_patterns
from voxelkeep.progress import Progress
from voxelkeep.store.arrays import InspectionArrays
from voxelkeep.tasks.loading import Loader

_SHOWN_IMAGES = 40
_IMAGE_AXES = 32
_MIN_MAPPED_IMAGES = 3
_MIN_VALIDATION_TRIALS = 10


def _one_trial_per_image(trials: Trials) -> Trials:
    """Picks the first trial of each of the first few images."""
    _, first_rows = np.unique(trials.images.numpy(), return_index=True)
    return trials[torch.from_numpy(first_rows[:_SHOWN_IMAGES])]


def _standardised(points: Tensor) -> Tensor:
    return (points - points.mean(0)) / (points.std(0) + 1e-9)


def _embedding_maps(brain: Tensor, image: Tensor) -> tuple[Tensor, Tensor]:
    """Projects trial and image embeddings onto the images' first two principal components, and z-scores each axis."""
    if len(image) < _MIN_MAPPED_IMAGES:
        return torch.zeros(0, 2), torch.zeros(0, 2)
    centred = image - image.mean(0)
    main_axes = torch.linalg.svd(centred, full_matrices=False).Vh[:2].T
    return _standardised(brain @ main_axes), _standardised(image @ main_axes)


def _filters(decoder: Decoder) -> Tensor:
    """Returns the DFT filters' gains as blocks x frequencies x channels, padded with NaN for narrower blocks."""
    network = decoder.encoder if isinstance(decoder, Network) else decoder  # without its counterpart for validation
    blocks = [module for module in network.modules() if isinstance(module, FilterBlock)]
    if not blocks:
        return torch.zeros(0, 0, 0)
    gains = [block.filter.response().abs().T.cpu() for block in blocks]  # each channels x frequencies
    padded = torch.nn.utils.rnn.pad_sequence(gains, batch_first=True, padding_value=torch.nan)
    return padded.transpose(1, 2)


def _voxel_correlations(data: TrainingData, image_vectors: Tensor, progress: Progress) -> Tensor:
    """Correlates each voxel with its prediction from `image_vectors` (images x embedding size), on validation trials.

    The patterns that predict it are fitted on the training trials alone. A decoder's own weights would mislead,
    because it also gives weight to voxels that only cancel noise.
    """
    if len(data.validation) < _MIN_VALIDATION_TRIALS:
        return torch.full((data.voxels,), torch.nan)
    training = replace(data, validation=data.validation[:0])
    # An embedding in CLIP's own space has too many entries to regress on.
    components = fit_components(image_vectors, training.shown, _IMAGE_AXES, torch.device("cpu")).reduce(image_vectors)
    predicted = components[data.validation.images] @ fit_patterns(training, components, progress)
    actual = data.validation.betas.float()
    return torch.cosine_similarity(predicted - predicted.mean(0), actual - actual.mean(0), dim=0)


@torch.no_grad()
def inspect(decoder: Decoder, loader: Loader, progress: Progress) -> InspectionArrays:
    """Measures how a decoder embeds a few test trials, what its filters pass, and which voxels carry the signal."""
    reading, fitting = progress.split(4, 1)
    sessions = loader.sessions(reading)
    data, test = sessions.all_training_data(), sessions.test_trials()
    sample = _one_trial_per_image(test.trials)
    image_vectors = decoder.embed_images(data.targets).cpu()
    brain = decoder.embed_trials(sample.betas).cpu() if len(sample) else image_vectors[:0]
    image = image_vectors[sample.images]
    axes = decoder.embedding_axes
    unvalidated_vectors = decoder.for_validation().embed_images(data.targets).cpu()
    brain_map, image_map = _embedding_maps(brain[:, axes], image[:, axes])
    return InspectionArrays(
        images=loader.image_ids[sample.images].numpy(),
        similarity=(brain @ image.T).numpy(),
        brain_map=brain_map.numpy(),
        image_map=image_map.numpy(),
        filters=_filters(decoder).numpy(),
        voxel_signal=_voxel_correlations(data, unvalidated_vectors[:, axes], fitting).numpy(),
    )
