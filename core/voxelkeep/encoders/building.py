"""What every encoder has, and how the one that a recipe names is built."""

from pkgutil import resolve_name

from torch import nn

from voxelkeep.recipes import ENCODERS, NetworkRecipe


class EncoderNetwork(nn.Module):
    """Maps betas (trials x voxels) to an embedding (trials x tokens·size), and to three features (trials x any).

    `head` is the last layer on the way to a single vector. It is zeroed, and turned from update to update, in a
    network that builds on the linear decoder.
    """

    head: nn.Linear


def build_encoder(recipe: NetworkRecipe, voxels: int, tokens: int, size: int) -> EncoderNetwork:
    """Builds the recipe's encoder for this many voxels, and for targets of `tokens` x `size`."""
    build = resolve_name(ENCODERS[recipe.encoder].builder)
    encoder: EncoderNetwork = build(recipe, voxels, tokens, size)
    return encoder
