"""Carries what the operator decided about a session over to the files that replace it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxelkeep.errors import DamagedStudy, Fix, InputError
from voxelkeep.handover import ExclusionChoice
from voxelkeep.store.arrays import read_betas
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.lookup import StoredTrial
from voxelkeep.store.tables import SessionRow
from voxelkeep.study.flags import accepted_flags, carry_doubts, stored_flags
from voxelkeep.text import numbered

# -- The trials that an operator excluded from a session, and where they fall in the files that replace it.


class NewTrial(NamedTuple):
    """A trial in the files that replace a session, as far as it is needed to recognise it."""

    run: int
    image_name: str


class Exclusions:
    """What the operator excluded from a session's trials. Reasons are by run, or by trial number."""

    def __init__(self, trials: Sequence[StoredTrial]) -> None:
        self._trials = trials
        self.excluded = [trial for trial in trials if trial.exclusion == "operator"]
        runs_in_use = {trial.run for trial in trials if trial.exclusion is None}
        self._reason_by_run = {
            trial.run: trial.exclusion_reason for trial in self.excluded if trial.run not in runs_in_use
        }
        self._singles = [trial for trial in self.excluded if trial.run in runs_in_use]

    def __str__(self) -> str:
        phrases = []
        if self._reason_by_run:
            phrases.append(numbered("run", list(self._reason_by_run)))
        if self._singles:
            phrases.append(numbered("trial", [trial.number for trial in self._singles]))
        return " and ".join(phrases)

    def question(self, why: str) -> InputError:
        """Makes the error that asks the operator whether to keep or drop the exclusions."""
        return InputError(
            "exclusions_do_not_fit",
            f"You had excluded {self} of this session, but {why}. Choose “keep” to exclude the same run and trial "
            "numbers again, or “drop” to exclude nothing.",
            Fix("exclusions", "keep"),
            Fix("exclusions", "drop"),
        )

    def _in_unchanged_runs(self, new: Sequence[NewTrial]) -> dict[int, int]:
        """Finds each excluded trial's new number. It refuses unless their runs show the same pictures as before."""
        new_numbers: dict[int, int] = {}
        for run in sorted({trial.run for trial in self.excluded}):
            before = [trial for trial in self._trials if trial.run == run]
            after = {number: trial for number, trial in enumerate(new, 1) if trial.run == run}
            if not after:
                raise self.question(f"the new files have no run {run}")
            if [trial.image_name for trial in before] != [trial.image_name for trial in after.values()]:
                raise self.question(f"run {run} has other trials in the new files")
            for trial, new_number in zip(before, after, strict=True):
                new_numbers[trial.number] = new_number
        return {trial.number: new_numbers[trial.number] for trial in self.excluded}

    def new_numbers(self, new: Sequence[NewTrial], choice: ExclusionChoice | None) -> dict[int, int]:
        """Maps the excluded trials to their numbers in the new files, or refuses if it takes a choice."""
        if choice == "drop":
            return {}
        if choice == "keep":
            return {trial.number: trial.number for trial in self._singles}
        return self._in_unchanged_runs(new)

    def reasons(self, new: Sequence[NewTrial], choice: ExclusionChoice | None) -> list[str | None]:
        """Gives each new trial its reason for being excluded, if it has one."""
        if choice == "drop":
            return [None] * len(new)
        moved_to = self.new_numbers(new, choice)
        reason_by_number = {moved_to[trial.number]: trial.exclusion_reason for trial in self._singles}
        reasons = []
        for number, trial in enumerate(new, 1):
            reasons.append(reason_by_number.get(number) or self._reason_by_run.get(trial.run))
        return reasons


# -- Carries what the operator decided about a session over to the files that replace it.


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
