"""What the history says of the subjects who were removed. It tells them apart, and names none."""

from datetime import datetime

from sqlalchemy import select

from voxelkeep.store.database import Db
from voxelkeep.store.digests import digest
from voxelkeep.store.tables import EventRow

# Release 0.1.0 recorded just these words, with no reference.
SUBJECT_REMOVED = "Removed a subject"


def subject_reference(first_event: datetime) -> str:
    """Gives a subject's reference. Their id would not do: an older database that is put back gives ids out again."""
    return digest(first_event.isoformat().encode())[:8]


def removal_event(reference: str) -> str:
    """Words the line that a removal leaves in the history."""
    return f"{SUBJECT_REMOVED} (reference {reference})"


def was_removed(db: Db, reference: str) -> bool:
    """Says whether the removal with this reference was committed."""
    return db.scalar(select(EventRow.id).where(EventRow.what == removal_event(reference))) is not None
