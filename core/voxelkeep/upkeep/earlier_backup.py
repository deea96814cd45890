"""The backup that a new one is about to replace. It may have the last good copy of a file, or of later work."""

import shutil
import sqlite3
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from voxelkeep.errors import WouldOverwrite
from voxelkeep.store.inventory import StoredFile
from voxelkeep.store.ownership import has_recorded_name
from voxelkeep.store.places import DATABASE
from voxelkeep.upkeep.archives import ARCHIVE_ERRORS, MISSING, holds_sound_copy, open_archive
from voxelkeep.upkeep.removals import SUBJECT_REMOVED, removal_event, subject_reference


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
