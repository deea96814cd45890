"""Lite-Mind's DFT encoder: patches of voxels, mixed by learned filters in the frequency domain."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from voxelkeep.learning.networks.encoder import FIRST_BLOCK_GAIN, EncoderNetwork
from voxelkeep.learning.recipes import NetworkRecipe

_LIBRARY_SIZE = 4
_WIDTHS_ON_A_LINEAR_PATH = (32, 96)  # The larger keeps 15,724 voxels within two million parameters.


class _ComplexFilter(nn.Module):
    """One learned complex gain for each frequency and channel."""

    def __init__(self, patches: int, width: int) -> None:
        super().__init__()
        frequencies = patches // 2 + 1
        self.gain = nn.Parameter(0.02 * torch.randn(frequencies, width, 2))  # real and imaginary parts

    def response(self) -> Tensor:
        """Returns the complex gains (frequencies x width)."""
        return torch.view_as_complex(self.gain)

    def forward(self, spectrum: Tensor) -> Tensor:
        """Filters a complex `spectrum` (trials x frequencies x width), which keeps its shape."""
        return spectrum * self.response()


class _PowerFilter(nn.Module):
    """Lite-Mind's equation 4: filters the power spectrum with a cosine-weighted sum over a library of filters."""

    def __init__(self, patches: int, width: int) -> None:
        super().__init__()
        frequencies = patches // 2 + 1
        self.gain = nn.Parameter(0.02 * torch.randn(_LIBRARY_SIZE, frequencies, width, 2))  # real and imaginary parts

    def response(self) -> Tensor:
        """Returns the complex gains (frequencies x width), as a weighted sum over the library."""
        order = torch.arange(1, _LIBRARY_SIZE + 1, device=self.gain.device)
        weights = torch.cos((2 * order - 1) * math.pi / (2 * _LIBRARY_SIZE))
        weighted = self.gain * weights[:, None, None, None]
        return torch.view_as_complex(weighted.sum(0))

    def forward(self, spectrum: Tensor) -> Tensor:
        """Filters the power of a complex `spectrum` (trials x frequencies x width), which keeps its shape."""
        frequencies = spectrum.shape[1]
        power = (spectrum.real.square() + spectrum.imag.square()) / frequencies
        return power * self.response()


class FilterBlock(nn.Module):
    """A residual block: a filter mixes the patches in the frequency domain, and then an MLP mixes the channels."""

    def __init__(self, patches: int, width: int, filter: Literal["complex", "power"]) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.filter = _ComplexFilter(patches, width) if filter == "complex" else _PowerFilter(patches, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, hidden: Tensor) -> Tensor:
        """Maps `hidden` (trials x patches x width) to the same shape."""
        # The FFT has no bfloat16 kernel.
        spectrum = torch.fft.rfft(self.norm(hidden).float(), dim=1, norm="ortho")
        filtered = torch.fft.irfft(self.filter(spectrum), n=hidden.shape[1], dim=1, norm="ortho")
        mixed: Tensor = self.mlp(filtered)
        return hidden + mixed


class _PatchEmbedding(nn.Module):
    """A separate linear map for each patch. Lite-Mind shares one, which cannot give each voxel its own weight."""

    def __init__(self, patches: int, patch_size: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(patches, patch_size, width) / patch_size**0.5)

    def forward(self, patches: Tensor) -> Tensor:
        """Maps trials x patches x patch size to trials x patches x width."""
        return torch.einsum("tpv,pvw->tpw", patches, self.weight)


class DftEncoder(EncoderNetwork):
    """Stages of filter blocks over patches of voxels. Each of `stages` is a width and a number of blocks.

    With token targets the last stage's width is the number of tokens, whatever `stages` says.

    A single-vector target is read from the mean over patches, as in the paper, or with `by_patch` from every
    patch, which keeps where in the brain a response was.
    """

    def __init__(
        self,
        voxels: int,
        tokens: int,
        size: int,
        patches: int,
        stages: Sequence[tuple[int, int]],
        filter: Literal["complex", "power"] = "complex",
        dropout: float = 0.0,
        by_patch: bool = False,
    ) -> None:
        super().__init__()
        self.patch_size = math.ceil(voxels / patches)
        patches = math.ceil(voxels / self.patch_size)
        self.padding = patches * self.patch_size - voxels
        self.tokens = tokens
        self.by_patch = by_patch
        if tokens > 1:
            _, last_depth = stages[-1]
            stages = [*stages[:-1], (tokens, last_depth)]

        width, _ = stages[0]
        self.embed: nn.Linear | _PatchEmbedding = nn.Linear(self.patch_size, width)
        self.position = nn.Parameter(0.02 * torch.randn(patches, width))
        self.dropout = nn.Dropout(dropout)
        self.layers = nn.ModuleList()
        for index, (stage_width, depth) in enumerate(stages):
            if index > 0:
                self.layers.append(nn.Linear(width, stage_width))
            width = stage_width
            for _ in range(depth):
                self.layers.append(FilterBlock(patches, width, filter))
        self.norm: nn.Module = nn.LayerNorm(width)

        if tokens > 1:
            head_inputs = patches
        elif by_patch:
            head_inputs = width * patches
        else:
            head_inputs = width
        self.head = nn.Linear(head_inputs, size)

    @torch.no_grad()
    def open_linear_path(self) -> None:
        """Gives each patch its own embedding, drops the last normalisation, and has the head add up the patches."""
        patches, width = self.position.shape
        self.linear_outputs = min(self.head.out_features, width)
        self.embed = _PatchEmbedding(patches, self.patch_size, width)
        self.norm = nn.Identity()
        for layer in self.layers:
            if isinstance(layer, FilterBlock):
                for parameter in layer.mlp[-1].parameters():
                    parameter.mul_(FIRST_BLOCK_GAIN)
        of_one_patch = torch.eye(self.head.out_features, self.head.in_features // patches)
        self.head.weight.copy_(of_one_patch.repeat(1, patches))
        self.head.bias.zero_()
        self.embed.weight[..., : self.head.out_features] = 0
        # The positions keep each block's normalisation away from zero, and cancel in the head's sum.
        self.position.normal_().sub_(self.position.mean(0))

    @property
    def input_weights(self) -> Tensor:
        if isinstance(self.embed, _PatchEmbedding):
            return self.embed.weight
        return self.embed.weight.T.expand(len(self.position), -1, -1)

    def input_layer(self, betas: Tensor) -> Tensor:
        padded = nn.functional.pad(betas, (0, self.padding))
        hidden: Tensor = self.embed(padded.unflatten(1, (-1, self.patch_size)))
        return hidden + self.position

    def later_layers(self, hidden: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Returns the embedding, and the outputs after a third, two thirds and all of the layers (trials x any)."""
        outputs = [self.dropout(hidden)]  # each trials x patches x width
        for layer in self.layers:
            outputs.append(layer(outputs[-1]))
        feature_depths = [math.ceil(len(self.layers) * thirds / 3) for thirds in (1, 2, 3)]
        features = [outputs[depth].flatten(1) for depth in feature_depths]

        hidden = self.norm(outputs[-1])
        if self.tokens > 1:  # Each channel becomes a token.
            embedding = self.head(hidden.transpose(1, 2)).flatten(1)
        elif self.by_patch:
            embedding = self.head(hidden.flatten(1))
        else:
            embedding = self.head(hidden.mean(1))
        return embedding, features


def _default_width(recipe: NetworkRecipe, voxels: int, size: int) -> int:
    if recipe.guide == "teacher":
        narrowest, widest = _WIDTHS_ON_A_LINEAR_PATH
        return min(max(narrowest, size), widest)
    patch_size = math.ceil(voxels / recipe.patches)
    return 64 if patch_size > 32 else 32


def build_dft(recipe: NetworkRecipe, voxels: int, tokens: int, size: int) -> DftEncoder:
    """Builds the DFT encoder. Unless the recipe gives stages, it takes one that suits the voxels and the outputs."""
    encoder = DftEncoder(
        voxels,
        tokens,
        size,
        patches=recipe.patches,
        stages=recipe.stages or [(_default_width(recipe, voxels, size), 3)],
        filter=recipe.filter,
        dropout=recipe.dropout,
        by_patch=recipe.guide != "none",
    )
    if recipe.guide == "teacher":
        encoder.open_linear_path()
    return encoder
