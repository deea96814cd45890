"""What files' names say: whose they are, of which session, run and hemisphere, and in which order they come."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from voxelkeep.errors import InputError
from voxelkeep.intake.files import natural_key, some

Hemisphere = Literal["left", "right"]

IN_ORDER = "If the names mislead, have the files paired in the order given (--in-order)."

_SUBJECT = re.compile(r"(?<![a-z0-9])(?:sub-([a-z0-9]+)|(subj\d+)(?![a-z0-9]))", re.IGNORECASE)
# Longer numbers are dates, and `ses-pre1` counts only the sessions of one kind.
_SESSION_IN_FILE = re.compile(r"(?<![a-z])ses(?:s|sion)?[-_]?(\d{1,3})(?![a-z0-9]|-\d)", re.IGNORECASE)
_SUBJECT_FOLDER = re.compile(r"sub-([a-z0-9]+)(?:_ses-.*)?|(subj\d+)", re.IGNORECASE)
_SESSION_FOLDER = re.compile(r"(?:sub-[a-z0-9]+_)?ses-(\d{1,3})", re.IGNORECASE)
_NEAREST_FOLDERS = 3  # as in sub-01/ses-1/func
_LEFT = r"(^|[._-])(lh|left|hemi-l)(?=[._-])|\.l(?=\.)"
_RIGHT = r"(^|[._-])(rh|right|hemi-r)(?=[._-])|\.r(?=\.)"
_ENTITY = re.compile(r"(?<![a-z])(sub|ses|task|acq|desc|cond|trial)-([a-z0-9]+)")
_RUN = re.compile(r"run[-_ ]?(\d{1,6})(?!\d|-\d\d?(?!\d)|_?to)")  # run1-8 is several
_ENDINGS = r"\.\w+(\.gz)?$"
_LARGEST_COUNT = 100_000  # Larger numbers are dates or times.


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


def hemisphere(path: Path) -> Hemisphere | None:
    """Reads the hemisphere from a file's name, as in `lh.betas.mgh` or `sub-01_hemi-L_betas.gii`."""
    name = path.name.casefold()
    if re.search(_LEFT, name):
        return "left"
    if re.search(_RIGHT, name):
        return "right"
    return None


def _plain(value: str) -> str:
    """Takes the leading zeros from each number in a value."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", value)


class FileName:
    """What a file's name says of its place among a session's files."""

    def __init__(self, path: Path, with_folders: bool = False) -> None:
        """Reads the name. `with_folders` is for files that only their folders tell apart."""
        self.path = path
        name = path.name.casefold()
        self.entities = {key: _plain(value) for key, value in _ENTITY.findall(name)}
        run = _RUN.search(name) or _RUN.search(path.parent.name.casefold() if with_folders else "")
        self.run = int(run[1]) if run else None

        folders = f"{path.parent.as_posix().casefold()}/" if with_folders else ""
        self.stem = folders + re.sub(_ENDINGS, "", name)
        without_side = re.sub(_ENDINGS, "", re.sub(f"{_LEFT}|{_RIGHT}", "_", name))
        self.template = re.sub(r"\d+", "#", folders + without_side)
        self.numbers = tuple(int(digits) for digits in re.findall(r"\d+", self.stem))


def file_names(paths: Sequence[Path]) -> list[FileName]:
    """Reads the names of files of one kind."""
    with_folders = len({path.name for path in paths}) < len(paths)
    return [FileName(path, with_folders) for path in paths]


def counting_numbers(names: Sequence[FileName]) -> list[int] | None:
    """Gives each file's number, if the names differ in one number and nothing else, and that is no date."""
    if len({name.template for name in names}) != 1:
        return None
    varying = [column for column in zip(*(name.numbers for name in names), strict=True) if len(set(column)) > 1]
    if len(varying) != 1 or max(varying[0]) > _LARGEST_COUNT:
        return None
    return list(varying[0])


def _counts_up(names: Sequence[FileName]) -> bool:
    """Says whether the last numbers of several files go up in ones, from 0 or 1."""
    numbers = [name.numbers[-1] for name in names if name.numbers]
    return len(names) > 1 and numbers in (list(range(len(names))), list(range(1, len(names) + 1)))


def _strays(names: Sequence[FileName]) -> list[FileName]:
    """Finds the files that are not numbered as most are, unless they make a whole series of their own."""
    without_run = [name for name in names if name.run is None]
    if len(without_run) < len(names):
        return without_run
    series = defaultdict(list)
    for name in names:
        series[name.template].append(name)
    usual = max(series.values(), key=len)
    is_numbered = len(usual) >= 3 and 2 * len(usual) > len(names)
    if not is_numbered or _counts_up(names) or all(_counts_up(each) for each in series.values()):
        return []
    return [name for name in names if name.template != usual[0].template]


def refuse_strays(names: Sequence[FileName]) -> None:
    """Refuses files of which nothing says where they belong, among others that are numbered."""
    strays = dict.fromkeys(name.path for name in _strays(names))
    if strays:
        example = next(name.path for name in names if name.path not in strays)
        raise InputError(
            f"{some(path.name for path in strays)} is not numbered like {example.name}, so its place is unknown. "
            f"Rename it, or leave it out. {IN_ORDER}"
        )


def _by_run(names: Sequence[FileName]) -> list[FileName]:
    """Sorts by session and run. Where each task counts its own runs, the tasks stay in the order given."""
    tasks = [(name.entities.get("task"), name.entities.get("acq")) for name in names]
    runs_repeat = len(set(zip(tasks, (name.run for name in names), strict=True))) > len({name.run for name in names})
    task_ranks = {task: rank if runs_repeat else 0 for rank, task in enumerate(dict.fromkeys(tasks))}

    def place(task_and_name: tuple[tuple[str | None, str | None], FileName]) -> tuple[Any, ...]:
        task, name = task_and_name
        return natural_key(name.entities.get("ses", "")), task_ranks[task], name.run, name.numbers

    return [name for _, name in sorted(zip(tasks, names, strict=True), key=place)]


def _is_in_shell_order(paths: list[Path]) -> bool:
    """Says whether files are sorted by code point or, as in most locales, without regard to case and punctuation."""
    by_letters = sorted(paths, key=lambda path: re.sub(r"[\W_]", "", str(path).casefold()))
    return paths in (sorted(paths, key=str), by_letters)


def in_named_order(paths: Sequence[Path]) -> list[Path]:
    """Sorts files by their runs, or by the numbers in their names. Without those, the order given stands."""
    names = file_names(paths)
    if all(name.run is not None for name in names):
        return [name.path for name in _by_run(names)]

    templates = {name.template for name in names}
    varying = [column for column in zip(*(name.numbers for name in names), strict=False) if len(set(column)) > 1]
    has_dates = any(max(column) > _LARGEST_COUNT for column in varying)
    if all("trial" in name.entities for name in names) or (len(templates) == 1 and not has_dates):
        return [name.path for name in sorted(names, key=lambda name: name.numbers)]
    if len(templates) <= 2 and _is_in_shell_order(list(paths)):  # A shell puts 10 before 2.
        return sorted(paths, key=natural_key)
    return list(paths)
