"""The inbox's folders that were not taken in, and wait for a person."""

from pydantic import BaseModel

from voxelkeep.store.database import Db
from voxelkeep.store.lookup import find_session, find_subject
from voxelkeep.store.tables import InboxRow


class InboxProblem(BaseModel, frozen=True):
    folder: str
    reason: str
    job: int


def waits_for_a_person(db: Db, entry: InboxRow) -> bool:
    """Until someone has added that session by hand."""
    if entry.job.state not in ("refused", "failed", "cancelled"):
        return False
    subject = find_subject(db, entry.subject)
    session = find_session(subject, entry.number) if subject else None
    return session is None or session.added < entry.job.created
