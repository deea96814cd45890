"""Gives a session another number or subject, or takes it out of the study."""

from sqlalchemy import select

from voxelkeep.decisions.stopping import stop_jobs_of
from voxelkeep.decisions.subjects import set_aside_if_empty
from voxelkeep.decisions.transferring import prepare_transfer, put_in, take_out
from voxelkeep.errors import InputError
from voxelkeep.progress import Progress
from voxelkeep.sessions.assessing import earlier_profiles
from voxelkeep.sessions.revising import read_stored, still_current
from voxelkeep.sessions.slips import refuse_exact_copy, review_slips, twins_of
from voxelkeep.sessions.states import forget_joint_checks, refresh_states, withdraw
from voxelkeep.sessions.subjects import known_subject, new_subject
from voxelkeep.store import lookup
from voxelkeep.store.database import Db, Store
from voxelkeep.store.journal import recording_decision
from voxelkeep.store.spaces import voxel_space
from voxelkeep.store.tables import InboxRow, SessionRow, SubjectRow


def _require_free_number(subject: SubjectRow | None, number: int) -> None:
    if subject and lookup.find_session(subject, number):
        raise InputError(f"{subject.name} already has a session {number}. Move or remove that one first.")


def _redirect_inbox(db: Db, session: SessionRow, subject: str, number: int) -> None:
    """Notes whose the session's folder in the inbox now is."""
    query = select(InboxRow).where(InboxRow.subject == session.subject.name, InboxRow.number == session.number)
    for entry in db.scalars(query):
        if lookup.inbox_owner(db, entry) == session.subject.participant:
            entry.subject = subject
            entry.number = number


def _renumber(store: Store, name: str, number: int, to: int, reason: str) -> None:
    """Gives a session another number. If it thereby passes others, the models learn those again in the new order."""
    with store.write() as db:
        session = lookup.get_session(db, name, number)
        subject = session.subject
        _require_free_number(subject, to)
        stop_jobs_of(db, subject)
        with recording_decision(db, f"Moved session {number} of {subject.name} to number {to}", reason, [session]):
            passed = [other for other in subject.sessions if min(number, to) < other.number < max(number, to)]
            if passed and session.state == "learned":
                for each in (session, *passed):
                    withdraw(each)
            forget_joint_checks(session)
            _redirect_inbox(db, session, name, to)
            for row in subject.all_sessions:
                if row.scan == session.scan:
                    row.number = to
            review_slips(db, session)
            refresh_states(subject)


def _hand_to(store: Store, name: str, number: int, to_name: str, to: int, reason: str, progress: Progress) -> None:
    """Gives a session to another subject. A new one gets the voxels that it has."""
    stored = read_stored(store, name, number)
    with store.read() as db:
        target = known_subject(db, to_name)
        _require_free_number(target, to)
        meant = lookup.Sighting.of(db, target)
        space = voxel_space(target or lookup.get_subject(db, name))
        profiles = earlier_profiles(target, to)
    transfer = prepare_transfer(store, stored, space, profiles, progress)

    with store.write() as db:
        session = still_current(db, stored)
        source = session.subject
        stop_jobs_of(db, source)
        what = f"Moved session {number} of {name} to {to_name}, as session {to}"
        with recording_decision(db, what, reason, [session]) as decision:
            target = known_subject(db, to_name)
            meant.confirm(db, to_name, target)
            if target is None:
                target = new_subject(db, store.files, to_name, space, transfer.row.betas_hash)
                target.places = source.places
                target.geometry = source.geometry
            elif not voxel_space(target).same_as(space):
                raise InputError(f"Someone else changed {to_name} just now. Look at them again.")
            _require_free_number(target, to)
            decision.subjects.append(target)
            _redirect_inbox(db, session, to_name, to)
            take_out(db, session)
            set_aside_if_empty(db, source)
            transfer.row.number = to
            refuse_exact_copy(transfer.row, target, twins_of(db, transfer.row))
            put_in(db, store, transfer, target, to)
    store.files.recorded(transfer.row.path)


def move_session(
    store: Store, subject: str, number: int, to_subject: str, to_number: int, reason: str, progress: Progress
) -> None:
    """Makes a session the session `to_number` of `to_subject`."""
    if to_subject != subject:
        _hand_to(store, subject, number, to_subject, to_number, reason, progress)
    elif to_number != number:
        _renumber(store, subject, number, to_number, reason)
    else:
        raise InputError("Say where it goes: to another subject (--to-subject), or another number (--to-session).")


def remove_session(store: Store, subject: str, number: int, reason: str) -> None:
    """Takes a session out of the study, and frees its number. Its betas stay on the disk, for undo."""
    with store.write() as db:
        session = lookup.get_session(db, subject, number)
        stop_jobs_of(db, session.subject)
        with recording_decision(db, f"Removed session {number} of {subject}", reason, [session]):
            session.removed = True
            take_out(db, session)
            set_aside_if_empty(db, session.subject)
