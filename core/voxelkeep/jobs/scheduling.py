"""Whether a job is at work on the study's files. Nothing is deleted under one."""

import socket
from collections.abc import Sequence
from datetime import datetime, timedelta
from enum import Flag, auto
from typing import Any, ClassVar

from pydantic import BaseModel
from sqlalchemy import select

from voxelkeep.errors import Fix, InputError
from voxelkeep.store.database import Db, Store, read_settings
from voxelkeep.store.deleting import files_in_own_folders
from voxelkeep.store.files import StudyFiles, is_running
from voxelkeep.store.inventory import delete_unrecorded
from voxelkeep.store.layout import is_own, tasks_folder
from voxelkeep.store.records import OPEN_STATES, JobState
from voxelkeep.store.tables import JobRow, now

# -- Every kind of job, and how the queue treats it.


class JobRequest(BaseModel, frozen=True, extra="forbid", defer_build=True):
    """What a job is asked to do. It is stored with the study, so later releases must be able to read its fields."""

    kind: ClassVar[str]  # as in `JOB_TRAITS`

    def to_arguments(self) -> dict[str, Any]:
        """Gives the request as the job table stores it."""
        return self.model_dump(mode="json")


class Trait(Flag):
    """How the queue treats a kind of job."""

    NONE = 0
    # It names files outside the study, which may be within reach only of who queued it, where they did.
    OUTSIDE_FILES = auto()
    # It trains on the study's cluster, if there is one.
    ON_CLUSTER = auto()
    # It may run while an update waits on the cluster, since it does not depend on that.
    PASSES_UPDATE = auto()
    # It can take hours, and so steps aside for the day's work.
    GIVES_WAY = auto()
    # Its request fixes its result, so asking again joins the job even once it has started.
    JOINABLE = auto()
    # Leftovers are deleted before it starts.
    SWEEPS = auto()


# Every kind of job. `read_job` in worker.py has the function that runs each.
JOB_TRAITS = {
    "import": Trait.OUTSIDE_FILES | Trait.PASSES_UPDATE,
    "check": Trait.PASSES_UPDATE,
    "update": Trait.ON_CLUSTER | Trait.SWEEPS,
    "rank": Trait.PASSES_UPDATE | Trait.JOINABLE,
    "inspect": Trait.PASSES_UPDATE | Trait.JOINABLE,
    "measure": Trait.PASSES_UPDATE | Trait.JOINABLE,
    "embed": Trait.OUTSIDE_FILES | Trait.PASSES_UPDATE,
    "report": Trait.OUTSIDE_FILES,
    "compare": Trait.ON_CLUSTER | Trait.GIVES_WAY | Trait.JOINABLE,
    "index": Trait.OUTSIDE_FILES | Trait.GIVES_WAY,
    "search": Trait.OUTSIDE_FILES | Trait.PASSES_UPDATE,
    "repair": Trait.NONE,
    "demo": Trait.OUTSIDE_FILES | Trait.JOINABLE,
}


def has_trait(kind: str, trait: Trait) -> bool:
    """Says whether jobs of this kind have the trait."""
    return trait in JOB_TRAITS.get(kind, Trait.NONE)


# -- A job as the operator sees it.


_SILENCE = timedelta(seconds=60)


def is_alive(row: JobRow) -> bool:
    """Says whether a running job's worker is still there. On another computer, only its heartbeat can tell."""
    if not row.worker or not row.heartbeat or now() - row.heartbeat > _SILENCE:
        return False
    if row.worker["host"] != socket.gethostname():
        return True
    return is_running(row.worker["pid"])


class Job(BaseModel, frozen=True, from_attributes=True):
    """A job's row, as it stood when it was read."""

    id: int
    kind: str
    title: str
    subject: str | None
    state: JobState
    fraction: float
    message: str
    code: str  # of the error, if the job was refused or failed
    fixes: tuple[Fix, ...]
    device: str | None
    curve: list[tuple[float, float | None]]  # by epoch: loss and validation two-way
    results: list[str]
    log: str
    cancel_requested: bool
    unattended: bool  # the inbox asked for it, not a person
    created: datetime
    started: datetime | None
    finished: datetime | None

    @property
    def is_open(self) -> bool:
        return self.state in OPEN_STATES

    @property
    def details(self) -> str:
        """The message, the results and the log, as paragraphs."""
        paragraphs = [self.message, *self.results, self.log]
        return "\n\n".join(paragraph for paragraph in paragraphs if paragraph)

    @property
    def seconds_left(self) -> float | None:
        """An estimate from the pace so far, once enough is done to make one."""
        if self.state != "running" or self.started is None or self.fraction < 0.03:
            return None
        elapsed = (now() - self.started).total_seconds()
        return elapsed * (1 - self.fraction) / self.fraction


# -- Which job runs next, and in whose worker.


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


# -- Whether a job is at work on the study's files. Nothing is deleted under one.


def job_with_nodes(db: Db, files: StudyFiles) -> JobRow | None:
    """Finds an open job whose tasks may be writing files on other computers."""
    for job in db.scalars(select(JobRow).where(JobRow.state.in_(OPEN_STATES))):
        if any(is_own(files.root, name) for name in files_in_own_folders(files, tasks_folder(job.id))):
            return job
    return None


def busy_job(db: Db, files: StudyFiles) -> JobRow | None:
    """Finds a job that may be writing files: in a live worker, or on a node."""
    running = db.scalar(select(JobRow).where(JobRow.state == "running"))
    if running and is_alive(running):
        return running
    return job_with_nodes(db, files)


def end_silent_lease(db: Db) -> None:
    """Keeps a worker that is only asleep from recording files that have been deleted meanwhile."""
    for job in db.scalars(select(JobRow).where(JobRow.state == "running")):
        if not is_alive(job):
            job.attempt += 1


def require_idle(db: Db, files: StudyFiles) -> None:
    """Refuses while a job is at work, and ends the lease of one that has fallen silent."""
    if busy := busy_job(db, files):
        raise InputError("job_running", f"A job is running ({busy.title}). Wait for it to end, or cancel it.")
    end_silent_lease(db)


def delete_unrecorded_if_idle(store: Store) -> None:
    """Deletes the marked files that no row names, unless a job is running that may be about to record them."""
    with store.read() as db:
        if busy_job(db, store.files):
            return
    with store.write() as db:
        if not busy_job(db, store.files):
            end_silent_lease(db)
            delete_unrecorded(db, store.files)
