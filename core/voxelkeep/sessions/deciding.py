"""The operator's decisions about a session."""

from collections.abc import Collection

from voxelkeep.errors import InputError
from voxelkeep.intake.files import some
from voxelkeep.sessions.assessing import assess, earlier_profiles, insert_session
from voxelkeep.sessions.states import refresh_states, withdraw
from voxelkeep.store.arrays import read_betas
from voxelkeep.store.database import Store
from voxelkeep.store.lookup import StoredTrial, get_session, record_event, trials_of
from voxelkeep.store.tables import SessionRow


def accept_session(store: Store, subject: str, number: int) -> None:
    """Accepts a held session despite its flags, or brings an excluded one back."""
    with store.write() as db:
        session = get_session(db, subject, number)
        # Bringing back an excluded session does not also wave its flags through.
        if session.state == "held":
            session.accepted = True
        session.state = "waiting"
        session.exclusion_reason = ""
        refresh_states(session.subject)
        record_event(db, f"Accepted session {number}", session.subject)


def exclude_session(store: Store, subject: str, number: int, reason: str) -> None:
    """Excludes a session, and takes each model back to before it learned it."""
    with store.write() as db:
        session = get_session(db, subject, number)
        session.state = "excluded"
        session.exclusion_reason = reason
        withdraw(session)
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
    """Gives the chosen trials the reason. One that is excluded already keeps its own."""
    revised = []
    for trial in trials:
        is_chosen = trial.run in runs or trial.number in trial_numbers
        if is_chosen and not trial.exclusion_reason:
            revised.append(trial._replace(exclusion_reason=reason or "no reason given"))
        else:
            revised.append(trial)
    return revised


def _carry_over(session: SessionRow, row: SessionRow) -> None:
    """Gives a session's new row all that does not depend on which trials are used."""
    row.number = session.number
    row.path = session.path
    row.betas_hash = session.betas_hash
    row.imported = session.imported
    row.scan_date = session.scan_date
    row.notes = session.notes
    row.state = session.state
    row.exclusion_reason = session.exclusion_reason
    row.accepted = session.accepted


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
    with store.read() as db:
        session = get_session(db, subject, number)
        session_id = session.id
        path = session.path
        trials = trials_of(db, session.id)
        profiles = earlier_profiles(session.subject, number)

    _refuse_unknown(number, trials, runs, numbers)
    revised = _with_exclusions(trials, runs, numbers, reason)
    if revised == trials:
        return
    row = assess(read_betas(store.files, path), revised, profiles)

    with store.write() as db:
        session = get_session(db, subject, number)
        if session.id != session_id:
            raise InputError(f"Someone else changed session {number} just now. Look at it again.")
        _carry_over(session, row)
        session.current = False
        withdraw(session)
        insert_session(db, session.subject, row, revised)
        refresh_states(session.subject)
        event = f"Excluded {_in_words(runs, numbers)} of session {number}. {reason}"
        record_event(db, event.strip(), session.subject)


def set_notes(store: Store, subject: str, number: int, notes: str) -> None:
    """Replaces the operator's notes on a session."""
    with store.write() as db:
        session = get_session(db, subject, number)
        session.notes = notes
        record_event(db, f"Changed the notes of session {number}", session.subject)
