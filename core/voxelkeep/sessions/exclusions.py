"""The trials that an operator excluded from a session, and where they fall in the files that replace it."""

from collections.abc import Sequence
from typing import NamedTuple

from voxelkeep import wording
from voxelkeep.errors import InputError
from voxelkeep.handover import ExclusionChoice
from voxelkeep.scoring.quality import NO_DATA
from voxelkeep.store.lookup import StoredTrial


class NewTrial(NamedTuple):
    run: int
    image_name: str


class Exclusions:
    """What the operator excluded from a session's trials. Reasons are by run, or by trial number."""

    def __init__(self, trials: Sequence[StoredTrial]) -> None:
        self._trials = trials
        self.excluded = [trial for trial in trials if trial.exclusion_reason not in (None, NO_DATA)]
        runs_in_use = {trial.run for trial in trials if trial.exclusion_reason is None}
        self._runs = {t.run: t.exclusion_reason for t in self.excluded if t.run not in runs_in_use}
        self._singles = [trial for trial in self.excluded if trial.run in runs_in_use]

    def __str__(self) -> str:
        parts = []
        for noun, numbers in (("run", list(self._runs)), ("trial", [trial.number for trial in self._singles])):
            if numbers:
                plural = "s" if len(numbers) > 1 else ""
                parts.append(f"{noun}{plural} {wording.ranges(numbers)}")
        return " and ".join(parts)

    def question(self, why: str) -> InputError:
        return InputError(
            f"You had excluded {self} of this session, but {why}. Choose “keep” to exclude the same run and trial "
            "numbers again, or “drop” to exclude nothing. On the command line, that is --exclusions keep or drop."
        )

    def _in_unchanged_runs(self, new: Sequence[NewTrial]) -> dict[int, int]:
        """Each excluded trial's new number. It refuses unless their runs show the same pictures as before."""
        new_numbers: dict[int, int] = {}
        for run in sorted({trial.run for trial in self.excluded}):
            before = [trial for trial in self._trials if trial.run == run]
            after = {number: trial for number, trial in enumerate(new, 1) if trial.run == run}
            if not after:
                raise self.question(f"the new files have no run {run}")
            if [trial.image_name for trial in before] != [trial.image_name for trial in after.values()]:
                raise self.question(f"run {run} has other trials in the new files")
            new_numbers |= {trial.number: number for trial, number in zip(before, after, strict=True)}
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
        singles = {moved_to[trial.number]: trial.exclusion_reason for trial in self._singles}
        return [singles.get(number) or self._runs.get(trial.run) for number, trial in enumerate(new, 1)]
