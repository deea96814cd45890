"""Saves a study in one archive. That takes an earlier backup's place only if it is sound, and loses nothing of it."""

import os
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select, update
from sqlalchemy.exc import OperationalError

from voxelkeep.errors import DamagedDatabase, DamagedStudy, InputError, VoxelkeepError
from voxelkeep.intake.files import some
from voxelkeep.progress import Progress
from voxelkeep.states import OPEN_STATES
from voxelkeep.store.database import Store
from voxelkeep.store.digests import file_digest
from voxelkeep.store.drafts import clear_hidden_drafts, drafting, new_draft_path
from voxelkeep.store.files import sync_file
from voxelkeep.store.inventory import StoredFile, stored_files, stored_paths
from voxelkeep.store.markers import marker_name
from voxelkeep.store.outputs import Output, move_into_place, require_suffix, writing_to
from voxelkeep.store.ownership import has_recorded_name
from voxelkeep.store.places import DATABASE
from voxelkeep.store.tables import JobRow, SubjectRow
from voxelkeep.upkeep.archives import ARCHIVE_ERRORS, check_member, declare_missing
from voxelkeep.upkeep.earlier_backup import earlier_backup, is_superseded
from voxelkeep.upkeep.loose_files import is_sound, loose_files

_MOST_ATTEMPTS = 3
_MOST_NAMED = 20


@dataclass(frozen=True)
class Backup:
    """What was saved. `missing` and `rescued` are the files that are lost or damaged in the study."""

    path: Path
    missing: list[StoredFile]
    rescued: list[StoredFile]  # from the backup that this one replaced

    @property
    def is_whole(self) -> bool:
        """Whether it has all that the study needs."""
        return not any(file.is_needed for file in self.missing)

    @property
    def summary(self) -> str:
        needed = [file.what for file in self.missing if file.is_needed]
        unneeded = [file.what for file in self.missing if not file.is_needed]
        rescued = [file.what for file in self.rescued]

        lines = [f"Wrote {self.path}" if self.is_whole else f"Wrote {self.path}, but it is NOT COMPLETE."]
        if needed:
            lines.append(f"It lacks what is lost or damaged in the study: {some(needed, _MOST_NAMED)}.")
        if unneeded:
            lines.append(f"Lost or damaged, but no longer needed: {some(unneeded, _MOST_NAMED)}.")
        if rescued:
            lines.append(f"Lost or damaged in the study, but saved from the earlier backup: {some(rescued)}.")
        if needed or rescued:
            lines.append("Verify the study, which says how to mend it, and keep your earlier backups until then.")
        return "\n".join(lines)


def _take_snapshot(store: Store, database: Path) -> list[StoredFile]:
    """Copies the database, and lists its files. Files never change, so together they are the study at one moment."""
    store.snapshot(database)
    with Store(database.parent).write() as db:  # Which checks the copy.
        db.execute(update(JobRow).where(JobRow.state.in_(OPEN_STATES)).values(state="cancelled", worker=None))
        return stored_files(db) + loose_files(db, store)


def _is_sound(store: Store, file: StoredFile) -> bool:
    """Checks one of Voxelkeep's files against its hash, and one of the lab's by reading it."""
    if file.kind in ("loose", "gallery picture"):
        return is_sound(store, file)
    try:
        store.files.checked(file.path)
    except (DamagedStudy, OSError):
        return False
    return True


def _write_archive(store: Store, database: Path, out: Path, draft: Path, overwrite: bool, progress: Progress) -> Backup:
    """Saves all that is sound. What is not comes from the earlier backup at `out`, if that has it."""
    files = _take_snapshot(store, database)
    backup = Backup(out, missing=[], rescued=[])
    with (
        earlier_backup(out, database, overwrite) as earlier,
        zipfile.ZipFile(draft, "w", strict_timestamps=False) as archive,
    ):
        archive.write(database, DATABASE, zipfile.ZIP_DEFLATED)
        for index, file in enumerate(files):
            progress(f"Saving {file.what}", index / len(files))
            if _is_sound(store, file):
                archive.write(store.root / file.path, file.path)
            elif earlier and earlier.copy_file(file, into=archive):
                backup.rescued.append(file)
            else:
                backup.missing.append(file)
        declare_missing(archive, backup.missing)
    return backup


def _read_back(draft: Path, out: Path, progress: Progress) -> None:
    """Checks every member of the new archive, before it takes the place of `out`."""
    sync_file(draft)
    try:
        with zipfile.ZipFile(draft) as archive:
            names = archive.namelist()
            for index, name in enumerate(names):
                progress("Checking the backup", index / len(names))
                check_member(archive, name)
    except ARCHIVE_ERRORS as error:
        raise VoxelkeepError(
            f"The backup did not read back as it was written, so nothing was put at {out}. Check that drive. ({error})"
        ) from error


def _was_overtaken(store: Store, backup: Backup) -> bool:
    """Says whether a file is absent only because somebody deleted it, rows and all, after the snapshot."""
    with store.read() as db:
        named = stored_paths(db)
    absent = backup.missing + backup.rescued
    return any(has_recorded_name(file.path) and file.path not in named for file in absent)


@contextmanager
def _marked_draft(store: Store, parent: Path, mode: int = 0o777) -> Iterator[Path]:
    """Gives a draft that the study knows of, so that after a kill its next command deletes this copy of its data."""
    draft = new_draft_path(parent)
    # A study that is read-only, or whose disk is full, must still be saved.
    with suppress(OSError), store.files.replacing(marker_name("draft", draft.name)) as temporary:
        temporary.write_bytes(os.fsencode(draft))
    try:
        with drafting(draft, mode):
            yield draft
    finally:
        with suppress(OSError):
            store.files.markers.drop("draft", draft.name)


def write_backup(store: Store, out: Path, overwrite: bool, progress: Progress) -> Backup:
    """Saves the study as the archive `out`. It refuses if the database is damaged."""
    require_suffix(out, ".zip")
    if out.resolve().is_relative_to(store.root):
        raise InputError("A backup inside the study would be lost with it. Choose another folder.")
    try:
        store.check()
    except DamagedDatabase as error:
        raise DamagedDatabase(f"No backup was made, and earlier ones are as they were. {error.problem}") from error
    with store.read() as db:
        output = Output(store, "backup", set(db.scalars(select(SubjectRow.participant))), overwrite)
    if not zipfile.is_zipfile(out):
        output.require_free([out])

    # The database is copied to this computer first, since a drive for backups may lack the locks that SQLite needs.
    with (
        _marked_draft(store, Path(tempfile.gettempdir()), mode=0o700) as scratch,
        writing_to(out),
        _marked_draft(store, out.parent) as draft,
    ):
        clear_hidden_drafts(out.parent)
        snapshot = scratch / DATABASE
        archive = draft / out.name
        for _ in range(_MOST_ATTEMPTS):
            backup = _write_archive(store, snapshot, out, archive, overwrite, progress.part(0, 0.7))
            if not _was_overtaken(store, backup):
                break
        _read_back(archive, out, progress.part(0.7, 1))
        if not is_superseded(out, by=archive, scratch=scratch):
            output.require_free([out])
        digest = file_digest(archive)
        move_into_place(archive, out)
    with suppress(OperationalError, InputError):  # A study whose disk is full must still be saved.
        output.record({out: digest})
    return backup
