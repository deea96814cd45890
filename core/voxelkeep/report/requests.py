"""Queues the writing of reports."""

from pathlib import Path

from voxelkeep.errors import WouldOverwrite
from voxelkeep.job_types import JobRequest
from voxelkeep.jobs.queue import submit
from voxelkeep.store import lookup
from voxelkeep.store.database import Db, Store
from voxelkeep.store.outputs import Output, find_output, require_suffix
from voxelkeep.store.places import report_name, tables_folder

REPORT_SUFFIXES = (".html", ".pdf")


class ReportRequest(JobRequest, frozen=True):
    """Write reports on a subject, or on the whole study."""

    kind = "report"

    subject: str | None  # None is the whole study
    outputs: list[tuple[int | None, Path]]  # each session's number and file; None is the subject's summary
    overwrite: bool = False


def report_output(db: Db, store: Store, subject: str | None, number: int | None, out: Path, overwrite: bool) -> Output:
    """Describes a report for the record. It refuses if its tables would replace those of a report on something else."""
    require_suffix(out, *REPORT_SUFFIXES)
    if subject is not None and number is not None:
        lookup.get_session(db, subject, number)
    subjects = lookup.subjects(db) if subject is None else [lookup.get_subject(db, subject)]
    participants = [each.participant for each in subjects]

    other_format = out.with_suffix(".pdf" if out.suffix.casefold() == ".html" else ".html")
    other = find_output(db, store, other_format)
    is_on_something_else = other and (set(other.participants), other.session) != (set(participants), number)
    if is_on_something_else and tables_folder(out).exists() and not overwrite:
        raise WouldOverwrite([tables_folder(out)], f"holds the tables of {other_format.name}")
    return Output(store, "study report" if subject is None else "report", participants, overwrite, session=number)


def _table_names(subject: str | None, number: int | None) -> tuple[str, ...]:
    if subject is None:
        return "subjects", "waiting"
    return ("sessions", "scores") if number is None else ("sessions", "scores", "runs", "trials")


def require_free_for_reports(store: Store, request: ReportRequest) -> None:
    """Refuses at once what the job would refuse, naming all the files that are in the way."""
    paths = []
    with store.read() as db:
        for number, out in request.outputs:
            report_output(db, store, request.subject, number, out, request.overwrite)
            paths += [out, *(tables_folder(out) / f"{name}.csv" for name in _table_names(request.subject, number))]
    Output(store, overwrite=request.overwrite).require_free(paths)


def all_reports(store: Store, subject: str, folder: Path, suffix: str) -> list[tuple[int | None, Path]]:
    """Names a report in `folder` for each of a subject's sessions, and their summary."""
    with store.read() as db:
        numbers = [session.number for session in lookup.get_subject(db, subject).sessions]
    return [(number, folder / report_name(subject, number, suffix)) for number in (*numbers, None)]


def queue_reports(db: Db, request: ReportRequest) -> int:
    """Queues reports, and returns the job's id."""
    (_, first), *others = request.outputs
    title = f"Write the reports of {request.subject}" if others else f"Write {first.name}"
    return submit(db, request, title, request.subject)
