"""MindEye's residual MLP, which BRAIN uses."""

from itertools import pairwise

from torch import Tensor, nn

from voxelkeep.encoders.building import EncoderNetwork
from voxelkeep.recipes import NetworkRecipe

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

    def forward(self, betas: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Maps `betas` (trials x voxels) to an embedding (trials x tokens·size) and three features.

        The features (each trials x width) are the outputs of the last three blocks.
        """
        hidden = self.stem(betas)
        features = []
        for block in self.blocks:
            hidden = hidden + block(hidden)
            features.append(hidden)
        tokens = self.head(hidden).unflatten(1, (self.tokens, -1))  # trials x tokens x size
        return self.projector(tokens).flatten(1), features[-3:]


def build_mlp(recipe: NetworkRecipe, voxels: int, tokens: int, size: int) -> MlpEncoder:
    """Builds the MLP. Unless the recipe gives a width, it takes one that suits the number of voxels."""
    affordable = min(512, voxels, _FIRST_LAYER_WEIGHTS // voxels)
    default_width = max(128, affordable // 64 * 64)
    return MlpEncoder(voxels, tokens, size, width=recipe.width or default_width, dropout=recipe.dropout)
