"""Which job runs next, and in whose worker."""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import select

from voxelkeep.job_types import Trait, has_trait
from voxelkeep.jobs.status import is_alive
from voxelkeep.states import OPEN_STATES
from voxelkeep.store.database import Db, read_settings
from voxelkeep.store.tables import JobRow, now

# How long a job that gives way waits for a colleague's worker to start.
_COURTESY = timedelta(seconds=60)


def is_ours_to_run(db: Db, row: JobRow) -> bool:
    """Says whether this user's worker, on this computer, may run the job.

    Files outside the study, and a cluster, may be within reach only of who queued the job, where they did.
    """
    is_at_home = row.home is not None and row.home == db.info["home"]
    if row.user == db.info["user"] and (is_at_home or row.host == db.info["host"]):
        return True
    if has_trait(row.kind, Trait.ON_CLUSTER) and read_settings(db).cluster != "none":
        return False
    return not has_trait(row.kind, Trait.OUTSIDE_FILES)


def _open_jobs(db: Db) -> Sequence[JobRow]:
    return db.scalars(select(JobRow).where(JobRow.state.in_(OPEN_STATES)).order_by(JobRow.id)).all()


def _gives_way(row: JobRow) -> bool:
    return has_trait(row.kind, Trait.GIVES_WAY)


def _may_overtake(other: JobRow, row: JobRow) -> bool:
    if _gives_way(row):
        return not _gives_way(other)
    may_wait_on_a_cluster = has_trait(row.kind, Trait.ON_CLUSTER) and row.started is not None
    return may_wait_on_a_cluster and has_trait(other.kind, Trait.PASSES_UPDATE)


def overtaker(db: Db, row: JobRow) -> JobRow | None:
    """Finds a job that should run before `row`, and has a worker to run it."""
    for other in _open_jobs(db):
        if _may_overtake(other, row) and (is_ours_to_run(db, other) or now() - other.created < _COURTESY):
            return other
    return None


def next_in_line(db: Db) -> JobRow | None:
    """Finds the job that our worker should run now. That may be one whose own worker has died."""
    rows = _open_jobs(db)
    running = next((row for row in rows if row.state == "running"), None)
    if running and is_alive(running):
        return None
    if running and is_ours_to_run(db, running):
        return running
    ours = [row for row in rows if is_ours_to_run(db, row)]
    if not ours:
        return None
    first = min(ours, key=_gives_way)  # The oldest, with those that give way last.
    chosen = overtaker(db, first) or first
    return chosen if chosen in ours else None


def is_waiting(db: Db) -> bool:
    """Says whether a job of ours has given way, so that its worker must stay to take it up again."""
    gave_way = [row for row in _open_jobs(db) if row.state == "queued" and (row.started or _gives_way(row))]
    return any(is_ours_to_run(db, row) for row in gave_way)


def is_busy(db: Db) -> bool:
    """Says whether a job is running, or one of ours is still to run."""
    if next_in_line(db) or is_waiting(db):
        return True
    return any(row.state == "running" for row in _open_jobs(db))
