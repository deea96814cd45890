"""The operator's decisions about a session."""

from collections.abc import Collection
from datetime import date

from voxelkeep.errors import InputError
from voxelkeep.intake.files import some
from voxelkeep.sessions.assessing import assess
from voxelkeep.sessions.doubts import open_doubts, stored_flags
from voxelkeep.sessions.left_out import left_out_flags
from voxelkeep.sessions.revising import SessionAsRead, read_stored, still_current, store_revision
from voxelkeep.sessions.slips import flag_twins, release_twins, twins_of
from voxelkeep.sessions.states import forget_baseless_checks, refresh_states, withdraw
from voxelkeep.store.arrays import read_betas
from voxelkeep.store.database import Db, Store
from voxelkeep.store.journal import recording_decision
from voxelkeep.store.lookup import StoredTrial, get_session
from voxelkeep.store.tables import SessionRow


def _bring_back(db: Db, session: SessionRow, reason: str) -> None:
    """Ends a session's exclusion. That does not also wave its flags through."""
    with recording_decision(db, f"Included session {session.number} of {session.subject.name}", reason, [session]):
        session.state = "waiting"
        session.exclusion_reason = ""
        flag_twins(session, session.subject, twins_of(db, session))
        refresh_states(session.subject)


def accept_session(store: Store, subject: str, number: int, reason: str) -> None:
    """Accepts a session despite the doubts that there are now, or brings an excluded one back."""
    with store.write() as db:
        session = get_session(db, subject, number)
        if session.state == "excluded":
            _bring_back(db, session, reason)
            return
        with recording_decision(db, f"Accepted session {number} of {subject}", reason, [session]) as decision:
            if doubts := open_doubts(session, stored_flags(session) + left_out_flags(session.subject)[session.id]):
                session.accepted_flags = [*session.accepted_flags, *(flag.model_dump() for flag in doubts)]
                decision.what += f" despite {some(dict.fromkeys(flag.code for flag in doubts))}"
            refresh_states(session.subject)


def exclude_session(store: Store, subject: str, number: int, reason: str) -> None:
    """Excludes a session, and takes each model back to before it learned it."""
    with store.write() as db:
        session = get_session(db, subject, number)
        with recording_decision(db, f"Excluded session {number} of {subject}", reason, [session]):
            session.state = "excluded"
            session.exclusion_reason = reason
            withdraw(session)
            forget_baseless_checks(session.subject)
            release_twins(db, session)
            refresh_states(session.subject)


def include_session(store: Store, subject: str, number: int, reason: str) -> None:
    """Brings an excluded session back."""
    with store.write() as db:
        session = get_session(db, subject, number)
        if session.state != "excluded":
            raise InputError(
                f"Session {number} of {subject} is not excluded. To bring back a part of it, say which (--run or "
                "--trial)."
            )
        _bring_back(db, session, reason)


def _refuse_unknown(
    session_number: int, trials: list[StoredTrial], runs: Collection[int], trial_numbers: Collection[int]
) -> None:
    known_runs = dict.fromkeys(trial.run for trial in trials)
    if unknown := [run for run in runs if run not in known_runs]:
        raise InputError(f"Session {session_number} has no run {some(unknown)}. Its runs are {some(known_runs, 30)}.")
    if unknown := [number for number in trial_numbers if not 1 <= number <= len(trials)]:
        raise InputError(f"Session {session_number} has no trial {some(unknown)}. Its trials are 1 to {len(trials)}.")


def _with_exclusions(
    trials: list[StoredTrial], runs: Collection[int], trial_numbers: Collection[int], reason: str
) -> list[StoredTrial]:
    """Gives the chosen trials the reason. One that is empty, or excluded by an operator, keeps its own."""
    revised = []
    for trial in trials:
        is_chosen = trial.run in runs or trial.number in trial_numbers
        if is_chosen and trial.exclusion in (None, "extreme"):
            revised.append(trial.excluded("operator", reason))
        else:
            revised.append(trial)
    return revised


def _in_words(runs: Collection[int], trial_numbers: Collection[int]) -> str:
    phrases = []
    if runs:
        phrases.append(f"run {some(runs, 30)}")
    if trial_numbers:
        phrases.append(f"trial {some(trial_numbers, 30)}")
    return " and ".join(phrases)


def _revise(store: Store, stored: SessionAsRead, trials: list[StoredTrial], what: str, reason: str) -> None:
    """Records a decision to use other trials of a session.

    A stored session never changes, so it is assessed again and gets a new row, which the models then learn.
    """
    assessed = (
        assess(read_betas(store.files, stored.path), trials, stored.profiles) if trials != stored.trials else None
    )
    with store.write() as db, recording_decision(db, what, reason, [still_current(db, stored)]):
        if assessed:
            store_revision(db, stored, *assessed)


def exclude_trials(
    store: Store, subject: str, number: int, runs: Collection[int], numbers: Collection[int], reason: str
) -> None:
    """Excludes whole `runs`, and the trials with these `numbers`, from session `number`."""
    stored = read_stored(store, subject, number)
    if not runs and not numbers:
        return
    _refuse_unknown(number, stored.trials, runs, numbers)
    revised = _with_exclusions(stored.trials, runs, numbers, reason)
    _revise(store, stored, revised, f"Excluded {_in_words(runs, numbers)} in session {number} of {subject}", reason)


def include_trials(
    store: Store, subject: str, number: int, runs: Collection[int], numbers: Collection[int], reason: str
) -> None:
    """Brings back what an operator had excluded of some `runs`, and of the trials with these `numbers`."""
    stored = read_stored(store, subject, number)
    if not runs and not numbers:
        return
    _refuse_unknown(number, stored.trials, runs, numbers)
    revised = []
    for trial in stored.trials:
        is_chosen = trial.run in runs or trial.number in numbers
        comes_back = is_chosen and trial.exclusion == "operator"
        revised.append(trial.excluded(None) if comes_back else trial)
    which = f"{_in_words(runs, numbers)} in session {number} of {subject}"
    if revised == stored.trials:
        raise InputError(f"Nobody excluded {which} by itself. Empty and extreme trials are always left out.")
    _revise(store, stored, revised, f"Included {which}", reason)


def set_notes(store: Store, subject: str, number: int, notes: str) -> None:
    """Replaces the operator's notes on a session."""
    with store.write() as db:
        session = get_session(db, subject, number)
        with recording_decision(db, f"Changed the notes on session {number} of {subject}", "", [session]):
            session.notes = notes


def set_date(store: Store, subject: str, number: int, day: date | None, reason: str) -> None:
    """Corrects or clears the day on which a session was scanned."""
    with store.write() as db:
        session = get_session(db, subject, number)
        what = f"Set the date of session {number} of {subject} to {day or 'none'}"
        with recording_decision(db, what, reason, [session]):
            session.scan_date = day
