"""A replayed step's result in the study's cache, with the folds that a network needs of its guide."""

import torch
from torch import Tensor

from voxelkeep.learning.decoders import LinearDecoder, restore_decoder
from voxelkeep.learning.state import under_prefix
from voxelkeep.learning.step import Learned
from voxelkeep.learning.trials import FOLDS
from voxelkeep.recipes import Recipe
from voxelkeep.tasks.checkpoints import CachedTensors
from voxelkeep.tasks.loading import Loader


def _with_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    # Copied, since a file cannot hold one tensor twice, and one fold is also part of the decoder.
    return {prefix + name: value.clone() for name, value in tensors.items()}


def as_tensors(learned: Learned) -> dict[str, Tensor]:
    """Gives the decoder, the choices and the folds of a result as named tensors."""
    chosen = {name: torch.tensor(value, dtype=torch.float64) for name, value in learned.chosen.items()}
    tensors = _with_prefix(learned.decoder.state_dict(), "decoder.") | _with_prefix(chosen, "chosen.")
    for number, fold in enumerate(learned.folds):
        tensors |= _with_prefix(fold.state_dict(), f"fold{number}.")
    return tensors


def load_learned(cached: CachedTensors, recipe: Recipe, loader: Loader) -> Learned | None:
    """Reads what `as_tensors` gave, onto the CPU. None if it is not cached."""
    tensors = cached.load()
    if not tensors:
        return None
    weights_by_fold = [under_prefix(tensors, f"fold{number}.") for number in range(FOLDS)]
    return Learned(
        decoder=restore_decoder(recipe, under_prefix(tensors, "decoder."), loader.data.voxels, loader.target_shape),
        chosen={name: value.item() for name, value in sorted(under_prefix(tensors, "chosen.").items())},
        folds=[LinearDecoder.from_weights(weights) for weights in weights_by_fold if weights],
    )
