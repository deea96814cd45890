"""Queues the writing of reports."""

from pathlib import Path

from voxelkeep.job_types import JobRequest
from voxelkeep.jobs.queue import submit
from voxelkeep.store import lookup
from voxelkeep.store.database import Db
from voxelkeep.store.outputs import require_suffix
from voxelkeep.store.places import report_name

REPORT_SUFFIXES = (".html", ".pdf")


class ReportRequest(JobRequest, frozen=True):
    """Write reports on a subject, or on the whole study."""

    kind = "report"

    subject: str | None  # None is the whole study
    outputs: list[tuple[int | None, Path]]  # each session's number and file; None is the subject's summary


def queue_reports(db: Db, subject: str, outputs: dict[int | None, Path]) -> int:
    """Queues reports, and returns the job's id. `outputs` is by session number; None is the subject's summary."""
    paths = list(outputs.values())
    for path in paths:
        require_suffix(path, *REPORT_SUFFIXES)
    request = ReportRequest(subject=subject, outputs=[(number, path.absolute()) for number, path in outputs.items()])
    title = f"Write {paths[0].name}" if len(paths) == 1 else f"Write the reports of {subject}"
    return submit(db, request, title, subject)


def queue_study_report(db: Db, out: Path) -> int:
    """Queues the report on the whole study, and returns the job's id."""
    require_suffix(out, *REPORT_SUFFIXES)
    request = ReportRequest(subject=None, outputs=[(None, out.absolute())])
    return submit(db, request, f"Write {out.name}")


def queue_all_reports(db: Db, subject: str, folder: Path, suffix: str) -> int:
    """Queues a report on each of a subject's sessions, and their summary. Returns the job's id."""
    numbers = [session.number for session in lookup.get_subject(db, subject).sessions]
    outputs = {number: folder / report_name(subject, number, suffix) for number in (*numbers, None)}
    return queue_reports(db, subject, outputs)
