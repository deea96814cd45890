"""Saves a study as one archive, and restores it.

A new backup replaces an earlier one only after it has been read back, and only if nothing of the earlier one is lost.
"""

import json
import os
import shutil
import sqlite3
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import select, update
from sqlalchemy.exc import OperationalError

from voxelkeep.errors import DamagedDatabase, DamagedStudy, InputError, VoxelkeepError, WouldOverwrite
from voxelkeep.io.files import reading
from voxelkeep.maintenance.cleanup import SUBJECT_REMOVED, removal_event, subject_reference
from voxelkeep.maintenance.verifying import is_sound, loose_files
from voxelkeep.processes import computed_ahead
from voxelkeep.progress import Progress
from voxelkeep.store import outputs
from voxelkeep.store.database import Store
from voxelkeep.store.files import StudyFiles, make_shared_folder, marker_name, sync_file, sync_folder
from voxelkeep.store.inventory import StoredFile, stored_files, stored_paths
from voxelkeep.store.layout import DATABASE, digest_in_name, file_digest, has_recorded_name, stream_digest
from voxelkeep.store.outputs import Output, clear_hidden_drafts, drafting, new_draft_path, writing_to
from voxelkeep.store.records import OPEN_STATES
from voxelkeep.store.tables import JobRow, SubjectRow
from voxelkeep.text import some

# Lists the files that were lost before the backup was made. Any other gap is damage to the archive.
_MISSING_LIST = "MISSING-FROM-THIS-BACKUP.json"
# zipfile raises the last for a flipped bit that asks for a password, or for an unknown compression.
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, UnicodeDecodeError, RuntimeError)
_MAX_ATTEMPTS = 3
_MAX_NAMED = 20
_COPIED_AT_ONCE = 2**22  # bytes
_CHECKED_SHARES = 16


def _open_archive(path: Path) -> zipfile.ZipFile:
    """Opens a backup. It refuses a negative offset in the zip directory, which would later look like a drive fault."""
    archive = zipfile.ZipFile(path)
    if any(member.header_offset < 0 for member in archive.infolist()):
        archive.close()
        raise zipfile.BadZipFile("The archive's file list is corrupt.")
    return archive


def _check_member(archive: zipfile.ZipFile, name: str) -> None:
    """Reads a member to its end, which checks its CRC. A file that has a hash in its name must also match that."""
    with archive.open(name) as stream:
        actual = stream_digest(stream)
    if has_recorded_name(name) and actual != digest_in_name(name):
        raise zipfile.BadZipFile(f"{name} does not match its hash.")


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    """Turns damage that is found while a backup is unpacked into an `InputError` that names the backup."""
    try:
        yield
    except (DamagedStudy, *_ARCHIVE_ERRORS) as error:
        problem = error.problem if isinstance(error, DamagedStudy) else error
        raise InputError("damaged_backup", f"{path.name} is damaged, so nothing was restored. {problem}") from error


# The earlier backup. It may hold the last good copy of a file, or work that the study's database lacks.


class _Event(NamedTuple):
    id: int
    time: str
    subject_id: int | None
    what: str


def _history(database: Path) -> list[_Event]:
    """Reads the events of a database, oldest first."""
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("PRAGMA trusted_schema=OFF")
        rows = connection.execute("SELECT id, time, subject_id, what FROM event ORDER BY id")
        return [_Event(*row) for row in rows]


def _archived_history(archive: zipfile.ZipFile, scratch: Path) -> list[_Event]:
    """Reads the events of an archive's database, through a copy in `scratch`. An unreadable one has none."""
    copy = scratch / "earlier.sqlite"
    try:
        with archive.open(DATABASE) as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target)
        return _history(copy)
    except (KeyError, sqlite3.DatabaseError, *_ARCHIVE_ERRORS):
        return []


def _why_not_continued(earlier: list[_Event], history: list[_Event]) -> str | None:
    """Says why `history` does not continue the `earlier` one, or None if it lacks only erased subjects' events."""
    if earlier and earlier[0] != history[0]:
        return "is the backup of another study"

    happened = {event.what for event in history}
    first_events: dict[int | None, _Event] = {}
    for event in earlier:
        first_events.setdefault(event.subject_id, event)
    for lost in set(earlier) - set(history):
        first_time = datetime.fromisoformat(first_events[lost.subject_id].time)
        if removal_event(subject_reference(first_time)) not in happened:
            return "contains work that is not in the study's database"
    return None


def _is_superseded(out: Path, by: Path, scratch: Path) -> bool:
    """Says whether `out` is a backup that holds none of the lab's files that the new archive `by` lacks.

    This stands in for the record of outputs, which a restored study lacks, and to which a read-only study cannot add.
    """
    try:
        with _open_archive(out) as earlier, _open_archive(by) as new:
            gone = set(earlier.namelist()) - {*new.namelist(), _MISSING_LIST}
            return bool(_archived_history(earlier, scratch)) and all(map(has_recorded_name, gone))
    except (FileNotFoundError, *_ARCHIVE_ERRORS):
        return False


@dataclass(frozen=True)
class _EarlierBackup:
    """The open archive of the earlier backup, and whether any subject has been removed since it was made."""

    archive: zipfile.ZipFile
    has_removed_subjects: bool

    def copy_file(self, file: StoredFile, into: zipfile.ZipFile) -> bool:
        """Copies a file into the new archive. Returns False if there is no sound copy that may be kept."""
        if file.kind == "gallery picture" and self.has_removed_subjects:  # It may have been an erased subject's.
            return False
        try:
            _check_member(self.archive, file.path)
        except (KeyError, OSError, *_ARCHIVE_ERRORS):
            return False
        with self.archive.open(file.path) as source, into.open(file.path, "w", force_zip64=True) as target:
            shutil.copyfileobj(source, target)
        return True


@contextmanager
def _earlier_backup(out: Path, database: Path, overwrite: bool) -> Iterator[_EarlierBackup | None]:
    """Opens the backup at `out`, if `database` continues it. Any other is refused, unless `overwrite` is set."""
    try:
        archive = _open_archive(out)
    except (FileNotFoundError, *_ARCHIVE_ERRORS):
        archive = None
    if archive is None:
        yield None
        return
    with archive:
        earlier = _archived_history(archive, database.parent)
        history = _history(database)
        if why := _why_not_continued(earlier, history):
            if not overwrite:
                raise WouldOverwrite([out], why)
            yield None
            return
        since = set(history) - set(earlier)
        yield _EarlierBackup(archive, any(event.what.startswith(SUBJECT_REMOVED) for event in since))


# Saving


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
            lines.append(
                f"The backup lacks these files, which are lost or damaged in the study: {some(needed, _MAX_NAMED)}."
            )
        if unneeded:
            lines.append(f"Lost or damaged, but no longer needed: {some(unneeded, _MAX_NAMED)}.")
        if rescued:
            lines.append(f"Lost or damaged in the study, but saved from the earlier backup: {some(rescued)}.")
        if needed or rescued:
            lines.append("Verify the study to see how to repair it, and keep your earlier backups until then.")
        return "\n".join(lines)


def _take_snapshot(store: Store, database: Path) -> list[StoredFile]:
    """Copies the database, and lists its files. Files never change, so together they are the study at one moment."""
    store.snapshot(database)
    with Store(database.parent).write() as db:  # This also checks the copy.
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


def _add_file(archive: zipfile.ZipFile, path: Path, name: str) -> None:
    """Stores a file, in far larger pieces than `ZipFile.write` does."""
    member = zipfile.ZipInfo.from_file(path, name, strict_timestamps=False)
    with path.open("rb") as source, archive.open(member, "w") as target:
        shutil.copyfileobj(source, target, _COPIED_AT_ONCE)


def _write_archive(store: Store, database: Path, out: Path, draft: Path, overwrite: bool, progress: Progress) -> Backup:
    """Saves every sound file. A lost or damaged file is taken from the earlier backup at `out`, if it is there."""
    files = _take_snapshot(store, database)
    backup = Backup(out, missing=[], rescued=[])
    with (
        _earlier_backup(out, database, overwrite) as earlier,
        zipfile.ZipFile(draft, "w", strict_timestamps=False) as archive,
    ):
        archive.write(database, DATABASE, zipfile.ZIP_DEFLATED)
        soundness = computed_ahead(partial(_is_sound, store), files)
        for (file, part), file_is_sound in zip(progress.each(files), soundness, strict=True):
            part(f"Saving {file.what}")
            if file_is_sound:
                _add_file(archive, store.root / file.path, file.path)
            elif earlier and earlier.copy_file(file, into=archive):
                backup.rescued.append(file)
            else:
                backup.missing.append(file)
        if backup.missing:
            archive.writestr(_MISSING_LIST, json.dumps([file._asdict() for file in backup.missing], indent=2))
    return backup


def _read_back(draft: Path, out: Path, progress: Progress) -> None:
    """Checks every member of the new archive, before it takes the place of `out`."""

    def check(names: list[str]) -> None:
        with zipfile.ZipFile(draft) as archive:  # Threads cannot share an open archive.
            for name in names:
                _check_member(archive, name)

    sync_file(draft)
    try:
        with zipfile.ZipFile(draft) as archive:
            names = archive.namelist()
        shares = [names[start::_CHECKED_SHARES] for start in range(_CHECKED_SHARES)]
        for _ in progress.track(computed_ahead(check, shares), "Checking the backup", len(shares)):
            pass
    except _ARCHIVE_ERRORS as error:
        raise VoxelkeepError(
            "backup_unverified",
            f"The backup failed its check after writing, so nothing was saved at {out}. Check that drive. ({error})",
        ) from error


def _lost_a_race(store: Store, backup: Backup) -> bool:
    """Says whether a file is absent only because another command deleted it, with its row, after the snapshot."""
    with store.read() as db:
        named = stored_paths(db)
    absent = backup.missing + backup.rescued
    return any(has_recorded_name(file.path) and file.path not in named for file in absent)


@contextmanager
def _marked_draft(store: Store, parent: Path, mode: int = 0o777) -> Iterator[Path]:
    """Yields a draft folder with a marker, so that after a kill the study's next command deletes this copy."""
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
    outputs.require_suffix(out, ".zip")
    if out.resolve().is_relative_to(store.root):
        raise InputError(
            "backup_inside_study", "A backup inside the study would be lost with it. Choose another folder."
        )
    try:
        store.check()
    except DamagedDatabase as error:
        raise DamagedDatabase(f"No backup was made, and earlier backups are unchanged. {error.problem}") from error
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
        saving, checking = progress.split(7, 3)
        for _ in range(_MAX_ATTEMPTS):
            backup = _write_archive(store, snapshot, out, archive, overwrite, saving)
            if not _lost_a_race(store, backup):
                break
        _read_back(archive, out, checking)
        if not _is_superseded(out, by=archive, scratch=scratch):
            output.require_free([out])
        digest = file_digest(archive)
        outputs.move_into_place(archive, out)
    with suppress(OperationalError, InputError):  # A study whose disk is full must still be saved.
        output.record({out: digest})
    return backup


# Restoring


def _unpack(archive: zipfile.ZipFile, files: StudyFiles, progress: Progress) -> None:
    members = [member for member in archive.infolist() if not member.is_dir() and member.filename != _MISSING_LIST]
    for member in progress.track(members, "Restoring"):
        with files.replacing(member.filename) as temporary, temporary.open("wb") as stream:
            shutil.copyfileobj(archive.open(member), stream)


def _check_restored(store: Store, lost_before: set[str], progress: Progress) -> None:
    """Checks the restored database, and every file that it lists except those lost before the backup."""
    store.check()
    with store.read() as db:
        expected = sorted(stored_paths(db) - lost_before)
    for relative in progress.track(expected, "Checking the restored files"):
        store.files.checked(relative)


def _require_free(root: Path) -> None:
    """Refuses a folder that the restored study cannot replace."""
    if root.exists() and (root.is_file() or any(root.iterdir())):
        raise InputError(
            "folder_not_empty", f"{root} is not empty. Restore into a new folder, so that nothing is overwritten."
        )
    if root == Path.cwd().resolve() or os.path.ismount(root):  # Neither can be exchanged for the finished folder.
        raise InputError(
            "folder_not_replaceable",
            f"{root} is the current folder, or the root of a drive. Restore into a new folder inside it.",
        )


def restore_backup(archive_path: Path, root: Path, progress: Progress) -> list[str]:
    """Restores a study into `root`, which appears only once everything has been checked.

    Returns descriptions of the files that the study needs, but had already lost when the backup was made.
    """
    _require_free(root)
    with reading(archive_path):
        archive = _open_archive(archive_path)
    with archive, _reporting_damage(archive_path):
        if DATABASE not in archive.namelist():
            raise InputError("not_a_backup", f"{archive_path.name} is not a backup of a study.")
        declared = json.loads(archive.read(_MISSING_LIST)) if _MISSING_LIST in archive.namelist() else []
        missing = [StoredFile(**fields) for fields in declared]

        with writing_to(root.parent), drafting(new_draft_path(root.parent)) as draft:
            clear_hidden_drafts(root.parent)
            unpacked = draft / "study"
            make_shared_folder(unpacked)
            unpacking, checking = progress.split(7, 3)
            _unpack(archive, StudyFiles(unpacked), unpacking)

            store = Store.open(unpacked)
            _check_restored(store, {file.path for file in missing}, checking)
            inbox = store.settings().inbox
            if store.holds(inbox):
                store.files.make_folder(inbox)

            if root.exists():
                root.rmdir()
            unpacked.rename(root)
    sync_folder(root.parent)
    return [file.what for file in missing if file.is_needed]
