"""The trials over which a session's voxels are measured and z-scored."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from voxelkeep.records import MIN_REFERENCE_TRIALS
from voxelkeep.states import Exclusion, Split

# A minority of a session's trials can stand for it only if they are this many, and this varied.
_MINORITY_TRIALS = 50
_MINORITY_IMAGES = 20


class Shown(Protocol):
    """What a trial showed, and whether it is left out."""

    @property
    def image_name(self) -> str: ...
    @property
    def split(self) -> Split | None: ...
    @property
    def exclusion(self) -> Exclusion | None: ...


def has_own_reference(trials: Sequence[Shown]) -> bool:
    """Says whether the trials that are not test trials can stand for the session. A few fillers cannot."""
    kept = [trial for trial in trials if trial.exclusion is None and trial.image_name]
    names = [trial.image_name for trial in kept if trial.split != "test"]
    if len(names) < MIN_REFERENCE_TRIALS:
        return False
    if 2 * len(names) >= len(kept):
        return True
    return len(names) >= _MINORITY_TRIALS and len(set(names)) >= _MINORITY_IMAGES


def reference_trials(trials: Sequence[Shown]) -> NDArray[np.bool_]:
    """Marks the kept trials that are not test trials or, if those cannot stand for the session, all that are kept."""
    kept = np.array([trial.exclusion is None for trial in trials])
    if not has_own_reference(trials):
        return kept
    not_test = np.array([trial.split != "test" for trial in trials])
    reference: NDArray[np.bool_] = kept & not_test
    return reference
