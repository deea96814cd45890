"""Unpacks a backup into a new folder. The folder gets its name only once all in it has been checked."""

import os
import shutil
import zipfile
from pathlib import Path

from voxelkeep.errors import InputError
from voxelkeep.intake.files import reading
from voxelkeep.progress import Progress
from voxelkeep.store.database import Store
from voxelkeep.store.drafts import clear_hidden_drafts, drafting, new_draft_path
from voxelkeep.store.files import StudyFiles, make_shared_folder, sync_folder
from voxelkeep.store.inventory import stored_paths
from voxelkeep.store.outputs import writing_to
from voxelkeep.store.places import DATABASE
from voxelkeep.upkeep.archives import MISSING, blaming_the_archive, declared_missing, open_archive


def _unpack(archive: zipfile.ZipFile, files: StudyFiles, progress: Progress) -> None:
    members = [member for member in archive.infolist() if not member.is_dir() and member.filename != MISSING]
    for index, member in enumerate(members):
        progress("Restoring", index / len(members))
        with files.replacing(member.filename) as temporary, temporary.open("wb") as stream:
            shutil.copyfileobj(archive.open(member), stream)


def _check(store: Store, lost_before: set[str], progress: Progress) -> None:
    """Checks the restored database, and every file that it names but those lost before the backup."""
    store.check()
    with store.read() as db:
        expected = sorted(stored_paths(db) - lost_before)
    for index, relative in enumerate(expected):
        progress("Checking the restored files", index / len(expected))
        store.files.checked(relative)


def _require_free(root: Path) -> None:
    """Refuses a folder whose place the restored study cannot take."""
    if root.exists() and (root.is_file() or any(root.iterdir())):
        raise InputError(f"{root} is not empty. Restore into a new folder, so that nothing is overwritten.")
    if root == Path.cwd().resolve() or os.path.ismount(root):  # Neither can be exchanged for the finished folder.
        raise InputError(f"{root} is the current folder, or a drive's top folder. Restore into a new folder inside it.")


def restore_backup(archive_path: Path, root: Path, progress: Progress) -> list[str]:
    """Restores a study. Returns what it needs, and had lost before the backup was made."""
    _require_free(root)
    with reading(archive_path):
        archive = open_archive(archive_path)
    with archive, blaming_the_archive(archive_path):
        if DATABASE not in archive.namelist():
            raise InputError(f"{archive_path.name} is not a backup of a study.")
        missing = declared_missing(archive)

        with writing_to(root.parent), drafting(new_draft_path(root.parent)) as draft:
            clear_hidden_drafts(root.parent)
            unpacked = draft / "study"
            make_shared_folder(unpacked)
            _unpack(archive, StudyFiles(unpacked), progress.part(0, 0.7))

            store = Store.open(unpacked)
            _check(store, {file.path for file in missing}, progress.part(0.7, 1))
            inbox = store.settings().inbox
            if store.holds(inbox):
                store.files.make_folder(inbox)

            if root.exists():
                root.rmdir()
            unpacked.rename(root)
    sync_folder(root.parent)
    return [file.what for file in missing if file.is_needed]
