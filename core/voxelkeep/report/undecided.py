"""Lists what waits for a person's decision, in the whole study."""

from typing import NamedTuple

from sqlalchemy import select

from voxelkeep.sessions.status import session_statuses
from voxelkeep.store import lookup
from voxelkeep.store.database import Db
from voxelkeep.store.tables import InboxRow


class Undecided(NamedTuple):
    """A session in doubt, or a folder that the inbox did not take in."""

    subject: str
    session: int
    inbox_folder: str | None
    waits_because: str


def _sessions_in_doubt(db: Db) -> list[Undecided]:
    waiting = []
    for subject in lookup.subjects(db):
        for session in session_statuses(subject):
            if session.needs_decision:
                doubts = [flag.message for flag in session.flags if flag.holds and not flag.accepted]
                waiting.append(Undecided(subject.name, session.number, None, " ".join(doubts)))
    return waiting


def waiting_for_a_decision(db: Db) -> list[Undecided]:
    """Lists the sessions in doubt, and then the inbox's folders that were not taken in."""
    waiting = _sessions_in_doubt(db)
    for entry in db.scalars(select(InboxRow)):
        if lookup.waits_for_a_person(db, entry):
            waiting.append(Undecided(entry.subject, entry.number, entry.folder, entry.job.message))
    return waiting
