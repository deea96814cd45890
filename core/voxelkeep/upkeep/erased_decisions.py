"""Erases the decisions about a person, and what the other decisions kept of them for undo."""

from sqlalchemy import delete, select

from voxelkeep.store.database import Db
from voxelkeep.store.journal import Journal, decision_rows, existing_rows
from voxelkeep.store.tables import DecisionRow, EventRow, SessionRow
from voxelkeep.upkeep.erased_person import Person

# What a version found, or which version was active. Neither can be put back once versions are erased.
_OF_VERSIONS = ("active_number", "outdated", "check", "earlier_flags")


def _scans_that_go(db: Db, person: Person) -> set[int]:
    """Gives the person's sessions, without those that they once had and that proved to be someone else's."""
    is_claimed = SessionRow.current | SessionRow.removed
    is_theirs = SessionRow.id.in_([session.id for session in person.sessions])
    of_others = db.scalars(select(SessionRow.scan).where(is_claimed, ~is_theirs))
    return {session.scan for session in person.sessions} - set(of_others)


def erase_decisions(db: Db, person: Person) -> None:
    """Deletes the decisions about a person, with their lines in the history. One about the whole study stays."""
    scans = _scans_that_go(db, person)
    for decision in decision_rows(db):
        if Journal(**decision.journal).changed_test_images:
            decision.subjects = [subject for subject in decision.subjects if subject not in person.subject_ids]
            decision.scans = [scan for scan in decision.scans if scan not in scans]
        elif person.subject_ids & set(decision.subjects) or scans & set(decision.scans):
            db.execute(delete(EventRow).where(EventRow.decision_id == decision.id))
            db.execute(delete(DecisionRow).where(DecisionRow.id == decision.id))


def clear_journals(db: Db, affected_ids: set[int]) -> None:
    """Takes from the remaining decisions what they kept of erased rows, and of these subjects' erased versions."""
    rows = existing_rows(db)
    for decision in decision_rows(db):
        journal = Journal(**decision.journal)
        journal.changes = [change for change in journal.changes if (change.table, change.key) in rows]
        if affected_ids & set(decision.subjects):
            journal.changes = [change for change in journal.changes if change.column not in _OF_VERSIONS]
        journal.new_sessions = [key for key in journal.new_sessions if ("session", key) in rows]
        journal.current_sessions = [key for key in journal.current_sessions if ("session", key) in rows]
        decision.journal = journal.model_dump(mode="json")
