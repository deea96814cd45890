"""Queues comparisons, and the writing of their reports."""

from pathlib import Path

from voxelkeep.comparisons.arms import Arm
from voxelkeep.comparisons.showing import read_comparison
from voxelkeep.experiments import Comparison
from voxelkeep.job_types import JobRequest
from voxelkeep.jobs.queue import submit
from voxelkeep.store.database import Db


class CompareRequest(JobRequest, frozen=True):
    """Replay a subject's sessions under each arm, as planned when the comparison was asked for."""

    kind = "compare"

    request: Comparison
    sessions: list[int]  # their numbers
    arms: list[Arm]


class ComparisonReportRequest(JobRequest, frozen=True):
    """Write a finished comparison's tables and report."""

    kind = "report"

    comparison: int
    folder: Path
    overwrite: bool = False


def queue_comparison(db: Db, comparison: Comparison, sessions: list[int], arms: list[Arm]) -> int:
    """Queues a planned comparison, and returns the job's id."""
    without_atlas = comparison.model_copy(update={"atlas": ()})  # The arms hold its regions by now.
    request = CompareRequest(request=without_atlas, sessions=sessions, arms=arms)
    return submit(db, request, f"Compare methods on {comparison.subject}", comparison.subject)


def queue_comparison_report(db: Db, comparison: int, folder: Path, overwrite: bool) -> int:
    """Queues the report of a finished comparison, and returns the job's id."""
    subject = read_comparison(db, comparison).request.subject
    request = ComparisonReportRequest(comparison=comparison, folder=folder, overwrite=overwrite)
    return submit(db, request, "Write the comparison's report", subject)
