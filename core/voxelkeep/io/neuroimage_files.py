"""Writes values for a subject's voxels in the format, and in the space, of the subject's own files."""

import re
from collections.abc import Sequence
from pathlib import Path

import nibabel
import numpy as np
from isal import igzip
from nibabel.cifti2.cifti2_axes import BrainModelAxis, ScalarAxis
from nibabel.gifti.gifti import GiftiDataArray, GiftiMetaData

from voxelkeep.errors import InputError
from voxelkeep.io.masks import Geometry
from voxelkeep.io.space import Affine, VoxelSpace

_ALIGNED = (2, 0)  # NIfTI's codes for an affine to a space that is not named


def affine_of(space: VoxelSpace, geometry: Geometry) -> Affine | None:
    """Says where the voxels of a volume are, if any of the subject's files has said so."""
    if not space.grid.is_volume:
        return None
    return geometry.affine if space.grid.affine is None else space.grid.affine


def own_suffixes(space: VoxelSpace, geometry: Geometry) -> tuple[str, ...]:
    """Lists the suffixes of the subject's own format, the usual one first. A plain list of voxels has none."""
    if space.grid.is_volume:
        return (".nii.gz", ".nii")
    if geometry.brain_models is not None:
        return (".dscalar.nii",) if isinstance(geometry.brain_models, BrainModelAxis) else (".pscalar.nii",)
    return () if geometry.left_size is None else (".func.gii",)


def _write_nifti(values: np.ndarray, space: VoxelSpace, geometry: Geometry, path: Path) -> None:
    """Writes one volume at a time, since a session's betas on the whole grid can take gigabytes."""
    header = nibabel.Nifti1Header()
    header.set_data_shape((*space.grid.shape, *values.shape[:-1]))
    header.set_data_dtype(np.float32)
    if (affine := affine_of(space, geometry)) is not None:
        sform_code, qform_code = geometry.xform_codes or _ALIGNED
        header.set_qform(affine, qform_code)
        header.set_sform(affine, sform_code)
        header.set_xyzt_units("mm")
    with path.open("wb") as file:
        is_compressed = path.suffix.casefold() == ".gz"
        with igzip.IGzipFile("", "wb", fileobj=file, mtime=0) if is_compressed else file as stream:
            header.write_to(stream)
            for row in np.atleast_2d(values):
                stream.write(space.on_grid(row).tobytes(order="F"))


def _write_gifti(maps: np.ndarray, names: Sequence[str], geometry: Geometry, path: Path) -> list[Path]:
    """Writes a file for each hemisphere, with its side added to the name."""
    stem = re.sub(r"(\.func)?\.gii$", "", path.name, flags=re.IGNORECASE)
    paths = []
    for side, half in zip(("Left", "Right"), np.split(maps, [geometry.left_size or 0], axis=1), strict=True):
        if half.size:
            arrays = [GiftiDataArray(row, meta={"Name": name}) for row, name in zip(half, names, strict=True)]
            image = nibabel.GiftiImage(meta=GiftiMetaData(AnatomicalStructurePrimary=f"Cortex{side}"), darrays=arrays)
            paths.append(path.with_name(f"{stem}_hemi-{side[0]}.func.gii"))
            paths[-1].write_bytes(image.to_bytes())
    return paths


def write_neuroimage(
    values: np.ndarray, names: Sequence[str], space: VoxelSpace, geometry: Geometry, path: Path
) -> list[Path]:
    """Writes one map, or maps x voxels, with a name for each and NaN outside the mask. Lists the files written."""
    if space.grid.is_volume:
        if path.name.casefold().endswith(("scalar.nii", "tseries.nii")):
            raise InputError("wrong_suffix", f"{path.name} is a CIFTI name, but this subject's voxels are a volume.")
        _write_nifti(values, space, geometry, path)
        return [path]
    maps = np.array([space.on_grid(row) for row in np.atleast_2d(values)])
    if geometry.brain_models is None:
        return _write_gifti(maps, names, geometry, path)
    image = nibabel.Cifti2Image(maps, (ScalarAxis(names), geometry.brain_models))
    is_dense = isinstance(geometry.brain_models, BrainModelAxis)
    image.nifti_header.set_intent("ConnDenseScalar" if is_dense else "ConnParcelScalr")
    path.write_bytes(image.to_bytes())
    return [path]
