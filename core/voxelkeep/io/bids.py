"""Finds the sessions of a BIDS dataset, and chooses among fMRIPrep's time series by task and space."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from voxelkeep.errors import Fix, InputError
from voxelkeep.handover import Handover, SeriesChoice, SeriesOffer
from voxelkeep.io.file_roles import FoundSession, sort_files, visible_files
from voxelkeep.io.files import natural_key
from voxelkeep.io.naming import brain_mask_of, entities, is_preprocessed, is_time_series, space_of, task_of
from voxelkeep.text import some

_UNNUMBERED = 0


def is_bids(folder: Path) -> bool:
    """Says whether a folder is the top of a BIDS dataset, raw or derived."""
    return (folder / "dataset_description.json").is_file()


def _functional_folders(root: Path) -> list[Path]:
    return sorted([*root.glob("sub-*/func"), *root.glob("sub-*/ses-*/func")], key=natural_key)


def _preprocessed_series(folder: Path) -> list[Path]:
    return [path for path in visible_files(folder) if is_time_series(path) and is_preprocessed(path)]


def _pipeline_folder(root: Path, given: Path | None) -> Path:
    """Finds the one folder that has preprocessed time series."""
    candidates = [given] if given else [root, root / "derivatives", *sorted(root.glob("derivatives/*"))]
    found = [folder for folder in candidates if any(map(_preprocessed_series, _functional_folders(folder)))]
    if not found:
        raise InputError(
            "no_preprocessed_series",
            f"There are no preprocessed time series in {given or root}. Run fMRIPrep, or name its output folder.",
            Fix("derivatives"),
        )
    if len(found) > 1:
        raise InputError(
            "ambiguous_derivatives",
            f"Several folders have preprocessed time series: {some(found)}. Name one.",
            Fix("derivatives"),
        )
    return found[0]


def _raw_folders(root: Path) -> list[Path]:
    """Lists where the events may be. `root` may itself be fMRIPrep's output, with the raw data within or above."""
    above = [folder.parent for folder in (root, root.parent) if folder.name == "derivatives"]
    return [root, root / "sourcedata" / "raw", *above]


def find_bids(root: Path, derivatives: Path | None) -> list[FoundSession]:
    """Finds the sessions that have been preprocessed. `numbered` gives them their numbers."""
    pipeline = _pipeline_folder(root, derivatives)
    sessions = []
    for folder in _functional_folders(pipeline):
        bold = _preprocessed_series(folder)
        if not bold:
            continue
        within = folder.relative_to(pipeline)
        events = (visible_files(raw / within, "*_events.tsv") for raw in _raw_folders(root))
        subject_folder = within.parts[0]
        masks = (sort_files(visible_files(top / subject_folder)).mask for top in (pipeline, root))
        session = FoundSession(
            subject=subject_folder.removeprefix("sub-"),
            number=_UNNUMBERED,
            place=folder.parent,
            betas=(),
            bold=tuple(bold),
            trials=tuple(next(filter(None, events), [])),
            mask=next(filter(None, masks), ()),
            is_dated=_is_date(folder.parent.name.removeprefix("ses-")),
            confounds=sort_files(visible_files(folder)).confounds,
        )
        sessions.append(session)
    return sessions


def _is_date(label: str) -> bool:
    try:
        return len(label) >= 8 and bool(datetime.strptime(label[:8], "%Y%m%d"))
    except ValueError:
        return False


def _numbers(subject: str, folders: Sequence[Path]) -> list[int]:
    """Numbers a subject's sessions as their labels do, or in the order of their dates. More may come later."""
    labels = [folder.name.removeprefix("ses-") if folder.name.startswith("ses-") else "1" for folder in folders]
    if all(map(_is_date, labels)):
        return [sorted(labels).index(label) + 1 for label in labels]
    matches = [re.fullmatch(r"\D*(\d{1,6})", label) for label in labels]
    numbers = [int(match[1]) for match in matches if match]
    if len(set(numbers) - {0}) < len(labels):
        raise InputError(
            "sessions_not_numbered",
            f"The sessions of {subject} are not numbered from 1: {some(labels, 8)}. Add them one at a time, each with "
            "its number.",
        )
    return numbers


def numbered(sessions: Sequence[FoundSession]) -> list[FoundSession]:
    """Returns a number to each session of a BIDS dataset. Other sessions have theirs."""
    number_of: dict[Path, int] = {}
    unnumbered = [session for session in sessions if session.number == _UNNUMBERED and session.bold]
    for subject in dict.fromkeys(session.subject for session in unnumbered):
        folders = [session.place for session in unnumbered if session.subject == subject]
        number_of.update(zip(folders, _numbers(subject, folders), strict=True))
    return [replace(session, number=number_of.get(session.place, session.number)) for session in sessions]


# Choosing the tasks and the space


class ChosenSeries(NamedTuple):
    """A handover with only the chosen files, and what the operator is told about that."""

    handover: Handover
    notes: list[str]


def _is_whole_signal(path: Path) -> bool:
    named = entities(path)
    return "echo" not in named and named.get("part", "mag") == "mag"


def _preferred(paths: Sequence[Path], is_better: Callable[[Path], bool]) -> list[Path]:
    return [path for path in paths if is_better(path)] or list(paths)


def _main_series(bold: Sequence[Path]) -> list[Path]:
    """Leaves out raw and further denoised series, single echoes and phases, if the main output is there."""
    return _preferred(_preferred(bold, is_preprocessed), _is_whole_signal)


def of_tasks(paths: Sequence[Path], tasks: Sequence[str]) -> list[Path]:
    """Keeps the files of `tasks`, and those that name none."""
    return [path for path in paths if not tasks or task_of(path) in (None, *tasks)]


def _tasks_in(paths: Sequence[Path]) -> list[str]:
    return sorted({task for path in paths if (task := task_of(path))})


def offer(bold: Sequence[Path], events: Sequence[Path]) -> SeriesOffer:
    """Lists the tasks that have both time series and events, and the spaces that those are in."""
    series = _main_series(bold)
    tasks = _tasks_in(series)
    with_events = _tasks_in(events)
    if tasks and with_events:
        if set(tasks).isdisjoint(with_events):
            raise InputError(
                "task_mismatch", f"The time series are of task {some(tasks)}, but the events of {some(with_events)}."
            )
        tasks = [task for task in tasks if task in with_events]
    return SeriesOffer(tasks, sorted({space_of(path) for path in of_tasks(series, tasks)}))


def _choose_tasks(offered: list[str], said: Sequence[str], remembered: Sequence[str]) -> tuple[str, ...]:
    if offered and (unknown := [task for task in said if task not in offered]):
        raise InputError(
            "unknown_task", f"No time series with events is of task {some(unknown)}. There are: {some(offered, 20)}."
        )
    chosen = [task for task in offered if task in (said or remembered)]
    if offered and remembered and not chosen:
        raise InputError(
            "new_task",
            f"The study takes task {some(remembered)}, but these time series are of {some(offered, 20)}. If that shows "
            "the pictures too, choose it.",
            Fix("tasks"),
        )
    if not chosen and len(offered) > 1:
        raise InputError(
            "ambiguous_task",
            f"The time series are of several tasks: {some(offered, 20)}. Choose those that show the pictures, "
            "and the study remembers.",
            Fix("tasks"),
        )
    return tuple(chosen or offered)


def _choose_space(offered: list[str], said: str | None, remembered: str | None) -> str:
    wanted = said or remembered
    if wanted in offered:
        return wanted
    chosen = [space for space in offered if wanted == space.partition(":")[0]]
    if said and not chosen:
        raise InputError("unknown_space", f"No time series is in the space {said}. There are: {some(offered, 20)}.")
    if len(chosen or offered) > 1:
        raise InputError(
            "ambiguous_space",
            f"The time series are in several spaces: {some(chosen or offered, 20)}. Choose one, and the "
            "study remembers.",
            Fix("space"),
        )
    return (chosen or offered)[0]


def choose(offered: SeriesOffer, said: SeriesChoice, remembered: SeriesChoice) -> SeriesChoice:
    """Chooses the tasks and the space: as given, else as remembered, else the only ones. Otherwise it refuses."""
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
                raise InputError("empty_folder", f"There are no {what} in {given}.")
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
            raise InputError(
                "several_sessions",
                f"The time series are of several {noun}: {some(named)}. Add them as a whole dataset.",
            )


def choose_series(handover: Handover, remembered: SeriesChoice, subject_has_voxels: bool) -> ChosenSeries:
    """Narrows a handover of time series to the chosen files. A new subject without a mask gets fMRIPrep's."""
    if not handover.bold:
        return ChosenSeries(handover, [])
    handover = _without_folders(handover)
    notes = []
    if not handover.in_order:
        tasks, space = choose(offer(handover.bold, handover.trials), handover.series_choice, remembered)
        bold = [path for path in of_tasks(_main_series(handover.bold), tasks) if space_of(path) == space]
        if not bold:
            raise InputError("unknown_space", f"No time series of task {some(tasks)} is in the space {space}.")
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
