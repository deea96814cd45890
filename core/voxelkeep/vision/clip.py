"""Frozen CLIP. Weights that cannot be had are an error, never a random model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize

from voxelkeep.errors import VoxelkeepError
from voxelkeep.recipes import TargetKind
from voxelkeep.settings import CLIP_MODELS
from voxelkeep.vision.weights import fetch

_POOLED_GRID = 3


def _pooled(patches: Tensor) -> Tensor:
    side = round(patches.shape[1] ** 0.5)
    grid = patches.transpose(1, 2).unflatten(2, (side, side))
    return adaptive_avg_pool2d(grid, _POOLED_GRID).flatten(1)


class Clip:
    def __init__(self, source: str | Path, device: torch.device) -> None:
        """`source` is a model on offer, or a folder in open_clip's format."""
        import open_clip

        where = [f"local-dir:{source}"] if isinstance(source, Path) else [CLIP_MODELS[source], str(fetch(source))]
        try:
            model, self._prepare = open_clip.create_model_from_pretrained(*where)
        except Exception as error:
            raise VoxelkeepError(f"The CLIP weights {source} could not be loaded. Get them again. ({error})") from error
        self._visual: Any = model.visual.eval().to(device)
        if not isinstance(self._visual, open_clip.transformer.VisionTransformer):
            raise VoxelkeepError(f"{source} is not one of open_clip's own vision transformers.")
        self._model, self._device = model.eval(), device

    @torch.inference_mode()
    def targets(self, images: Sequence[Image.Image]) -> dict[TargetKind, Tensor]:
        """Every kind of target, as images x tokens x size."""
        depth = len(self._visual.transformer.resblocks)
        layers = self._visual.forward_intermediates(
            torch.stack([self._prepare(image) for image in images]).to(self._device),
            indices=[depth // 2 - 1, depth - 1],
            output_fmt="NLC",
            output_extra_tokens=True,
            intermediates_only=True,
        )
        middle, last = layers["image_intermediates"]
        last = torch.cat([layers["image_intermediates_prefix"][-1], last], 1)
        tokens = (self._visual.ln_post(last) @ self._visual.proj).cpu()
        middle = normalize(middle - middle.mean(2, keepdim=True), dim=2).cpu()
        unit = normalize(tokens, dim=2)
        pooled = torch.cat([_pooled(middle), unit[:, 0], _pooled(unit[:, 1:])], 1)
        return {"class": tokens[:, :1], "tokens": tokens, "pooled": pooled[:, None]}

    @torch.inference_mode()
    def texts(self, prompts: Sequence[str]) -> Tensor:
        """Of unit length. There are few, so the text tower stays on the CPU."""
        import open_clip

        tokens = open_clip.tokenize(list(prompts), self._model.context_length)
        return torch.cat([self._model.encode_text(chunk, normalize=True) for chunk in tokens.split(64)])
