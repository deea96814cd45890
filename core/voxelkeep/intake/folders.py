"""Finds sessions in folders: an inbox, a folder of sessions, or an NSD tree."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from voxelkeep.errors import InputError
from voxelkeep.intake.betas.assemble import READERS, ending
from voxelkeep.intake.files import natural_key, some

_TABLES = (".tsv", ".csv", ".xlsx")
_GLMSINGLE_BEST_FIRST = ("TYPED", "TYPEC", "TYPEB", "TYPEA")
_NOT_BETAS = re.compile(r"^(designinfo|runwisefir|meanbeta|r2|spm\.mat|resms|rpv|valid_)", re.IGNORECASE)
_MASK = re.compile(r"(^|[._-])(brain)?(mask|roi|atlas)([._-]|$)|nsdgeneral\.", re.IGNORECASE)
_UNFINISHED = (".part", ".partial", ".tmp", ".crdownload", ".filepart")


@dataclass(frozen=True)
class FoundSession:
    subject: str
    number: int
    place: Path
    betas: tuple[Path, ...]
    trials: tuple[Path, ...]
    mask: tuple[Path, ...] = ()
    confounds: tuple[Path, ...] = ()
    still_arriving: bool = False

    def files(self) -> dict[str, Any]:
        """As `Handover` takes them."""
        names = ("subject", "number", "betas", "trials", "mask", "confounds")
        return {name: getattr(self, name) for name in names}


def _files(folder: Path, pattern: str = "*") -> list[Path]:
    visible = (path for path in folder.glob(pattern) if not path.name.startswith((".", "~$")))
    return sorted((path for path in visible if path.is_file()), key=natural_key)


def _is_mask(path: Path) -> bool:
    return bool(ending(path, READERS) and _MASK.search(path.name) and "beta" not in path.name.casefold())


def _betas(files: Sequence[Path]) -> list[Path]:
    betas = [path for path in files if ending(path, READERS) and not _NOT_BETAS.match(path.name) and not _is_mask(path)]
    for model in _GLMSINGLE_BEST_FIRST:
        if fits := [path for path in betas if path.name.upper().startswith(model)]:
            return fits
    return [path for path in betas if "beta" in path.name.casefold()] or betas


def betas_in(folder: Path) -> list[Path]:
    return _betas(_files(folder))


def _tables(files: Sequence[Path]) -> list[Path]:
    files = [path for path in files if not re.search("confounds|readme|notes|_scans", path.name.casefold())]
    tables = [path for path in files if ending(path, _TABLES)] or [p for p in files if ending(p, (".txt",))]
    return [path for path in tables if "_events." in path.name] or tables


def sort_files(files: Sequence[Path]) -> dict[str, tuple[Path, ...]]:
    """Tells betas, trial tables, masks and confounds apart by their names."""
    files = sorted(files, key=natural_key)
    return {
        "betas": tuple(_betas(files)),
        "trials": tuple(_tables(files)),
        "mask": tuple(filter(_is_mask, files)),
        "confounds": tuple(p for p in files if "confounds" in p.name.casefold() and ending(p, _TABLES)),
    }


def identify(folder: Path) -> tuple[str, int] | None:
    """The subject and session of `sub-<id>/ses-<n>` or `sub-<id>_ses-<n>`."""
    match = re.search(r"(?:^|/)sub-([^/]+?)[/_]ses-[a-z]*(\d+)$", folder.as_posix(), re.IGNORECASE)
    return (match[1], int(match[2])) if match else None


def guess_handover(paths: Sequence[Path]) -> dict[str, Any]:
    files = [file for path in paths for file in (_files(path, "**/*") if path.is_dir() else [path])]
    guess: dict[str, Any] = dict(sort_files(files))
    first = next(iter(guess["betas"] or files), Path()).as_posix()
    if subjects := re.findall(r"sub-([^\W_]+)|(subj\d+)", first):
        guess["subject"] = "".join(subjects[-1])
    if numbers := re.findall(r"ses(?:sion)?[-_]?[a-z]*?(\d{1,6})", first, re.IGNORECASE):
        guess["number"] = int(numbers[-1])
    return guess


def session_folders(root: Path) -> list[FoundSession]:
    found = []
    for folder in sorted({*root.glob("*"), *root.glob("*/*")}, key=natural_key):
        if folder.is_dir() and (who := identify(folder.relative_to(root.parent))):
            files = sort_files(_files(folder, "**/*"))
            if not folder.name.casefold().startswith("sub-"):  # A subject's folder may hold what is shared.
                shared = sort_files(_files(folder.parent))
                files |= {role: files[role] or shared[role] for role in ("mask", "trials")}
            arriving = any(ending(path, _UNFINISHED) for path in folder.rglob("*"))
            found.append(FoundSession(who[0], who[1], folder, **files, still_arriving=arriving))
    return found


def _numbered_files(folder: Path) -> dict[int, tuple[Path, ...]]:
    """NSD's betas_sessionNN. It ships volumes twice, as NIfTI and as HDF5; only the first has an affine."""
    by_number = defaultdict(list)
    for path in _files(folder):
        if (match := re.match(r"(?:[lr]h\.)?betas_session(\d+)\.", path.name)) and ending(path, READERS):
            by_number[int(match[1])].append(path)
    return {n: tuple([p for p in paths if ".nii" in p.name] or paths) for n, paths in sorted(by_number.items())}


def _nsd_sessions(root: Path, variant: str | None, roi: str, subjects: Sequence[str]) -> Iterator[FoundSession]:
    for subject in sorted((root / "nsddata_betas" / "ppdata").glob("subj*")):
        if subjects and subject.name not in subjects:
            continue
        variants = {f"{f.parent.name}/{f.name}": f for f in sorted(subject.glob("*/*")) if _numbered_files(f)}
        chosen = [folder for name, folder in variants.items() if variant in (None, name, *name.split("/"))]
        if len(chosen) != 1:
            raise InputError(f"Which betas of {subject.name}: {some(variants, 12)}? Name one with --variant.")
        space, nsddata = chosen[0].parent.name, root / "nsddata"
        if space.startswith("func"):
            masks: tuple[Path, ...] = (nsddata / "ppdata" / subject.name / space / "roi" / f"{roi}.nii.gz",)
        else:
            labels = nsddata / "freesurfer" / ("fsaverage" if space == "fsaverage" else subject.name) / "label"
            masks = (labels / f"lh.{roi}.mgz", labels / f"rh.{roi}.mgz")
        table = nsddata / "ppdata" / subject.name / "behav" / "responses.tsv"
        for number, betas in _numbered_files(chosen[0]).items():
            yield FoundSession(subject.name, number, betas[0], betas, (table,), masks)


def _flat_sessions(root: Path) -> Iterator[FoundSession]:
    """A folder a subject, with betas_sessionNN files and one table."""
    for folder in (root, *sorted(path for path in root.iterdir() if path.is_dir())):
        if numbered := _numbered_files(folder):
            shared = sort_files(_files(folder))
            for number, betas in numbered.items():
                yield FoundSession(folder.name, number, betas[0], betas, shared["trials"], shared["mask"])


def find_dataset(
    root: Path, subjects: Sequence[str] = (), variant: str | None = None, roi: str = "nsdgeneral"
) -> list[FoundSession]:
    if not root.is_dir():
        raise InputError(f"There is no folder {root}.")
    if (root / "nsddata_betas").is_dir():
        found = list(_nsd_sessions(root, variant, roi, subjects))
    else:
        found = session_folders(root) or list(_flat_sessions(root))
    found = [session for session in found if not subjects or session.subject in subjects]
    if not found:
        raise InputError(
            f"No session{f' of {some(subjects)}' if subjects else ''} was found in {root}. Expected are "
            "sub-<id>/ses-<n> folders, an NSD tree, or a folder a subject with betas_sessionNN files."
        )
    return found
