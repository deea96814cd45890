"""Saves a study in one archive. That takes an earlier backup's place only if it is sound, and loses nothing of it."""

import json
import os
import shutil
import sqlite3
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import select, update
from sqlalchemy.exc import OperationalError

from voxelkeep.errors import DamagedDatabase, DamagedStudy, InputError, VoxelkeepError, WouldOverwrite
from voxelkeep.io.files import reading
from voxelkeep.maintenance.cleanup import SUBJECT_REMOVED, removal_event, subject_reference
from voxelkeep.maintenance.verifying import is_sound, loose_files
from voxelkeep.progress import Progress
from voxelkeep.store.database import Store
from voxelkeep.store.files import StudyFiles, make_shared_folder, marker_name, sync_file, sync_folder
from voxelkeep.store.inventory import StoredFile, stored_files, stored_paths
from voxelkeep.store.layout import DATABASE, digest_in_name, file_digest, has_recorded_name, stream_digest
from voxelkeep.store.outputs import (
    Output,
    clear_hidden_drafts,
    drafting,
    move_into_place,
    new_draft_path,
    require_suffix,
    writing_to,
)
from voxelkeep.store.records import OPEN_STATES
from voxelkeep.store.tables import JobRow, SubjectRow
from voxelkeep.text import some

# -- What a backup's archive holds beside the study's files, and how it is read back.


# Lists the files that were lost before the backup was made. Any other gap is damage to the archive.
MISSING = "MISSING-FROM-THIS-BACKUP.json"

# zipfile raises the last for a flipped bit that asks for a password, or for an unknown compression.
ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, UnicodeDecodeError, RuntimeError)


def open_archive(path: Path) -> zipfile.ZipFile:
    """Opens a backup. It refuses a directory that points before the file, which would later look like a bad drive."""
    archive = zipfile.ZipFile(path)
    if any(member.header_offset < 0 for member in archive.infolist()):
        archive.close()
        raise zipfile.BadZipFile("Its list of files is wrong.")
    return archive


def declare_missing(archive: zipfile.ZipFile, files: Sequence[StoredFile]) -> None:
    """Lists in an archive the files that it lacks, if there are any."""
    if files:
        archive.writestr(MISSING, json.dumps([file._asdict() for file in files], indent=2))


def declared_missing(archive: zipfile.ZipFile) -> list[StoredFile]:
    """Reads which files were lost before a backup was made."""
    if MISSING not in archive.namelist():
        return []
    return [StoredFile(**fields) for fields in json.loads(archive.read(MISSING))]


def check_member(archive: zipfile.ZipFile, name: str) -> None:
    """Reads a member to its end, which checks its CRC. A file that has a hash in its name must also match that."""
    with archive.open(name) as stream:
        actual = stream_digest(stream)
    if has_recorded_name(name) and actual != digest_in_name(name):
        raise zipfile.BadZipFile(f"{name} does not match its hash.")


def holds_sound_copy(archive: zipfile.ZipFile, name: str) -> bool:
    """Says whether an archive has this member, and it passes `check_member`."""
    try:
        check_member(archive, name)
    except (KeyError, OSError, *ARCHIVE_ERRORS):
        return False
    return True


@contextmanager
def blaming_the_archive(path: Path) -> Iterator[None]:
    """Turns damage that is found while a backup is unpacked into an `InputError` that names the backup."""
    try:
        yield
    except DamagedStudy as error:
        raise InputError(
            "damaged_backup", f"{path.name} is damaged, so nothing was restored. {error.problem}"
        ) from error
    except ARCHIVE_ERRORS as error:
        raise InputError("damaged_backup", f"{path.name} is damaged, so nothing was restored. {error}") from error


# -- The backup that a new one is about to replace. It may have the last good copy of a file, or of later work.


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
    """Reads the events of an archive's database, through a copy in `scratch`. If it cannot, it gives none."""
    copy = scratch / "earlier.sqlite"
    try:
        with archive.open(DATABASE) as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target)
        return _history(copy)
    except (KeyError, sqlite3.DatabaseError, *ARCHIVE_ERRORS):
        return []


def _why_not_continued(earlier: list[_Event], history: list[_Event]) -> str | None:
    """Gives None if the history has every event of the earlier backup, but for those of subjects removed since."""
    if earlier and earlier[0] != history[0]:
        return "is the backup of another study"

    happened = {event.what for event in history}
    first_events: dict[int | None, _Event] = {}
    for event in earlier:
        first_events.setdefault(event.subject_id, event)
    for lost in set(earlier) - set(history):
        first_time = datetime.fromisoformat(first_events[lost.subject_id].time)
        reference = subject_reference(first_time)
        if removal_event(reference) not in happened:
            return "holds work that the study's database does not"
    return None


def is_superseded(out: Path, by: Path, scratch: Path) -> bool:
    """Says whether `out` is a backup with nothing of the lab's in it that the new archive `by` lacks.

    That stands in for the record, which a restored study lacks, and to which a read-only one cannot add.
    """
    try:
        with open_archive(out) as earlier, open_archive(by) as new:
            gone = set(earlier.namelist()) - {*new.namelist(), MISSING}
            return bool(_archived_history(earlier, scratch)) and all(map(has_recorded_name, gone))
    except (OSError, *ARCHIVE_ERRORS):
        return False


@dataclass(frozen=True)
class EarlierBackup:
    """The open archive of the earlier backup, and whether any subject has been removed since it was made."""

    archive: zipfile.ZipFile
    has_removed_subjects: bool

    def copy_file(self, file: StoredFile, into: zipfile.ZipFile) -> bool:
        """Copies a file into the new archive. Returns False if there is no sound copy that may be kept."""
        if file.kind == "gallery picture" and self.has_removed_subjects:  # It may have been deleted as theirs.
            return False
        if not holds_sound_copy(self.archive, file.path):
            return False
        with self.archive.open(file.path) as source, into.open(file.path, "w", force_zip64=True) as target:
            shutil.copyfileobj(source, target)
        return True


@contextmanager
def earlier_backup(out: Path, database: Path, overwrite: bool) -> Iterator[EarlierBackup | None]:
    """Opens the backup at `out`, if `database` continues it. Any other is refused, unless `overwrite` is set."""
    try:
        archive = open_archive(out)
    except (FileNotFoundError, *ARCHIVE_ERRORS):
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
        has_removed_subjects = any(event.what.startswith(SUBJECT_REMOVED) for event in since)
        yield EarlierBackup(archive, has_removed_subjects)


# -- Saves a study in one archive. That takes an earlier backup's place only if it is sound, and loses nothing of it.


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
        for file, part in progress.each(files):
            part(f"Saving {file.what}")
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
            for name in progress.track(archive.namelist(), "Checking the backup"):
                check_member(archive, name)
    except ARCHIVE_ERRORS as error:
        raise VoxelkeepError(
            "backup_unverified",
            f"The backup did not read back as it was written, so nothing was put at {out}. Check that drive. ({error})",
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
        raise InputError(
            "backup_inside_study", "A backup inside the study would be lost with it. Choose another folder."
        )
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
        saving, checking = progress.split(7, 3)
        for _ in range(_MOST_ATTEMPTS):
            backup = _write_archive(store, snapshot, out, archive, overwrite, saving)
            if not _was_overtaken(store, backup):
                break
        _read_back(archive, out, checking)
        if not is_superseded(out, by=archive, scratch=scratch):
            output.require_free([out])
        digest = file_digest(archive)
        move_into_place(archive, out)
    with suppress(OperationalError, InputError):  # A study whose disk is full must still be saved.
        output.record({out: digest})
    return backup


# -- Unpacks a backup into a new folder. The folder gets its name only once all in it has been checked.


def _unpack(archive: zipfile.ZipFile, files: StudyFiles, progress: Progress) -> None:
    members = [member for member in archive.infolist() if not member.is_dir() and member.filename != MISSING]
    for member in progress.track(members, "Restoring"):
        with files.replacing(member.filename) as temporary, temporary.open("wb") as stream:
            shutil.copyfileobj(archive.open(member), stream)


def _check(store: Store, lost_before: set[str], progress: Progress) -> None:
    """Checks the restored database, and every file that it names but those lost before the backup."""
    store.check()
    with store.read() as db:
        expected = sorted(stored_paths(db) - lost_before)
    for relative in progress.track(expected, "Checking the restored files"):
        store.files.checked(relative)


def _require_free(root: Path) -> None:
    """Refuses a folder whose place the restored study cannot take."""
    if root.exists() and (root.is_file() or any(root.iterdir())):
        raise InputError(
            "folder_not_empty", f"{root} is not empty. Restore into a new folder, so that nothing is overwritten."
        )
    if root == Path.cwd().resolve() or os.path.ismount(root):  # Neither can be exchanged for the finished folder.
        raise InputError(
            "folder_not_replaceable",
            f"{root} is the current folder, or a drive's top folder. Restore into a new folder inside it.",
        )


def restore_backup(archive_path: Path, root: Path, progress: Progress) -> list[str]:
    """Restores a study. Returns what it needs, and had lost before the backup was made."""
    _require_free(root)
    with reading(archive_path):
        archive = open_archive(archive_path)
    with archive, blaming_the_archive(archive_path):
        if DATABASE not in archive.namelist():
            raise InputError("not_a_backup", f"{archive_path.name} is not a backup of a study.")
        missing = declared_missing(archive)

        with writing_to(root.parent), drafting(new_draft_path(root.parent)) as draft:
            clear_hidden_drafts(root.parent)
            unpacked = draft / "study"
            make_shared_folder(unpacked)
            unpacking, checking = progress.split(7, 3)
            _unpack(archive, StudyFiles(unpacked), unpacking)

            store = Store.open(unpacked)
            _check(store, {file.path for file in missing}, checking)
            inbox = store.settings().inbox
            if store.holds(inbox):
                store.files.make_folder(inbox)

            if root.exists():
                root.rmdir()
            unpacked.rename(root)
    sync_folder(root.parent)
    return [file.what for file in missing if file.is_needed]
