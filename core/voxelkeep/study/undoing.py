"""Undoes a decision: it restores what the journal kept, and sets aside what has been built on the decision since.

Start at `undo`, near the end.
"""

from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import select

from voxelkeep.errors import InputError
from voxelkeep.store import lookup
from voxelkeep.store.database import Db, Store
from voxelkeep.store.journal import Journal, decision_rows, described, record_events, restore_cells
from voxelkeep.store.records import Decision
from voxelkeep.store.tables import SET_ASIDE, DecisionRow, SessionRow, SubjectRow
from voxelkeep.study.corrections import follow_new_name, require_free_name, set_aside_if_empty
from voxelkeep.study.decisions import require_nothing_learned, set_is_listed, stop_jobs_of
from voxelkeep.study.holding import forget_joint_tests, outdate, refresh_states, withdraw
from voxelkeep.study.mixups import duplicates_of, flag_duplicates, release_duplicates
from voxelkeep.study.models import pending_sessions
from voxelkeep.study.quality import assess_with_new_splits

# These follow from other columns, so two decisions may both have changed them without depending on each other.
_DERIVED = ("active_number", "outdated", "check", "evidence", "flags.model", "flags.signal", "flags.earlier")


class Undone(NamedTuple):
    """A decision that was undone, and by subject the sessions that the models now have to learn."""

    decision: Decision
    to_learn: dict[str, list[int]]


def _find(db: Db, decision_id: int | None) -> DecisionRow:
    standing = [row for row in decision_rows(db) if not row.undone and decision_id in (None, row.id)]
    if not standing:
        which = "There is no decision" if decision_id is None else f"There is no decision {decision_id}"
        raise InputError("nothing_to_undo", f"{which} to undo.")
    return standing[-1]


def _cells(journal: Journal) -> set[tuple[str, int | str, str]]:
    return {(change.table, change.key, change.column) for change in journal.changes if change.column not in _DERIVED}


def _refuse_if_built_on(db: Db, decision: DecisionRow, journal: Journal) -> None:
    """Refuses while a later decision about the same session, or the same name, stands."""
    for later in reversed(decision_rows(db)):
        if later.id <= decision.id or later.undone:
            continue
        if set(later.scans) & set(decision.scans) or _cells(Journal(**later.journal)) & _cells(journal):
            raise InputError(
                "later_decision",
                f"A later decision depends on this one: “{later.what}”. Undo the later decision first.",
            )


def _undo_test_list(db: Db, decision: DecisionRow, journal: Journal) -> None:
    """Puts back how the test images are chosen, if the decision changed them and nothing rests on that yet."""
    if journal.test_images_listed is None:
        return
    require_nothing_learned(db)
    if db.scalar(select(SessionRow.id).where(SessionRow.current, SessionRow.scan.not_in(decision.scans))):
        raise InputError(
            "sessions_added",
            "Sessions have been imported since that decision. Choose the earlier test images again instead.",
        )
    set_is_listed(db, journal.test_images_listed)


def _retire_newer_rows(db: Db, decision: DecisionRow, journal: Journal) -> None:
    """Takes out the rows that the decision made, and any that an update has made of them, as for a late image."""
    for session in db.scalars(select(SessionRow).where(SessionRow.current, SessionRow.scan.in_(decision.scans))).all():
        if session.id in journal.new_sessions or session.id not in journal.current_sessions:
            withdraw(session)
            session.current = False
            db.flush()
            release_duplicates(db, session)
    for session_id in set(journal.current_sessions) - set(journal.new_sessions):
        db.get_one(SessionRow, session_id).current = True


def _refuse_taken_places(db: Db, journal: Journal) -> None:
    """Refuses if a name or a number that is to come back has been given to another since."""
    numbers = {
        change.key: change.before
        for change in journal.changes
        if change.table == "session" and change.column == "number"
    }
    returning = journal.keys("session", "current")
    for session_id in returning | set(numbers):
        session = db.get_one(SessionRow, session_id)
        number = numbers.get(session_id, session.number)
        other = lookup.find_session(session.subject, number)
        if other and other.scan != session.scan:
            raise InputError(
                "session_exists",
                f"{session.subject.name} has another session {number} now. Move or remove that one first.",
            )
    for change in journal.changes:
        if change.table == "subject" and SET_ASIDE not in change.before:
            subject = db.get_one(SubjectRow, change.key)
            holder = lookup.find_subject(db, change.before)
            if holder and holder is not subject and holder.participant == subject.participant:
                raise InputError(
                    "sessions_under_new_mask",
                    f"{holder.name} has sessions that were imported with the new mask. Remove those sessions first, "
                    "or set the earlier mask again.",
                )
            require_free_name(
                db,
                change.before,
                subject,
                "First rename that subject, or remove the sessions that were imported since.",
            )


def _outdate_what_followed(subject: SubjectRow, journal: Journal) -> None:
    """Sets aside the versions that rest on the decision, and any with a session that is no longer in use."""
    changed_the_data = journal.new_sessions or journal.keys("session", "current", "state", "flags.accepted")
    in_use = {session.id for session in subject.sessions if session.state != "excluded"}
    for model in subject.models:
        went_another_way = changed_the_data or model.id in journal.keys("model", "active_number")
        later = [version for version in model.versions if went_another_way and version.id > journal.last_version]
        unsound = [version for version in model.versions if not in_use.issuperset(version.sessions)]
        outdate(model, [*later, *unsound])


def _flag_later_copies(db: Db, journal: Journal) -> None:
    """Holds a session that came back, if its betas have been added again meanwhile."""
    for session_id in journal.keys("session", "current", "state"):
        session = db.get_one(SessionRow, session_id)
        copies = [other for other in duplicates_of(db, session) if other.scan > journal.last_session]
        if session.current and copies:
            flag_duplicates(session, session.subject, copies)


def _take_out_what_it_added(db: Db, decision: DecisionRow, journal: Journal, subjects: list[SubjectRow]) -> None:
    """Takes out the decision's rows of sessions, and the subjects who are left with none."""
    _retire_newer_rows(db, decision, journal)
    for session_id in journal.keys("session", "number"):
        forget_joint_tests(db.get_one(SessionRow, session_id))
    returning_to = {db.get_one(SessionRow, key).subject_id for key in journal.keys("session", "current")}
    for subject in subjects:
        if subject.id not in returning_to:
            set_aside_if_empty(db, subject)


def _bring_back_owners(db: Db, subjects: list[SubjectRow]) -> None:
    """Brings back a subject who has a session again, and who lost their last one by another decision."""
    for subject in subjects:
        if subject.is_set_aside and subject.sessions:
            if lookup.find_subject(db, subject.plain_name):
                raise InputError(
                    "subject_changed",
                    f"{subject.plain_name} now has a different mask, or is a different person. Undo that change first.",
                )
            require_free_name(db, subject.plain_name, subject)
            subject.name = subject.plain_name


def _follow_the_split(db: Db, store: Store, journal: Journal) -> None:
    """Assesses the sessions that came back anew, if the test images have changed while they were out."""
    if not any(Journal(**decision.journal).changed_test_images for decision in decision_rows(db)):
        return
    for session_id in journal.keys("session", "current"):
        session = db.get_one(SessionRow, session_id)
        if session.current:
            assess_with_new_splits(db, store, session, only_if_changed=True)


def _sessions_to_learn(subjects: list[SubjectRow]) -> dict[str, list[int]]:
    to_learn = {}
    for subject in subjects:
        numbers = {session.number for model in subject.models for session in pending_sessions(model)}
        if numbers:
            to_learn[subject.name] = sorted(numbers)
    return to_learn


def _undo(db: Db, store: Store, decision: DecisionRow) -> Undone:
    """Takes out what a decision added, puts back what it changed, and works out anew what follows from that."""
    journal = Journal(**decision.journal)
    _refuse_if_built_on(db, decision, journal)
    _undo_test_list(db, decision, journal)
    subjects = [db.get_one(SubjectRow, subject_id) for subject_id in decision.subjects]
    names = [subject.plain_name for subject in subjects]
    if len(subjects) > 1 or journal.keys("subject", "name") or journal.keys("session", "number"):
        for subject in subjects:
            stop_jobs_of(db, subject)

    _take_out_what_it_added(db, decision, journal, subjects)
    _refuse_taken_places(db, journal)
    restore_cells(db, journal.changes)
    _bring_back_owners(db, subjects)

    _flag_later_copies(db, journal)
    _follow_the_split(db, store, journal)
    for subject, name in zip(subjects, names, strict=True):
        if subject.plain_name != name:
            follow_new_name(db, subject, old=name)
        _outdate_what_followed(subject, journal)
    for subject in lookup.subjects(db):
        refresh_states(subject)
    decision.undone = True
    return Undone(described(decision), _sessions_to_learn(subjects))


def undo(store: Store, decision_id: int | None, reason: str) -> Undone:
    """Undoes a decision, or else the latest that stands."""
    with store.write() as db:
        decision = _find(db, decision_id)
        undone = _undo(db, store, decision)
        record_events(db, decision, f"Undid “{decision.what}”. {reason}".strip())
    return undone


class _OnlyTrying(Exception):
    """Ends a transaction without committing it."""


def preview_undo(store: Store, decision_id: int | None) -> Undone:
    """Says what `undo` would do, and changes nothing."""
    with suppress(_OnlyTrying), store.write() as db:
        undone = _undo(db, store, _find(db, decision_id))
        raise _OnlyTrying
    return undone
