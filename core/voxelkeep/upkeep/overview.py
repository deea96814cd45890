"""The study's record of changes, and its use of the disk."""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import select

from voxelkeep.store.database import Db
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.inventory import files_under, stored_files
from voxelkeep.store.places import CACHE, DATABASE
from voxelkeep.store.tables import SET_ASIDE, EventRow, SubjectRow
from voxelkeep.wording import local_time


class Event(NamedTuple):
    """One line of the study's history, in local time."""

    time: datetime
    user: str
    subject: str | None
    what: str


def history(db: Db) -> list[Event]:
    """Lists all that has been done to the study, oldest first."""
    query = select(EventRow.time, EventRow.user, SubjectRow.name, EventRow.what).outerjoin(SubjectRow)
    rows = db.execute(query.order_by(EventRow.id))
    return [
        Event(local_time(time), user, name and name.partition(SET_ASIDE)[0], what) for time, user, name, what in rows
    ]


def disk_use(db: Db, files: StudyFiles) -> dict[str, int]:
    """Adds up the bytes that each kind of Voxelkeep's files takes."""
    kinds_and_paths = [(str(file.kind), files.path(file.path)) for file in stored_files(db)]
    kinds_and_paths += [("cache", path) for path in files_under(files, CACHE)]
    kinds_and_paths.append(("database", files.path(DATABASE)))

    use = dict.fromkeys(("betas", "weights", "rankings", "targets", "galleries", "cache", "database"), 0)
    for kind, path in kinds_and_paths:
        with suppress(FileNotFoundError):
            use[kind] += path.stat().st_size
    return use
