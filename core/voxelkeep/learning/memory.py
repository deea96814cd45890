"""Estimates the memory that training a network takes, so that a run is fitted into its device before it starts."""

import torch
from torch import Tensor

from voxelkeep.learning.algebra import BLOCK_ROWS
from voxelkeep.learning.batches import TrainingSet
from voxelkeep.learning.decoders import LinearDecoder, NetworkDecoder
from voxelkeep.learning.device import Device, MemoryPlan, plan_memory
from voxelkeep.learning.trials import Lesson
from voxelkeep.recipes import NetworkRecipe

_FLOAT32_BYTES = 4
_LAYERS_TO_OUTPUTS = 16  # at least this many times as large
_MOST_SCORED_AT_ONCE = 2 * 768  # validation trials and their images


def _activation_bytes(decoder: NetworkDecoder, voxels: int) -> int:
    """Measures the activations and their gradients for one trial, in a network that is on the meta device."""
    sizes = [2 * voxels]

    def record_size(module: torch.nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor):
            sizes.append(output.numel())

    for module in decoder.encoder.modules():
        module.register_forward_hook(record_size)
    decoder.encoder(torch.zeros(1, voxels, device="meta"))
    return 2 * _FLOAT32_BYTES * sum(sizes) * len(decoder.networks())


def _other_bytes(recipe: NetworkRecipe, lesson: Lesson, guide: LinearDecoder | None, has_parent: bool) -> int:
    """Estimates what lies on the device besides the network and its trials."""
    target_size = lesson.targets[0].numel()
    entries = len(guide.r2) + 2 if guide else target_size
    # Vectors are made in blocks and then joined, so for a moment each is there twice.
    vectors = 2 * (len(lesson.shown.unique()) + min(2 * len(lesson.validation), _MOST_SCORED_AT_ONCE)) * entries
    block = 2 * BLOCK_ROWS * max(target_size, lesson.voxels)
    logits = 12 * min(recipe.batch_size, lesson.new_trials + lesson.earlier_trials) ** 2
    if guide is None:
        return _FLOAT32_BYTES * (vectors + block + logits)
    generator = (BLOCK_ROWS + 4 * entries) * lesson.voxels
    guides = sum(buffer.nbytes for buffer in guide.buffers()) * (2 if has_parent else 1)
    return _FLOAT32_BYTES * (vectors + block + 2 * logits + generator) + guides


def plan_training(
    recipe: NetworkRecipe,
    lesson: Lesson,
    data: TrainingSet,
    guide: LinearDecoder | None,
    device: Device,
    has_parent: bool,
) -> MemoryPlan:
    """Plans a run, or refuses one that cannot fit. The network is measured without making its weights."""
    with torch.device("meta"):
        decoder = NetworkDecoder(recipe, lesson.voxels, lesson.target_shape, guide)
    weights = _FLOAT32_BYTES * sum(parameter.numel() for parameter in decoder.parameters())
    per_trial = _activation_bytes(decoder, lesson.voxels)
    # The previous version's outputs lie where the betas do. They are three of its layers, in float16.
    data_bytes = data.betas.nbytes + (data.new * per_trial // _LAYERS_TO_OUTPUTS if has_parent else 0)
    synthetic = recipe.generative_replay * per_trial if guide else 0
    others = synthetic + _other_bytes(recipe, lesson, guide, has_parent)
    return plan_memory(device, weights, per_trial, data_bytes, recipe.batch_size, others)
