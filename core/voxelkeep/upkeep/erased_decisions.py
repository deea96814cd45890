"""Erases the decisions about a person, and what the other decisions kept of them for undo."""

import json
from typing import Any

from sqlalchemy import delete, select

from voxelkeep.store.database import Db
from voxelkeep.store.journal import Journal, decision_rows, existing_rows
from voxelkeep.store.tables import DecisionRow, EventRow, JobRow, SessionRow, SubjectRow, TrialRow
from voxelkeep.upkeep.erased_person import Person, without_names

# What a version found, or which version was active. Neither can be put back once versions are erased.
_OF_VERSIONS = ("active_number", "outdated", "check", "earlier_flags")
_WORDS = ("message", "notes", "exclusion_reason")
_WITH_FLAGS = ("imported", "accepted_flags", "earlier_flags")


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


def _in_messages(value: Any, person: Person) -> Any:
    """Takes a person's ids out of the messages and the notes in a JSON value."""
    if isinstance(value, list):
        return [_in_messages(item, person) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: without_names(item, person) if key in _WORDS and isinstance(item, str) else _in_messages(item, person)
        for key, item in value.items()
    }


def _in_journal(journal: Journal, person: Person) -> Journal:
    changes = []
    for change in journal.changes:
        before = change.before
        if change.column in _WORDS:
            before = without_names(before, person)
        elif change.column in _WITH_FLAGS and before:
            before = json.dumps(_in_messages(json.loads(before), person))
        changes.append(change._replace(before=before))
    return journal.model_copy(update={"changes": changes})


def mentioners(db: Db, person: Person) -> set[int]:
    """Finds the participants whose notes, reasons or flags name a person, and whose reports may therefore do so."""

    def names_them(*texts: str | None) -> bool:
        return any(text and without_names(text, person) != text for text in texts)

    subject_ids = {each for decision in decision_rows(db) if names_them(decision.reason) for each in decision.subjects}
    for session in db.scalars(select(SessionRow)):
        flags = [getattr(session, column) for column in _WITH_FLAGS]
        if names_them(session.notes, session.exclusion_reason) or _in_messages(flags, person) != flags:
            subject_ids.add(session.subject_id)
    return set(db.scalars(select(SubjectRow.participant).where(SubjectRow.id.in_(subject_ids))))


def erase_mentions(db: Db, person: Person) -> None:
    """Takes a person's ids out of what operators wrote about others, and out of the flags of others' sessions."""
    for decision in decision_rows(db):
        decision.reason = without_names(decision.reason, person)
        decision.journal = _in_journal(Journal(**decision.journal), person).model_dump(mode="json")
    for event in db.scalars(select(EventRow).where(EventRow.decision_id.is_not(None))):
        event.what = without_names(event.what, person)
    for job in db.scalars(select(JobRow)):
        job.arguments = _in_messages(job.arguments, person)
        job.message = without_names(job.message, person)
    for session in db.scalars(select(SessionRow)):
        session.notes = without_names(session.notes, person)
        session.exclusion_reason = without_names(session.exclusion_reason, person)
        for column in _WITH_FLAGS:
            setattr(session, column, _in_messages(getattr(session, column), person))
    for trial in db.scalars(select(TrialRow).where(TrialRow.exclusion == "operator")):
        trial.exclusion_reason = without_names(trial.exclusion_reason or "", person)
