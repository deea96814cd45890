"""Finds the sessions of a BIDS dataset: its events, and fMRIPrep's time series and confounds."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from voxelkeep.errors import InputError
from voxelkeep.intake.file_roles import sort_files, visible_files
from voxelkeep.intake.files import natural_key, some
from voxelkeep.intake.found import FoundSession
from voxelkeep.intake.series.names import is_preprocessed, is_time_series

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
            f"There are no preprocessed time series in {given or root}. Run fMRIPrep, or name the folder of its output "
            "(--derivatives)."
        )
    if len(found) > 1:
        raise InputError(f"Several folders have preprocessed time series: {some(found)}. Name one (--derivatives).")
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
            f"The sessions of {subject} are not numbered from 1: {some(labels, 8)}. Add them one at a time, each with "
            "its number."
        )
    return numbers


def numbered(sessions: Sequence[FoundSession]) -> list[FoundSession]:
    """Gives a number to each session of a BIDS dataset. Other sessions have theirs."""
    number_of: dict[Path, int] = {}
    unnumbered = [session for session in sessions if session.number == _UNNUMBERED and session.bold]
    for subject in dict.fromkeys(session.subject for session in unnumbered):
        folders = [session.place for session in unnumbered if session.subject == subject]
        number_of.update(zip(folders, _numbers(subject, folders), strict=True))
    return [replace(session, number=number_of.get(session.place, session.number)) for session in sessions]
