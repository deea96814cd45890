"""Deletes a study's files. Each function states the evidence that allows it. Other modules delete only their drafts."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from voxelkeep.errors import InputError
from voxelkeep.store.files import StudyFiles, may_write
from voxelkeep.store.layout import (
    CACHE,
    REPORTS,
    cached_target_name,
    cached_targets_folder,
    file_digest,
    has_recorded_name,
    is_own,
    is_own_folder,
)


def _lies_in_the_study(files: StudyFiles, relative: str) -> bool:
    """Says whether a path is really in the study. A link may lead out, and so may a path in someone else's study."""
    path = files.root / relative
    return ".." not in Path(relative).parts and path.parent.resolve().is_relative_to(files.root.resolve())


def _own_folders(files: StudyFiles, top: str) -> Iterator[tuple[str, list[str]]]:
    """Walks the folders in which Voxelkeep writes, outermost first, and yields each with the names of its files."""
    if (files.root / top).is_symlink():
        return
    for parent, subfolders, names in os.walk(files.root / top):
        folder = Path(parent).relative_to(files.root)
        subfolders[:] = [name for name in subfolders if is_own_folder((folder / name).as_posix())]
        yield folder.as_posix(), names


def files_in_own_folders(files: StudyFiles, top: str = ".") -> list[str]:
    """Lists the files that could be Voxelkeep's, going by where they lie."""
    return [Path(folder, name).as_posix() for folder, names in _own_folders(files, top) for name in names]


def require_deletable(folder: Path) -> None:
    """Refuses a folder in which this user may not delete. Call it before work that could then not be finished."""
    if not may_write(folder):
        raise InputError(
            "permission_denied",
            f"You do not have permission to delete files in {folder}. Ask the folder's owner to delete them, and try "
            "again.",
        )


def _remove_if_empty(files: StudyFiles, folder: Path) -> None:
    """Removes a folder and then its parents, for as long as they are empty or missing."""
    with suppress(OSError):
        for level in (folder, *folder.parents):
            with suppress(FileNotFoundError):
                (files.root / level).rmdir()


def _delete(files: StudyFiles, relative: str, keep_folder: bool = False) -> None:
    """Deletes a file in the study, whoever wrote it. Unless `keep_folder` is set, emptied folders go too."""
    if _lies_in_the_study(files, relative):
        (files.root / relative).unlink(missing_ok=True)
        if not keep_folder:
            _remove_if_empty(files, Path(relative).parent)


def delete_if_own(files: StudyFiles, relative: str, keep_folder: bool = False) -> None:
    """Deletes a file if its name and content show that Voxelkeep wrote it.

    Its folder goes too if that leaves it empty. Pass `keep_folder` where another process may be about to write there.
    """
    if os.path.lexists(files.root / relative):
        if is_own(files.root, relative):
            _delete(files, relative, keep_folder)
    elif not keep_folder and _lies_in_the_study(files, relative):
        # A process may have been killed between deleting the file and its folder, whose name can identify someone.
        _remove_if_empty(files, Path(relative).parent)


def delete_recorded(files: StudyFiles, relative: str) -> None:
    """Deletes a file that a row or a marker shows to be Voxelkeep's, even if its content is damaged."""
    if has_recorded_name(relative) and not (files.root / relative).is_dir():
        _delete(files, relative)


def delete_output(files: StudyFiles, relative: str, digest: str | None) -> None:
    """Deletes a recorded output in `reports/`, unless it has changed since it had this `digest`."""
    path = files.root / relative
    is_changed = digest is not None and path.is_file() and file_digest(path) != digest
    if relative.startswith(f"{REPORTS}/") and not path.is_dir() and not is_changed:
        _delete(files, relative)


def delete_own_under(files: StudyFiles, top: str) -> None:
    """Deletes all that Voxelkeep wrote under a folder, and leaves the rest."""
    for relative in files_in_own_folders(files, top):
        delete_if_own(files, relative)
    if top.startswith(f"{CACHE}/") and _lies_in_the_study(files, top):  # Finished training leaves empty folders.
        for folder, _ in list(_own_folders(files, top)):
            _remove_if_empty(files, Path(folder))


def delete_cached_targets(identities: Iterable[str]) -> None:
    """Deletes some images' targets from this user's cache, for every set of CLIP weights."""
    folders = list(cached_targets_folder().glob("*/*"))
    for identity in identities:
        for folder in folders:
            (folder / cached_target_name(identity)).unlink(missing_ok=True)


def delete_from_inbox(files: StudyFiles, relative: str) -> None:
    """Deletes a file or folder in the inbox, with all that it holds.

    This is the only function that deletes the lab's own files. It is for a participant who is being erased.
    """
    path = files.root / relative
    if not _lies_in_the_study(files, relative):
        return
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
