"""Refuses betas that read without an error, and yet are not what was meant to be copied."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from voxelkeep.errors import InputError
from voxelkeep.intake.betas.source import Matrix, Source

_SHORTEST_ZERO_TAIL = 8


def _last_trial_ends_in_zeros(matrix: Matrix) -> bool:
    """Says whether the last voxels are all zeros in the last trial, but never zero in the two trials before it."""
    tails = matrix[:, -_SHORTEST_ZERO_TAIL:]
    return bool(len(tails) > 2 and not tails[-1].any() and tails[-3:-1].all())


def refuse_zero_tail(source: Source, matrix: Matrix) -> None:
    """Refuses trials x voxels that end in zeros, unless the file's checksum shows it to be whole.

    Some copies reserve the whole size first, and most formats then load without complaint. One last trial of zeros
    is no sign of that: a GLM gives it for a trial that came too late to be estimated.
    """
    if source.has_checksum:
        return
    filled_trials = np.flatnonzero(matrix.any(axis=1))
    end_of_filled = filled_trials[-1] + 1 if len(filled_trials) else 0
    empty_trials = len(matrix) - end_of_filled
    if empty_trials > 1:
        symptom = f"its last {empty_trials} of {len(matrix)} trials are all zeros"
    elif _last_trial_ends_in_zeros(matrix[:end_of_filled]):
        symptom = "its last trial ends in zeros"
    else:
        return
    raise InputError(f"{source.path.name} looks incomplete: {symptom}. It may still be being copied.")


def refuse_copies(sources: Sequence[Source], matrices: Sequence[Matrix]) -> None:
    """Refuses two files with the same betas. One of them stands in for a file that is missing."""
    first_with: dict[bytes, Path] = {}
    for source, matrix in zip(sources, matrices, strict=True):
        if np.nan_to_num(matrix[0]).any():
            first = first_with.setdefault(hashlib.sha256(np.ascontiguousarray(matrix).data).digest(), source.path)
            if first != source.path:
                raise InputError(f"{first.name} and {source.path.name} hold the same betas. Leave the copy out.")
