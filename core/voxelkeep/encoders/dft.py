"""Lite-Mind's encoder: patches of voxels, mixed by learned filters in the frequency domain."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from voxelkeep.encoders.building import EncoderNetwork
from voxelkeep.recipes import NetworkRecipe

_LIBRARY_SIZE = 4


class ComplexFilter(nn.Module):
    """One learned complex gain for each frequency and channel."""

    def __init__(self, patches: int, width: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(0.02 * torch.randn(patches // 2 + 1, width, 2))

    def response(self) -> Tensor:
        return torch.view_as_complex(self.gain)

    def forward(self, spectrum: Tensor) -> Tensor:
        return spectrum * self.response()


class PowerFilter(nn.Module):
    """Equation 4: the power spectrum through a library of filters with cosine weights."""

    def __init__(self, patches: int, width: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(0.02 * torch.randn(_LIBRARY_SIZE, patches // 2 + 1, width, 2))

    def response(self) -> Tensor:
        order = torch.arange(1, _LIBRARY_SIZE + 1, device=self.gain.device)
        weights = torch.cos((2 * order - 1) * math.pi / (2 * _LIBRARY_SIZE))
        return torch.view_as_complex((self.gain * weights[:, None, None, None]).sum(0))

    def forward(self, spectrum: Tensor) -> Tensor:
        return (spectrum.real.square() + spectrum.imag.square()) / spectrum.shape[1] * self.response()


class FilterBlock(nn.Module):
    def __init__(self, patches: int, width: int, filter: Literal["complex", "power"]) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.filter: ComplexFilter | PowerFilter = (ComplexFilter if filter == "complex" else PowerFilter)(
            patches, width
        )
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, hidden: Tensor) -> Tensor:
        # The FFT has no bfloat16 kernel.
        spectrum = torch.fft.rfft(self.norm(hidden).float(), dim=1, norm="ortho")
        filtered = torch.fft.irfft(self.filter(spectrum), n=hidden.shape[1], dim=1, norm="ortho")
        mixed: Tensor = self.mlp(filtered)
        return hidden + mixed


class DftEncoder(EncoderNetwork):
    """With token targets the last stage's width is the number of tokens, whatever `stages` says.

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
        self.tokens, self.by_patch = tokens, by_patch
        if tokens > 1:
            stages = [*stages[:-1], (tokens, stages[-1][1])]

        width = stages[0][0]
        self.embed = nn.Linear(self.patch_size, width)
        self.position = nn.Parameter(0.02 * torch.randn(patches, width))
        self.dropout = nn.Dropout(dropout)
        self.layers = nn.ModuleList()
        for index, (stage_width, depth) in enumerate(stages):
            if index:
                self.layers.append(nn.Linear(width, stage_width))
            width = stage_width
            self.layers.extend(FilterBlock(patches, width, filter) for _ in range(depth))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(patches if tokens > 1 else width * patches if by_patch else width, size)

    def forward(self, betas: Tensor) -> tuple[Tensor, list[Tensor]]:
        patches = nn.functional.pad(betas, (0, self.padding)).unflatten(1, (-1, self.patch_size))
        outputs = [self.dropout(self.embed(patches) + self.position)]
        for layer in self.layers:
            outputs.append(layer(outputs[-1]))
        features = [outputs[math.ceil(len(self.layers) * third / 3)].flatten(1) for third in (1, 2, 3)]

        hidden = self.norm(outputs[-1])
        if self.tokens > 1:
            return self.head(hidden.transpose(1, 2)).flatten(1), features
        return self.head(hidden.flatten(1) if self.by_patch else hidden.mean(1)), features


def build_dft(recipe: NetworkRecipe, voxels: int, tokens: int, size: int) -> DftEncoder:
    """Builds the DFT encoder. Unless the recipe gives stages, it takes one that suits the number of voxels."""
    channels = 64 if math.ceil(voxels / recipe.patches) > 32 else 32
    stages = recipe.stages or ((channels, 3),)
    by_patch = recipe.guide != "none"
    return DftEncoder(voxels, tokens, size, recipe.patches, stages, recipe.filter, recipe.dropout, by_patch)
