"""Frozen CLIP. Weights that cannot be had are an error, never a random model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize
from torch.overrides import TorchFunctionMode

from voxelkeep.errors import VoxelkeepError, is_short_of_gpu_memory
from voxelkeep.recipes import TargetKind
from voxelkeep.settings import CLIP_MODELS
from voxelkeep.vision.layered import layered_target
from voxelkeep.vision.weights import fetch

_POOLED_GRID = 3
_PROMPTS_AT_ONCE = 64


def _pooled(patches: Tensor) -> Tensor:
    """Averages the square grid of patches down to 3 x 3: images x patches x size -> images x (size * 9)."""
    side = round(patches.shape[1] ** 0.5)
    grid = patches.transpose(1, 2).unflatten(2, (side, side))
    return adaptive_avg_pool2d(grid, _POOLED_GRID).flatten(1)


class _WithoutRandomWeights(TorchFunctionMode):
    """Skips drawing a new network's weights. That takes seconds, and the stored ones replace them all."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in ("kaiming_uniform_", "uniform_", "normal_"):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))


class Clip:
    """CLIP's image and text towers. `source` is a model on offer, or a folder in open_clip's format."""

    def __init__(self, source: str | Path, device: torch.device) -> None:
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
            raise VoxelkeepError(f"The CLIP weights {source} could not be loaded. Get them again. ({error})") from error

        self._visual: Any = model.visual.eval().to(device)
        if not isinstance(self._visual, open_clip.transformer.VisionTransformer):
            raise VoxelkeepError(f"{source} is not one of open_clip's own vision transformers.")
        self._model = model.eval()
        self._device = device

    @torch.inference_mode()
    def targets(self, images: Sequence[Image.Image]) -> dict[TargetKind, Tensor]:
        """Computes every kind of target, each as images x tokens x size, on the CPU.

        "tokens" is the class token and then the patches. "class" is the first of them alone. "pooled" is one long
        token: the middle layer's pooled patches, the class token, and the last layer's pooled patches. "layered"
        is one long token too. Images that do not fit on the GPU together go in halves.
        """
        try:
            return self._targets_at_once(images)
        except RuntimeError as error:
            if len(images) == 1 or not is_short_of_gpu_memory(error):
                raise
        first = self.targets(images[: len(images) // 2])
        second = self.targets(images[len(images) // 2 :])
        return {kind: torch.cat([first[kind], second[kind]]) for kind in first}

    def _targets_at_once(self, images: Sequence[Image.Image]) -> dict[TargetKind, Tensor]:
        pixels = torch.stack([self._prepare(image) for image in images])
        layers = self._visual.forward_intermediates(
            pixels.to(self._device),
            output_fmt="NLC",
            output_extra_tokens=True,
            intermediates_only=True,
        )
        patches = layers["image_intermediates"]  # after each layer: images x patches x width
        middle_patches = patches[len(patches) // 2 - 1]
        class_token = layers["image_intermediates_prefix"][-1]  # images x 1 x width

        last_layer = torch.cat([class_token, patches[-1]], 1)
        tokens = (self._visual.ln_post(last_layer) @ self._visual.proj).cpu()

        unit_middle = normalize(middle_patches - middle_patches.mean(2, keepdim=True), dim=2).cpu()
        unit_tokens = normalize(tokens, dim=2)
        pooled = torch.cat([_pooled(unit_middle), unit_tokens[:, 0], _pooled(unit_tokens[:, 1:])], 1)
        layered = layered_target(pixels, patches, self._visual.ln_post(class_token[:, 0]))
        return {"class": tokens[:, :1], "tokens": tokens, "pooled": pooled[:, None], "layered": layered[:, None]}

    @torch.inference_mode()
    def texts(self, prompts: Sequence[str]) -> Tensor:
        """Embeds prompts, as prompts x size, each of unit length. There are few, so the text tower stays on the CPU."""
        import open_clip

        tokens = open_clip.tokenize(list(prompts), self._model.context_length)
        return torch.cat([self._model.encode_text(chunk, normalize=True) for chunk in tokens.split(_PROMPTS_AT_ONCE)])
