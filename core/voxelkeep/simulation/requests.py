"""Queues the filling of the demo's study."""

from sqlalchemy import select

from voxelkeep.job_types import JobRequest
from voxelkeep.jobs.queue import submit
from voxelkeep.store.database import Db
from voxelkeep.store.tables import JobRow


class DemoRequest(JobRequest, frozen=True):
    """Scan the simulated participant, and learn their sessions."""

    kind = "demo"


def queue_demo(db: Db) -> int | None:
    """Queues the demo's job and returns its id, unless it has been done."""
    done = select(JobRow.id).where(JobRow.kind == DemoRequest.kind, JobRow.state == "done")
    if db.scalar(done):
        return None
    return submit(db, DemoRequest(), "Prepare the demo")
