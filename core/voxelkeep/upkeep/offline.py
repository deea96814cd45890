"""Saves CLIP's weights for a computer that is off the network."""

import shutil
from pathlib import Path

from voxelkeep.errors import InputError
from voxelkeep.settings import CLIP_MODELS
from voxelkeep.store.outputs import Output
from voxelkeep.vision.weights import CONFIG, WEIGHTS, fetch, offered_name


def save_weights(folder: Path, clip: str, overwrite: bool) -> None:
    """Copies the files of one of the offered CLIP models into `folder`, downloading them if need be."""
    name = offered_name(clip)
    if name is None:
        raise InputError(f"There is no CLIP model '{clip}'. Those on offer are {', '.join(CLIP_MODELS)}.")
    with Output(None, overwrite=overwrite).files(folder) as draft:
        for file in (CONFIG, WEIGHTS):
            shutil.copyfile(fetch(name, file), draft / file)
