"""The job table. One job runs at a time, under a lease that its worker renews."""

import os
import socket

from sqlalchemy import select

from voxelkeep.errors import InputError
from voxelkeep.job_types import JobRequest, Trait, has_trait
from voxelkeep.jobs.lease import Lease
from voxelkeep.jobs.order import is_ours_to_run, next_in_line
from voxelkeep.jobs.status import Job, is_alive
from voxelkeep.states import OPEN_STATES, JobState
from voxelkeep.store.database import Db, Store
from voxelkeep.store.lookup import find_subject
from voxelkeep.store.tables import JobRow, now
from voxelkeep.store.whereabouts import is_same_place
from voxelkeep.tasks.submissions import withdraw_tasks

_MOST_ATTEMPTS = 3


def _participant_named(db: Db, name: str | None) -> int | None:
    subject = find_subject(db, name) if name else None
    return subject.participant if subject else None


def _can_be_joined(db: Db, other: JobRow) -> bool:
    if not is_same_place(other.place, db.info["place"]) or not is_ours_to_run(db, other):
        return False
    # Most jobs read the study as it is when they start, so one that has started may miss something.
    return other.state == "queued" or has_trait(other.kind, Trait.JOINABLE)


def submit(db: Db, request: JobRequest, title: str, subject: str | None = None) -> int:
    """Queues a job, and returns its id. If the same work is queued already, it returns that job's."""
    arguments = request.to_arguments()
    for other in db.scalars(select(JobRow).where(JobRow.state.in_(OPEN_STATES), JobRow.kind == request.kind)):
        if other.arguments == arguments and _can_be_joined(db, other):
            return other.id
    row = JobRow(kind=request.kind, title=title, subject=subject, arguments=arguments, **db.info)
    row.participant = _participant_named(db, subject)
    row.message = f"Queued by {row.user} on {row.host}."
    db.add(row)
    db.flush()
    return row.id


def get_job(db: Db, job: int) -> JobRow:
    """Finds a job's row, or refuses."""
    row = db.get(JobRow, job)
    if row is None:
        raise InputError(f"There is no job {job}.")
    return row


def recent_jobs(db: Db, count: int) -> list[Job]:
    """Lists the `count` latest jobs and every open one, newest first."""
    latest = select(JobRow.id).order_by(JobRow.id.desc()).limit(count)
    wanted = JobRow.id.in_(latest) | JobRow.state.in_(OPEN_STATES)
    rows = db.scalars(select(JobRow).where(wanted).order_by(JobRow.id.desc()))
    return [Job.model_validate(row) for row in rows]


def finish(row: JobRow, state: JobState, message: str, log: str = "") -> None:
    """Records how a job ended."""
    row.state = state
    row.message = message
    row.log = log
    row.finished = now()
    row.worker = None
    if state == "done":
        row.fraction = 1.0


def step_aside(row: JobRow) -> None:
    """Puts a running job back into the queue."""
    row.state = "queued"
    row.message = "Letting other jobs by."
    row.worker = None


def cancel(db: Db, job: int) -> None:
    """Asks a job's worker to stop. A job without a worker ends at once."""
    row = get_job(db, job)
    row.cancel_requested = row.state in OPEN_STATES
    if row.state == "queued" or (row.state == "running" and not is_alive(row)):
        finish(row, "cancelled", "Cancelled.")


def retry(db: Db, job: int) -> None:
    """Queues a job that has ended again, as this user's."""
    row = get_job(db, job)
    if row.state in OPEN_STATES:
        return
    holder = _participant_named(db, row.subject) if row.subject else row.participant
    if row.participant not in (None, holder):
        raise InputError(f"The subject of this job is no longer {row.subject}. Start the work again under their id.")
    row.participant = holder
    row.state = "queued"
    row.message = ""
    row.log = ""
    row.results = []
    row.fraction = 0.0
    row.cancel_requested = False
    row.started = None
    row.finished = None
    row.place = db.info["place"]
    row.user = db.info["user"]
    row.host = db.info["host"]
    row.home = db.info["home"]


def _start(row: JobRow, deaths: int) -> None:
    # A job that stepped aside keeps its time of start. One whose worker died starts afresh.
    if row.worker or not row.started:
        row.started = now()
    row.state = "running"
    row.attempt += 1
    row.heartbeat = now()
    row.message = "Starting"
    row.worker = {"host": socket.gethostname(), "pid": os.getpid(), "deaths": deaths}


def claim(store: Store) -> Lease | None:
    """Takes the next job for this worker. Jobs that must not run are ended on the way."""
    with store.write() as db:
        while row := next_in_line(db):
            for dead in db.scalars(select(JobRow).where(JobRow.state == "running")):
                dead.state = "queued"
            deaths = row.worker["deaths"] + 1 if row.worker else 0
            if row.cancel_requested:
                finish(row, "cancelled", "Cancelled.")
            elif has_trait(row.kind, Trait.OUTSIDE_FILES) and not is_same_place(row.place, db.info["place"]):
                finish(row, "cancelled", "This was queued in another copy of the study, and names files outside it.")
            elif deaths >= _MOST_ATTEMPTS:
                message = f"The worker was stopped {deaths} times during this job, most likely for lack of memory."
                finish(row, "failed", f"{message} Close other programs, and retry. The active versions stay.")
            else:
                _start(row, deaths)
                return Lease(store, row.id, row.attempt, row.kind)
            withdraw_tasks(store.files, row.id)
    return None
