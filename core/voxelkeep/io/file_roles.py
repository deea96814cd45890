"""Tells by their names which of a session's files are betas, time series, trial tables, masks and confounds."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from voxelkeep.io.betas.reading import READERS, ending
from voxelkeep.io.files import natural_key
from voxelkeep.io.naming import is_time_series, task_of
from voxelkeep.io.tables.formats import WORKBOOK_ENDINGS

_TABLE_ENDINGS = (".tsv", ".csv", *WORKBOOK_ENDINGS)
_GLMSINGLE_BEST_FIRST = ("TYPED", "TYPEC", "TYPEB", "TYPEA")
_NOT_BETAS = re.compile(r"^(designinfo|runwisefir|meanbeta|r2|spm\.mat|resms|rpv|valid_)", re.IGNORECASE)
_NOT_FUNCTIONAL = ("anat", "fmap", "dwi")  # folders of BIDS
_RUNS_MASK = re.compile(r"desc-(brain|goodvoxels)_mask")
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


def visible_files(folder: Path, pattern: str = "*") -> list[Path]:
    """Lists a folder's files in natural order, without hidden ones and Office's lock files."""
    visible = (path for path in folder.glob(pattern) if not path.name.startswith((".", "~$")))
    return sorted((path for path in visible if path.is_file()), key=natural_key)


def _is_mask(path: Path) -> bool:
    name = re.sub(r"task-[a-z0-9]+(?=_.*\.)", "", path.name, flags=re.IGNORECASE)  # A task may be called "masking".
    return bool(ending(path, READERS) and _MASK.search(name) and "beta" not in name.casefold())


def _is_confounds(path: Path) -> bool:
    return bool("confounds" in path.name.casefold() and ending(path, _TABLE_ENDINGS))


def _may_be_betas(path: Path) -> bool:
    return bool(ending(path, READERS)) and not _NOT_BETAS.match(path.name) and not _is_mask(path)


def _is_pipelines_own(path: Path) -> bool:
    """Says whether a file beside time series is one of fMRIPrep's many others, such as a run's brain mask."""
    is_of_a_run = task_of(path) is not None and (bool(_RUNS_MASK.search(path.name)) or not _is_mask(path))
    return is_of_a_run or path.parent.name in _NOT_FUNCTIONAL


def _betas(files: Sequence[Path]) -> list[Path]:
    """Picks GLMsingle's best model, else the files with "beta" in their name, else all that could be betas.

    Beside time series, only files that are named as betas are.
    """
    candidates = [path for path in files if _may_be_betas(path) and path.parent.name not in _NOT_FUNCTIONAL]
    for model in _GLMSINGLE_BEST_FIRST:
        if of_model := [path for path in candidates if path.name.upper().startswith(model)]:
            return of_model
    named_beta = [path for path in candidates if "beta" in path.name.casefold()]
    return named_beta if named_beta or any(map(is_time_series, files)) else candidates


def _trial_tables(files: Sequence[Path]) -> list[Path]:
    """Picks BIDS events, else all tables. Text files count only where there is no other table."""
    candidates = [path for path in files if not _NOT_TRIALS.search(path.name.casefold())]
    tables = [path for path in candidates if ending(path, _TABLE_ENDINGS)]
    for text_ending in (".txt", ".log"):
        tables = tables or [path for path in candidates if ending(path, (text_ending,))]
    events = [path for path in tables if "_events." in path.name]
    return events or tables


def betas_in(folder: Path) -> list[Path]:
    """Lists the files of betas that lie directly in a folder. It is said to hold betas, whatever their names."""
    files = visible_files(folder)
    return _betas(files) or [path for path in files if is_time_series(path)]


def unplaced_files(files: Sequence[Path], betas: Collection[Path]) -> list[Path]:
    """Lists the files of voxels that are not the `betas`, nor known to come with them. One may be the mask."""
    of_voxels = [path for path in files if _may_be_betas(path) and not _NOT_A_MASK.search(path.name)]
    if not betas:
        return [path for path in of_voxels if not _is_pipelines_own(path)]
    return [path for path in of_voxels if path not in betas]


def sort_files(files: Sequence[Path]) -> FilesByRole:
    """Tells betas, time series, trial tables, masks and confounds apart by their names."""
    files = sorted(files, key=natural_key)
    betas = _betas(files)
    bold = [path for path in files if is_time_series(path)]
    masks = [path for path in files if _is_mask(path)]
    if bold and not betas:
        masks = [path for path in masks if not _is_pipelines_own(path)]
    return FilesByRole(
        betas=tuple(betas),
        bold=tuple(bold),
        trials=tuple(_trial_tables(files)),
        mask=tuple(masks),
        confounds=tuple(path for path in files if _is_confounds(path)),
    )
