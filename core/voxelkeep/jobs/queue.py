"""The job table. One job runs at a time, under a lease that its worker renews."""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import select

from voxelkeep.errors import Cancelled, InputError, VoxelkeepError, explain_failure
from voxelkeep.jobs.nodes.submissions import withdraw_tasks
from voxelkeep.jobs.order import NAMING_OUTSIDE_FILES, is_ours_to_run, next_in_line, overtaker
from voxelkeep.states import OPEN_STATES, JobKind, JobState
from voxelkeep.store.database import Db, Store
from voxelkeep.store.tables import JobRow, now
from voxelkeep.views.jobs import Job, is_alive

_MOST_ATTEMPTS = 3


class LeaseLost(VoxelkeepError):
    """Another worker took the job over while this one was silent."""


class StepAside(VoxelkeepError):
    """The job goes back into the queue, to let others by. It resumes afterwards."""


@dataclass(frozen=True)
class Lease:
    store: Store
    job: int
    attempt: int
    kind: JobKind
    arguments: dict[str, Any]

    @contextmanager
    def write(self) -> Iterator[Db]:
        """A transaction that commits only while the job is still this worker's."""
        with self.store.write() as db:
            row = db.get(JobRow, self.job)
            if row is None or (row.state, row.attempt) != ("running", self.attempt):
                raise LeaseLost
            db.info["user"] = row.user  # The record names who asked, not whose worker it was.
            yield db

    def should_step_aside(self) -> bool:
        with self.store.read() as db:
            row = db.get(JobRow, self.job)
            return row is not None and overtaker(db, row) is not None

    @contextmanager
    def blaming(self, what: str, on_failure: Callable[[Exception], None]) -> Iterator[None]:
        """Notes a failure of one part of the job, and lets the rest go on."""
        try:
            yield
        except (Cancelled, LeaseLost, StepAside):
            raise
        except Exception as error:
            on_failure(error)
            with self.write() as db:
                self.add_result(db, f"{what} stopped. {explain_failure(error)}")

    def add_result(self, db: Db, text: str) -> None:
        row = db.get_one(JobRow, self.job)
        row.results = [*row.results, text]


def submit(db: Db, kind: JobKind, title: str, subject: str | None, arguments: dict[str, Any]) -> int:
    """The same work is not queued twice."""
    for other in db.scalars(select(JobRow).where(JobRow.state.in_(OPEN_STATES), JobRow.kind == kind)):
        # Other jobs read the study as it is when they start, so one that has started may miss something.
        if (
            other.arguments == arguments
            and other.place == db.info["place"]
            and is_ours_to_run(db, other)
            and (other.state == "queued" or kind in ("rank", "inspect", "demo", "compare"))
        ):
            return other.id
    row = JobRow(kind=kind, title=title, subject=subject, arguments=arguments, **db.info)
    row.message = f"Queued by {row.user} on {row.host}."
    db.add(row)
    db.flush()
    return row.id


def get_job(db: Db, job: int) -> JobRow:
    if row := db.get(JobRow, job):
        return row
    raise InputError(f"There is no job {job}.")


def recent_jobs(db: Db, count: int) -> list[Job]:
    """Every open job and the latest of the others, newest first."""
    latest = select(JobRow.id).order_by(JobRow.id.desc()).limit(count)
    rows = db.scalars(select(JobRow).where(JobRow.id.in_(latest) | JobRow.state.in_(OPEN_STATES)))
    return sorted(map(Job.model_validate, rows), key=lambda job: -job.id)


def finish(row: JobRow, state: JobState, message: str, log: str = "") -> None:
    row.state, row.message, row.log, row.finished, row.worker = state, message, log, now(), None
    row.fraction = 1.0 if state == "done" else row.fraction


def step_aside(row: JobRow) -> None:
    row.state, row.message, row.worker = "queued", "Letting other jobs by.", None


def cancel(db: Db, job: int) -> None:
    row = get_job(db, job)
    row.cancel_requested = row.state in OPEN_STATES
    if row.state == "queued" or (row.state == "running" and not is_alive(row)):
        finish(row, "cancelled", "Cancelled.")


def retry(db: Db, job: int) -> None:
    row = get_job(db, job)
    if row.state not in OPEN_STATES:
        row.state, row.message, row.log, row.results, row.fraction = "queued", "", "", [], 0.0
        row.cancel_requested, row.started, row.finished = False, None, None
        row.place, row.user, row.host = db.info["place"], db.info["user"], db.info["host"]


def claim(store: Store) -> Lease | None:
    """The next job, which may be one whose worker died."""
    with store.write() as db:
        while row := next_in_line(db):
            for dead in db.scalars(select(JobRow).where(JobRow.state == "running")):
                dead.state = "queued"
            deaths = row.worker["deaths"] + 1 if row.worker else 0
            if row.cancel_requested:
                finish(row, "cancelled", "Cancelled.")
            elif row.kind in NAMING_OUTSIDE_FILES and row.place != db.info["place"]:
                finish(row, "cancelled", "This was queued in another copy of the study, and names files outside it.")
            elif deaths >= _MOST_ATTEMPTS:
                message = f"The worker was stopped {deaths} times during this job, most likely for lack of memory."
                finish(row, "failed", f"{message} Close other programs, and retry. The active versions stay.")
            else:
                row.started = now() if row.worker else row.started or now()
                row.state, row.attempt, row.heartbeat = "running", row.attempt + 1, now()
                row.message = "Starting"
                row.worker = {"host": socket.gethostname(), "pid": os.getpid(), "deaths": deaths}
                return Lease(store, row.id, row.attempt, row.kind, row.arguments)
            withdraw_tasks(store.files, row.id)
    return None
