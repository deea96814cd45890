"""Reads NIfTI, AFNI, MGH, GIFTI and CIFTI files, with what their headers say about regressors and vertices."""

import math
import re
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip
from nibabel.cifti2.cifti2_axes import BrainModelAxis, ParcelsAxis
from nibabel.filebasedimages import ImageFileError
from nibabel.openers import ImageOpener

from voxelkeep.errors import InputError
from voxelkeep.io.betas.source import Hints, Matrix, Source, array_sources, nsd_divisor
from voxelkeep.io.files import MAX_BYTES_UNSTREAMED, MAX_GRID_POINTS, refuse_above, require_start, wrong_kind
from voxelkeep.io.naming import Hemisphere, hemisphere
from voxelkeep.io.space import Affine, Grid, Indices

_SPM_DESCRIPTION = re.compile(r"spm_spm:beta \(\d+\) - Sn\((\d+)\) (.*)")
_SPM_LONGEST_DESCRIPTION = 79
# This excludes a trial's derivatives, bf(2) and on, and its modulators, such as facextime^1*bf(1).
_SPM_TRIAL = re.compile(r"([^^]*)\*bf\(1\)")
_AFNI_OTHER = re.compile(r"[TF]stat|R\^2|_GLT|^Run#\d+Pol#", re.IGNORECASE)
_AFNI_MOTION = re.compile(r"^(mot(ion)?(_\w+)?(\[\d+\])?|roll|pitch|yaw|d[SLP])(_\d+)?#0_Coef$", re.IGNORECASE)
_GIFTI_SIDES: dict[str, Hemisphere] = {"CortexLeft": "left", "CortexRight": "right"}
_MESH_INTENTS = (1008, 1009)  # GIFTI's points and triangles
_CHUNK_BYTES = 1 << 20


def _only_trials(source: Source, labels: Sequence[str], is_trial: Sequence[bool]) -> Source:
    """Leaves out the volumes that are other regressors or statistics. Both lists have an entry for each volume."""
    kept = [index for index, keep in enumerate(is_trial) if keep]

    def read(indices: Indices) -> Matrix:
        return source.read(indices)[kept]

    return replace(
        source,
        trials=len(kept),
        read=source.read if all(is_trial) else read,
        labels=tuple(labels[index] for index in kept),
        non_trials=tuple(label for label, keep in zip(labels, is_trial, strict=True) if not keep),
    )


def _with_spm_regressor(source: Source, description: str, has_own_regressors: bool) -> Source:
    """Adds the run and the regressor's name, if SPM wrote them into the header of a beta image."""
    match = _SPM_DESCRIPTION.match(description)
    if match is None or source.trials != 1:
        return source
    regressor = match[2]
    trial = _SPM_TRIAL.fullmatch(regressor)
    is_cut_short = len(description) >= _SPM_LONGEST_DESCRIPTION
    is_own = has_own_regressors and not re.fullmatch(r"R\d+|constant", regressor)
    described = _only_trials(source, [trial[1] if trial else regressor], [bool(trial) or is_cut_short or is_own])
    return replace(described, run=int(match[1]))


def _with_afni_labels(source: Source, labels: Sequence[str]) -> Source:
    """Adds the labels of an AFNI dataset's volumes, and leaves out its statistics, drift and motion."""
    if len(labels) != source.trials:
        return source
    is_trial = [not (_AFNI_OTHER.search(label) or _AFNI_MOTION.match(label)) for label in labels]
    conditions = [re.sub(r"#\d+(_Coef)?$", "", label) for label in labels]  # That number only counts the trials.
    return _only_trials(source, conditions, is_trial)


def gifti_side(path: Path, image: Any) -> Hemisphere | None:
    """Reads the hemisphere from a GIFTI file's metadata. It refuses a file that is named for the other one."""
    stated = [part.meta.get("AnatomicalStructurePrimary") for part in (image, *image.darrays[:1])]
    side = next((_GIFTI_SIDES[structure] for structure in stated if structure in _GIFTI_SIDES), None)
    if side and hemisphere(path) not in (None, side):
        raise InputError(
            "hemisphere_mismatch",
            f"{path.name} is named for the {hemisphere(path)} hemisphere, but its metadata says {side}.",
        )
    return side


def _cifti_places(axis: Any) -> Indices | None:
    """Numbers a CIFTI file's vertices, voxels or parcels, so that each has the same number in every file."""
    if isinstance(axis, ParcelsAxis):
        return np.array([zlib.crc32(name.encode()) for name in axis.name], np.int64)
    if not isinstance(axis, BrainModelAxis):
        return None
    places = np.zeros(len(axis), np.int64)
    for structure, entries, model in axis.iter_structures():
        if model.surface_mask.all():
            extent, within = model.nvertices[structure], model.vertex
        else:
            extent, within = model.volume_shape, np.ravel_multi_index(model.voxel.T, model.volume_shape)
        structure_code = zlib.crc32(f"{structure} {np.prod(extent)}".encode())
        places[entries] = (structure_code << 28) + within
    return places


def _load(path: Path) -> Any:
    if _is_gzipped(path):
        require_start(path, b"\x1f\x8b", "a compressed neuroimaging file")
    try:
        return nibabel.load(path)
    except ImageFileError as error:
        with _open_stream(path) as stream:
            stream.read(_CHUNK_BYTES)  # A compressed file that is cut short raises here.
        raise wrong_kind(path, "a neuroimaging file") from error


def _surface(path: Path, image: Any, hints: Hints) -> Source:
    if any(array.intent in _MESH_INTENTS for array in image.darrays) or not image.darrays:
        raise InputError("mesh_without_values", f"{path.name} contains a surface mesh, but no data values.")
    maps = np.column_stack([array.data for array in image.darrays])
    (source,) = array_sources(path, maps, hints, "voxels,trials")
    labels = tuple(array.meta.get("Name", "") for array in image.darrays)
    return replace(source, side=gifti_side(path, image), labels=labels if len(labels) == source.trials else ())


def _grayordinates(path: Path, image: Any, hints: Hints) -> Source:
    (source,) = array_sources(path, image.dataobj, hints, "trials,voxels")
    axis = image.header.get_axis(1)
    grid = replace(source.grid, places=_cifti_places(axis), affine=getattr(axis, "affine", None))
    labels = getattr(image.header.get_axis(0), "name", ())
    return replace(source, grid=grid, labels=tuple(map(str, labels)), is_voxel=getattr(axis, "volume_mask", None))


def open_neuroimage(path: Path, hints: Hints) -> list[Source]:
    """Opens any file that nibabel reads. These formats fix their axes, so there is one way to read each."""
    if path.suffix.casefold() == ".gii":
        refuse_above(MAX_BYTES_UNSTREAMED, path.stat().st_size, path, "bytes")
    image = _load(path)
    if isinstance(image, nibabel.GiftiImage):
        return [_surface(path, image, hints)]
    if isinstance(image, nibabel.Cifti2Image):
        return [_grayordinates(path, image, hints)]
    source = _volumes(path, image, hints)
    if isinstance(image, nibabel.brikhead.AFNIImage):
        return [_with_afni_labels(source, image.header.get_volume_labels() or [])]
    if isinstance(image, nibabel.AnalyzeImage):  # NIfTI is a subclass.
        description = image.header["descrip"].item().decode("latin-1")
        return [_with_spm_regressor(source, description, hints.has_own_regressors)]
    return [source]


def _affine(image: Any) -> Affine | None:
    """Returns an image's affine, or None for a NIfTI file that states no orientation."""
    header = image.header
    if isinstance(header, nibabel.Nifti1Header) and not (header["sform_code"] or header["qform_code"]):
        return None
    affine: Affine | None = image.affine
    return affine


def _codes(image: Any) -> tuple[int, int] | None:
    if not isinstance(image.header, nibabel.Nifti1Header) or _affine(image) is None:
        return None
    return int(image.header["sform_code"]), int(image.header["qform_code"])


def _is_gzipped(file_name: Any) -> bool:
    return str(file_name).casefold().endswith((".gz", ".mgz"))


def _open_stream(file_name: Any) -> Any:
    # ISA-L decompresses over twice as fast as zlib, and decompressing takes most of an import's time.
    opener: Any = igzip.open if _is_gzipped(file_name) else ImageOpener
    return opener(file_name)


def _volumes(path: Path, image: Any, hints: Hints) -> Source:
    """Opens X x Y x Z x trials, to be read one volume at a time."""
    proxy = image.dataobj
    lengths = [int(length) for length in proxy.shape]
    shape = (*lengths, 1, 1)[:3]
    later_lengths = lengths[3:]
    trials = math.prod(later_lengths)
    if sum(length > 1 for length in later_lengths) > 1 or proxy.dtype.kind not in "iuf":
        raise InputError(
            "invalid_shape",
            f"{path.name} holds {proxy.dtype} of shape {proxy.shape}, but one volume per trial was expected.",
        )
    refuse_above(MAX_GRID_POINTS, math.prod(shape), path, "voxels in its grid")
    grid = Grid.of(shape, _affine(image))

    def read(indices: Indices) -> Matrix:
        indices_in_file = np.ravel_multi_index(np.unravel_index(indices, shape), shape, order="F")
        betas = np.empty((trials, len(indices)), np.float32)
        volume_bytes = grid.size * proxy.dtype.itemsize
        with _open_stream(proxy.file_like) as stream:
            stream.seek(proxy.offset)
            for trial in hints.progress.track(range(trials), f"Reading {path.name}"):
                volume = stream.read(volume_bytes)
                if len(volume) < volume_bytes:
                    raise EOFError(f"it ends in volume {trial + 1} of {trials}")
                betas[trial] = np.frombuffer(volume, proxy.dtype)[indices_in_file]
            while stream.read(_CHUNK_BYTES):  # A gzip's checksum is only tested at its very end.
                pass
        if (per_volume := getattr(proxy, "scaling", None)) is not None:  # AFNI has a scale factor for each volume.
            betas *= np.asarray(per_volume, np.float32)[:, None]
        betas *= np.float32(proxy.slope)
        betas += np.float32(proxy.inter)
        return betas

    divisor = nsd_divisor(path, proxy.dtype) if proxy.slope == 1 else 1
    has_checksum = _is_gzipped(proxy.file_like)
    return Source(path, trials, grid, read, divisor=divisor, has_checksum=has_checksum, xform_codes=_codes(image))
