"""Which job runs next and in whose worker, and whether a job is working on the study's files.

One job runs at a time. Files are deleted only while none is working on them.
"""

import socket
from collections.abc import Sequence
from datetime import timedelta
from enum import Flag, auto

from sqlalchemy import select

from voxelkeep.errors import InputError
from voxelkeep.store.database import Db, Store, read_settings
from voxelkeep.store.deleting import files_in_own_folders
from voxelkeep.store.files import StudyFiles, is_running
from voxelkeep.store.inventory import delete_unrecorded
from voxelkeep.store.layout import is_own, tasks_folder
from voxelkeep.store.records import OPEN_STATES
from voxelkeep.store.tables import JobRow, now

_SILENCE = timedelta(seconds=60)  # A worker whose last heartbeat is older counts as dead.
_COLLEAGUE_GRACE = timedelta(seconds=60)  # A preempted job waits this long for a colleague's worker to start.


class Trait(Flag):
    """How the queue treats a kind of job."""

    NONE = 0
    # It names files outside the study, which perhaps only the user and computer that queued it can reach.
    OUTSIDE_FILES = auto()
    # It trains on the study's cluster, if there is one.
    ON_CLUSTER = auto()
    # It does not depend on an update, and so preempts one that is waiting on the cluster.
    PREEMPTS_UPDATE = auto()
    # It can take hours, and so any job of normal priority preempts it.
    LOW_PRIORITY = auto()
    # Its request fixes its result, so asking again joins the job even once it has started.
    JOINABLE = auto()
    # Leftovers are deleted before it starts.
    SWEEPS = auto()


# Every kind of job. `read_job` in worker.py has the function that runs each.
JOB_TRAITS = {
    "import": Trait.OUTSIDE_FILES | Trait.PREEMPTS_UPDATE,
    "check": Trait.PREEMPTS_UPDATE,
    "update": Trait.ON_CLUSTER | Trait.SWEEPS,
    "prepare": Trait.OUTSIDE_FILES | Trait.LOW_PRIORITY | Trait.JOINABLE,
    "rank": Trait.PREEMPTS_UPDATE | Trait.JOINABLE,
    "inspect": Trait.PREEMPTS_UPDATE | Trait.JOINABLE,
    "measure": Trait.PREEMPTS_UPDATE | Trait.JOINABLE,
    "embed": Trait.OUTSIDE_FILES | Trait.PREEMPTS_UPDATE,
    "report": Trait.OUTSIDE_FILES,
    "compare": Trait.ON_CLUSTER | Trait.LOW_PRIORITY | Trait.JOINABLE,
    "index": Trait.OUTSIDE_FILES | Trait.LOW_PRIORITY,
    "search": Trait.OUTSIDE_FILES | Trait.PREEMPTS_UPDATE,
    "repair": Trait.NONE,
    "demo": Trait.OUTSIDE_FILES | Trait.JOINABLE,
}


def has_trait(kind: str, trait: Trait) -> bool:
    return trait in JOB_TRAITS.get(kind, Trait.NONE)


def has_live_worker(row: JobRow) -> bool:
    """Says whether a running job's worker is still there. On another computer, only its heartbeat can tell."""
    if not row.worker or not row.heartbeat or now() - row.heartbeat > _SILENCE:
        return False
    if row.worker["host"] != socket.gethostname():
        return True
    return is_running(row.worker["pid"])


def may_run_here(db: Db, row: JobRow) -> bool:
    """Says whether this user's worker, on this computer, may run the job.

    Files outside the study, and a cluster, may be reachable only by the user and computer that queued the job.
    """
    has_same_home = row.home is not None and row.home == db.info["home"]
    if row.user == db.info["user"] and (has_same_home or row.host == db.info["host"]):
        return True
    if has_trait(row.kind, Trait.ON_CLUSTER) and read_settings(db).cluster != "none":
        return False
    return not has_trait(row.kind, Trait.OUTSIDE_FILES)


def _open_jobs(db: Db) -> Sequence[JobRow]:
    return db.scalars(select(JobRow).where(JobRow.state.in_(OPEN_STATES)).order_by(JobRow.id)).all()


def _has_low_priority(row: JobRow) -> bool:
    return has_trait(row.kind, Trait.LOW_PRIORITY)


def _may_preempt(other: JobRow, row: JobRow) -> bool:
    if _has_low_priority(row):
        return not _has_low_priority(other)
    may_wait_on_a_cluster = has_trait(row.kind, Trait.ON_CLUSTER) and row.started is not None
    return may_wait_on_a_cluster and has_trait(other.kind, Trait.PREEMPTS_UPDATE)


def preempting_job(db: Db, row: JobRow) -> JobRow | None:
    """Finds a job that should run before `row`, and has a worker to run it."""
    for other in _open_jobs(db):
        if _may_preempt(other, row) and (may_run_here(db, other) or now() - other.created < _COLLEAGUE_GRACE):
            return other
    return None


def next_job(db: Db) -> JobRow | None:
    """Finds the job that our worker should run now. That may be one whose own worker has died."""
    rows = _open_jobs(db)
    running = next((row for row in rows if row.state == "running"), None)
    if running and has_live_worker(running):
        return None
    if running and may_run_here(db, running):
        return running
    ours = [row for row in rows if may_run_here(db, row)]
    if not ours:
        return None
    first = min(ours, key=_has_low_priority)  # the oldest, with low priority last
    chosen = preempting_job(db, first) or first
    return chosen if chosen in ours else None


def has_preempted_job(db: Db) -> bool:
    """Says whether one of our jobs was preempted, so that its worker must stay to resume it."""
    preempted = [row for row in _open_jobs(db) if row.state == "queued" and (row.started or _has_low_priority(row))]
    return any(may_run_here(db, row) for row in preempted)


def is_busy(db: Db) -> bool:
    """Says whether a job is running, or one of ours is still to run."""
    if next_job(db) or has_preempted_job(db):
        return True
    return any(row.state == "running" for row in _open_jobs(db))


def job_with_nodes(db: Db, files: StudyFiles) -> JobRow | None:
    """Finds an open job whose tasks may be writing files on other computers."""
    for job in _open_jobs(db):
        if any(is_own(files.root, name) for name in files_in_own_folders(files, tasks_folder(job.id))):
            return job
    return None


def busy_job(db: Db, files: StudyFiles) -> JobRow | None:
    """Finds a job that may be writing files: in a live worker, or on a node."""
    running = db.scalar(select(JobRow).where(JobRow.state == "running"))
    if running and has_live_worker(running):
        return running
    return job_with_nodes(db, files)


def _end_silent_lease(db: Db) -> None:
    """Ends a silent worker's lease. If it was only suspended, it then cannot record files that have been deleted."""
    for job in db.scalars(select(JobRow).where(JobRow.state == "running")):
        if not has_live_worker(job):
            job.attempt += 1


def require_idle(db: Db, files: StudyFiles) -> None:
    """Refuses while a job is working, and ends the lease of a worker that has fallen silent."""
    if busy := busy_job(db, files):
        raise InputError("job_running", f"A job is running ({busy.title}). Wait for it to finish, or cancel it.")
    _end_silent_lease(db)


def delete_unrecorded_if_idle(store: Store) -> None:
    """Deletes the marked files that no row names, unless a job is running that may be about to record them."""
    with store.read() as db:
        if busy_job(db, store.files):
            return
    with store.write() as db:
        if not busy_job(db, store.files):
            _end_silent_lease(db)
            delete_unrecorded(db, store.files)
