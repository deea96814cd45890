"""Assesses a session's quality against the subject's earlier ones, and stores it with its trials."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import insert

from voxelkeep.errors import InputError
from voxelkeep.scoring.outliers import find_outliers
from voxelkeep.scoring.quality import Scan
from voxelkeep.scoring.reference import reference_trials
from voxelkeep.scoring.signature import signature
from voxelkeep.states import USABLE_STATES, Exclusion
from voxelkeep.store.database import Db
from voxelkeep.store.lookup import StoredTrial
from voxelkeep.store.tables import SessionRow, SubjectRow, TrialRow

COMPARED_SESSIONS = 5

Floats = NDArray[np.float32]


def profile_of(session: SessionRow) -> Floats:
    """Gives a session's mean pattern, with a value a voxel."""
    return np.frombuffer(session.profile, "<f4")


def earlier_profiles(subject: SubjectRow | None, number: int) -> list[Floats]:
    """Gives the profiles, each a value a voxel, of the nearest sessions that are not themselves in doubt."""
    if subject is None:
        return []
    sound = [session for session in subject.sessions if session.number != number and session.state in USABLE_STATES]
    nearest = sorted(sound, key=lambda session: abs(session.number - number))[:COMPARED_SESSIONS]
    return [profile_of(session) for session in nearest]


def _require_a_used_trial(trials: Sequence[StoredTrial]) -> None:
    if not any(trial.used for trial in trials):
        raise InputError("That leaves no trial with both betas and an image.")


def _excluding(trials: Sequence[StoredTrial], chosen: Iterable[bool], exclusion: Exclusion | None) -> list[StoredTrial]:
    """Leaves the chosen trials out or, for None, includes them."""
    pairs = zip(trials, chosen, strict=True)
    return [trial.excluded(exclusion) if is_chosen else trial for trial, is_chosen in pairs]


def assess(
    betas: Floats, trials: Sequence[StoredTrial], profiles: Sequence[Floats]
) -> tuple[SessionRow, list[StoredTrial]]:
    """Makes a session's row, with only what the betas (trials x voxels) say filled in.

    It also returns the trials, with the wild ones left out.
    """
    trials = _excluding(trials, [trial.exclusion == "extreme" for trial in trials], None)
    _require_a_used_trial(trials)
    runs = np.array([trial.run for trial in trials])
    kept = np.array([trial.exclusion is None for trial in trials])
    outliers = find_outliers(betas, runs, kept, reference_trials(trials))
    trials = _excluding(trials, outliers.wild_trials, "extreme")
    _require_a_used_trial(trials)

    scan = Scan(betas, trials, profiles, outliers)
    row = SessionRow(
        state="waiting",
        current=True,
        quality=scan.quality().model_dump(mode="json"),
        profile=scan.profile.astype("<f4").tobytes(),
        signature=signature(betas).astype("<f4").tobytes(),
        accepted_flags=[],
        earlier_flags=[],
    )
    return row, trials


def insert_session(db: Db, subject: SubjectRow, session: SessionRow, trials: Sequence[StoredTrial]) -> None:
    """Adds a session's row and its trials to the database."""
    db.flush()  # The row that this one replaces must stop being current first.
    subject.all_sessions.append(session)
    db.flush()
    session.scan = session.scan or session.id
    rows = []
    for trial in trials:
        row = trial._asdict()
        del row["split"]  # That is stored with the image.
        row["session_id"] = session.id
        rows.append(row)
    db.execute(insert(TrialRow), rows)
