"""Finds sessions in folders: an inbox, a folder of sessions, a BIDS dataset or an NSD tree."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

from voxelkeep.errors import Fix, InputError
from voxelkeep.handover import Columns
from voxelkeep.io import bids
from voxelkeep.io.betas.reading import READERS, ending
from voxelkeep.io.bids_datasets import BidsDataset, find_pipeline, is_bids, no_pipeline
from voxelkeep.io.file_roles import FilesByRole, FoundSession, sort_files, unplaced_files, visible_files
from voxelkeep.io.files import list_files, list_folders
from voxelkeep.io.naming import owner_of
from voxelkeep.io.stimuli import is_image_name
from voxelkeep.io.tables.columns import find_columns, image_column_keys
from voxelkeep.io.tables.formats import read_sheet
from voxelkeep.text import natural_key, some

FolderKind = Literal["dataset", "images", "session"]

_MAX_FILES_IN_A_SESSION = 3000
_ARRAYS = (".npy", ".npz", ".mat", ".h5", ".hdf5")
_UNFINISHED = (".part", ".partial", ".tmp", ".crdownload", ".filepart")
_SESSION_NUMBER = re.compile(r"(?<![a-z])ses(?:s|sion)?[-_]?0*([1-9]\d{0,3})(?![a-z0-9])", re.IGNORECASE)


def identify(folder: Path) -> tuple[str, str] | None:
    """Reads the subject and the session's label from `sub-<id>/ses-<label>` or `sub-<id>_ses-<label>`."""
    match = re.search(r"(?:^|/)sub-([^/]+?)[/_]ses-([a-z0-9+]+)$", folder.as_posix(), re.IGNORECASE)
    return (match[1], match[2]) if match else None


def guess_handover(paths: Sequence[Path]) -> dict[str, Any]:
    """Guesses fields of a `Handover` from the names of files and folders: each file's role, subject and number.

    `kind` is "betas" or "bold" if the names show which of the two the data are.
    """
    files = []
    for path in paths:
        if path.is_dir():
            files += visible_files(path, "**/*")
        else:
            files.append(path)
    by_role = sort_files(files)
    guess: dict[str, Any] = by_role._asdict()

    # Only a NIfTI, CIFTI or GIFTI file can be either kind of data, so its name has to tell.
    is_clearly_betas = any("beta" in path.name.casefold() or ending(path, _ARRAYS) for path in by_role.betas)
    guess["kind"] = None if bool(by_role.bold) == is_clearly_betas else "bold" if by_role.bold else "betas"

    telling_files = by_role.bold or by_role.betas or files
    first_path = telling_files[0].as_posix() if telling_files else ""
    if subjects := re.findall(r"sub-([^\W_]+)|(subj\d+)", first_path):
        bids_id, nsd_id = subjects[-1]
        guess["subject"] = bids_id or nsd_id
    # A label such as test01 is no number: the subject may have a train01 too.
    if numbers := _SESSION_NUMBER.findall(first_path):
        guess["number"] = int(numbers[-1])
    return guess


def holds_one_session(paths: Sequence[Path]) -> bool:
    """Says whether paths are small enough to search for a session's files. A path that is half typed may be a disk."""
    below = (each for path in paths if path.is_dir() for each in path.rglob("*"))
    return all(path.exists() for path in paths) and next(islice(below, _MAX_FILES_IN_A_SESSION, None), None) is None


def has_session_column(table: Path, given: Columns | None, remembered: Sequence[Columns]) -> bool:
    """Says whether a trial table states each row's session, as one for many sessions does."""
    sheet = read_sheet(table, image_column_keys([given, *remembered] if given else remembered))
    return find_columns(sheet, given, remembered).session is not None


def _session_files(folder: Path) -> FilesByRole:
    """Sorts a session folder's files. If it lies in a subject's folder, that may hold a shared mask or table."""
    files = sort_files(visible_files(folder, "**/*"))
    if files.betas:
        files = files._replace(bold=())
    if folder.name.casefold().startswith("sub-"):
        return files
    shared = sort_files(visible_files(folder.parent))
    return files._replace(mask=files.mask or shared.mask, trials=files.trials or shared.trials)


def _session_in(folder: Path, subject: str, label: str) -> FoundSession:
    files = _session_files(folder)
    still_arriving = any(ending(path, _UNFINISHED) for path in folder.rglob("*"))
    nearby = visible_files(folder, "**/*")
    if not folder.name.casefold().startswith("sub-"):
        nearby += visible_files(folder.parent)
    unplaced = tuple(unplaced_files(nearby, set(files.betas)))
    return FoundSession(subject, label, folder, still_arriving=still_arriving, unplaced=unplaced, **files._asdict())


def _subfolders(root: Path) -> list[Path]:
    return [folder for folder in sorted({*root.glob("*"), *root.glob("*/*")}, key=natural_key) if folder.is_dir()]


def session_folders(root: Path) -> list[FoundSession]:
    """Finds the folders `sub-<id>/ses-<label>` and `sub-<id>_ses-<label>`, up to two levels below `root`."""
    identified = ((folder, identify(folder.relative_to(root.parent))) for folder in _subfolders(root))
    return [_session_in(folder, *subject_and_label) for folder, subject_and_label in identified if subject_and_label]


def _misnamed_folders(root: Path, found: Sequence[FoundSession]) -> list[Path]:
    """Lists the folders that look like a subject's or a session's, and in which no session was found."""
    used = {folder for session in found for folder in (session.place, session.place.parent)}
    candidates = [folder for folder in _subfolders(root) if folder.name.casefold().startswith(("sub-", "ses"))]
    unused = [folder for folder in candidates if folder not in used]
    return [folder for folder in unused if not any(other.parent == folder for other in unused)]


def inbox_folders(root: Path) -> list[FoundSession]:
    """Finds the inbox's sessions, and the folders that have a subject's data but not a session's name."""
    sessions = session_folders(root)
    for folder in _misnamed_folders(root, sessions):
        subject = next(
            (each.name[4:].partition("_ses")[0] for each in (folder, folder.parent) if owner_of(each.name)), ""
        )
        session = _session_in(folder, subject, label="")
        if (
            subject
            and (session.betas or session.bold)
            and not any(each.place.is_relative_to(folder) for each in sessions)
        ):
            sessions.append(replace(session, is_misnamed=True))
    return sessions


def _numbered_files(folder: Path) -> dict[int, tuple[Path, ...]]:
    """Finds NSD's betas_sessionNN files, by session.

    NSD ships volumes twice, as NIfTI and as HDF5. Only the first has an affine.
    """
    by_number = defaultdict(list)
    for path in visible_files(folder):
        match = re.match(r"(?:[lr]h\.)?betas_session(\d+)\.", path.name)
        if match and ending(path, READERS):
            by_number[int(match[1])].append(path)

    preferred = {}
    for number, paths in sorted(by_number.items()):
        niftis = [path for path in paths if ".nii" in path.name]
        preferred[number] = tuple(niftis or paths)
    return preferred


def _nsd_betas_folder(subject_folder: Path, variant: str | None) -> Path:
    """Chooses among a subject's `<space>/<kind of betas>` folders. `variant` may name both halves, or either."""
    variants = {}
    for folder in sorted(subject_folder.glob("*/*")):
        if _numbered_files(folder):
            variants[f"{folder.parent.name}/{folder.name}"] = folder
    chosen = [folder for name, folder in variants.items() if variant in (None, name, *name.split("/"))]
    if len(chosen) != 1:
        raise InputError(
            "ambiguous_variant",
            f"{subject_folder.name} has several kinds of betas: {some(variants, 12)}. Name one.",
            Fix("variant"),
        )
    return chosen[0]


def _nsd_masks(nsddata: Path, subject: str, space: str, roi: str) -> tuple[Path, ...]:
    """Says where NSD keeps a region: in one volume, or for a surface in a file for each hemisphere."""
    if space.startswith("func"):
        return (nsddata / "ppdata" / subject / space / "roi" / f"{roi}.nii.gz",)
    surface = "fsaverage" if space == "fsaverage" else subject
    labels = nsddata / "freesurfer" / surface / "label"
    return (labels / f"lh.{roi}.mgz", labels / f"rh.{roi}.mgz")


def _nsd_sessions(root: Path, variant: str | None, roi: str, subjects: Sequence[str]) -> Iterator[FoundSession]:
    nsddata = root / "nsddata"
    for subject_folder in sorted((root / "nsddata_betas" / "ppdata").glob("subj*")):
        subject = subject_folder.name
        if subjects and subject not in subjects:
            continue
        betas_folder = _nsd_betas_folder(subject_folder, variant)
        masks = _nsd_masks(nsddata, subject, space=betas_folder.parent.name, roi=roi)
        table = nsddata / "ppdata" / subject / "behav" / "responses.tsv"
        for number, betas in _numbered_files(betas_folder).items():
            yield FoundSession(subject, str(number), place=betas[0], betas=betas, trials=(table,), mask=masks)


def _flat_sessions(root: Path) -> Iterator[FoundSession]:
    """Finds sessions where each subject has a folder, with betas_sessionNN files and one table."""
    subfolders = sorted(path for path in root.iterdir() if path.is_dir())
    for folder in (root, *subfolders):
        numbered = _numbered_files(folder)
        if not numbered:
            continue
        shared = sort_files(visible_files(folder))
        for number, betas in numbered.items():
            unplaced = tuple(unplaced_files(visible_files(folder), betas))
            yield FoundSession(folder.name, str(number), betas[0], betas, shared.trials, shared.mask, unplaced=unplaced)


class DatasetChoice(NamedTuple):
    """What is said about a whole dataset."""

    subjects: Sequence[str] = ()  # none for everybody
    variant: str | None = None  # of NSD's betas
    roi: str = "nsdgeneral"  # NSD's mask
    derivatives: Path | None = None  # fMRIPrep's output, for a BIDS dataset


def recognise(paths: Sequence[Path]) -> FolderKind:
    """Says from their names what some files and folders are: a dataset, a folder of images, or one session."""
    folder = paths[0]
    if len(paths) > 1 or not folder.is_dir():
        return "session"
    if is_bids(folder) or (folder / "nsddata_betas").is_dir() or len(session_folders(folder)) > 1:
        return "dataset"
    files = visible_files(folder, "**/*")
    by_role = sort_files(files)
    return (
        "images"
        if any(is_image_name(path.name) for path in files) and not (by_role.betas or by_role.bold)
        else "session"
    )


def _may_hold_betas(folder: Path) -> bool:
    """Says from a few names whether a BIDS session's folder is worth a full search for betas."""
    names = [*list_files(folder), *list_files(folder / "func")]
    has_own_folders = not bids.datatypes().issuperset(list_folders(folder))
    is_marked = any("beta" in name.casefold() or name.upper().startswith("TYPE") for name in names)
    return has_own_folders or is_marked or not any(map(bids.has_series_name, names))


def _bids_sessions(root: Path, options: DatasetChoice) -> list[FoundSession]:
    """Finds a BIDS dataset's sessions. One that has betas gives those, unless a pipeline's output was named."""
    pipeline = find_pipeline(root, options.derivatives)
    dataset = BidsDataset(root, pipeline)
    sessions = []
    for within in dataset.session_paths():
        if options.subjects and within.parts[0].removeprefix("sub-") not in options.subjects:
            continue
        if not options.derivatives and (named := identify(within)) and _may_hold_betas(root / within):
            with_betas = _session_in(root / within, *named)
            if with_betas.betas:
                sessions.append(with_betas)
                continue
        sessions.append(dataset.session(within))
    if pipeline is None and not any(session.betas for session in sessions):
        others = [session for session in session_folders(root) or _flat_sessions(root) if session.betas]
        if options.derivatives or not others:
            raise no_pipeline(root, options.derivatives)
        return others
    return sessions


class Dataset(NamedTuple):
    """The sessions in a folder, and the folders in it that look like sessions but are not named as one."""

    sessions: list[FoundSession]
    misnamed: list[Path]


def find_sessions(root: Path, options: DatasetChoice) -> Dataset:
    """Finds the sessions in any known layout. It refuses a folder that has none, or lacks a chosen subject."""
    if not root.is_dir():
        raise InputError("missing_folder", f"There is no folder {root}.")
    misnamed = []
    if (root / "nsddata_betas").is_dir():
        sessions = list(_nsd_sessions(root, options.variant, options.roi, options.subjects))
    elif options.derivatives or is_bids(root):
        sessions = _bids_sessions(root, options)
    else:
        sessions = session_folders(root) or list(_flat_sessions(root))
        misnamed = [] if options.subjects else _misnamed_folders(root, sessions)
    sessions = [session for session in sessions if not options.subjects or session.subject in options.subjects]
    if not sessions:
        of_subjects = f" of {some(options.subjects)}" if options.subjects else ""
        raise InputError(
            "no_sessions_found",
            f"No session{of_subjects} was found in {root}. Voxelkeep takes sub-<id>/ses-<label> folders, a BIDS "
            "dataset with fMRIPrep's output, an NSD tree, or a folder for each subject with betas_sessionNN files.",
        )
    absent = [root / name for name in options.subjects if all(session.subject != name for session in sessions)]
    return Dataset(sessions, misnamed + absent)
