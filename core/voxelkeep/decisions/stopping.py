"""Stops the jobs that a decision would mislead."""

from sqlalchemy import select

from voxelkeep.errors import InputError
from voxelkeep.jobs import queue
from voxelkeep.states import OPEN_STATES
from voxelkeep.store.database import Db
from voxelkeep.store.tables import JobRow, SubjectRow

# The next update, or the next look at a tab, asks for these again.
_REPEATABLE_JOBS = ("check", "update", "rank", "inspect", "measure")


def stop_jobs_of(db: Db, subject: SubjectRow) -> None:
    """Cancels a subject's jobs, which know sessions by name and number. It refuses if one would be missed."""
    updates_everyone = JobRow.subject.is_(None) & (JobRow.kind == "update")
    concerns_them = (JobRow.subject == subject.name) | updates_everyone
    for job in db.scalars(select(JobRow).where(concerns_them, JobRow.state.in_(OPEN_STATES))):
        if job.kind not in _REPEATABLE_JOBS:
            raise InputError(f"A job of {subject.name} is not finished ({job.title}). Wait for it, or cancel it.")
        queue.cancel(db, job.id)
