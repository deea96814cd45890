"""Carries what the operator decided about a session over to the files that replace it."""

from collections.abc import Sequence
from typing import NamedTuple

from voxelkeep.errors import DamagedStudy, Fix, InputError
from voxelkeep.handover import ExclusionChoice
from voxelkeep.store.arrays import read_betas
from voxelkeep.store.database import Db
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.lookup import StoredTrial, trials_of
from voxelkeep.store.tables import SessionRow
from voxelkeep.study.flags import inherit_flags, own_flags
from voxelkeep.study.quality import Floats, SessionAsRead
from voxelkeep.text import numbered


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
        """Finds each excluded trial's new number. It refuses unless their runs show the same images as before."""
        new_numbers: dict[int, int] = {}
        for run in sorted({trial.run for trial in self.excluded}):
            before = [trial for trial in self._trials if trial.run == run]
            after = {number: trial for number, trial in enumerate(new, 1) if trial.run == run}
            if not after:
                raise self.question(f"the new files have no run {run}")
            if [trial.image_name for trial in before] != [trial.image_name for trial in after.values()]:
                raise self.question(f"run {run} has different trials in the new files")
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
        numbered_trials = enumerate(new, 1)
        return [reason_by_number.get(number) or self._reason_by_run.get(trial.run) for number, trial in numbered_trials]


def _have_moved(files: StudyFiles, earlier: SessionAsRead, betas: Floats, moved_to: dict[int, int]) -> bool:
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


def keep_exclusions(
    files: StudyFiles, earlier: SessionAsRead, trials: list[StoredTrial], betas: Floats, choice: ExclusionChoice | None
) -> tuple[list[StoredTrial], list[str]]:
    """Excludes from the new trials what was excluded from the earlier ones. Also returns what to tell the operator."""
    exclusions = Exclusions(earlier.trials)
    if not exclusions.excluded:
        return trials, []
    new = [NewTrial(trial.run, trial.image_name) for trial in trials]
    if choice is None and _have_moved(files, earlier, betas, exclusions.new_numbers(new, choice)):
        raise exclusions.question("those betas belong to other trials in the new files")

    # A trial that is empty only in the new files keeps the operator's reason, or the next files would bring it back.
    empty_before = {trial.number for trial in earlier.trials if trial.exclusion == "empty"}
    revised = []
    for trial, reason in zip(trials, exclusions.reasons(new, choice), strict=True):
        stays_empty = trial.exclusion == "empty" and trial.number in empty_before
        revised.append(trial.excluded("operator", reason) if reason and not stays_empty else trial)

    now = Exclusions(revised)
    if [trial.number for trial in now.excluded] == [trial.number for trial in exclusions.excluded]:
        return revised, [f"Still excluded, as before the session was replaced: {now}."]
    return revised, [f"Excluded before the session was replaced: {exclusions}. Excluded now: {str(now) or 'nothing'}."]


def is_same_data(db: Db, session: SessionRow, betas_hash: str, new: Sequence[StoredTrial]) -> bool:
    """Says whether new files hold the very betas, images and answers of a stored session."""
    stored_table = [(trial.image_name, trial.correct) for trial in trials_of(db, session.id)]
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
        inherit_flags(replaced, row)
    else:
        # The operator accepted those very flags, and is asked again about any other.
        row.set_flags(accepted=[flag for flag in replaced.flags.accepted if flag in own_flags(row)])
