"""Builds the encoder that a recipe asks for, sized to the subject's voxels."""

import math

from voxelkeep.encoders.dft import DftEncoder
from voxelkeep.encoders.mlp import MlpEncoder
from voxelkeep.recipes import NetworkRecipe

Encoder = MlpEncoder | DftEncoder

_FIRST_LAYER_WEIGHTS = 20_000_000


def build_encoder(recipe: NetworkRecipe, voxels: int, tokens: int, size: int) -> Encoder:
    if recipe.encoder == "mlp":
        affordable = min(512, voxels, _FIRST_LAYER_WEIGHTS // voxels)
        width = recipe.width or max(128, affordable // 64 * 64)
        return MlpEncoder(voxels, tokens, size, width, recipe.dropout)
    channels = 64 if math.ceil(voxels / recipe.patches) > 32 else 32
    stages = recipe.stages or ((channels, 3),)
    by_patch = recipe.guide != "none"
    return DftEncoder(voxels, tokens, size, recipe.patches, stages, recipe.filter, recipe.dropout, by_patch)
