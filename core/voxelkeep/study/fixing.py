"""Applies the shift or the swap of runs that a check has found, by pairing the table's rows with other betas.

The betas, and the source files, stay as they are. So does whatever was excluded, since that was about the betas.
"""

from dataclasses import dataclass
from itertools import dropwhile, islice

import numpy as np

from voxelkeep.errors import InputError
from voxelkeep.qc.table_alignment import run_swaps
from voxelkeep.store.arrays import read_betas
from voxelkeep.store.database import Db, Store
from voxelkeep.store.journal import recording_decision
from voxelkeep.store.lookup import StoredTrial, get_session
from voxelkeep.store.records import Correction
from voxelkeep.study.flags import proposed_correction
from voxelkeep.study.holding import refresh_states
from voxelkeep.study.quality import SessionAsRead, assess, still_current, store_revision
from voxelkeep.study.retrieval import thumbnails

_SHOWN_TRIALS = 8
_NO_ROW = {"image_id": None, "image_name": "", "split": None} | dict.fromkeys(
    ("correct", "pressed", "old", "changed_mind")
)


@dataclass(frozen=True)
class ChangedTrial:
    """A trial of the betas, with the image that it has before and after a fix. An empty name is no image."""

    number: int
    before: str
    after: str
    jpeg: bytes | None  # of the image after


@dataclass(frozen=True)
class FixPreview:
    """What a fix does, in words, and the first trials that it changes."""

    what: str
    trials: list[ChangedTrial]


def _row_of_each_trial(trials: list[StoredTrial], correction: Correction) -> list[int | None]:
    """Gives, for each trial of the betas, the table's row that goes with it, if one does."""
    if correction.runs:
        rows: list[int | None] = (
            run_swaps(np.array([trial.run for trial in trials]))[correction.runs].argsort().tolist()
        )
        return rows
    last_row = len(trials) - 1 if correction.last_row is None else correction.last_row
    moved = range(correction.first_row or 0, last_row + 1)
    # A trial outside the stretch keeps its own row. One inside may be left without.
    rows = list(range(len(trials)))
    for trial in moved:
        rows[trial] = trial - correction.shift if trial - correction.shift in moved else None
    return rows


def _corrected(trials: list[StoredTrial], correction: Correction) -> list[StoredTrial]:
    lengths = {sum(trial.run == run for trial in trials) for run in correction.runs or ()}
    corrected = []
    for trial, row in zip(trials, _row_of_each_trial(trials, correction), strict=True):
        fields = _NO_ROW if row is None else {name: getattr(trials[row], name) for name in _NO_ROW}
        if row is not None and len(lengths) > 1:  # The table's runs then began at the wrong betas.
            fields["run"] = trials[row].run
        corrected.append(trial._replace(**fields))
    return corrected


def _read_correction(db: Db, subject: str, number: int) -> tuple[SessionAsRead, Correction]:
    session = get_session(db, subject, number)
    correction = proposed_correction(session)
    if correction is None:
        raise InputError(
            "nothing_to_fix", f"No check has found a shifted table or swapped runs in session {number} of {subject}."
        )
    return SessionAsRead.of(db, session), correction


def preview_fix(store: Store, subject: str, number: int) -> FixPreview:
    """Shows what `fix_session` would do, and changes nothing."""
    with store.read() as db:
        stored, correction = _read_correction(db, subject, number)
        pairs = zip(stored.trials, _corrected(stored.trials, correction), strict=True)
        changed = list(islice(dropwhile(lambda pair: pair[0] == pair[1], pairs), _SHOWN_TRIALS))
        jpegs = thumbnails(db, [new.image_id for _, new in changed if new.image_id])
    trials = [
        ChangedTrial(old.number, old.image_name, new.image_name, jpegs.get(new.image_id or 0)) for old, new in changed
    ]
    return FixPreview(f"This fix {correction.in_words}.", trials)


def fix_session(store: Store, subject: str, number: int, reason: str) -> None:
    """Records the correction as a decision. The session gets a new row, which is checked from the start."""
    with store.read() as db:
        stored, correction = _read_correction(db, subject, number)
    row, trials = assess(read_betas(store.files, stored.path), _corrected(stored.trials, correction), stored.profiles)
    what = f"Applied a fix to session {number} of {subject} that {correction.in_words}"
    with store.write() as db, recording_decision(db, what, reason, [still_current(db, stored)]):
        store_revision(db, stored, row, trials)
        row.imported = row.imported | {"is_fixed": True}
        # What the checks had found was about the old pairing.
        row.set_flags(earlier=[], accepted=[flag for flag in row.flags.accepted if not flag.correction])
        refresh_states(row.subject)
