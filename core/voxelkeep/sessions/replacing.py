"""Carries what the operator decided about a session over to the files that replace it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from voxelkeep.errors import DamagedStudy
from voxelkeep.handover import ExclusionChoice
from voxelkeep.scoring.quality import NO_DATA
from voxelkeep.sessions.exclusions import Exclusions, NewTrial
from voxelkeep.sessions.status import own_flags
from voxelkeep.store.arrays import read_betas
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.lookup import StoredTrial
from voxelkeep.store.tables import SessionRow


@dataclass(frozen=True)
class Earlier:
    """The session that is being replaced, as it was when the new files were read."""

    id: int
    path: str
    trials: list[StoredTrial]


def _have_moved(files: StudyFiles, earlier: Earlier, betas: NDArray[np.float32], moved_to: dict[int, int]) -> bool:
    """Whether the very betas that were excluded now belong to other trials, as when runs were put in order."""
    try:
        old_betas = read_betas(files, earlier.path)
    except DamagedStudy:  # That is why they are being replaced.
        return False
    places = {hash(row.tobytes()): number for number, row in enumerate(betas, 1)}
    for old_number, new_number in moved_to.items():
        old_row = old_betas[old_number - 1].tobytes()
        if old_row != betas[new_number - 1].tobytes() and hash(old_row) in places:
            return True
    return False


def keep_exclusions(
    files: StudyFiles,
    earlier: Earlier,
    trials: list[StoredTrial],
    betas: NDArray[np.float32],
    choice: ExclusionChoice | None,
) -> tuple[list[StoredTrial], list[str]]:
    """Excludes from the new trials what was excluded from the earlier ones. Also returns what to tell the operator."""
    exclusions = Exclusions(earlier.trials)
    if not exclusions.excluded:
        return trials, []
    new = [NewTrial(trial.run, trial.image_name) for trial in trials]
    if choice is None and _have_moved(files, earlier, betas, exclusions.new_numbers(new, choice)):
        raise exclusions.question("those betas belong to other trials in the new files")
    # A trial that is empty only now keeps the operator's reason, or the next files would bring it back.
    always_empty = {trial.number for trial in earlier.trials if trial.exclusion_reason == NO_DATA}
    revised = []
    for trial, reason in zip(trials, exclusions.reasons(new, choice), strict=True):
        stays_empty = trial.exclusion_reason == NO_DATA and trial.number in always_empty
        revised.append(trial._replace(exclusion_reason=reason) if reason and not stays_empty else trial)
    kept = Exclusions(revised)
    if [trial.number for trial in kept.excluded] == [trial.number for trial in exclusions.excluded]:
        return revised, [f"Still excluded, as before it was replaced: {kept}."]
    return revised, [f"Excluded before it was replaced: {exclusions}. Excluded now: {str(kept) or 'nothing'}."]


def is_same_data(
    session: SessionRow, stored: Sequence[StoredTrial], betas_hash: str, new: Sequence[StoredTrial]
) -> bool:
    """Whether new files hold the very betas, pictures and answers of a stored session."""
    same_table = [(t.image_name, t.correct) for t in stored] == [(t.image_name, t.correct) for t in new]
    return same_table and session.betas_hash == betas_hash


def keep_decisions(replaced: SessionRow, row: SessionRow, is_same: bool) -> None:
    """Gives the new row the earlier one's exclusion, acceptance, date and notes."""
    row.scan_date = row.scan_date or replaced.scan_date
    row.notes = row.notes or replaced.notes
    if replaced.state == "excluded":
        row.state = "excluded"
        row.exclusion_reason = replaced.exclusion_reason
    if is_same:
        row.check = replaced.check
    # What was accepted is those problems. With any other, the session is held, and so the operator is asked again.
    accepted_flags = own_flags(replaced)
    row.accepted = replaced.accepted and all(flag in accepted_flags for flag in own_flags(row) if flag.holds)
