"""Puts reports, charts and their tables on disk."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from voxelkeep import wording
from voxelkeep.charts import Cell, Chart
from voxelkeep.report.content import gather
from voxelkeep.report.document import Document
from voxelkeep.report.drawing import draw
from voxelkeep.report.rendering import as_html, as_pdf
from voxelkeep.store.database import Store
from voxelkeep.store.outputs import output_file, output_files, overwritten_file, require_suffix

RENDERERS = {".html": as_html, ".pdf": as_pdf}


def _inert(cell: Cell) -> Cell:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(cell, str):
        return f"'{cell}" if re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell
    return int(cell) if isinstance(cell, bool) else cell


def _as_csv(rows: Sequence[Sequence[Cell]], simulated: bool) -> bytes:
    if simulated:
        rows = [[*rows[0], "simulated"], *([*row, True] for row in rows[1:])]
    csv.writer(text := io.StringIO()).writerows(map(_inert, row) for row in rows)
    # Excel reads UTF-8 only after a byte order mark, which plain ASCII does without and scripts trip over.
    return text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig")


def write_csv(out: Path, rows: Sequence[Sequence[Cell]], simulated: bool) -> None:
    with output_file(out, ".csv") as draft:
        draft.write_bytes(_as_csv(rows, simulated))


def write_chart(chart: Chart, out: Path, simulated: bool) -> None:
    require_suffix(out, ".png", ".svg", ".csv")
    suffix = out.suffix.casefold()
    chart = replace(chart, caption=f"{wording.SIMULATED} {chart.caption}") if simulated else chart
    with overwritten_file(out, suffix) as draft:
        if suffix == ".csv":
            draft.write_bytes(_as_csv(chart.table(), simulated))
        else:
            draft.write_bytes(draw(chart, suffix[1:], with_title=True))


def write_tables(document: Document, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name, rows in document.tables.items():
        (folder / f"{name}.csv").write_bytes(_as_csv(rows, simulated=bool(document.banner)))


def write_report(store: Store, subject: str, number: int | None, out: Path) -> None:
    """Writes the report, and its tables in a folder beside it."""
    require_suffix(out, *RENDERERS)
    with store.read() as db:
        document = gather(db, store.files, subject, number)
    with output_files(out.parent) as draft:
        (draft / out.name).write_bytes(RENDERERS[out.suffix.casefold()](document))
        write_tables(document, draft / f"{out.stem}_tables")
