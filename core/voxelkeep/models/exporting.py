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
from voxelkeep.store.outputs import Output


def export_weights(
    store: Store, subject: str, model: str | None, number: int | None, out: Path, overwrite: bool
) -> None:
    """Copies a version's weights to a .safetensors file, whose metadata names its donors."""
    import safetensors.numpy

    with store.read() as db:
        version = choose_version(get_subject(db, subject), model, number)
        path = weights_path(version)
        donors = donor_names(version)
        output = Output(store, "model", [version.model.subject.participant], overwrite)
    weights = safetensors.numpy.load(store.files.read(path))
    output.write(out, safetensors.numpy.save(weights, metadata={"donors": json.dumps(donors)}), ".safetensors")


def write_npy(values: np.ndarray, out: Path, output: Output) -> None:
    """Writes a map as a NumPy array."""
    with output.file(out, ".npy") as temporary, temporary.open("wb") as stream:
        np.save(stream, values)


def write_nifti(volume: np.ndarray, affine: Affine | None, out: Path, output: Output) -> None:
    """Writes a map as a NIfTI volume, which is compressed if its name says so."""
    import nibabel

    image = nibabel.Nifti1Image(volume, affine).to_bytes()
    if out.suffix.casefold() == ".gz":
        image = gzip.compress(image, mtime=0)
    output.write(out, image, ".nii.gz", ".nii")


def export_voxel_map(found: Inspection, out: Path, output: Output) -> None:
    """Writes an inspection's map of voxels: as NIfTI if the subject's grid is a volume, and else as .npy."""
    if found.space.grid.is_volume:
        write_nifti(found.voxel_map, found.space.grid.affine, out, output)
    else:
        write_npy(found.voxel_map, out, output)
