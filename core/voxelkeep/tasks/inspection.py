"""Looks inside a version, and caches what it saw."""

from dataclasses import replace

import torch
from torch import Tensor

from voxelkeep.learning.algebra import fit_components
from voxelkeep.learning.data import Lesson, Trials
from voxelkeep.learning.decoders import Decoder, Network
from voxelkeep.learning.networks.dft import FilterBlock
from voxelkeep.learning.patterns import fit_patterns
from voxelkeep.progress import Progress
from voxelkeep.store.arrays import Insight
from voxelkeep.tasks.loading import Loader

_SHOWN_IMAGES = 40
_IMAGE_AXES = 32
_FEWEST_MAPPED_IMAGES = 3
_FEWEST_VALIDATION_TRIALS = 10


def _one_trial_an_image(trials: Trials) -> Trials:
    """Picks the first trial of each of a few images."""
    first_row: dict[int, int] = {}
    for row, image in enumerate(trials.images.tolist()):
        first_row.setdefault(image, row)
    images = sorted(first_row)[:_SHOWN_IMAGES]
    rows = [first_row[image] for image in images]
    return trials[torch.tensor(rows, dtype=torch.int64)]


def _standardised(points: Tensor) -> Tensor:
    return (points - points.mean(0)) / (points.std(0) + 1e-9)


def _maps(brain: Tensor, image: Tensor) -> tuple[Tensor, Tensor]:
    """Projects both sides onto the images' two main axes, and scales each to unit spread.

    Each is images x embedding size, and becomes images x 2.
    """
    if len(image) < _FEWEST_MAPPED_IMAGES:
        return torch.zeros(0, 2), torch.zeros(0, 2)
    centred = image - image.mean(0)
    main_axes = torch.linalg.svd(centred, full_matrices=False).Vh[:2].T
    return _standardised(brain @ main_axes), _standardised(image @ main_axes)


def _filters(decoder: Decoder) -> Tensor:
    """Gives the gains of the DFT filters: blocks x frequencies x channels, and NaN past a narrower block's width."""
    network = decoder.encoder if isinstance(decoder, Network) else decoder  # without its counterpart for validation
    blocks = [module for module in network.modules() if isinstance(module, FilterBlock)]
    if not blocks:
        return torch.zeros(0, 0, 0)
    gains = [block.filter.response().abs().T.cpu() for block in blocks]  # each channels x frequencies
    padded = torch.nn.utils.rnn.pad_sequence(gains, batch_first=True, padding_value=torch.nan)
    return padded.transpose(1, 2)


def _voxel_correlations(lesson: Lesson, image_vectors: Tensor, progress: Progress) -> Tensor:
    """Correlates each voxel with its prediction from `image_vectors` (images x embedding size), on validation trials.

    The patterns that predict it are fitted on the training trials alone. A decoder's own weights would mislead,
    because it also gives weight to voxels that only cancel noise.
    """
    if len(lesson.validation) < _FEWEST_VALIDATION_TRIALS:
        return torch.full((lesson.voxels,), torch.nan)
    training = replace(lesson, validation=lesson.validation[:0])
    # An embedding in CLIP's own space has too many entries to regress on.
    components = fit_components(image_vectors, training.shown, _IMAGE_AXES, torch.device("cpu")).reduce(image_vectors)
    predicted = components[lesson.validation.images] @ fit_patterns(training, components, progress)
    actual = lesson.validation.betas.float()
    return torch.cosine_similarity(predicted - predicted.mean(0), actual - actual.mean(0), dim=0)


@torch.no_grad()
def inspect(decoder: Decoder, loader: Loader, progress: Progress) -> Insight:
    """Measures how a decoder embeds a few test trials, what its filters pass, and which voxels carry the signal."""
    reading, fitting = progress.split(4, 1)
    lesson, test = loader.sessions(reading).parted(new=())
    sample = _one_trial_an_image(test.trials)
    image_vectors = decoder.embed_images(lesson.targets).cpu()
    brain = decoder.embed_trials(sample.betas).cpu() if len(sample) else image_vectors[:0]
    image = image_vectors[sample.images]
    axes = decoder.embedding_axes
    unvalidated_vectors = decoder.for_validation().embed_images(lesson.targets).cpu()
    brain_map, image_map = _maps(brain[:, axes], image[:, axes])
    return Insight(
        images=loader.image_ids[sample.images].numpy(),
        similarity=(brain @ image.T).numpy(),
        brain_map=brain_map.numpy(),
        image_map=image_map.numpy(),
        filters=_filters(decoder).numpy(),
        voxel_signal=_voxel_correlations(lesson, unvalidated_vectors[:, axes], fitting).numpy(),
    )
