"""MindEye's residual MLP, which BRAIN uses."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from voxelkeep.learning.networks.encoder import FIRST_BLOCK_GAIN, EncoderNetwork
from voxelkeep.learning.recipes import NetworkRecipe

_BLOCKS = 4
_FIRST_LAYER_WEIGHTS = 20_000_000  # what a default width aims to stay within
_PROJECTOR_WIDTH = 2048


def _layer(inputs: int, width: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.LayerNorm(width), nn.GELU(), nn.Dropout(dropout))


def _token_projector(size: int) -> nn.Sequential:
    """Builds the layers that each token passes through by itself. They keep the shape, trials x tokens x size."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([size, _PROJECTOR_WIDTH, _PROJECTOR_WIDTH, size]):
        layers += [nn.LayerNorm(inputs), nn.GELU(), nn.Linear(inputs, outputs)]
    return nn.Sequential(*layers)


class MlpEncoder(EncoderNetwork):
    """A layer from the voxels, residual blocks and a linear head. Token targets add a projector after the head."""

    def __init__(self, voxels: int, tokens: int, size: int, width: int, dropout: float) -> None:
        super().__init__()
        self.tokens = tokens
        self.stem = _layer(voxels, width, dropout)
        self.blocks = nn.ModuleList(_layer(width, width, min(dropout, 0.15)) for _ in range(_BLOCKS))
        self.head = nn.Linear(width, tokens * size)
        self.projector = _token_projector(size) if tokens > 1 else nn.Identity()

    @torch.no_grad()
    def open_linear_path(self) -> None:
        """Pairs up the first layer's units, and drops its normalisation.

        GELU(a) - GELU(-a) = a, so a pair with opposite weights passes one output through unchanged.
        """
        size = self.head.out_features
        pairs = min(size, self.head.in_features // 2)
        self.linear_outputs = pairs
        self.stem[1] = nn.Identity()
        self.get_parameter("stem.0.weight")[: 2 * pairs].zero_()
        self.get_parameter("stem.0.bias")[: 2 * pairs].zero_()
        for block in self.blocks:
            block.get_parameter("1.weight").fill_(FIRST_BLOCK_GAIN)
        self.head.weight.zero_()
        self.head.bias.zero_()
        self.head.weight[:, :pairs] = torch.eye(size, pairs)
        self.head.weight[:, pairs : 2 * pairs] = -torch.eye(size, pairs)

    @property
    def input_weights(self) -> Tensor:
        return self.get_parameter("stem.0.weight").T[None]

    def input_layer(self, betas: Tensor) -> Tensor:
        hidden: Tensor = self.stem[0](betas)
        return hidden[:, None]

    def later_layers(self, hidden: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Returns the embedding, and the outputs of the last three blocks (each trials x width)."""
        hidden = self.stem[1:](hidden[:, 0])
        features = []
        for block in self.blocks:
            hidden = hidden + block(hidden)
            features.append(hidden)
        tokens = self.head(hidden).unflatten(1, (self.tokens, -1))  # trials x tokens x size
        return self.projector(tokens).flatten(1), features[-3:]


def build_mlp(recipe: NetworkRecipe, voxels: int, tokens: int, size: int) -> MlpEncoder:
    """Builds the MLP. Unless the recipe gives a width, it takes one that suits the voxels and the outputs."""
    affordable = _FIRST_LAYER_WEIGHTS // voxels
    if recipe.guide == "teacher":
        paired_width = max(2 * size, min(256, affordable))
        encoder = MlpEncoder(voxels, tokens, size, width=recipe.width or paired_width, dropout=recipe.dropout)
        encoder.open_linear_path()
        return encoder
    default_width = max(128, min(512, voxels, affordable) // 64 * 64)
    return MlpEncoder(voxels, tokens, size, width=recipe.width or default_width, dropout=recipe.dropout)
