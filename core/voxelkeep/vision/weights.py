"""Finds CLIP's weights, and tells one set from another, without loading them."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from voxelkeep.errors import InputError, VoxelkeepError
from voxelkeep.settings import CLIP_MODELS

CONFIG = "open_clip_config.json"
WEIGHTS = "open_clip_model.safetensors"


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
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(_OFFERED[name].repository, WEIGHTS)
    return Path(cached) if isinstance(cached, str) else None


def fetch(name: str, file: str = WEIGHTS) -> Path:
    """Downloads a file of a model on offer. With the weights cached, the network is not asked for them at all."""
    import huggingface_hub

    cached = cached_weights(name) if file == WEIGHTS else None
    if cached:
        return cached
    try:
        return Path(huggingface_hub.hf_hub_download(_OFFERED[name].repository, file))
    except Exception as error:
        raise VoxelkeepError(
            f"The CLIP weights {name} could not be downloaded from huggingface.co. For a computer off the network, "
            f"run `voxelkeep save-weights` on another, and point the study to that folder. ({error})"
        ) from error


def require_weights(folder: Path) -> None:
    """Refuses a folder that does not hold one of open_clip's own models, with its configuration."""
    if missing := [name for name in (CONFIG, WEIGHTS) if not (folder / name).is_file()]:
        raise InputError(
            f"{folder} is not a folder of CLIP weights: it lacks {' and '.join(missing)}. "
            f"The models on offer are {', '.join(CLIP_MODELS)}."
        )
    # Towers from other libraries would be fetched from the network, and may bring code.
    config_text = (folder / CONFIG).read_text("utf-8", "replace")
    if re.search(r'_model_name"\s*:\s*"|\\u', config_text):
        raise InputError(f"{folder} is not one of open_clip's own vision transformers.")


def _config(folder: Path) -> Any:
    require_weights(folder)
    return json.loads((folder / CONFIG).read_bytes())


def class_size(source: str | Path) -> int:
    """Gives the length of the class token, for a model on offer or a folder of weights."""
    if isinstance(source, str):
        return _OFFERED[source].class_size
    return int(_config(source)["model_cfg"]["embed_dim"])


def weights_key(source: str | Path) -> str:
    """Gives the key that tells one set of weights from another.

    A folder that `save-weights` wrote has the key of its model, so that a study can change between the two.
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
