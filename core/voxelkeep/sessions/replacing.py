"""Carries what the operator decided about a session over to the files that replace it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from voxelkeep.errors import DamagedStudy
from voxelkeep.handover import ExclusionChoice
from voxelkeep.sessions.doubts import accepted_flags, carry_doubts, stored_flags
from voxelkeep.sessions.exclusions import Exclusions, NewTrial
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
    """Says whether the very betas that were excluded now belong to other trials, as when runs were put in order.

    `betas` are the new ones, trials x voxels. `moved_to` gives each excluded trial's new number by its old one.
    """
    try:
        old_betas = read_betas(files, earlier.path)
    except DamagedStudy:  # That is why they are being replaced.
        return False
    new_hashes = {hash(row.tobytes()) for row in betas}
    for old_number, new_number in moved_to.items():
        old_row = old_betas[old_number - 1].tobytes()
        new_row = betas[new_number - 1].tobytes()
        if old_row != new_row and hash(old_row) in new_hashes:
            return True
    return False


def _exclude_again(earlier: Earlier, trials: list[StoredTrial], reasons: list[str | None]) -> list[StoredTrial]:
    """Gives each new trial the operator's reason for excluding it, if there is one."""
    # A trial that is empty only now keeps the operator's reason, or the next files would bring it back.
    empty_before = {trial.number for trial in earlier.trials if trial.exclusion == "empty"}
    revised = []
    for trial, reason in zip(trials, reasons, strict=True):
        stays_empty = trial.exclusion == "empty" and trial.number in empty_before
        if reason and not stays_empty:
            revised.append(trial.excluded("operator", reason))
        else:
            revised.append(trial)
    return revised


def _remark(before: Exclusions, now: Exclusions) -> str:
    """Tells the operator what became of the exclusions."""
    if [trial.number for trial in now.excluded] == [trial.number for trial in before.excluded]:
        return f"Still excluded, as before it was replaced: {now}."
    return f"Excluded before it was replaced: {before}. Excluded now: {str(now) or 'nothing'}."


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
    if choice is None:
        moved_to = exclusions.new_numbers(new, choice)
        if _have_moved(files, earlier, betas, moved_to):
            raise exclusions.question("those betas belong to other trials in the new files")
    revised = _exclude_again(earlier, trials, exclusions.reasons(new, choice))
    return revised, [_remark(before=exclusions, now=Exclusions(revised))]


def is_same_data(
    session: SessionRow, stored: Sequence[StoredTrial], betas_hash: str, new: Sequence[StoredTrial]
) -> bool:
    """Says whether new files hold the very betas, pictures and answers of a stored session."""
    stored_table = [(trial.image_name, trial.correct) for trial in stored]
    new_table = [(trial.image_name, trial.correct) for trial in new]
    return stored_table == new_table and session.betas_hash == betas_hash


def keep_decisions(replaced: SessionRow, row: SessionRow, is_same: bool) -> None:
    """Gives the new row the earlier one's exclusion, acceptance, date and notes."""
    row.scan_date = row.scan_date or replaced.scan_date
    row.notes = row.notes or replaced.notes
    if replaced.state == "excluded":
        row.state = "excluded"
        row.exclusion_reason = replaced.exclusion_reason
    if is_same:
        carry_doubts(replaced, row)
    else:
        # What was accepted is those very problems. With any other, the operator is asked again.
        still_found = [flag for flag in accepted_flags(replaced) if flag in stored_flags(row)]
        row.accepted_flags = [flag.model_dump() for flag in still_found]
