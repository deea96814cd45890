"""How a study uses the estimators: it trains the one that a recipe names, and turns a stored version back into one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor

from voxelkeep.learning.algebra import evenly_spaced
from voxelkeep.learning.continual_network import ContinualNetwork
from voxelkeep.learning.decoders import image_key, restore_decoder
from voxelkeep.learning.encoding_model import EncodingModel
from voxelkeep.learning.estimator import NO_IMAGE, FitResult, ImageTable, LearningStep
from voxelkeep.learning.preprocessing import Scaling
from voxelkeep.learning.recipes import NetworkRecipe, Recipe
from voxelkeep.learning.training_record import TrainingRecord
from voxelkeep.progress import Progress

_FINGERPRINT_SIZE = 1024
_SAME_IMAGE_DISTANCE = 0.04  # relative to the length of a fingerprint


def _new_estimator(recipe: Recipe) -> EncodingModel | ContinualNetwork:
    settings = recipe.model_dump(exclude={"target", "encoder"}, exclude_defaults=True)
    if isinstance(recipe, NetworkRecipe):
        return ContinualNetwork(recipe.encoder, **settings)
    return EncodingModel(**settings)


def learn(step: LearningStep, progress: Progress) -> FitResult:
    """Learns one step of a study's update or comparison."""
    return _new_estimator(step.recipe).learn(step, progress)


def _fingerprints(features: Tensor) -> Tensor:
    """Samples the columns of `features` (images x features). A few are enough to recognise an image."""
    return features[:, evenly_spaced(torch.arange(features.shape[1]), _FINGERPRINT_SIZE)].float()


@dataclass
class _StoredImages(ImageTable):
    """The images that a stored version has learned.

    A study's keys come from the pixels, which an estimator is never given. A learned image is therefore recognised by
    its features, with a tolerance, because CLIP rounds differently on another device, in another batch or in bfloat16.
    """

    fingerprints: Tensor  # a row for each of `keys`

    def keys_of(self, features: Tensor) -> Tensor:
        fingerprints = _fingerprints(features)
        distances, nearest = torch.cdist(fingerprints, self.fingerprints).min(1)
        is_learned = distances < _SAME_IMAGE_DISTANCE * fingerprints.norm(dim=1)
        return torch.where(is_learned, self.keys[nearest], NO_IMAGE)


def _stored_images(batches: Iterable[tuple[Sequence[str], NDArray[np.float16]]]) -> _StoredImages:
    keys: list[int] = []
    fingerprints = []
    for identities, features in batches:
        keys.extend(map(image_key, identities))
        fingerprints.append(_fingerprints(torch.from_numpy(features).flatten(1)))
    _, tokens, channels = features.shape
    # A study fits on the features as they are, and only further training would need the features themselves.
    return _StoredImages(
        has_places=True,
        offset=torch.zeros(tokens * channels),
        scale=1.0,
        features=torch.zeros(0, tokens, channels),
        keys=torch.tensor(keys),
        fingerprints=torch.cat(fingerprints),
    )


def restore_estimator(
    recipe: Recipe,
    weights: bytes,
    baseline: NDArray[np.float32],
    learned_images: Iterable[tuple[Sequence[str], NDArray[np.float16]]],
    chosen: dict[str, float],
    training: TrainingRecord | None,
) -> EncodingModel | ContinualNetwork:
    """Makes a fitted estimator, on the CPU, from a stored version whose target is `layered`.

    Args:
        recipe: The version's recipe.
        weights: The `state_dict` of its decoder, in the safetensors format.
        baseline: The raw betas (trials x voxels) by whose mean and spread new trials are z-scored.
        learned_images: One or more batches of identities, with their features as images x tokens x channels.
        chosen: The hyperparameters that its fit chose.
        training: The training record, for a network.
    """
    images = _stored_images(learned_images)
    _, tokens, channels = images.features.shape
    decoder = restore_decoder(recipe, safetensors.torch.load(weights), baseline.shape[1], (tokens, channels))
    learned = FitResult(decoder, chosen, training=training)
    return _new_estimator(recipe).restore(learned, images, Scaling.of(torch.tensor(baseline)))
