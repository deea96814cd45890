"""Picks, from all that a pipeline wrote, the time series of the wanted tasks in one space."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from voxelkeep.errors import InputError
from voxelkeep.handover import Handover, SeriesChoice, SeriesOffer
from voxelkeep.intake.file_roles import sort_files, visible_files
from voxelkeep.intake.files import some
from voxelkeep.intake.series.names import brain_mask_of, entities, is_preprocessed, space_of, task_of


class ChosenSeries(NamedTuple):
    """A handover with only the chosen files, and what the operator is told about that."""

    handover: Handover
    notes: list[str]


def _is_whole_signal(path: Path) -> bool:
    named = entities(path)
    return "echo" not in named and named.get("part", "mag") == "mag"


def _preferred(paths: Sequence[Path], is_better: Callable[[Path], bool]) -> list[Path]:
    return [path for path in paths if is_better(path)] or list(paths)


def main_series(bold: Sequence[Path]) -> list[Path]:
    """Leaves out raw and further denoised series, single echoes and phases, if the main output is there."""
    return _preferred(_preferred(bold, is_preprocessed), _is_whole_signal)


def of_tasks(paths: Sequence[Path], tasks: Sequence[str]) -> list[Path]:
    """Keeps the files of `tasks`, and those that name none."""
    return [path for path in paths if not tasks or task_of(path) in (None, *tasks)]


def _tasks_in(paths: Sequence[Path]) -> list[str]:
    return sorted({task for path in paths if (task := task_of(path))})


def offer(bold: Sequence[Path], events: Sequence[Path]) -> SeriesOffer:
    """Lists the tasks that have both time series and events, and the spaces that those are in."""
    series = main_series(bold)
    tasks = _tasks_in(series)
    with_events = _tasks_in(events)
    if tasks and with_events:
        if set(tasks).isdisjoint(with_events):
            raise InputError(f"The time series are of task {some(tasks)}, but the events of {some(with_events)}.")
        tasks = [task for task in tasks if task in with_events]
    return SeriesOffer(tasks, sorted({space_of(path) for path in of_tasks(series, tasks)}))


def _choose_tasks(offered: list[str], said: Sequence[str], remembered: Sequence[str]) -> tuple[str, ...]:
    if offered and (unknown := [task for task in said if task not in offered]):
        raise InputError(f"No time series with events is of task {some(unknown)}. There are: {some(offered, 20)}.")
    chosen = [task for task in offered if task in (said or remembered)]
    if offered and remembered and not chosen:
        raise InputError(
            f"The study takes task {some(remembered)}, but these time series are of {some(offered, 20)}. If that shows "
            "the pictures too, choose it (--task)."
        )
    if not chosen and len(offered) > 1:
        raise InputError(
            f"The time series are of several tasks: {some(offered, 20)}. Choose those that show the pictures (--task), "
            "and the study remembers."
        )
    return tuple(chosen or offered)


def _choose_space(offered: list[str], said: str | None, remembered: str | None) -> str:
    wanted = said or remembered
    if wanted in offered:
        return wanted
    chosen = [space for space in offered if wanted == space.partition(":")[0]]
    if said and not chosen:
        raise InputError(f"No time series is in the space {said}. There are: {some(offered, 20)}.")
    if len(chosen or offered) > 1:
        raise InputError(
            f"The time series are in several spaces: {some(chosen or offered, 20)}. Choose one (--space), and the "
            "study remembers."
        )
    return (chosen or offered)[0]


def choose(offered: SeriesOffer, said: SeriesChoice, remembered: SeriesChoice) -> SeriesChoice:
    """Settles the tasks and the space: as said now, else as remembered, else the only ones. Otherwise it asks."""
    tasks = _choose_tasks(offered.tasks, said.tasks, remembered.tasks)
    return SeriesChoice(tasks, _choose_space(offered.spaces, said.space, remembered.space))


def _without_folders(handover: Handover) -> Handover:
    """Puts in each folder's place the files of that role in it. A folder of time series brings its confounds."""
    files: dict[str, list[Path]] = {"bold": [], "trials": [], "confounds": []}
    for role, paths in files.items():
        for given in getattr(handover, role):
            found = getattr(sort_files(visible_files(given, "**/*")), role) if given.is_dir() else [given]
            if not found:
                what = {"bold": "time series", "trials": "events", "confounds": "confounds"}[role]
                raise InputError(f"There are no {what} in {given}.")
            paths += found
    if not handover.confounds:
        for folder in filter(Path.is_dir, handover.bold):
            files["confounds"] += sort_files(visible_files(folder, "**/*")).confounds
    return handover.model_copy(update={role: tuple(paths) for role, paths in files.items()})


def offer_of(handover: Handover) -> SeriesOffer:
    """Lists the tasks and the spaces among a handover's files."""
    files = _without_folders(handover)
    return offer(files.bold, files.trials)


def _refuse_several_scans(bold: Sequence[Path]) -> None:
    for entity, noun in (("sub", "subjects"), ("ses", "sessions")):
        named = sorted({entities(path).get(entity, "") for path in bold} - {""})
        if len(named) > 1:
            raise InputError(f"The time series are of several {noun}: {some(named)}. Add them as a whole dataset.")


def choose_series(handover: Handover, remembered: SeriesChoice, subject_has_voxels: bool) -> ChosenSeries:
    """Narrows a handover of time series to the chosen files. A new subject without a mask gets fMRIPrep's."""
    if not handover.bold:
        return ChosenSeries(handover, [])
    handover = _without_folders(handover)
    notes = []
    if not handover.in_order:
        tasks, space = choose(offer(handover.bold, handover.trials), handover.series_choice, remembered)
        bold = [path for path in of_tasks(main_series(handover.bold), tasks) if space_of(path) == space]
        if not bold:
            raise InputError(f"No time series of task {some(tasks)} is in the space {space}.")
        _refuse_several_scans(bold)
        other_tasks = [task for task in _tasks_in([*handover.bold, *handover.trials]) if task not in tasks]
        if tasks and other_tasks:
            notes.append(f"Task {some(other_tasks)} was left out.")
        if len(bold) < len(handover.bold):
            notes.append(f"Of {len(handover.bold)} time series, the {len(bold)} in the space {space} were taken.")
        chosen = {
            "bold": tuple(bold),
            "trials": tuple(of_tasks(handover.trials, tasks)),
            "confounds": tuple(of_tasks(handover.confounds, tasks)),
        }
        handover = handover.model_copy(update=chosen)

    brain_mask = brain_mask_of(min(handover.bold))
    if brain_mask and not handover.mask and not subject_has_voxels:
        handover = handover.model_copy(update={"mask": (brain_mask,)})
        notes.append(f"No mask was given, so the whole brain is used, from {brain_mask.name}.")
    return ChosenSeries(handover, notes)
