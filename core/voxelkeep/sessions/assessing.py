"""Assesses a session's quality against the subject's earlier ones, and stores it with its trials."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import insert

from voxelkeep.errors import InputError
from voxelkeep.scoring.quality import Scan
from voxelkeep.states import USABLE_STATES
from voxelkeep.store.database import Db
from voxelkeep.store.lookup import StoredTrial
from voxelkeep.store.tables import SessionRow, SubjectRow, TrialRow

_COMPARED_SESSIONS = 5

Floats = NDArray[np.float32]


def earlier_profiles(subject: SubjectRow | None, number: int) -> list[Floats]:
    """Gives the profiles, each a value a voxel, of the nearest sessions that are not themselves in doubt."""
    if subject is None:
        return []
    sound = [session for session in subject.sessions if session.number != number and session.state in USABLE_STATES]
    nearest = sorted(sound, key=lambda session: abs(session.number - number))[:_COMPARED_SESSIONS]
    return [np.frombuffer(session.profile, "<f4") for session in nearest]


def assess(betas: Floats, trials: Sequence[StoredTrial], profiles: Sequence[Floats]) -> SessionRow:
    """Makes a session's row, with only what the betas (trials x voxels) say filled in."""
    if not any(trial.used for trial in trials):
        raise InputError("That leaves no trial with both betas and an image.")
    scan = Scan(betas, trials, profiles)
    profile = scan.profile.astype("<f4").tobytes()
    quality = scan.quality().model_dump(mode="json")
    return SessionRow(state="waiting", current=True, quality=quality, profile=profile)


def insert_session(db: Db, subject: SubjectRow, session: SessionRow, trials: Sequence[StoredTrial]) -> None:
    """Adds a session's row and its trials to the database."""
    db.flush()  # The row that this one replaces must stop being current first.
    subject.all_sessions.append(session)
    db.flush()
    rows = []
    for trial in trials:
        row = trial._asdict()
        del row["split"]  # That is stored with the image.
        row["session_id"] = session.id
        rows.append(row)
    db.execute(insert(TrialRow), rows)
