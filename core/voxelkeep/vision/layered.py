"""Computes the `layered` target: CLIP's early, middle and late layers by place, its class token, and local contrast."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d, normalize

from voxelkeep.layered_target import CLASS, CONTRAST, EARLY, IMAGE_SIDE, LATE, MIDDLE, Part

# The layers that each part adds up, in twelfths of CLIP's depth. A sum decodes as well as the layers side by side.
_TWELFTHS = {EARLY: (3, 4), MIDDLE: (6, 7, 8), LATE: (11, 12)}
# The spreads of Gaussians, in sevenths of the image: of a part's windows, and of the fading towards the edge.
_WINDOW_SPREADS = {EARLY: 1.0, MIDDLE: 0.8, LATE: 1.0}
_FADING_SPREAD = 2.5
_CONTRAST_SCALES = (1, 2, 4, 8)  # in pixels


def _unit_tokens(tokens: Tensor) -> Tensor:
    """Centres each token, which is the last dimension, and gives it unit length."""
    return normalize(tokens - tokens.mean(-1, keepdim=True), dim=-1)


def _pooled_layers(layers: Sequence[Tensor], part: Part) -> Tensor:
    """Adds up a part's layers (each images x patches x width), and pools them: images x side x side x width."""
    numbers = [max(1, round(twelfths * len(layers) / 12)) for twelfths in _TWELFTHS[part]]
    patches = torch.stack([_unit_tokens(layers[number - 1]) for number in numbers]).sum(0).cpu()
    side = round(patches.shape[1] ** 0.5)

    patch_positions = (torch.arange(side) + 0.5 - side / 2) * IMAGE_SIDE / side
    distances = torch.tensor(part.positions)[:, None] - patch_positions  # windows x patches, along one side
    windows = (-0.5 * (distances / _WINDOW_SPREADS[part]).square()).softmax(1)
    return torch.einsum("ay,bx,iyxw->iabw", windows, windows, patches.unflatten(1, (side, side)))


def _local_contrast(pixels: Tensor) -> Tensor:
    """Measures the edges in `pixels` (images x 3 x height x width): images x side x side x channels.

    A channel is the root of the absolute difference between neighbours, in one direction, at one scale, of
    brightness, red against green, or yellow against blue.
    """
    red, green, blue = pixels.unbind(1)
    opponents = torch.stack([pixels.mean(1), red - green, (red + green) / 2 - blue], 1)
    channels = []
    for scale in _CONTRAST_SCALES:
        # JPEG keeps no colour at the finest scale.
        picture = opponents[:, :1] if scale == 1 else avg_pool2d(opponents, scale)
        for direction in (2, 3):
            edges = picture.diff(dim=direction).abs().sqrt()
            channels.append(adaptive_avg_pool2d(edges, CONTRAST.side))
    return torch.cat(channels, 1).permute(0, 2, 3, 1)


def _laid_out(windows: Tensor, part: Part) -> Tensor:
    """Fades `windows` (images x side x side x width) towards the edge, and flattens them with the centre first."""
    fading = (-0.5 * (torch.tensor(part.positions) / _FADING_SPREAD).square()).exp()
    faded = (windows * torch.outer(fading, fading)[:, :, None]).flatten(1, 2)
    is_central = torch.tensor(part.is_central)
    return torch.cat([faded[:, is_central], faded[:, ~is_central]], 1).flatten(1)


def layered_target(pixels: Tensor, layers: Sequence[Tensor], class_token: Tensor) -> Tensor:
    """Gives images x entries, on the CPU.

    `pixels` are what CLIP was given, `layers` are the patches after each of its layers (images x patches x width),
    and `class_token` (images x width) is from its last.
    """
    parts = [_laid_out(_pooled_layers(layers, part), part) for part in (EARLY, MIDDLE, LATE)]
    parts.append(_laid_out(_unit_tokens(class_token).cpu()[:, None, None], CLASS))
    parts.append(_laid_out(_local_contrast(pixels.cpu()), CONTRAST))
    return torch.cat(parts, 1)
