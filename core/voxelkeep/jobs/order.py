"""Which job runs next, and in whose worker."""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import select

from voxelkeep.states import OPEN_STATES
from voxelkeep.store.database import Db, read_settings
from voxelkeep.store.tables import JobRow, now
from voxelkeep.views.jobs import is_alive

NAMING_OUTSIDE_FILES = ("import", "report", "embed", "demo", "index", "search")
# These can take hours, and must not keep the day's session waiting.
GIVING_WAY = ("compare", "index")
_INDEPENDENT_OF_UPDATES = ("import", "check", "rank", "inspect", "embed", "search")
# How long a job that gives way waits for a colleague's worker to start.
_COURTESY = timedelta(seconds=60)


def is_ours_to_run(db: Db, row: JobRow) -> bool:
    """Files outside the study, and a cluster, may be within reach only of who queued the job, where they did."""
    if (row.user, row.host) == (db.info["user"], db.info["host"]):
        return True
    is_for_a_cluster = row.kind in ("update", "compare") and read_settings(db).cluster != "none"
    return not (is_for_a_cluster or row.kind in NAMING_OUTSIDE_FILES)


def _open_jobs(db: Db) -> Sequence[JobRow]:
    return db.scalars(select(JobRow).where(JobRow.state.in_(OPEN_STATES)).order_by(JobRow.id)).all()


def _may_overtake(other: JobRow, row: JobRow) -> bool:
    """An update that waits on a cluster gives way too, to what does not depend on it."""
    if row.kind in GIVING_WAY:
        return other.kind not in GIVING_WAY
    return row.kind == "update" and row.started is not None and other.kind in _INDEPENDENT_OF_UPDATES


def overtaker(db: Db, row: JobRow) -> JobRow | None:
    """One that should run before `row`, and has a worker to run it."""
    others = (other for other in _open_jobs(db) if _may_overtake(other, row))
    return next((other for other in others if is_ours_to_run(db, other) or now() - other.created < _COURTESY), None)


def next_in_line(db: Db) -> JobRow | None:
    rows = _open_jobs(db)
    if running := next((row for row in rows if row.state == "running"), None):
        if is_alive(running):
            return None
        if is_ours_to_run(db, running):
            return running
    ours = sorted((row for row in rows if is_ours_to_run(db, row)), key=lambda row: row.kind in GIVING_WAY)
    chosen = (overtaker(db, ours[0]) or ours[0]) if ours else None
    return chosen if chosen in ours else None


def is_waiting(db: Db) -> bool:
    """Whether a job of ours has given way, so that its worker must stay to take it up again."""
    gave_way = (row for row in _open_jobs(db) if row.state == "queued" and (row.started or row.kind in GIVING_WAY))
    return any(is_ours_to_run(db, row) for row in gave_way)


def is_busy(db: Db) -> bool:
    return bool(next_in_line(db)) or is_waiting(db) or any(row.state == "running" for row in _open_jobs(db))
