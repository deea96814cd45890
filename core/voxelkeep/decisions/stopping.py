"""Stops the jobs that a decision would mislead."""

from sqlalchemy import select

from voxelkeep.errors import InputError
from voxelkeep.jobs import queue
from voxelkeep.states import OPEN_STATES
from voxelkeep.store.database import Db
from voxelkeep.store.tables import JobRow, SubjectRow

# The next update, or the next look at a tab, asks for these again.
_REPEATABLE_JOBS = ("check", "update", "rank", "inspect", "measure")


def stop_jobs_of(db: Db, subject: SubjectRow, new_name: str | None = None) -> None:
    """Cancels a subject's jobs, which know sessions by name and number. It refuses if one would be missed.

    So it does while a session waits to be added under the `new_name` that they are about to get.
    """
    for job in db.scalars(select(JobRow).where(JobRow.state.in_(OPEN_STATES))):
        if not (job.updates_everyone or job.subject in (subject.name, new_name or subject.name)):
            continue
        if job.kind not in _REPEATABLE_JOBS:
            raise InputError(f"A job of {job.subject} is not finished ({job.title}). Wait for it, or cancel it.")
        queue.cancel(db, job.id)
