"""Assesses a stored session again. Its row never changes which trials it uses, so other trials make a new row."""

from typing import NamedTuple

from voxelkeep.errors import InputError
from voxelkeep.sessions.assessing import Floats, assess, earlier_profiles, insert_session
from voxelkeep.sessions.doubts import carry_doubts
from voxelkeep.sessions.slips import flag_twins, twins_of
from voxelkeep.sessions.states import refresh_states, withdraw
from voxelkeep.store.arrays import read_betas
from voxelkeep.store.database import Db, Store, Transaction
from voxelkeep.store.lookup import StoredTrial, get_session, record_event, trials_of
from voxelkeep.store.tables import SessionRow

_FROM_THE_SPLIT = ("training_trials", "validation_trials", "test_trials", "activation")


class SessionAsRead(NamedTuple):
    """A session as it was read, before the slow work on its betas."""

    id: int
    path: str
    trials: list[StoredTrial]
    profiles: list[Floats]  # of the sessions with which it is compared


def read_stored(store: Store, subject: str, number: int) -> SessionAsRead:
    """Reads what it takes to assess a session again."""
    with store.read() as db:
        session = get_session(db, subject, number)
        return SessionAsRead(
            session.id, session.path, trials_of(db, session.id), earlier_profiles(session.subject, number)
        )


def still_current(db: Db, stored: SessionAsRead) -> SessionRow:
    """Gives the row that was read. It refuses if another has taken its place since."""
    session = db.get(SessionRow, stored.id)
    if session is None:
        raise InputError("Someone else erased that subject just now.")
    if not session.current:
        raise InputError(f"Someone else changed session {session.number} just now. Look at it again.")
    return session


def carry_over(session: SessionRow, row: SessionRow) -> None:
    """Gives a newly assessed `row` what a session has, whichever trials and voxels are used."""
    row.scan = session.scan
    row.number = session.number
    row.imported = session.imported
    row.handover = session.handover
    row.scan_date = session.scan_date
    row.notes = session.notes
    row.state = session.state
    row.exclusion_reason = session.exclusion_reason


def store_revision(db: Db, stored: SessionAsRead, row: SessionRow, trials: list[StoredTrial]) -> None:
    """Puts a newly assessed `row` of the same betas in a session's place."""
    session = still_current(db, stored)
    carry_over(session, row)
    row.path = session.path
    row.betas_hash = session.betas_hash
    carry_doubts(session, row)

    session.current = False
    withdraw(session)
    insert_session(db, session.subject, row, trials)
    refresh_states(session.subject)


def assess_with_new_splits(db: Db, store: Store, session: SessionRow, only_if_changed: bool = False) -> None:
    """Gives a session a new row, since its quality is measured without its test trials."""
    profiles = earlier_profiles(session.subject, session.number)
    stored = SessionAsRead(session.id, session.path, trials_of(db, session.id), profiles)
    row, trials = assess(read_betas(store.files, stored.path), stored.trials, profiles)
    if not only_if_changed or any(row.quality[name] != session.quality[name] for name in _FROM_THE_SPLIT):
        store_revision(db, stored, row, trials)


def assess_again(store: Store, write: Transaction, subject: str, number: int) -> None:
    """Assesses a session of format 0001 by today's rules. If it has wild trials, the models learn it again."""
    stored = read_stored(store, subject, number)
    row, trials = assess(read_betas(store.files, stored.path), stored.trials, stored.profiles)
    with write() as db:
        session = still_current(db, stored)
        session.signature = row.signature
        earlier_twins = [twin for twin in twins_of(db, session) if twin.id < session.id]
        if earlier_twins:
            flag_twins(session, session.subject, earlier_twins)
        if trials == stored.trials:
            session.quality = row.quality
            session.profile = row.profile
            refresh_states(session.subject)
        else:
            store_revision(db, stored, row, trials)
            record_event(db, f"Left out the extreme trials of session {number}", session.subject)
