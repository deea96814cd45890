"""The subjects and sessions that files say they are of, by their own names or else by their folders'."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_SUBJECT = re.compile(r"(?<![a-z0-9])(?:sub-([a-z0-9]+)|(subj\d+)(?![a-z0-9]))", re.IGNORECASE)
# Longer numbers are dates, and `ses-pre1` counts only the sessions of one kind.
_SESSION_IN_FILE = re.compile(r"(?<![a-z])ses(?:s|sion)?[-_]?(\d{1,3})(?![a-z0-9]|-\d)", re.IGNORECASE)
_SUBJECT_FOLDER = re.compile(r"sub-([a-z0-9]+)(?:_ses-.*)?|(subj\d+)", re.IGNORECASE)
_SESSION_FOLDER = re.compile(r"(?:sub-[a-z0-9]+_)?ses-(\d{1,3})", re.IGNORECASE)
_NEAREST_FOLDERS = 3  # as in sub-01/ses-1/func


class Named(NamedTuple):
    """What some files' names say, each thing once."""

    subjects: list[str]
    numbers: list[int]


def _said(path: Path, in_file: re.Pattern[str], in_folder: re.Pattern[str]) -> str | None:
    """Finds what a file's name says, or else what the nearest folder that says anything does."""
    folders = path.absolute().parents[:_NEAREST_FOLDERS]
    for match in (in_file.search(path.name), *(in_folder.fullmatch(folder.name) for folder in folders)):
        if match:
            return next(group for group in match.groups() if group)
    return None


def read_names(paths: Sequence[Path]) -> Named:
    """Reads the subjects and the sessions' numbers from files' paths."""
    subjects = {_said(path, _SUBJECT, _SUBJECT_FOLDER) for path in paths}
    numbers = {_said(path, _SESSION_IN_FILE, _SESSION_FOLDER) for path in paths}
    return Named(
        subjects=sorted(subject for subject in subjects if subject),
        numbers=sorted({int(number) for number in numbers if number}),
    )
