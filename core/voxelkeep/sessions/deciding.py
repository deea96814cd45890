"""The operator's decisions about a session."""

from collections.abc import Collection

from voxelkeep.errors import InputError
from voxelkeep.intake.files import some
from voxelkeep.sessions.assessing import assess, earlier_profiles, insert_session
from voxelkeep.sessions.states import refresh_states, withdraw
from voxelkeep.store.arrays import read_betas
from voxelkeep.store.database import Store
from voxelkeep.store.lookup import get_session, record_event, trials_of


def accept_session(store: Store, subject: str, number: int) -> None:
    with store.write() as db:
        session = get_session(db, subject, number)
        # Bringing back an excluded session does not also wave its flags through.
        session.accepted = session.accepted or session.state == "held"
        session.state, session.exclusion_reason = "waiting", ""
        refresh_states(session.subject)
        record_event(db, f"Accepted session {number}", session.subject)


def exclude_session(store: Store, subject: str, number: int, reason: str) -> None:
    with store.write() as db:
        session = get_session(db, subject, number)
        session.state, session.exclusion_reason = "excluded", reason
        withdraw(session)
        refresh_states(session.subject)
        record_event(db, f"Excluded session {number}. {reason}".strip(), session.subject)


def exclude_trials(
    store: Store, subject: str, number: int, runs: Collection[int], numbers: Collection[int], reason: str
) -> None:
    with store.read() as db:
        session = get_session(db, subject, number)
        session_id, path, trials = session.id, session.path, trials_of(db, session.id)
        profiles = earlier_profiles(session.subject, number)
    known_runs = dict.fromkeys(trial.run for trial in trials)
    if unknown := [run for run in runs if run not in known_runs]:
        raise InputError(f"Session {number} has no run {some(unknown)}. Its runs are {some(known_runs, 30)}.")
    if unknown := [trial for trial in numbers if not 1 <= trial <= len(trials)]:
        raise InputError(f"Session {number} has no trial {some(unknown)}. Its trials are 1 to {len(trials)}.")
    revised = [
        trial._replace(exclusion_reason=trial.exclusion_reason or reason or "no reason given")
        if trial.run in runs or trial.number in numbers
        else trial
        for trial in trials
    ]
    if revised == trials:
        return
    row = assess(read_betas(store.files, path), revised, profiles)

    with store.write() as db:
        session = get_session(db, subject, number)
        if session.id != session_id:
            raise InputError(f"Someone else changed session {number} just now. Look at it again.")
        for name in ("number", "path", "betas_hash", "imported", "scan_date", "notes", "state", "exclusion_reason"):
            setattr(row, name, getattr(session, name))
        row.accepted = session.accepted
        session.current = False
        withdraw(session)
        insert_session(db, session.subject, row, revised)
        refresh_states(session.subject)
        what = [f"{name} {some(values, 30)}" for name, values in (("run", runs), ("trial", numbers)) if values]
        record_event(db, f"Excluded {' and '.join(what)} of session {number}. {reason}".strip(), session.subject)


def set_notes(store: Store, subject: str, number: int, notes: str) -> None:
    with store.write() as db:
        session = get_session(db, subject, number)
        session.notes = notes
        record_event(db, f"Changed the notes of session {number}", session.subject)
