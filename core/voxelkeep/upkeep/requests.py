"""Queues the repair of damaged files."""

from voxelkeep.job_types import JobRequest
from voxelkeep.jobs.queue import submit
from voxelkeep.store.database import Db


class RepairRequest(JobRequest, frozen=True):
    """Rebuild damaged files from those that they were derived from."""

    kind = "repair"

    paths: list[str]  # relative to the study


def queue_repair(db: Db, paths: list[str]) -> int:
    """Queues a repair, and returns the job's id."""
    return submit(db, RepairRequest(paths=paths), "Rebuild damaged files")
