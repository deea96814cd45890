"""Tells one set of CLIP weights from another, without loading them."""

import hashlib
import re
from pathlib import Path

from voxelkeep.errors import InputError
from voxelkeep.settings import CLIP_MODELS

_CONFIG, _WEIGHTS = "open_clip_config.json", "open_clip_model.safetensors"


def offered_name(text: str) -> str | None:
    """ViT-B/32, also when spelled as open_clip does."""
    spelling = text.casefold().replace("/", "-").removesuffix("-quickgelu")
    return next((name for name in CLIP_MODELS if name.casefold().replace("/", "-") == spelling), None)


def require_weights(folder: Path) -> None:
    if missing := [name for name in (_CONFIG, _WEIGHTS) if not (folder / name).is_file()]:
        raise InputError(
            f"{folder} is not a folder of CLIP weights: it lacks {' and '.join(missing)}. "
            f"The models on offer are {', '.join(CLIP_MODELS)}."
        )
    # Towers from other libraries would be fetched from the network, and may bring code.
    if re.search(r'_model_name"\s*:\s*"|\\u', (folder / _CONFIG).read_text("utf-8", "replace")):
        raise InputError(f"{folder} is not one of open_clip's own vision transformers.")


def weights_key(source: str | Path) -> str:
    if isinstance(source, str):
        return f"{CLIP_MODELS[source]}-openai"
    require_weights(source)
    with (source / _WEIGHTS).open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256")
    digest.update((source / _CONFIG).read_bytes())
    return digest.hexdigest()[:32]
