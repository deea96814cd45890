"""Saves CLIP's weights for a computer that is off the network."""

import shutil
from pathlib import Path

from voxelkeep.errors import InputError
from voxelkeep.settings import CLIP_MODELS
from voxelkeep.store.outputs import output_files
from voxelkeep.vision.weights import CONFIG, WEIGHTS, fetch, offered_name


def save_weights(folder: Path, clip: str) -> None:
    if (name := offered_name(clip)) is None:
        raise InputError(f"There is no CLIP model '{clip}'. Those on offer are {', '.join(CLIP_MODELS)}.")
    with output_files(folder) as draft:
        for file in (CONFIG, WEIGHTS):
            shutil.copyfile(fetch(name, file), draft / file)
