"""A frozen CLIP, and the image features that are computed from it.

The default features, `layered`, combine CLIP's early to late layers with local contrast at each place of a grid.
Weights that cannot be loaded are an error, and are never replaced by a random model.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d, normalize
from torch.overrides import TorchFunctionMode

from voxelkeep.errors import VoxelkeepError, is_short_of_gpu_memory
from voxelkeep.learning.feature_grid import GRID_SIDE, cell_centres
from voxelkeep.learning.recipes import RETIRED_TARGET, TargetKind
from voxelkeep.processes import computed_ahead
from voxelkeep.vision.catalog import CLIP_MODELS
from voxelkeep.vision.weights import fetch

# The default features, `layered`


# The weight of each layer, by its depth in twelfths. Their sum decodes as well as the layers side by side.
_LAYER_WEIGHTS = {4: 0.7, 6: 1.0, 7: 1.0, 8: 1.0, 11: 0.85}
_SMOOTHING = 0.6 / GRID_SIDE  # the standard deviation of a Gaussian, as a fraction of the image
_CONTRAST_SCALES = (1, 2, 4, 8)  # in pixels
_CLASS_WEIGHT = 8.0  # It then has about ten places' variance, enough to shape the channels' principal components.
_CONTRAST_WEIGHT = 1.6  # In photographs, contrast then has about a tenth of the variance.


def centre_and_normalise(tokens: Tensor) -> Tensor:
    """Centres the last dimension, and scales it to unit length, so that inner products are correlations."""
    return normalize(tokens - tokens.mean(-1, keepdim=True), dim=-1)


def _layer_at(layers: Sequence[Tensor], twelfths: int) -> Tensor:
    """Picks the layer that lies at a depth, in twelfths of the whole, whatever the number of layers."""
    return layers[max(1, round(twelfths * len(layers) / 12)) - 1]


def _smoothed(patches: Tensor, side: int, spread: float) -> Tensor:
    """Averages a square of patches (images x patches x channels) in Gaussian windows: images x side x side x channels.

    `spread` is the windows' standard deviation, as a fraction of the image.
    """
    patches_across = round(patches.shape[1] ** 0.5)
    distances = torch.from_numpy(cell_centres(side)[:, None] - cell_centres(patches_across))
    windows = (-0.5 * (distances / spread).square()).softmax(1).to(patches.device)
    return torch.einsum("ay,bx,iyxc->iabc", windows, windows, patches.unflatten(1, (patches_across, patches_across)))


def _local_contrast(pixels: Tensor, side: int) -> Tensor:
    """Measures the edges in `pixels` (images x 3 x height x width), as images x side x side x channels.

    A channel is the root of the absolute difference between neighbours, in one direction, at one scale, of
    brightness, red against green, or yellow against blue.
    """
    if pixels.is_mps:  # It cannot pool to a size that does not divide its input's.
        return _local_contrast(pixels.cpu(), side).to(pixels.device)
    red, green, blue = pixels.unbind(1)
    opponents = torch.stack([pixels.mean(1), red - green, (red + green) / 2 - blue], 1)
    channels = []
    for scale in _CONTRAST_SCALES:
        # JPEG keeps no colour at the finest scale.
        image = opponents[:, :1] if scale == 1 else avg_pool2d(opponents, scale)
        for direction in (2, 3):
            edges = image.diff(dim=direction).abs().sqrt()
            channels.append(adaptive_avg_pool2d(edges, side))
    return torch.cat(channels, 1).permute(0, 2, 3, 1)


def layered_features(pixels: Tensor, layers: Sequence[Tensor], class_token: Tensor) -> Tensor:
    """Computes images x tokens x channels, on the CPU. The last token is the class token, with the mean contrast.

    `pixels` are CLIP's input, and `layers` are its patch tokens after each layer (images x patches x width).
    `class_token` (images x width) is from its last layer.
    """
    weighted = [weight * centre_and_normalise(_layer_at(layers, depth)) for depth, weight in _LAYER_WEIGHTS.items()]
    tokens = torch.stack(weighted).sum(0)
    contrast = _CONTRAST_WEIGHT * _local_contrast(pixels, GRID_SIDE).flatten(1, 2)
    places = torch.cat([_smoothed(part, GRID_SIDE, _SMOOTHING) for part in (tokens, contrast)], 3).flatten(1, 2)
    whole = torch.cat([_CLASS_WEIGHT * centre_and_normalise(class_token), contrast.mean(1)], 1)
    return torch.cat([places, whole[:, None]], 1).cpu()


# The features `layered-0.2`, which are computed only to run the versions that release 0.2 stored


# Lengths are fractions of the image. Each part has its layers in twelfths, its windows across, and their spread.
_PARTS = (((3, 4), 3, 1 / 7), ((6, 7, 8), 5, 0.8 / 7), ((11, 12), 3, 1 / 7))
_CONTRAST_SIDE = 10
_FADING_SPREAD = 2.5 / 7
_CENTRE_RADIUS = 0.3


def _laid_out(windows: Tensor) -> Tensor:
    """Fades `windows` (images x side x side x channels) towards the edge, and flattens them with the centre first."""
    squares = torch.from_numpy(cell_centres(windows.shape[1])).square()
    squared_radii = (squares[:, None] + squares).flatten()
    faded = windows.flatten(1, 2) * (-0.5 * squared_radii / _FADING_SPREAD**2).exp()[:, None]
    is_central = squared_radii < _CENTRE_RADIUS**2
    return torch.cat([faded[:, is_central], faded[:, ~is_central]], 1).flatten(1)


def _retired_features(pixels: Tensor, layers: Sequence[Tensor], class_token: Tensor) -> Tensor:
    """Computes images x 1 x entries, on the CPU. The arguments are those of `layered_features`."""
    parts = []
    for depths, side, spread in _PARTS:
        tokens = torch.stack([centre_and_normalise(_layer_at(layers, depth)) for depth in depths]).sum(0).cpu()
        parts.append(_smoothed(tokens, side, spread))
    parts.append(centre_and_normalise(class_token).cpu()[:, None, None])
    parts.append(_local_contrast(pixels.cpu(), _CONTRAST_SIDE))
    return torch.cat([_laid_out(part) for part in parts], 1)[:, None]


# The network


CLIP_BATCH_SIZE = 32
_POOLED_GRID = 3
_PROMPTS_AT_ONCE = 64


def _pooled(patches: Tensor) -> Tensor:
    """Averages the square grid of patches down to 3 x 3: images x patches x size -> images x (size * 9)."""
    side = round(patches.shape[1] ** 0.5)
    grid = patches.transpose(1, 2).unflatten(2, (side, side))
    return adaptive_avg_pool2d(grid, _POOLED_GRID).flatten(1)


class _WithoutRandomWeights(TorchFunctionMode):
    """Skips the random initialisation of a network. It takes seconds, and the stored weights replace it anyway."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in ("kaiming_uniform_", "uniform_", "normal_"):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))


class Clip:
    """CLIP's image and text towers. `source` is a model on offer, or a folder in open_clip's format."""

    def __init__(self, source: str | Path, device: torch.device, bfloat16: bool = False) -> None:
        """With `bfloat16`, the image tower's matrix products are computed in that precision."""
        import open_clip

        if isinstance(source, Path):
            model_name = f"local-dir:{source}"
            weights_file = None
        else:
            model_name = CLIP_MODELS[source]
            weights_file = str(fetch(source))
        try:
            with _WithoutRandomWeights():
                model, self._prepare = open_clip.create_model_from_pretrained(model_name, weights_file)
        except Exception as error:
            raise VoxelkeepError(
                "unreadable_weights",
                f"The CLIP weights {source} could not be loaded. Download or copy them again. ({error})",
            ) from error

        self._visual: Any = model.visual.eval().to(device)
        if not isinstance(self._visual, open_clip.transformer.VisionTransformer):
            raise VoxelkeepError("unsupported_clip", f"{source} is not one of open_clip's own vision transformers.")
        # The sum that the layers add to starts here. In float32 it keeps their rounding errors from piling up.
        self._visual.conv1.register_forward_hook(lambda module, pixels, patches: patches.float())
        self._bfloat16 = bfloat16
        self._model = model.eval()
        self._model_name = model_name
        self._device = device

    @torch.inference_mode()
    def targets(self, images: Sequence[Image.Image], retired: bool = False) -> dict[TargetKind, Tensor]:
        """Computes every kind of target from the whole of each image, each as images x tokens x size, on the CPU.

        "layered" is laid out as `feature_grid` says. "tokens" is CLIP's embedding and then the patches, and "class" is
        that embedding alone. "pooled" is one long token: the middle layer's pooled patches, the embedding, and the last
        layer's pooled patches. With `retired`, it computes only the target that release 0.2 called "layered".
        Images that do not fit on the GPU together are split in halves.
        """
        try:
            return self._retired_targets(images) if retired else self._current_targets(images)
        except RuntimeError as error:
            if len(images) == 1 or not is_short_of_gpu_memory(error):
                raise
        first = self.targets(images[: len(images) // 2], retired)
        second = self.targets(images[len(images) // 2 :], retired)
        return {kind: torch.cat([first[kind], second[kind]]) for kind in first}

    def _run(
        self, images: Sequence[Image.Image], prepare: Callable[[Image.Image], Tensor]
    ) -> tuple[Tensor, dict[str, Any]]:
        """Returns the pixels that `prepare` makes of the images, and CLIP's outputs for them. All are on the device."""
        pixels = torch.stack(list(computed_ahead(prepare, images))).to(self._device)
        with torch.autocast(self._device.type, torch.bfloat16) if self._bfloat16 else nullcontext():
            return pixels, self._visual.forward_intermediates(pixels, output_fmt="NLC", output_extra_tokens=True)

    def _prepare_whole(self, image: Image.Image) -> Tensor:
        """Squeezes the whole image into CLIP's square. By itself, CLIP would take the central square."""
        height, width = self._visual.image_size
        pixels: Tensor = self._prepare(image.resize((width, height), Image.Resampling.BICUBIC))
        return pixels

    def _class_token(self, outputs: dict[str, Any]) -> Tensor:
        """Returns the last layer's class token before its projection, as images x width."""
        token: Tensor = self._visual.ln_post(outputs["image_intermediates_prefix"][-1][:, 0])
        return token

    def _current_targets(self, images: Sequence[Image.Image]) -> dict[TargetKind, Tensor]:
        pixels, outputs = self._run(images, self._prepare_whole)
        layers = outputs["image_intermediates"]  # after each layer: images x patches x width
        embedding = outputs["image_features"][:, None].float()
        tokens = torch.cat([embedding, self._visual.ln_post(layers[-1]) @ self._visual.proj], 1).cpu()

        middle = centre_and_normalise(layers[len(layers) // 2 - 1]).cpu()
        last = normalize(tokens, dim=2)
        pooled = torch.cat([_pooled(middle), last[:, 0], _pooled(last[:, 1:])], 1)[:, None]
        layered = layered_features(pixels, layers, self._class_token(outputs))
        return {"layered": layered, "class": tokens[:, :1], "tokens": tokens, "pooled": pooled}

    def _retired_targets(self, images: Sequence[Image.Image]) -> dict[TargetKind, Tensor]:
        pixels, outputs = self._run(images, self._prepare)
        return {RETIRED_TARGET: _retired_features(pixels, outputs["image_intermediates"], self._class_token(outputs))}

    @torch.inference_mode()
    def texts(self, prompts: Sequence[str]) -> Tensor:
        """Embeds prompts, as prompts x size, each of unit length. There are few, so the text tower stays on the CPU."""
        import open_clip

        try:
            tokenizer = open_clip.get_tokenizer(self._model_name)
        except Exception as error:
            raise VoxelkeepError(
                "unreadable_tokenizer", f"The tokenizer of these CLIP weights could not be loaded. ({error})"
            ) from error
        tokens = tokenizer(list(prompts))
        return torch.cat([self._model.encode_text(chunk, normalize=True) for chunk in tokens.split(_PROMPTS_AT_ONCE)])
