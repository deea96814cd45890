"""A replayed step's result in the study's cache."""

import torch
from torch import Tensor

from voxelkeep.learning.decoders import restore_decoder
from voxelkeep.learning.state import under_prefix
from voxelkeep.learning.step import Learned
from voxelkeep.recipes import Recipe
from voxelkeep.tasks.checkpoints import CachedTensors
from voxelkeep.tasks.loading import Loader


def as_tensors(learned: Learned) -> dict[str, Tensor]:
    """Gives what a later step needs of a result as named tensors: its decoder, its choices and any patterns."""
    tensors = {f"decoder.{name}": value for name, value in learned.decoder.state_dict().items()}
    for name, value in learned.chosen.items():
        tensors[f"chosen.{name}"] = torch.tensor(value, dtype=torch.float64)
    if learned.patterns is not None:
        tensors["patterns"] = learned.patterns
    return tensors


def load_learned(cached: CachedTensors, recipe: Recipe, loader: Loader) -> Learned | None:
    """Reads what `as_tensors` gave, onto the CPU. None if it is not cached."""
    tensors = cached.load()
    if not tensors:
        return None
    return Learned(
        decoder=restore_decoder(recipe, under_prefix(tensors, "decoder."), loader.data.voxels, loader.target_shape),
        chosen={name: value.item() for name, value in sorted(under_prefix(tensors, "chosen.").items())},
        patterns=tensors.get("patterns"),
    )
