"""What file names say: the subject, session, task, run and hemisphere, and the order of the files."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from voxelkeep.errors import Fix, InputError
from voxelkeep.io.bids import comparable
from voxelkeep.text import SESSION_LABEL, natural_key, some

Hemisphere = Literal["left", "right"]

SERIES_ENTITIES = ("task", "acq", "ce", "rec", "dir")

_SUBJECT = re.compile(
    r"(?<![a-z0-9])(?:sub-([a-z0-9]+(?:\+(?!orig|tlrc)[a-z0-9]+)*)|(subj\d+)(?![a-z0-9]))", re.IGNORECASE
)
# Longer numbers are dates, and `ses-pre1` counts only the sessions of one kind.
_SESSION_IN_FILE = re.compile(r"(?<![a-z])ses(?:s|sion)?[-_]?(\d{1,3})(?![a-z0-9]|-\d)", re.IGNORECASE)
_SUBJECT_FOLDER = re.compile(r"sub-([a-z0-9+]+)(?:_ses-.*)?|(subj\d+)", re.IGNORECASE)
_SESSION_FOLDER = re.compile(r"(?:sub-[a-z0-9]+_)?ses-(\d{1,3})", re.IGNORECASE)
_NEAREST_FOLDERS = 3  # as in sub-01/ses-1/func
_LEFT = r"(?<!desc)(?<!cond)(^|[._-])(lh|left|hemi-l)(?=[._-])|\.l(?=\.)"
_RIGHT = r"(?<!desc)(?<!cond)(^|[._-])(rh|right|hemi-r)(?=[._-])|\.r(?=\.)"
_ENTITY = re.compile(r"(?<![a-z])(sub|ses|task|acq|ce|rec|dir|desc|cond)-([a-z0-9]+)")
_RUN = re.compile(r"run[-_ ]?(\d{1,6})(?!\d|-\d\d?(?!\d)|_?to[-_]?\d)")  # run1-8 is several
_TRIAL = re.compile(r"trial[-_ ]?(\d{1,6})")
# A number after one of these words identifies a kind of file, such as a counterbalanced list, and not its order.
_KINDS = ("order", "list", "seed", "version", "seq", "sequence", "cond", "condition", "desc")
_NOT_AFTER_KIND = "".join(f"(?<!{kind})(?<!{kind}[-_ ])" for kind in _KINDS)
_SEQUENCE_NUMBER = re.compile(rf"(?<!\d){_NOT_AFTER_KIND}\d+")
_ENDINGS = r"\.\w+(\.gz)?$"
_LARGEST_COUNT = 100_000  # Larger numbers are dates or times.
_LABEL_FOLDER = re.compile(r"(?:sub-[a-z0-9]+_)?ses-([a-z0-9+]+)", re.IGNORECASE)
_FREE_LABELS = re.compile(r"(?<![a-z0-9])(?:sub|ses|task|acq|ce|rec|dir)-[a-z0-9+]+(?=_.*\.)")


def pairing_error(code: str, message: str) -> InputError:
    """Returns an error about files that cannot be paired by their names. The fix is to pair them in the order given."""
    advice = "If the file names are misleading, choose to pair the files in the order given."
    return InputError(code, f"{message} {advice}", Fix("in_order", True))


class NamedIds(NamedTuple):
    """The distinct subjects and session numbers in some files' paths, and the session's label if all agree."""

    subjects: list[str]
    numbers: list[int]
    label: str | None


def _id_in_path(path: Path, in_file: re.Pattern[str], in_folder: re.Pattern[str]) -> str | None:
    """Finds an id in a file's name, or else in the name of the nearest folder that has one."""
    folders = path.absolute().parents[:_NEAREST_FOLDERS]
    for match in (in_file.search(path.name), *(in_folder.fullmatch(folder.name) for folder in folders)):
        if match:
            return next(group for group in match.groups() if group)
    return None


def ids_in_names(paths: Sequence[Path]) -> NamedIds:
    subjects = {_id_in_path(path, _SUBJECT, _SUBJECT_FOLDER) for path in paths}
    numbers = {_id_in_path(path, _SESSION_IN_FILE, _SESSION_FOLDER) for path in paths}
    labels = list(filter(None, (_id_in_path(path, SESSION_LABEL, _LABEL_FOLDER) for path in paths)))
    return NamedIds(
        subjects=sorted(filter(None, subjects)),
        numbers=sorted({int(number) for number in numbers if number}),
        label=labels[0] if len(set(map(comparable, labels))) == 1 else None,
    )


def without_labels(path: Path) -> str:
    """Gives a file's name in lower case, without the BIDS labels that are free text. `task-tibetan` is no beta."""
    return _FREE_LABELS.sub("", path.name.casefold())


def hemisphere(path: Path) -> Hemisphere | None:
    """Reads the hemisphere from a file's name, as in `lh.betas.mgh` or `sub-01_hemi-L_betas.gii`."""
    name = without_labels(path)
    if re.search(_LEFT, name):
        return "left"
    return "right" if re.search(_RIGHT, name) else None


class FileName:
    """The parts of a file's name. `template` is the name with # for each of its `numbers`, and no hemisphere."""

    def __init__(self, path: Path, with_folders: bool = False, run_in_folder: bool = False) -> None:
        """Parses the name. `with_folders` is for files that only their folders tell apart."""
        self.path = path
        name = path.name.casefold()
        self.entities = {key: comparable(value) for key, value in _ENTITY.findall(name)}
        places = (without_labels(path), name, path.parent.name.casefold() if run_in_folder else "")
        run = next(filter(None, map(_RUN.search, places)), None)
        self.run = int(run[1]) if run else None
        trial = _TRIAL.search(name)
        self.trial = int(trial[1]) if trial else None

        folders = f"{path.parent.as_posix().casefold()}/" if with_folders else ""
        self.stem = folders + re.sub(_ENDINGS, "", name)
        without_side = folders + re.sub(_ENDINGS, "", re.sub(f"{_LEFT}|{_RIGHT}", "_", name))
        self.template = _SEQUENCE_NUMBER.sub("#", without_side)
        self.numbers = tuple(int(digits) for digits in _SEQUENCE_NUMBER.findall(without_side))

    @property
    def series(self) -> tuple[str | None, ...]:
        """The task, acquisition and direction, each of which may count its own runs."""
        return tuple(self.entities.get(entity) for entity in SERIES_ENTITIES)


def file_names(paths: Sequence[Path]) -> list[FileName]:
    """Parses the names of files that have the same role, such as a session's betas."""
    with_folders = len({path.name for path in paths}) < len(set(paths))
    run_in_folder = len({path.parent for path in paths}) > 1
    names = [FileName(path, with_folders, run_in_folder) for path in paths]
    numbered_series = {name.series for name in names if name.run is not None}
    for name in names:
        if numbered_series and "task" in name.entities and name.series not in numbered_series:
            name.run = 1  # BIDS leaves the number out where a task has one run.
    return names


def sequence_numbers(names: Sequence[FileName]) -> list[int] | None:
    """Returns each file's number, if the names differ in one number and nothing else, and that is no date."""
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


def _unnumbered(names: Sequence[FileName]) -> list[FileName]:
    """Finds the files that are not numbered like the majority, unless they form a complete series of their own."""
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


def refuse_unnumbered(names: Sequence[FileName]) -> None:
    """Refuses files whose position is unknown, because they lack the number that the other files have."""
    unnumbered = dict.fromkeys(name.path for name in _unnumbered(names))
    if unnumbered:
        example = next(name.path for name in names if name.path not in unnumbered)
        raise pairing_error(
            "unnumbered_file",
            f"{some(path.name for path in unnumbered)} is not numbered like {example.name}, so its position is "
            "unknown. Rename it, or leave it out.",
        )


def refuse_duplicate_runs(names: Sequence[FileName]) -> None:
    """Refuses tables that name the same run, unless they are its numbered parts."""
    by_run = defaultdict(list)
    for name in names:
        if name.run is not None:
            by_run[name.path.parent, tuple(name.entities.items()), name.run].append(name)
    for alike in by_run.values():
        if len({name.template for name in alike}) > 1:
            files = some(name.path.name for name in alike)
            raise pairing_error("duplicate_run", f"{files} are tables of the same run. Leave one out.")


def _is_in_shell_order(paths: list[Path]) -> bool:
    """Says whether files are sorted by code point or, as in most locales, without regard to case and punctuation."""
    by_letters = sorted(paths, key=lambda path: re.sub(r"[\W_]", "", str(path).casefold()))
    return paths in (sorted(paths, key=str), by_letters)


def sorted_by_number(names: Sequence[FileName]) -> list[FileName]:
    """Sorts files by trial number, or by the one number in which they differ. Otherwise the given order is kept."""
    trials = [(hemisphere(name.path), name.trial) for name in names if name.trial is not None]
    if len(set(trials)) == len(names):
        return sorted(names, key=lambda name: name.trial or 0)
    if sequence_numbers(names):
        return sorted(names, key=lambda name: name.numbers)
    kinds = {re.sub(r"\d+", "", name.template) for name in names}
    if len(kinds) <= 2 and _is_in_shell_order([name.path for name in names]):  # A shell puts 10 before 2.
        return sorted(names, key=lambda name: natural_key(name.path))
    return list(names)


def _by_run(names: Sequence[FileName]) -> list[FileName]:
    """Sorts by session and run. Where each task counts its own runs, the tasks stay in the order given."""
    runs_repeat = len({(name.series, name.run) for name in names}) > len({name.run for name in names})
    all_series = list(dict.fromkeys(name.series for name in names))
    by_run = defaultdict(list)
    for name in names:
        session = tuple(natural_key(name.entities.get("ses", "")))
        by_run[session, all_series.index(name.series) if runs_repeat else 0, name.run or 0].append(name)
    return [name for run in sorted(by_run) for name in sorted_by_number(by_run[run])]


def sorted_by_name(paths: Sequence[Path]) -> list[Path]:
    """Sorts files by their runs, or by the numbers in their names. Without those, the given order is kept."""
    if len(set(paths)) < len(paths):
        return list(paths)
    names = file_names(paths)
    ordered = _by_run(names) if all(name.run is not None for name in names) else sorted_by_number(names)
    return [name.path for name in ordered]


# Whose a path is. Ids are returned in lower case, since no two subjects' ids differ only in case.


def owner_of(name: str) -> str | None:
    """Returns the subject of a file or folder that is called `sub-ID` or `sub-ID_ses-N`."""
    match = re.fullmatch(r"sub-(.+?)(_ses-.*)?", name, re.IGNORECASE)
    return match[1].strip().casefold() if match else None


def subjects_in(path: str) -> set[str]:
    """Returns the subjects that an image's path names: in a folder, or at the start of a file like `sub-ID_cat.png`."""
    *folders, file = path.split("/")
    names = (*folders, re.split(r"[_.]", file)[0])
    return set(filter(None, map(owner_of, names)))


def may_name(path: str, subject: str) -> bool:
    """Says whether a path has `sub-ID` anywhere, as in `sub-ID (copy)`. That justifies a remark, but not deleting."""
    return re.search(rf"sub-{re.escape(subject)}(?![^\W_])", path, re.IGNORECASE) is not None
