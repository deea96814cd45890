"""The job table: what a job is, and how it is queued, claimed by a worker, cancelled, retried and ended."""

import os
import socket
from collections import deque
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel
from sqlalchemy import select

from voxelkeep.errors import Fix, InputError, VoxelkeepError
from voxelkeep.jobs.lease import Lease
from voxelkeep.jobs.scheduling import Trait, has_live_worker, has_trait, may_run_here, next_job
from voxelkeep.jobs.slurm_submissions import cancel_submissions
from voxelkeep.store.database import Db, Store
from voxelkeep.store.deleting import delete_own_under
from voxelkeep.store.files import StudyFiles, is_same_place
from voxelkeep.store.layout import tasks_folder
from voxelkeep.store.lookup import find_subject
from voxelkeep.store.records import OPEN_STATES, UNSUCCESSFUL_STATES, JobState
from voxelkeep.store.tables import JobRow, now

_MAX_WORKER_DEATHS = 3
_PACE_SECONDS = 10
_MIN_FRACTION_FOR_ESTIMATE = 0.15
_STEADY = 1.5  # the largest ratio between two paces that agree


class JobRequest(BaseModel, frozen=True, extra="forbid", defer_build=True):
    """What a job is asked to do. It is stored with the study, so later releases must be able to read its fields."""

    kind: ClassVar[str]  # as in `JOB_TRAITS`

    def to_arguments(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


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
    unattended: bool  # The inbox asked for it, not a person.
    report: Path | None  # the file that it writes, if that is a single report
    created: datetime
    started: datetime | None
    finished: datetime | None

    @property
    def is_open(self) -> bool:
        return self.state in OPEN_STATES

    @property
    def is_unsuccessful(self) -> bool:
        return self.state in UNSUCCESSFUL_STATES

    @property
    def details(self) -> str:
        """The message, the results and the log, as paragraphs."""
        paragraphs = [self.message, *self.results, self.log]
        return "\n\n".join(paragraph for paragraph in paragraphs if paragraph)


class Countdown:
    """Estimates how long a running job still needs, but only while its pace is steady.

    A job's stages differ in speed, so the pace so far can be far off. It must agree with the recent pace.
    """

    def __init__(self) -> None:
        self._readings: deque[tuple[float, float]] = deque()  # seconds since the start, and the fraction done
        self._run: object = None

    def seconds_left(self, job: Job, time: datetime | None = None) -> float | None:
        """Takes a reading at `time`, which is now by default. Returns None while no estimate can be trusted."""
        if job.state != "running" or job.started is None:
            return None
        if self._run != (job.id, job.started):
            self._run = (job.id, job.started)
            self._readings.clear()
        elapsed = ((time or now()) - job.started).total_seconds()
        self._readings.append((elapsed, job.fraction))
        window = max(_PACE_SECONDS, elapsed / 4)
        while len(self._readings) > 1 and elapsed - self._readings[1][0] >= window:
            self._readings.popleft()

        then, fraction_then = self._readings[0]
        if elapsed - then < _PACE_SECONDS or job.fraction < _MIN_FRACTION_FOR_ESTIMATE:
            return None
        recent_pace = (job.fraction - fraction_then) / (elapsed - then)
        pace = job.fraction / elapsed
        return (1 - job.fraction) / pace if pace / _STEADY <= recent_pace <= pace * _STEADY else None


def _participant_named(db: Db, name: str | None) -> int | None:
    subject = find_subject(db, name) if name else None
    return subject.participant if subject else None


def _can_be_joined(db: Db, other: JobRow) -> bool:
    if not is_same_place(other.place, db.info["place"]) or not may_run_here(db, other):
        return False
    # Most jobs read the study as it is when they start, so one that has started may miss something.
    return other.state == "queued" or has_trait(other.kind, Trait.JOINABLE)


def submit(db: Db, request: JobRequest, title: str, subject: str | None = None) -> int:
    """Queues a job, and returns its id. If the same work is queued already, it returns that job's."""
    arguments = request.to_arguments()
    alike = select(JobRow).where(JobRow.state.in_(OPEN_STATES), JobRow.kind == request.kind, JobRow.title == title)
    for other in db.scalars(alike):
        if other.arguments == arguments and _can_be_joined(db, other):
            return other.id
    row = JobRow(kind=request.kind, title=title, subject=subject, arguments=arguments, **db.info)
    row.participant = _participant_named(db, subject)
    row.message = f"Queued by {row.user} on {row.host}."
    db.add(row)
    db.flush()
    return row.id


def get_job(db: Db, job: int) -> JobRow:
    row = db.get(JobRow, job)
    if row is None:
        raise InputError("unknown_job", f"There is no job {job}.")
    return row


def recent_jobs(db: Db, count: int) -> list[Job]:
    """Lists the `count` latest jobs and every open one, newest first."""
    latest = select(JobRow.id).order_by(JobRow.id.desc()).limit(count)
    wanted = JobRow.id.in_(latest) | JobRow.state.in_(OPEN_STATES)
    rows = db.scalars(select(JobRow).where(wanted).order_by(JobRow.id.desc()))
    return [Job.model_validate(row) for row in rows]


def finish(row: JobRow, state: JobState, message: str) -> None:
    row.state = state
    row.message = message
    row.finished = now()
    row.worker = None
    if state == "done":
        row.fraction = 1.0


def fail(row: JobRow, error: VoxelkeepError, log: str = "") -> None:
    """Records that a job was refused or failed, with the error's code and fixes."""
    finish(row, "refused" if isinstance(error, InputError) else "failed", error.message)
    row.problem = {"code": error.code, "fixes": [asdict(fix) for fix in error.fixes]}
    row.log = log


def withdraw_tasks(files: StudyFiles, job: int) -> None:
    """Deletes the tasks of a job that has ended. A node that Slurm fails to cancel stops when its task is gone."""
    with suppress(OSError):  # The next sweep deletes what is left.
        delete_own_under(files, tasks_folder(job))
    cancel_submissions(files, job)


def requeue(row: JobRow) -> None:
    """Puts a preempted job back into the queue."""
    row.state = "queued"
    row.message = "Paused until more urgent jobs have run."
    row.worker = None


def cancel(db: Db, job: int) -> None:
    """Asks a job's worker to stop. A job without a worker ends at once."""
    row = get_job(db, job)
    row.cancel_requested = row.state in OPEN_STATES
    if row.state == "queued" or (row.state == "running" and not has_live_worker(row)):
        finish(row, "cancelled", "Cancelled.")


def retry(db: Db, job: int) -> None:
    """Puts a job that has ended back into the queue, as this user's."""
    row = get_job(db, job)
    if row.state in OPEN_STATES:
        return
    holder = _participant_named(db, row.subject) if row.subject else row.participant
    if row.participant not in (None, holder):
        raise InputError(
            "subject_changed",
            f"The subject of this job is no longer {row.subject}. Start the work again under their id.",
        )
    row.participant = holder
    row.state = "queued"
    row.message = ""
    row.problem = None
    row.log = ""
    row.results = []
    row.fraction = 0.0
    row.cancel_requested = False
    row.started = None
    row.finished = None
    for column in ("place", "user", "host", "home"):
        setattr(row, column, db.info[column])


def _start(row: JobRow, deaths: int) -> None:
    # A preempted job keeps its start time. One whose worker died starts afresh.
    if row.worker or not row.started:
        row.started = now()
    row.state = "running"
    row.attempt += 1
    row.heartbeat = now()
    row.message = "Starting"
    row.worker = {"host": socket.gethostname(), "pid": os.getpid(), "deaths": deaths}


def claim(store: Store) -> Lease | None:
    """Leases the next job to this worker. Jobs that must not run are ended on the way."""
    with store.write() as db:
        while row := next_job(db):
            for dead in db.scalars(select(JobRow).where(JobRow.state == "running")):
                dead.state = "queued"
            deaths = row.worker["deaths"] + 1 if row.worker else 0
            if row.cancel_requested:
                finish(row, "cancelled", "Cancelled.")
            elif has_trait(row.kind, Trait.OUTSIDE_FILES) and not is_same_place(row.place, db.info["place"]):
                finish(row, "cancelled", "This was queued in another copy of the study, and names files outside it.")
            elif deaths >= _MAX_WORKER_DEATHS:
                cause = f"The worker was stopped {deaths} times during this job, most likely for lack of memory."
                advice = "Close other programs, and retry. The active versions stay."
                fail(row, VoxelkeepError("worker_killed", f"{cause} {advice}"))
            else:
                _start(row, deaths)
                return Lease(store, row.id, row.attempt, row.kind)
            withdraw_tasks(store.files, row.id)
    return None
