"""What neuroimaging files say about their own contents: each volume's regressor, and each vertex's place."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.cifti2.cifti2_axes import BrainModelAxis, ParcelsAxis

from voxelkeep.errors import InputError
from voxelkeep.intake.betas.source import Matrix, Source
from voxelkeep.intake.naming import Hemisphere, hemisphere
from voxelkeep.intake.space import Indices

_SPM_DESCRIPTION = re.compile(r"spm_spm:beta \(\d+\) - Sn\((\d+)\) (.*)")
_SPM_LONGEST_DESCRIPTION = 79
# Besides these, a trial has derivatives, bf(2) and on, and modulators, such as facextime^1*bf(1).
_SPM_TRIAL = re.compile(r"([^^]*)\*bf\(1\)")
_AFNI_OTHER = re.compile(r"[TF]stat|R\^2|_GLT|^Run#\d+Pol#", re.IGNORECASE)
_AFNI_MOTION = re.compile(r"^(mot(ion)?(_\w+)?(\[\d+\])?|roll|pitch|yaw|d[SLP])(_\d+)?#0_Coef$", re.IGNORECASE)
_GIFTI_SIDES: dict[str, Hemisphere] = {"CortexLeft": "left", "CortexRight": "right"}


def _only_trials(source: Source, labels: Sequence[str], is_trial: Sequence[bool]) -> Source:
    """Leaves out the volumes that are other regressors or statistics. Both lists have an entry for each volume."""
    places = [place for place, keep in enumerate(is_trial) if keep]

    def read(indices: Indices) -> Matrix:
        return source.read(indices)[places]

    return replace(
        source,
        trials=len(places),
        read=source.read if all(is_trial) else read,
        labels=tuple(labels[place] for place in places),
        others=tuple(label for label, keep in zip(labels, is_trial, strict=True) if not keep),
    )


def with_spm_regressor(source: Source, description: str, has_own_regressors: bool) -> Source:
    """Adds the run and the regressor that SPM wrote into a beta's header, if it did.

    With `has_own_regressors`, the trials are regressors that the user made, and not conditions.
    """
    match = _SPM_DESCRIPTION.match(description)
    if match is None or source.trials != 1:
        return source
    regressor = match[2]
    trial = _SPM_TRIAL.fullmatch(regressor)
    is_cut_short = len(description) >= _SPM_LONGEST_DESCRIPTION
    is_own = has_own_regressors and not re.fullmatch(r"R\d+|constant", regressor)
    described = _only_trials(source, [trial[1] if trial else regressor], [bool(trial) or is_cut_short or is_own])
    return replace(described, run=int(match[1]))


def with_afni_labels(source: Source, labels: Sequence[str]) -> Source:
    """Adds the labels of an AFNI dataset's volumes, and leaves out its statistics, drift and motion."""
    if len(labels) != source.trials:
        return source
    is_trial = [not (_AFNI_OTHER.search(label) or _AFNI_MOTION.match(label)) for label in labels]
    conditions = [re.sub(r"#\d+(_Coef)?$", "", label) for label in labels]  # That number only counts the trials.
    return _only_trials(source, conditions, is_trial)


def gifti_side(path: Path, image: Any) -> Hemisphere | None:
    """Reads the hemisphere that a GIFTI file says it is. It refuses one whose name says the other."""
    stated = [part.meta.get("AnatomicalStructurePrimary") for part in (image, *image.darrays[:1])]
    side = next((_GIFTI_SIDES[structure] for structure in stated if structure in _GIFTI_SIDES), None)
    if side and hemisphere(path) not in (None, side):
        raise InputError(
            f"{path.name} is named for the {hemisphere(path)} hemisphere, but says that it holds the {side}."
        )
    return side


def _code(text: str) -> int:
    return zlib.crc32(text.encode())


def cifti_places(axis: Any) -> Indices | None:
    """Gives each of a CIFTI file's vertices, voxels or parcels a number, which is the same in any file that has it."""
    if isinstance(axis, ParcelsAxis):
        return np.array([_code(name) for name in axis.name], np.int64)
    if not isinstance(axis, BrainModelAxis):
        return None
    places = np.zeros(len(axis), np.int64)
    for structure, entries, model in axis.iter_structures():
        if model.surface_mask.all():
            extent, within = model.nvertices[structure], model.vertex
        else:
            extent, within = model.volume_shape, np.ravel_multi_index(model.voxel.T, model.volume_shape)
        size = np.prod(extent)
        places[entries] = (_code(f"{structure} {size}") << 28) + within
    return places
