"""The operator's decisions about a session."""

from collections.abc import Collection

from voxelkeep.errors import InputError
from voxelkeep.intake.files import some
from voxelkeep.sessions.assessing import assess
from voxelkeep.sessions.doubts import open_doubts, stored_flags
from voxelkeep.sessions.left_out import left_out_flags
from voxelkeep.sessions.revising import read_stored, store_revision
from voxelkeep.sessions.slips import flag_twins, release_twins, twins_of
from voxelkeep.sessions.states import forget_baseless_checks, refresh_states, withdraw
from voxelkeep.states import EXTREME
from voxelkeep.store.arrays import read_betas
from voxelkeep.store.database import Store
from voxelkeep.store.lookup import StoredTrial, get_session, record_event


def accept_session(store: Store, subject: str, number: int) -> None:
    """Accepts a session despite the doubts that there are now, or brings an excluded one back."""
    with store.write() as db:
        session = get_session(db, subject, number)
        event = f"Accepted session {number}"
        if session.state == "excluded":  # Bringing it back does not also wave its flags through.
            session.state = "waiting"
            session.exclusion_reason = ""
            flag_twins(session, session.subject, twins_of(db, session))
        elif doubts := open_doubts(session, stored_flags(session) + left_out_flags(session.subject)[session.id]):
            session.accepted_flags = [*session.accepted_flags, *(flag.model_dump() for flag in doubts)]
            event += f" despite {some(dict.fromkeys(flag.code for flag in doubts))}"
        refresh_states(session.subject)
        record_event(db, event, session.subject)


def exclude_session(store: Store, subject: str, number: int, reason: str) -> None:
    """Excludes a session, and takes each model back to before it learned it."""
    with store.write() as db:
        session = get_session(db, subject, number)
        session.state = "excluded"
        session.exclusion_reason = reason
        withdraw(session)
        forget_baseless_checks(session.subject)
        release_twins(db, session)
        refresh_states(session.subject)
        record_event(db, f"Excluded session {number}. {reason}".strip(), session.subject)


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
        if is_chosen and trial.exclusion_reason in (None, EXTREME):
            revised.append(trial._replace(exclusion_reason=reason or "no reason given"))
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


def exclude_trials(
    store: Store, subject: str, number: int, runs: Collection[int], numbers: Collection[int], reason: str
) -> None:
    """Excludes whole `runs`, and the trials with these `numbers`, from session `number`.

    A stored session never changes, so it is assessed again and gets a new row, which the models then learn.
    """
    stored = read_stored(store, subject, number)
    _refuse_unknown(number, stored.trials, runs, numbers)
    revised = _with_exclusions(stored.trials, runs, numbers, reason)
    if revised == stored.trials:
        return
    row, revised = assess(read_betas(store.files, stored.path), revised, stored.profiles)

    with store.write() as db:
        store_revision(db, stored, row, revised)
        event = f"Excluded {_in_words(runs, numbers)} of session {number}. {reason}"
        record_event(db, event.strip(), row.subject)


def set_notes(store: Store, subject: str, number: int, notes: str) -> None:
    """Replaces the operator's notes on a session."""
    with store.write() as db:
        session = get_session(db, subject, number)
        session.notes = notes
        record_event(db, f"Changed the notes of session {number}", session.subject)
