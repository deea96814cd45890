"""Finds sessions in folders: an inbox, a folder of sessions, a BIDS dataset or an NSD tree."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from voxelkeep.errors import Fix, InputError
from voxelkeep.handover import SeriesChoice, SeriesOffer
from voxelkeep.io.betas.reading import READERS, ending
from voxelkeep.io.bids import choose, find_bids, is_bids, numbered, of_tasks, offer
from voxelkeep.io.file_roles import FilesByRole, FoundSession, sort_files, unplaced_files, visible_files
from voxelkeep.io.files import natural_key
from voxelkeep.text import some

_UNFINISHED = (".part", ".partial", ".tmp", ".crdownload", ".filepart")


def identify(folder: Path) -> tuple[str, int] | None:
    """Reads the subject and the session's number from `sub-<id>/ses-<n>` or `sub-<id>_ses-<n>`."""
    match = re.search(r"(?:^|/)sub-([^/]+?)[/_]ses-[a-z]*(\d+)$", folder.as_posix(), re.IGNORECASE)
    return (match[1], int(match[2])) if match else None


def guess_handover(paths: Sequence[Path]) -> dict[str, Any]:
    """Guesses fields of a `Handover` from the names of files and folders: each file's role, subject and number."""
    files = []
    for path in paths:
        if path.is_dir():
            files += visible_files(path, "**/*")
        else:
            files.append(path)
    by_role = sort_files(files)
    guess: dict[str, Any] = by_role._asdict()

    telling_files = by_role.bold or by_role.betas or files
    first_path = telling_files[0].as_posix() if telling_files else ""
    if subjects := re.findall(r"sub-([^\W_]+)|(subj\d+)", first_path):
        bids_id, nsd_id = subjects[-1]
        guess["subject"] = bids_id or nsd_id
    if numbers := re.findall(r"ses(?:sion)?[-_]?[a-z]*?(\d{1,6})", first_path, re.IGNORECASE):
        guess["number"] = int(numbers[-1])
    return guess


def _session_files(folder: Path) -> FilesByRole:
    """Sorts a session folder's files. If it lies in a subject's folder, that may hold a shared mask or table."""
    files = sort_files(visible_files(folder, "**/*"))
    if files.betas:
        files = files._replace(bold=())
    if folder.name.casefold().startswith("sub-"):
        return files
    shared = sort_files(visible_files(folder.parent))
    return files._replace(mask=files.mask or shared.mask, trials=files.trials or shared.trials)


def session_folders(root: Path) -> list[FoundSession]:
    """Finds the folders `sub-<id>/ses-<n>` and `sub-<id>_ses-<n>`, up to two levels below `root`."""
    sessions = []
    for folder in sorted({*root.glob("*"), *root.glob("*/*")}, key=natural_key):
        if not folder.is_dir():
            continue
        subject_and_number = identify(folder.relative_to(root.parent))
        if subject_and_number is None:
            continue
        subject, number = subject_and_number
        files = _session_files(folder)
        still_arriving = any(ending(path, _UNFINISHED) for path in folder.rglob("*"))
        nearby = visible_files(folder, "**/*")
        if not folder.name.casefold().startswith("sub-"):
            nearby += visible_files(folder.parent)
        unplaced = tuple(unplaced_files(nearby, set(files.betas)))
        sessions.append(
            FoundSession(subject, number, folder, still_arriving=still_arriving, unplaced=unplaced, **files._asdict())
        )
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
            f"Which betas of {subject_folder.name}: {some(variants, 12)}? Name one.",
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
            yield FoundSession(subject, number, place=betas[0], betas=betas, trials=(table,), mask=masks)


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
            yield FoundSession(folder.name, number, betas[0], betas, shared.trials, shared.mask, unplaced=unplaced)


class DatasetChoice(NamedTuple):
    """What is said about a whole dataset."""

    subjects: Sequence[str] = ()  # none for everybody
    variant: str | None = None  # of NSD's betas
    roi: str = "nsdgeneral"  # NSD's mask
    derivatives: Path | None = None  # fMRIPrep's output, for a BIDS dataset


def is_dataset(folder: Path) -> bool:
    """Says whether a folder is the top of a BIDS dataset or an NSD tree, and so not one session."""
    return is_bids(folder) or (folder / "nsddata_betas").is_dir()


def _sessions_in(root: Path, options: DatasetChoice) -> list[FoundSession]:
    """Finds the sessions in any known layout. Those of a BIDS dataset have no numbers yet."""
    if not root.is_dir():
        raise InputError("missing_folder", f"There is no folder {root}.")
    if (root / "nsddata_betas").is_dir():
        sessions = list(_nsd_sessions(root, options.variant, options.roi, options.subjects))
    else:
        sessions = session_folders(root) or list(_flat_sessions(root))
        if options.derivatives or (is_bids(root) and not any(session.betas for session in sessions)):
            sessions = find_bids(root, options.derivatives)
    if options.subjects:
        sessions = [session for session in sessions if session.subject in options.subjects]
    if not sessions:
        of_subjects = f" of {some(options.subjects)}" if options.subjects else ""
        raise InputError(
            "no_sessions_found",
            f"No session{of_subjects} was found in {root}. Expected are sub-<id>/ses-<n> folders, a BIDS dataset with "
            "fMRIPrep's output, an NSD tree, or a folder a subject with betas_sessionNN files.",
        )
    return sessions


class Dataset:
    """The sessions in a folder, and the tasks and spaces that their time series offer."""

    def __init__(self, root: Path, options: DatasetChoice) -> None:
        self._sessions = _sessions_in(root, options)
        bold = [path for session in self._sessions for path in session.bold]
        events = [path for session in self._sessions if session.bold for path in session.trials]
        self.offer = offer(bold, events) if bold else SeriesOffer([], [])

    def sessions(self, said: SeriesChoice, remembered: SeriesChoice) -> list[FoundSession]:
        """Lists the sessions, without those that have none of the chosen tasks. It asks if a choice is needed."""
        if not self.offer.spaces:
            return self._sessions
        tasks = choose(self.offer, said, remembered).tasks
        kept = []
        for session in self._sessions:
            if not session.bold:
                kept.append(session)
            elif bold := of_tasks(session.bold, tasks):
                kept.append(replace(session, bold=tuple(bold)))
        return numbered(kept)
