"""Tells by their names which of a session's files are betas, time series, trial tables, masks and confounds."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from voxelkeep.errors import InputError
from voxelkeep.io import bids
from voxelkeep.io.betas.reading import READERS, ending
from voxelkeep.io.files import is_visible
from voxelkeep.io.naming import without_labels
from voxelkeep.io.tables.formats import WORKBOOK_ENDINGS
from voxelkeep.text import natural_key, some

HOW_SESSIONS_ARE_NAMED = "A session's folder is sub-<id>/ses-<label>, with only letters and digits in the label."
_TABLE_ENDINGS = (".tsv", ".csv", *WORKBOOK_ENDINGS)
_GLMSINGLE_BEST_FIRST = ("TYPED", "TYPEC", "TYPEB", "TYPEA")
_NOT_BETAS = re.compile(r"^(designinfo|runwisefir|meanbeta|r2|spm\.mat|resms|rpv|valid_)", re.IGNORECASE)
_RUNS_MASK = re.compile(r"desc-(brain|goodvoxels)_mask|_dseg\.|_label-aseg_roi")
_NOT_TRIALS = re.compile("confounds|readme|notes|_scans")
_NOT_A_MASK = re.compile(r"^(type[a-d]_|con_|spm[tf]_|ess_)|beta|bold|t[12]w|anat|\.surf\.", re.IGNORECASE)
_MASK = re.compile(
    r"(mask|roi|atlas)(e?s)?(?![a-z])|(?<![a-z])(mask|atlas)(?!ed)|nsdgeneral\.|\.d?label\.", re.IGNORECASE
)


class FilesByRole(NamedTuple):
    """A session's files, under the names that `Handover` gives them."""

    betas: tuple[Path, ...]
    bold: tuple[Path, ...]
    trials: tuple[Path, ...]
    mask: tuple[Path, ...]
    confounds: tuple[Path, ...]


@dataclass(frozen=True, eq=False)
class FoundSession:
    """A session's files as they were found in a folder. None has been opened yet."""

    subject: str
    label: str  # what follows ses- in its folder's name, or its number. Empty for a BIDS subject's only session
    place: Path  # the session's folder, or its first file of betas if it has no folder to itself
    betas: tuple[Path, ...] = ()
    trials: tuple[Path, ...] = ()
    mask: tuple[Path, ...] = ()
    confounds: tuple[Path, ...] = ()
    bold: tuple[Path, ...] = ()  # only where there are no betas
    series_folders: tuple[Path, ...] = ()  # in a BIDS dataset: those that hold its `bold`
    raw_place: Path | None = None  # in a BIDS dataset: its folder of raw data
    still_arriving: bool = False
    is_misnamed: bool = False  # It has data, but its name does not say whose session it is.
    unplaced: tuple[Path, ...] = ()  # files of voxels that have no known role

    @property
    def is_complete(self) -> bool:
        """Whether it has both data and a table."""
        return bool((self.betas or self.bold) and self.trials and not self.is_misnamed)

    def refuse_incomplete(self) -> None:
        """Refuses a session that lacks its data or its table."""
        if self.is_misnamed:
            raise InputError("misnamed_folder", f"The folder is not named like a session. {HOW_SESSIONS_ARE_NAMED}")
        if not (self.betas or self.bold):
            raise InputError("incomplete_session", "The session has no betas or time series.")
        if not self.trials and self.raw_place:
            message = (
                "The session has no events. Events belong in the raw dataset, which DataLad may not have fetched yet."
            )
            raise InputError("incomplete_session", message)
        if not self.trials:
            raise InputError("incomplete_session", f"The session has no {'events' if self.bold else 'trial table'}.")

    def refuse_unplaced(self) -> None:
        """Refuses a subject's first session that has no mask, beside a file that may be it."""
        if self.unplaced and not self.mask:
            raise InputError(
                "possible_mask",
                f"{some(path.name for path in self.unplaced)} may be the mask of {self.subject}. If so, put “mask” in "
                "its name. If not, move it out of the folder, and all voxels will be used.",
            )

    def files(self) -> dict[str, Any]:
        """Returns the label and the files, as `Handover` takes them. A folder of series brings its confounds."""
        files = {"session_label": self.label or None, "betas": self.betas, "trials": self.trials, "mask": self.mask}
        if self.series_folders:
            return files | {"bold": self.series_folders}
        return files | {"bold": self.bold, "confounds": self.confounds}


def visible_files(folder: Path, pattern: str = "*") -> list[Path]:
    """Lists a folder's files in natural order, without hidden ones and Office's lock files.

    A link to nothing is listed, so that whoever needs the file says that it is not fetched.
    """
    visible = (path for path in folder.glob(pattern) if is_visible(path.name))
    return sorted((path for path in visible if not path.is_dir()), key=natural_key)


def _is_named_beta(path: Path) -> bool:
    return "beta" in path.name.casefold() and "beta" in without_labels(path)


def is_time_series(path: Path) -> bool:
    """Says whether a file is named as BIDS names a time series."""
    return bids.has_series_name(path.name) and not _is_named_beta(path)


def _is_of_other_datatype(path: Path) -> bool:
    """Says whether a file lies in a BIDS folder of data that are not functional, such as anat or perf."""
    return path.parent.name != "func" and path.parent.name in bids.datatypes()


def _is_mask(path: Path) -> bool:
    return bool(ending(path, READERS) and _MASK.search(without_labels(path)) and not _is_named_beta(path))


def _is_confounds(path: Path) -> bool:
    return bool("confounds" in without_labels(path) and ending(path, _TABLE_ENDINGS))


def _may_be_betas(path: Path) -> bool:
    return bool(ending(path, READERS)) and not _NOT_BETAS.match(path.name) and not _is_mask(path)


def _is_other_derivative(path: Path) -> bool:
    """Says whether a file beside time series is one of fMRIPrep's other outputs, such as a run's brain mask."""
    is_runs_own = bool(_RUNS_MASK.search(bids.current_name(path.name))) or not _is_mask(path)
    return (bids.parse(path).task is not None and is_runs_own) or _is_of_other_datatype(path)


def _betas(files: Sequence[Path]) -> list[Path]:
    """Picks GLMsingle's best model, else the files with "beta" in their name, else all that could be betas.

    If there are time series too, only files that are named as betas count.
    """
    candidates = [path for path in files if _may_be_betas(path) and not _is_of_other_datatype(path)]
    for model in _GLMSINGLE_BEST_FIRST:
        if of_model := [path for path in candidates if path.name.upper().startswith(model)]:
            return of_model
    named_beta = list(filter(_is_named_beta, candidates))
    return named_beta if named_beta or any(map(is_time_series, files)) else candidates


def _trial_tables(files: Sequence[Path]) -> list[Path]:
    """Picks BIDS events, else all tables. Text files count only where there is no other table."""
    candidates = [path for path in files if not _NOT_TRIALS.search(without_labels(path))]
    tables = [path for path in candidates if ending(path, _TABLE_ENDINGS)]
    for text_ending in (".txt", ".log"):
        tables = tables or [path for path in candidates if ending(path, (text_ending,))]
    events = [path for path in tables if "_events." in path.name]
    of_scans = [path for path in events if not _is_of_other_datatype(path)]
    return of_scans or events or [path for path in tables if path.parent.name != "perf"]


def betas_in(folder: Path) -> list[Path]:
    """Lists the data files directly in a folder that the user gave as betas, even if they are named as time series."""
    files = visible_files(folder)
    return _betas(files) or [path for path in files if is_time_series(path)]


def unplaced_files(files: Sequence[Path], betas: Collection[Path]) -> list[Path]:
    """Lists the files of voxels that are neither the `betas` nor a known by-product of them. One may be the mask."""
    of_voxels = [path for path in files if _may_be_betas(path) and not _NOT_A_MASK.search(without_labels(path))]
    of_voxels = [path for path in of_voxels if path.parent.name == "anat" or not _is_of_other_datatype(path)]
    if not betas:
        return [path for path in of_voxels if not _is_other_derivative(path)]
    return [path for path in of_voxels if path not in betas]


def sort_files(files: Sequence[Path]) -> FilesByRole:
    files = sorted(files, key=natural_key)
    betas = _betas(files)
    bold = [path for path in files if is_time_series(path)]
    masks = [path for path in files if _is_mask(path)]
    if bold and not betas:
        masks = [path for path in masks if not _is_other_derivative(path)]
    return FilesByRole(
        betas=tuple(betas),
        bold=tuple(bold),
        trials=tuple(_trial_tables(files)),
        mask=tuple(masks),
        confounds=tuple(path for path in files if _is_confounds(path)),
    )
