"""Turns brain embeddings into class tokens, with what a version has learned from."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import normalize

from voxelkeep.learning.decoders import Decoder
from voxelkeep.learning.device import Device
from voxelkeep.learning.projector import DiffusionProjector, Pairs, linear_projector, train_projector
from voxelkeep.learning.trials import Lesson
from voxelkeep.progress import Progress
from voxelkeep.store.files import StudyFiles
from voxelkeep.tasks.checkpoints import CachedTensors, CheckpointFile
from voxelkeep.tasks.loading import Loader

_MOST_IMAGES = 8192
_TRIALS_AT_ONCE = 256


def unit_tokens(targets: Tensor) -> Tensor:
    """Takes the class tokens (images x size) of `targets` (images x tokens x size), at unit length."""
    return normalize(targets[:, 0].float())


def linear_queries(decoder: Decoder, loader: Loader, tokens: Tensor, brain: Tensor) -> Tensor:
    """Maps `brain` (trials x dimensions) to class tokens (trials x size), by a linear map fitted to training images.

    `tokens` (images x size) are the class tokens of the loader's images.
    """
    training_images = [image for image, split in loader.data.splits.items() if split == "train"]
    rows = loader.rows(training_images)[:_MOST_IMAGES]
    projection = linear_projector(tokens[rows], decoder.embed_images(loader.targets[rows]).cpu())
    return brain.cpu() @ projection


def _pairs(decoder: Decoder, lesson: Lesson, tokens: Tensor) -> tuple[Pairs, Pairs]:
    """Pairs each trial's embedding with its image's class token: for training, and for validation."""

    def embedded(decoder: Decoder, betas: Tensor) -> Tensor:
        return decoder.embed_trials(betas)[:, decoder.embedding_axes].cpu()

    training = Pairs(
        torch.cat([embedded(decoder, session.read_betas()) for session in lesson.sessions]),
        tokens[torch.cat([session.images for session in lesson.sessions])],
    )
    validation = Pairs(embedded(decoder.for_validation(), lesson.validation.betas), tokens[lesson.validation.images])
    return training, validation


def diffusion_queries(
    decoder: Decoder,
    read_lesson: Callable[[], Lesson],
    tokens: Tensor,
    brain: Tensor,
    files: StudyFiles,
    folder: str,
    device: Device,
    progress: Progress,
) -> Tensor:
    """Samples a class token (trials x size) for each of the `brain` vectors, from the diffusion projector.

    The projector is kept in `folder`. It is trained at its first use, and only then is the lesson read.
    """
    embeddings = brain[:, decoder.embedding_axes]
    cached = CachedTensors(files, folder, "projector")
    weights = cached.load()
    if weights:
        projector = DiffusionProjector(embeddings.shape[1], tokens.shape[1]).to(device.torch)
        projector.load_state_dict(weights)
    else:
        training, validation = _pairs(decoder, read_lesson(), tokens)
        checkpoints = CheckpointFile(files, folder, "projector", device)
        training_progress = progress.part(0, 0.9, "Training the diffusion projector: ")
        projector = train_projector(training, validation, device.torch, training_progress, checkpoints)
        cached.save(projector.state_dict())
        checkpoints.discard()

    queries = []
    chunks = embeddings.split(_TRIALS_AT_ONCE)
    for index, chunk in enumerate(chunks):
        progress("Sampling from the diffusion projector", 0.9 + 0.1 * index / len(chunks))
        queries.append(projector.sample(chunk).cpu())
    return torch.cat(queries)
