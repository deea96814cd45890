"""Copies a version's weights or its map of voxels out of the study, for a lab's own code."""

import gzip
import json
from pathlib import Path

import numpy as np

from voxelkeep.intake.space import Affine
from voxelkeep.models.donors import donor_names
from voxelkeep.models.inspection import Inspection
from voxelkeep.models.status import choose_version
from voxelkeep.store.database import Store
from voxelkeep.store.lookup import get_subject, weights_path
from voxelkeep.store.outputs import output_file, overwritten_file


def export_weights(store: Store, subject: str, model: str | None, number: int | None, out: Path) -> None:
    """Copies a version's weights to a .safetensors file, whose metadata names its donors."""
    import safetensors.numpy

    with store.read() as db:
        version = choose_version(get_subject(db, subject), model, number)
        path = weights_path(version)
        donors = donor_names(version)
    weights = safetensors.numpy.load(store.files.read(path))
    with output_file(out, ".safetensors") as temporary:
        temporary.write_bytes(safetensors.numpy.save(weights, metadata={"donors": json.dumps(donors)}))


def write_npy(values: np.ndarray, out: Path) -> None:
    """Writes a map as a NumPy array."""
    with overwritten_file(out, ".npy") as temporary, temporary.open("wb") as stream:
        np.save(stream, values)


def write_nifti(volume: np.ndarray, affine: Affine | None, out: Path) -> None:
    """Writes a map as a NIfTI volume, which is compressed if its name says so."""
    import nibabel

    image = nibabel.Nifti1Image(volume, affine).to_bytes()
    with overwritten_file(out, ".nii.gz", ".nii") as temporary:
        if out.suffix.casefold() == ".gz":
            image = gzip.compress(image)
        temporary.write_bytes(image)


def export_voxel_map(found: Inspection, out: Path) -> None:
    """Writes an inspection's map of voxels: as NIfTI if the subject's grid is a volume, and else as .npy."""
    if found.space.grid.is_volume:
        write_nifti(found.voxel_map, found.space.grid.affine, out)
    else:
        write_npy(found.voxel_map, out)
