"""Writing reports, their tables and single charts to disk, at once or as a job.

The window imports this module to queue a report, so the code that gathers one is reached through the package.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from voxelkeep import display, report
from voxelkeep.display import wording
from voxelkeep.display.charts import Chart, as_csv
from voxelkeep.errors import WouldOverwrite
from voxelkeep.jobs.lease import Lease
from voxelkeep.jobs.queue import JobRequest, submit
from voxelkeep.progress import Progress
from voxelkeep.report.document import Document, as_html, as_pdf, table_names
from voxelkeep.store import lookup
from voxelkeep.store.database import Db, Store
from voxelkeep.store.layout import report_name, tables_folder
from voxelkeep.store.outputs import Output, find_output, require_suffix

RENDERERS = {".html": as_html, ".pdf": as_pdf}


class ReportRequest(JobRequest, frozen=True):
    """Write reports on a subject, or on the whole study."""

    kind = "report"

    subject: str | None  # None means the whole study.
    outputs: list[tuple[int | None, Path]]  # Each session's number and file. None means the subject's summary.
    overwrite: bool = False


def _report_output(db: Db, store: Store, subject: str | None, number: int | None, out: Path, overwrite: bool) -> Output:
    """Returns the `Output` that records a report. Refuses if its tables would replace those of a different report."""
    require_suffix(out, *RENDERERS)
    if subject is not None and number is not None:
        lookup.get_session(db, subject, number)
    subjects = lookup.subjects(db) if subject is None else [lookup.get_subject(db, subject)]
    participants = [each.participant for each in subjects]

    other_format = out.with_suffix(".pdf" if out.suffix.casefold() == ".html" else ".html")
    other = find_output(db, store, other_format)
    is_different_report = other and (set(other.participants), other.session) != (set(participants), number)
    if is_different_report and tables_folder(out).exists() and not overwrite:
        raise WouldOverwrite([tables_folder(out)], f"holds the tables of {other_format.name}")
    return Output(store, "study report" if subject is None else "report", participants, overwrite, session=number)


def require_free_for_reports(store: Store, request: ReportRequest) -> None:
    """Makes the checks of the job before it is queued, and names all the files that are in the way."""
    paths = []
    with store.read() as db:
        for number, out in request.outputs:
            _report_output(db, store, request.subject, number, out, request.overwrite)
            paths += [out, *(tables_folder(out) / f"{name}.csv" for name in table_names(request.subject, number))]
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


def write_chart(chart: Chart, out: Path, output: Output, simulated: bool) -> None:
    """Writes a chart as an image or as CSV, depending on the suffix of `out`."""
    require_suffix(out, ".png", ".pdf", ".svg", ".csv")
    suffix = out.suffix.casefold()
    if simulated:
        chart = replace(chart, caption=f"{wording.SIMULATED} {chart.caption}")
    with output.file(out, suffix) as draft:
        if suffix == ".csv":
            draft.write_bytes(as_csv(chart.table(), simulated))
        else:
            draft.write_bytes(display.draw(chart, image_format=suffix.removeprefix("."), with_title=True))


def write_tables(document: Document, folder: Path) -> None:
    """Writes each of a document's tables as a CSV file in `folder`."""
    folder.mkdir(exist_ok=True)
    for name, rows in document.tables.items():
        (folder / f"{name}.csv").write_bytes(as_csv(rows, simulated=bool(document.banner)))


def write_report(store: Store, subject: str | None, number: int | None, out: Path, overwrite: bool) -> None:
    """Writes a report, and its tables in a folder beside it.

    Without a number it is the subject's summary, and without a subject it is on the whole study.
    """
    with store.read() as db:
        output = _report_output(db, store, subject, number, out, overwrite)
        if subject is None:
            document = report.gather_study_report(db, store.root.name)
        else:
            document = report.gather_report(db, store.files, subject, number)
    with replace(output, images=document.thumbnails).files(out.parent) as draft:
        (draft / out.name).write_bytes(RENDERERS[out.suffix.casefold()](document))
        write_tables(document, tables_folder(draft / out.name))


def run_reports(request: ReportRequest, lease: Lease, progress: Progress) -> None:
    for (number, out), part in progress.each(request.outputs):
        part(f"Writing {out.name}")
        write_report(lease.store, request.subject, number, out, request.overwrite)
        with lease.write() as db:
            lease.add_result(db, f"Wrote {out}")
