"""Turns brain embeddings into class tokens, with what a version has learned from."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from voxelkeep.learning.decoders import Decoder
from voxelkeep.learning.device import Device
from voxelkeep.learning.projector import DiffusionProjector, Pairs, linear_projector, train_projector
from voxelkeep.learning.trials import Lesson
from voxelkeep.progress import Progress
from voxelkeep.steps.checkpoints import CachedTensors, CheckpointFile
from voxelkeep.steps.loading import Loader
from voxelkeep.store.files import StudyFiles

_MOST_IMAGES = 8192
_TRIALS_AT_ONCE = 256


def unit_tokens(targets: Tensor) -> Tensor:
    return normalize(targets[:, 0].float())


def linear_queries(decoder: Decoder, loader: Loader, tokens: Tensor, brain: Tensor) -> Tensor:
    training = loader.rows([image for image, split in loader.material.splits.items() if split == "train"])[
        :_MOST_IMAGES
    ]
    return brain.cpu() @ linear_projector(tokens[training], decoder.embed_images(loader.targets[training]).cpu())


def _pairs(decoder: Decoder, lesson: Lesson, tokens: Tensor) -> tuple[Pairs, Pairs]:
    def embedded(betas: Tensor) -> Tensor:
        return decoder.embed_trials(betas)[:, decoder.embedding_axes].cpu()

    training = Pairs(
        torch.cat([embedded(session.read_betas()) for session in lesson.sessions]),
        tokens[torch.cat([session.images for session in lesson.sessions])],
    )
    return training, Pairs(embedded(lesson.validation.betas), tokens[lesson.validation.images])


def diffusion_queries(
    decoder: Decoder,
    lesson: Lesson,
    tokens: Tensor,
    brain: Tensor,
    cache: tuple[StudyFiles, str],
    device: Device,
    progress: Progress,
) -> Tensor:
    """The projector is trained at its first use, and kept in the folder `cache`."""
    training, validation = _pairs(decoder, lesson, tokens)
    kept = CachedTensors(*cache, "projector")
    if weights := kept.load():
        (projector := DiffusionProjector(training).to(device.torch)).load_state_dict(weights)
    else:
        checkpoints = CheckpointFile(*cache, "projector", device)
        part = progress.part(0, 0.9, "Training the diffusion projector: ")
        projector = train_projector(training, validation, device.torch, part, checkpoints)
        kept.save(projector.state_dict())
        checkpoints.discard()
    queries, chunks = [], brain[:, decoder.embedding_axes].split(_TRIALS_AT_ONCE)
    for index, chunk in enumerate(chunks):
        progress("Sampling from the diffusion projector", 0.9 + 0.1 * index / len(chunks))
        queries.append(projector.sample(chunk).cpu())
    return torch.cat(queries)
