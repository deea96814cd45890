"""Copies out of the study, for a lab's own code."""

import gzip
import shutil
from pathlib import Path

import numpy as np

from voxelkeep.errors import InputError
from voxelkeep.settings import CLIP_MODELS
from voxelkeep.store.arrays import read_betas
from voxelkeep.store.database import Store
from voxelkeep.store.lookup import get_session, get_subject, trials_of, weights_path
from voxelkeep.store.outputs import output_file, output_files, overwritten_file
from voxelkeep.views.inside import Inside
from voxelkeep.views.models import choose_version
from voxelkeep.vision.weights import CONFIG, WEIGHTS, fetch, offered_name


def export_session(store: Store, subject: str, number: int, out: Path) -> None:
    with store.read() as db:
        session = get_session(db, subject, number)
        path, used = session.path, [trial for trial in trials_of(db, session.id) if trial.used]
    numbers = np.array([trial.number for trial in used])
    with output_file(out, ".npz") as temporary, temporary.open("wb") as stream:
        np.savez(
            stream,
            betas=read_betas(store.files, path)[numbers - 1],
            images=np.array([trial.image_name for trial in used]),
            trials=numbers,
            runs=np.array([trial.run for trial in used]),
            splits=np.array([trial.split for trial in used]),
        )


def export_weights(store: Store, subject: str, model: str | None, number: int | None, out: Path) -> None:
    with store.read() as db:
        path = weights_path(choose_version(get_subject(db, subject), model, number))
    with output_file(out, ".safetensors") as temporary:
        temporary.write_bytes(store.files.read(path))


def export_voxel_map(found: Inside, out: Path) -> None:
    import nibabel

    if not found.space.grid.is_volume:
        with overwritten_file(out, ".npy") as temporary, temporary.open("wb") as stream:
            np.save(stream, found.voxel_map)
        return
    image = nibabel.Nifti1Image(found.voxel_map, found.space.grid.affine).to_bytes()
    with overwritten_file(out, ".nii.gz", ".nii") as temporary:
        temporary.write_bytes(gzip.compress(image) if out.suffix.casefold() == ".gz" else image)


def save_weights(folder: Path, clip: str) -> None:
    if (name := offered_name(clip)) is None:
        raise InputError(f"There is no CLIP model '{clip}'. Those on offer are {', '.join(CLIP_MODELS)}.")
    with output_files(folder) as draft:
        for file in (CONFIG, WEIGHTS):
            shutil.copyfile(fetch(name, file), draft / file)
