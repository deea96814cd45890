"""Puts reports, charts and their tables on disk."""

from dataclasses import replace
from pathlib import Path

from voxelkeep import wording
from voxelkeep.charts import Chart
from voxelkeep.report.content import gather_report
from voxelkeep.report.document import Document
from voxelkeep.report.drawing import draw
from voxelkeep.report.rendering import as_html, as_pdf
from voxelkeep.report.requests import report_output
from voxelkeep.report.whole_study import gather_study_report
from voxelkeep.store.csv_files import as_csv
from voxelkeep.store.database import Store
from voxelkeep.store.outputs import Output, require_suffix
from voxelkeep.store.places import tables_folder

RENDERERS = {".html": as_html, ".pdf": as_pdf}


def write_chart(chart: Chart, out: Path, output: Output, simulated: bool) -> None:
    """Writes a chart as a picture or as its numbers, by the suffix of `out`."""
    require_suffix(out, ".png", ".svg", ".csv")
    suffix = out.suffix.casefold()
    if simulated:
        chart = replace(chart, caption=f"{wording.SIMULATED} {chart.caption}")
    with output.file(out, suffix) as draft:
        if suffix == ".csv":
            draft.write_bytes(as_csv(chart.table(), simulated))
        else:
            draft.write_bytes(draw(chart, image_format=suffix.removeprefix("."), with_title=True))


def write_tables(document: Document, folder: Path) -> None:
    """Writes each of a document's tables as a CSV file in `folder`."""
    folder.mkdir(exist_ok=True)
    for name, rows in document.tables.items():
        (folder / f"{name}.csv").write_bytes(as_csv(rows, simulated=bool(document.banner)))


def write_report(store: Store, subject: str | None, number: int | None, out: Path, overwrite: bool) -> None:
    """Writes a report, and its tables in a folder beside it.

    It is on a session or, without a number, the subject's summary. Without a subject it is on the whole study.
    """
    with store.read() as db:
        output = report_output(db, store, subject, number, out, overwrite)
        if subject is None:
            document = gather_study_report(db, store.root.name)
        else:
            document = gather_report(db, store.files, subject, number)
    with replace(output, images=document.thumbnails).files(out.parent) as draft:
        (draft / out.name).write_bytes(RENDERERS[out.suffix.casefold()](document))
        write_tables(document, tables_folder(draft / out.name))
