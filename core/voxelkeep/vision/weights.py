"""Finds CLIP's weights, and tells one set from another, without loading them."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from voxelkeep.errors import InputError, VoxelkeepError
from voxelkeep.settings import CLIP_MODELS

CONFIG, WEIGHTS = "open_clip_config.json", "open_clip_model.safetensors"


@dataclass(frozen=True)
class _Offered:
    repository: str
    class_size: int
    sha256: str


_OFFERED = {
    "ViT-B/32": _Offered(
        "timm/vit_base_patch32_clip_224.openai", 512, "e6d1bd7789aa45192b3bf90570a789b478bae1b74ebcce7eddd908e83a2b7c31"
    ),
    "ViT-B/16": _Offered(
        "timm/vit_base_patch16_clip_224.openai", 512, "4b8699299b1e8997753c64b052ba32031449d5d853f55a039148560ee02b820f"
    ),
    "ViT-L/14": _Offered(
        "timm/vit_large_patch14_clip_224.openai",
        768,
        "9ce2e8a8ebfff3793d7d375ad6d3c35cb9aebf3de7ace0fc7308accab7cd207e",
    ),
}


def offered_name(text: str) -> str | None:
    """ViT-B/32, also when spelled as open_clip does."""
    spelling = text.casefold().replace("/", "-").removesuffix("-quickgelu")
    return next((name for name in CLIP_MODELS if name.casefold().replace("/", "-") == spelling), None)


def cached_weights(name: str) -> Path | None:
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(_OFFERED[name].repository, WEIGHTS)
    return Path(cached) if isinstance(cached, str) else None


def fetch(name: str, file: str = WEIGHTS) -> Path:
    """With the weights cached, the network is not asked at all."""
    import huggingface_hub

    if file == WEIGHTS and (cached := cached_weights(name)):
        return cached
    try:
        return Path(huggingface_hub.hf_hub_download(_OFFERED[name].repository, file))
    except Exception as error:
        raise VoxelkeepError(
            f"The CLIP weights {name} could not be downloaded from huggingface.co. For a computer off the network, "
            f"run `voxelkeep save-weights` on another, and point the study to that folder. ({error})"
        ) from error


def require_weights(folder: Path) -> None:
    if missing := [name for name in (CONFIG, WEIGHTS) if not (folder / name).is_file()]:
        raise InputError(
            f"{folder} is not a folder of CLIP weights: it lacks {' and '.join(missing)}. "
            f"The models on offer are {', '.join(CLIP_MODELS)}."
        )
    # Towers from other libraries would be fetched from the network, and may bring code.
    if re.search(r'_model_name"\s*:\s*"|\\u', (folder / CONFIG).read_text("utf-8", "replace")):
        raise InputError(f"{folder} is not one of open_clip's own vision transformers.")


def _config(folder: Path) -> Any:
    require_weights(folder)
    return json.loads((folder / CONFIG).read_bytes())


def class_size(source: str | Path) -> int:
    return _OFFERED[source].class_size if isinstance(source, str) else int(_config(source)["model_cfg"]["embed_dim"])


def weights_key(source: str | Path) -> str:
    """A folder that `save-weights` wrote has the key of its model, so that a study can change between the two."""
    if isinstance(source, str):
        return f"{CLIP_MODELS[source]}-openai"
    config = _config(source)
    with (source / WEIGHTS).open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256")
    known = next((name for name, offered in _OFFERED.items() if offered.sha256 == digest.hexdigest()), None)
    if known and config["model_cfg"].get("quick_gelu"):
        return weights_key(known)
    digest.update((source / CONFIG).read_bytes())
    return digest.hexdigest()[:32]
