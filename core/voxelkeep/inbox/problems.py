"""The inbox's folders that were not taken in, and wait for a person."""

from pydantic import BaseModel

from voxelkeep.store.database import Db
from voxelkeep.store.lookup import find_session, find_subject
from voxelkeep.store.tables import InboxRow


class InboxProblem(BaseModel, frozen=True):
    """A folder that was not taken in, with the reason and the job that tried."""

    folder: str
    reason: str
    job: int


def waits_for_a_person(db: Db, entry: InboxRow) -> bool:
    """Says whether a folder's import came to nothing, and nobody has added that session by hand since."""
    if entry.job.state not in ("refused", "failed", "cancelled"):
        return False
    subject = find_subject(db, entry.subject)
    session = find_session(subject, entry.number) if subject else None
    return session is None or session.added < entry.job.created
