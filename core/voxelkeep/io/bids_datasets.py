"""Finds the sessions of a BIDS dataset: fMRIPrep's series, the raw dataset's events, and when each was scanned."""

import json
import os
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path

from voxelkeep.errors import Fix, InputError
from voxelkeep.io import bids
from voxelkeep.io.file_roles import FoundSession, is_time_series, sort_files
from voxelkeep.io.files import list_files, list_folders
from voxelkeep.io.tables.formats import read_sheet
from voxelkeep.text import natural_key, some

_PIPELINE_PATTERNS = ("derivatives", "derivatives/*", "derivatives/*/*")
_RAW_PATTERNS = ("sourcedata/raw", "rawbids", "sourcedata", "sourcedata/*")
_NOT_RAW = ("freesurfer", "smriprep")


def is_bids(folder: Path) -> bool:
    """Says whether a folder is the top of a BIDS dataset, raw or derived. Labs do forget its description."""
    has_derivatives = (folder / "derivatives").is_dir() and any(folder.glob("sub-*"))
    return os.path.lexists(folder / bids.DESCRIPTION) or has_derivatives


def session_paths(root: Path) -> list[Path]:
    """Lists a dataset's sessions by their paths within it. A subject without session folders has one session."""
    paths = []
    for subject in list_folders(root):
        if subject.startswith("sub-"):
            folders = list_folders(root / subject)
            sessions = [Path(subject, name) for name in folders if name.startswith("ses-")]
            paths += sessions if sessions and "func" not in folders else [Path(subject), *sessions]
    return paths


def _series_in(folder: Path, names: list[str]) -> list[Path]:
    candidates = (
        folder / name for name in names if not name.endswith((".json", ".tsv")) and bids.has_series_name(name)
    )
    return list(filter(is_time_series, candidates))


def _has_preprocessed_series(root: Path) -> bool:
    folders = (root / session / "func" for session in session_paths(root))
    marked = (
        (folder, name) for folder in folders for name in list_files(folder) if "preproc" in name or "space-" in name
    )
    return any(_series_in(folder, [name]) and bids.parse_name(name).is_preprocessed for folder, name in marked)


def find_pipeline(root: Path, given: Path | None) -> Path | None:
    """Finds the one folder that has preprocessed time series, if there is any."""
    if given:
        candidates = [given, given / "fmriprep"]
    else:
        below = (sorted(root.glob(pattern)) for pattern in _PIPELINE_PATTERNS)
        candidates = [root, *(folder for folders in below for folder in folders if not folder.name.startswith("sub-"))]
    found = list({folder.resolve(): folder for folder in candidates if _has_preprocessed_series(folder)}.values())
    if len(found) > 1:
        raise InputError(
            "ambiguous_derivatives",
            f"Several folders have preprocessed time series: {some(found)}. Choose one.",
            Fix("derivatives"),
        )
    return found[0] if found else None


def no_pipeline(root: Path, given: Path | None) -> InputError:
    """Returns the error for a dataset without preprocessed series. DataLad leaves an empty folder in their place."""
    folders = [given] if given else sorted(root.glob("derivatives/*"))
    if empty := [folder for folder in folders if folder.is_dir() and not any(folder.iterdir())]:
        message = f"{some(empty)} is empty, so it may not have been fetched. With DataLad, run “datalad get” on it."
        return InputError("not_fetched", message, Fix("derivatives"))
    message = f"There are no preprocessed time series in {given or root}. Run fMRIPrep, or choose its output folder."
    return InputError("no_preprocessed_series", message, Fix("derivatives"))


def _linked_raw(pipeline: Path) -> list[Path]:
    """Reads where a pipeline's description says that its raw data are."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return [pipeline / json.loads((pipeline / bids.DESCRIPTION).read_bytes())["DatasetLinks"]["raw"]]
    return []


def _raw_roots(root: Path, pipeline: Path | None) -> list[Path]:
    """Lists where the events may be. `root` may itself be fMRIPrep's output, with the raw data within or above."""
    if root != pipeline:
        return [root, root / "sourcedata" / "raw"]
    within = [folder for pattern in _RAW_PATTERNS for folder in sorted(root.glob(pattern))]
    above = [folder.parent for folder in (root, *root.parents[:2]) if folder.name == "derivatives"]
    candidates = [root, *within, *above, *_linked_raw(root)]
    return [each for each in dict.fromkeys(candidates) if each.name not in _NOT_RAW and not each.match("sub-*")]


class BidsDataset:
    """A raw dataset with a pipeline's output. Each folder is listed once."""

    def __init__(self, root: Path, pipeline: Path | None) -> None:
        self._root = root
        self._pipeline = pipeline
        self._raw_roots = _raw_roots(root, pipeline)
        self._files = cache(list_files)
        self._tables = cache(self._list_tables)
        self._masks = cache(self._find_masks)

    def _list_tables(self, folder: Path) -> list[Path]:
        return [folder / name for name in self._files(folder) if bids.is_events_name(name)]

    def _find_masks(self, subject_folder: str) -> tuple[Path, ...]:
        folders = [top / subject_folder for top in (self._pipeline, self._root) if top]
        masks = (sort_files([folder / name for name in self._files(folder)]).mask for folder in folders)
        return next(filter(None, masks), ())

    def _events(self, raw: Path, within: Path, bold: list[Path]) -> list[Path]:
        """Lists a session's own events in one raw dataset, and those that its series inherit."""
        own = self._tables(raw / within / "func")
        above = [table for folder in (within, *within.parents) for table in self._tables(raw / folder)]
        nearest = (bids.events_of(path, [*own, *above]) for path in bold) if above else ()
        return list(dict.fromkeys([*own, *filter(None, nearest)]))

    def session_paths(self) -> list[Path]:
        roots = dict.fromkeys(top for top in (self._pipeline, *self._raw_roots) if top)
        paths = {path for top in roots for path in session_paths(top)}
        with_sessions = {path.parent for path in paths}
        lacks_runs = {
            path for path in paths & with_sessions if not any((top / path / "func").is_dir() for top in roots)
        }
        return sorted(paths - lacks_runs, key=natural_key)

    def session(self, within: Path) -> FoundSession:
        """Finds one session's files. Its `bold` has the raw series too, so that every run is accounted for."""
        roots = dict.fromkeys(top for top in (self._pipeline, *self._raw_roots) if top)
        by_folder = {
            folder: _series_in(folder, self._files(folder)) for folder in (top / within / "func" for top in roots)
        }
        bold = [path for series in by_folder.values() for path in series]
        events = ((raw, self._events(raw, within, bold)) for raw in self._raw_roots)
        raw, tables = next(((raw, tables) for raw, tables in events if tables), (self._root, []))
        derived = (self._pipeline or self._root) / within / "func"
        names = [name for name in self._files(derived) if name.endswith(".tsv") and "confounds" in name]
        return FoundSession(
            subject=within.parts[0].removeprefix("sub-"),
            label=within.name.removeprefix("ses-") if len(within.parts) > 1 else "",
            place=derived.parent if by_folder[derived] else raw / within,
            bold=tuple(bold),
            trials=tuple(tables),
            mask=self._masks(within.parts[0]),
            confounds=sort_files([derived / name for name in names]).confounds,
            series_folders=tuple(folder for folder, series in by_folder.items() if series),
            raw_place=raw / within,
        )


def _times_in(table: Path, column: str, start: str) -> list[datetime]:
    """Reads `acq_time` from the rows in which `column` begins with `start`. What cannot be read is unknown."""
    with suppress(InputError, ValueError):
        rows = [row for row in read_sheet(table, ("acq_time",)).rows if f"{row.text(column)}/".startswith(start)]
        texts = filter(None, (row.text("acq_time") for row in rows))
        return [datetime.fromisoformat(text).replace(tzinfo=None) for text in texts]
    return []


def time_tables(session: FoundSession) -> tuple[Path, Path]:
    """Says where a session's scans.tsv and its subject's sessions.tsv would be."""
    place = session.raw_place or session.place
    subject = f"sub-{session.subject}"
    scans = f"{subject}_ses-{session.label}_scans.tsv" if session.label else f"{subject}_scans.tsv"
    return place / scans, place.parent / f"{subject}_sessions.tsv"


def acquisition_time(session: FoundSession) -> datetime | None:
    """Reads when a session was scanned, from its scans.tsv, its subject's sessions.tsv, or a date in its label."""
    scans, sessions = time_tables(session)
    times = _times_in(scans, "filename", "func/") or _times_in(sessions, "session_id", f"ses-{session.label}/")
    if not times and len(session.label) >= 8:
        with suppress(ValueError):
            return datetime.strptime(session.label[:8], "%Y%m%d")
    return min(times, default=None)
