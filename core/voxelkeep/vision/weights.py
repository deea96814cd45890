"""Finds, downloads, validates and identifies CLIP's weights, without importing torch."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import safetensors

from voxelkeep.errors import Fix, InputError, VoxelkeepError
from voxelkeep.vision.catalog import CLIP_MODELS

CONFIG = "open_clip_config.json"
WEIGHTS = "open_clip_model.safetensors"

_MIN_IMAGE_SIZE = 16  # Local contrast needs two pixels at its coarsest scale.
# The settings of open_clip's configurations that are known to work.
_MODEL_SETTINGS = {"embed_dim", "vision_cfg", "text_cfg", "quick_gelu", "custom_text", "init_logit_bias"}
_TOWER_SETTINGS = {"layers", "width", "mlp_ratio", "ls_init_value", "pool_type", "final_ln_after_pool", "norm_kwargs"}
_VISION_SETTINGS = _TOWER_SETTINGS | {
    "image_size",
    "patch_size",
    "head_width",
    "patch_dropout",
    "no_ln_pre",
    "pos_embed_type",
}
_TEXT_SETTINGS = _TOWER_SETTINGS | {"context_length", "vocab_size", "heads", "no_causal_mask", "tokenizer_kwargs"}


@dataclass(frozen=True)
class _Offered:
    """A model on offer: where it is on huggingface.co, the size of its class token, and its weights' hash."""

    repository: str
    class_size: int
    sha256: str


_OFFERED = {
    "ViT-B/32": _Offered(
        repository="timm/vit_base_patch32_clip_224.openai",
        class_size=512,
        sha256="e6d1bd7789aa45192b3bf90570a789b478bae1b74ebcce7eddd908e83a2b7c31",
    ),
    "ViT-B/16": _Offered(
        repository="timm/vit_base_patch16_clip_224.openai",
        class_size=512,
        sha256="4b8699299b1e8997753c64b052ba32031449d5d853f55a039148560ee02b820f",
    ),
    "ViT-L/14": _Offered(
        repository="timm/vit_large_patch14_clip_224.openai",
        class_size=768,
        sha256="9ce2e8a8ebfff3793d7d375ad6d3c35cb9aebf3de7ace0fc7308accab7cd207e",
    ),
}


def _spelling(name: str) -> str:
    return name.casefold().replace("/", "-")


def offered_name(text: str) -> str | None:
    """Finds the model on offer that `text` names: ViT-B/32, also when spelled as open_clip does."""
    wanted = _spelling(text).removesuffix("-quickgelu")
    return next((name for name in CLIP_MODELS if _spelling(name) == wanted), None)


def cached_weights(name: str) -> Path | None:
    """Finds the weights of a model on offer in Hugging Face's cache, without asking the network."""
    cached = huggingface_hub.try_to_load_from_cache(_OFFERED[name].repository, WEIGHTS)
    return Path(cached) if isinstance(cached, str) else None


def fetch(name: str, file: str = WEIGHTS) -> Path:
    """Downloads a file of a model on offer. With the weights cached, the network is not asked for them at all."""
    cached = cached_weights(name) if file == WEIGHTS else None
    if cached:
        return cached
    try:
        return Path(huggingface_hub.hf_hub_download(_OFFERED[name].repository, file))
    except Exception as error:
        raise VoxelkeepError(
            "download_failed",
            f"The CLIP weights {name} could not be downloaded from huggingface.co. For an offline computer, save the "
            f"weights on another computer, and point the study to that folder. ({error})",
            Fix("save_weights"),
        ) from error


def require_weights(folder: Path) -> None:
    """Refuses a folder that does not hold one of open_clip's own models, with its configuration."""
    if missing := [name for name in (CONFIG, WEIGHTS) if not (folder / name).is_file()]:
        raise InputError(
            "missing_weights",
            f"{folder} is not a folder of CLIP weights: it lacks {' and '.join(missing)}. The available models are "
            f"{', '.join(CLIP_MODELS)}.",
        )
    # Towers from other libraries would be fetched from the network, and may bring code.
    config_text = (folder / CONFIG).read_text("utf-8", "replace")
    if re.search(r'_model_name"\s*:\s*"|\\u', config_text):
        raise InputError("unsupported_clip", f"{folder} is not one of open_clip's own vision transformers.")


def _config(folder: Path) -> Any:
    require_weights(folder)
    return json.loads((folder / CONFIG).read_bytes())


def _unsupported_part(model: dict[str, Any]) -> str:
    """Describes the part of a model's configuration that Voxelkeep cannot use, or returns "" if there is none."""
    vision, text = model["vision_cfg"], model["text_cfg"]
    if not isinstance(vision.get("layers", 12), int):
        return "its image tower is a ResNet, not a vision transformer"
    if vision.get("attentional_pool") or vision.get("pool_type") == "none":
        return "its image tower pools by attention, or not at all"
    if len(set(np.ravel(vision.get("image_size", 224)))) > 1 or not isinstance(vision.get("patch_size", 16), int):
        return "its image tower does not take square images and patches"
    if np.min(vision.get("image_size", 224)) < _MIN_IMAGE_SIZE:
        return f"its images are smaller than {_MIN_IMAGE_SIZE} pixels"
    if text.get("hf_tokenizer_name") or text.get("tokenizer_type"):
        return "its text tower needs a tokenizer from another library"
    known = ((model, _MODEL_SETTINGS), (vision, _VISION_SETTINGS), (text, _TEXT_SETTINGS))
    unknown = [name for settings, names in known for name in settings if name not in names]
    return f"it has the setting {unknown[0]}, which Voxelkeep does not support" if unknown else ""


def _expected_shapes(model: dict[str, Any]) -> dict[str, list[int] | None]:
    """Lists the shapes of the weights that reveal a model's sizes. None marks a weight that must be absent."""
    vision = {"layers": 12, "width": 768, "patch_size": 16, "image_size": 224} | model["vision_cfg"]
    text = {"layers": 12, "width": 512, "vocab_size": 49408, "context_length": 77} | model["text_cfg"]
    width, patch = vision["width"], vision["patch_size"]
    patches = (int(np.ravel(vision["image_size"])[0]) // patch) ** 2
    shapes: dict[str, list[int] | None] = {
        "visual.conv1.weight": [width, 3, patch, patch],
        "visual.positional_embedding": [patches + 1, width],
        "visual.proj": [width, model["embed_dim"]],
        "visual.ln_pre.weight": None if vision.get("no_ln_pre") else [width],
        "logit_bias": None if model.get("init_logit_bias") is None else [],
        "positional_embedding": [text["context_length"], text["width"]],
        "token_embedding.weight": [text["vocab_size"], text["width"]],
    }
    for prefix, tower in (("visual.", vision), ("", text)):
        last_block = f"{prefix}transformer.resblocks.{tower['layers'] - 1}"
        shapes[f"{last_block}.mlp.c_fc.weight"] = [int(tower["width"] * tower.get("mlp_ratio", 4)), tower["width"]]
        shapes[f"{last_block}.ls_1.gamma"] = None if tower.get("ls_init_value") is None else [tower["width"]]
        shapes[f"{prefix}transformer.resblocks.{tower['layers']}.ln_1.weight"] = None
    return shapes


def _stored_shapes(path: Path) -> dict[str, list[int]]:
    with safetensors.safe_open(path, "numpy") as weights:
        names = weights.keys()
        return {name.removeprefix("text."): weights.get_slice(name).get_shape() for name in names}


def require_supported(folder: Path) -> None:
    """Refuses a folder of weights that a study could not use. It reads the configuration and the weights' shapes."""
    try:
        model = _config(folder)["model_cfg"]
        if problem := _unsupported_part(model):
            raise InputError("unsupported_clip", f"The CLIP in {folder} cannot be used, because {problem}.")
        expected = _expected_shapes(model)
    except (ValueError, KeyError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise InputError(
            "invalid_clip_config", f"{folder / CONFIG} is not a configuration in open_clip's format ({error!r})."
        ) from error
    try:
        stored = _stored_shapes(folder / WEIGHTS)
    except safetensors.SafetensorError as error:
        raise InputError(
            "incomplete_file", f"{folder / WEIGHTS} is damaged or incomplete. Download or copy it again. ({error})"
        ) from error
    if unfit := [name for name, shape in expected.items() if stored.get(name) != shape]:
        raise InputError(
            "weights_mismatch",
            f"The weights in {folder} do not match the model that {CONFIG} describes. The first mismatch is "
            f"{unfit[0]}.",
        )


def class_size(source: str | Path) -> int:
    """Returns the length of the class token, for a model on offer or a folder of weights."""
    if isinstance(source, str):
        return _OFFERED[source].class_size
    return int(_config(source)["model_cfg"]["embed_dim"])


def weights_key(source: str | Path) -> str:
    """Returns a key that identifies a set of weights.

    A folder that `save-weights` wrote has the key of its model, so that a study can switch between the two.
    """
    if isinstance(source, str):
        return f"{CLIP_MODELS[source]}-openai"

    config = _config(source)
    with (source / WEIGHTS).open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256")
    for name, offered in _OFFERED.items():
        if offered.sha256 == digest.hexdigest() and config["model_cfg"].get("quick_gelu"):
            return weights_key(name)
    digest.update((source / CONFIG).read_bytes())
    return digest.hexdigest()[:32]
