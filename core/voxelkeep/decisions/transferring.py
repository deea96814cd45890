"""Takes a session from one subject's row to another's. The old row stays, for undo and for the versions that had it."""

from collections.abc import Sequence
from typing import NamedTuple

from voxelkeep.intake.space import VoxelSpace
from voxelkeep.progress import Progress
from voxelkeep.scoring.quality import empty_trials
from voxelkeep.sessions.assessing import Floats, assess, insert_session
from voxelkeep.sessions.replacing import keep_decisions
from voxelkeep.sessions.rereading import Reread, betas_in_space
from voxelkeep.sessions.revising import SessionAsRead, carry_over
from voxelkeep.sessions.slips import release_twins, review_slips
from voxelkeep.sessions.states import forget_baseless_checks, refresh_states, withdraw
from voxelkeep.store.arrays import content_hash, write_betas
from voxelkeep.store.database import Db, Store
from voxelkeep.store.lookup import StoredTrial
from voxelkeep.store.places import subject_folder
from voxelkeep.store.tables import SessionRow, SubjectRow


class Transfer(NamedTuple):
    """A session that has been assessed in another subject's voxels, and is not stored there yet."""

    stored: SessionAsRead
    reread: Reread
    row: SessionRow
    trials: list[StoredTrial]


def prepare_transfer(
    store: Store, stored: SessionAsRead, space: VoxelSpace, profiles: Sequence[Floats], progress: Progress
) -> Transfer:
    """Gets a session's betas in `space`, and assesses them beside the new subject's `profiles`."""
    reread = betas_in_space(store, stored.id, space, progress)
    trials = []
    for trial, is_empty in zip(stored.trials, empty_trials(reread.betas), strict=True):
        if is_empty:
            trials.append(trial.excluded("empty"))
        else:
            trials.append(trial if trial.exclusion == "operator" else trial.excluded(None))
    row, trials = assess(reread.betas, trials, profiles)
    row.betas_hash = content_hash(reread.betas)
    return Transfer(stored, reread, row, trials)


def take_out(db: Db, session: SessionRow) -> None:
    """Takes a session from its subject, and each model back to before it learned it."""
    withdraw(session)
    session.current = False
    forget_baseless_checks(session.subject)
    release_twins(db, session)
    refresh_states(session.subject)


def put_in(db: Db, store: Store, transfer: Transfer, subject: SubjectRow, number: int) -> None:
    """Stores a session that was taken out as session `number` of `subject`, with what was decided about it."""
    session = db.get_one(SessionRow, transfer.stored.id)
    row = transfer.row
    carry_over(session, row)
    row.number = number
    row.imported = transfer.reread.imported.model_dump(mode="json")
    keep_decisions(session, row, is_same=False)
    row.path = write_betas(store.files, f"{subject_folder(subject.id)}/sessions/{number}", transfer.reread.betas)
    insert_session(db, subject, row, transfer.trials)
    review_slips(db, row)
    refresh_states(subject)
