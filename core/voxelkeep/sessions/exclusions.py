"""The trials that an operator excluded from a session, and where they fall in the files that replace it."""

from collections.abc import Sequence
from typing import NamedTuple

from voxelkeep import wording
from voxelkeep.errors import InputError
from voxelkeep.handover import ExclusionChoice
from voxelkeep.store.lookup import StoredTrial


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
            phrases.append(wording.numbered("run", list(self._reason_by_run)))
        if self._singles:
            phrases.append(wording.numbered("trial", [trial.number for trial in self._singles]))
        return " and ".join(phrases)

    def question(self, why: str) -> InputError:
        """Makes the error that asks the operator whether to keep or drop the exclusions."""
        return InputError(
            f"You had excluded {self} of this session, but {why}. Choose “keep” to exclude the same run and trial "
            "numbers again, or “drop” to exclude nothing (--exclusions keep or drop)."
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
