"""Puts reports, charts and their tables on disk."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from voxelkeep import wording
from voxelkeep.report.comparison import comparison_document
from voxelkeep.report.content import gather
from voxelkeep.report.drawing import draw
from voxelkeep.report.rendering import as_html, as_pdf
from voxelkeep.store.database import Store, read_settings
from voxelkeep.store.outputs import output_file, require_suffix
from voxelkeep.views.charts import Cell, Chart
from voxelkeep.views.comparisons import read_comparison

_RENDERERS = {".html": as_html, ".pdf": as_pdf}


def _inert(cell: Cell) -> Cell:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(cell, str):
        return f"'{cell}" if re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell
    return int(cell) if isinstance(cell, bool) else cell


def write_csv(out: Path, rows: Sequence[Sequence[Cell]], simulated: bool) -> None:
    if simulated:
        rows = [[*rows[0], "simulated"], *([*row, True] for row in rows[1:])]
    csv.writer(text := io.StringIO()).writerows(map(_inert, row) for row in rows)
    # Excel reads UTF-8 only after a byte order mark, which plain ASCII does without and scripts trip over.
    with output_file(out, ".csv") as temporary:
        temporary.write_bytes(text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig"))


def write_chart(chart: Chart, out: Path, simulated: bool) -> None:
    require_suffix(out, ".png", ".svg", ".csv")
    suffix = out.suffix.casefold()
    if suffix == ".csv":
        write_csv(out, chart.table(), simulated)
        return
    chart = replace(chart, caption=f"{wording.SIMULATED} {chart.caption}") if simulated else chart
    with output_file(out, suffix) as temporary:
        temporary.write_bytes(draw(chart, suffix[1:], with_title=True))


def write_report(store: Store, subject: str, number: int | None, out: Path) -> None:
    """The report, and its tables in a folder beside it."""
    require_suffix(out, *_RENDERERS)
    with store.read() as db:
        document = gather(db, store.files, subject, number)
    with output_file(out, *_RENDERERS) as temporary:
        temporary.write_bytes(_RENDERERS[out.suffix.casefold()](document))
    for name, rows in document.tables.items():
        write_csv(out.with_name(f"{out.stem}_tables") / f"{name}.csv", rows, bool(document.banner))


def write_comparison(store: Store, job: int, folder: Path) -> None:
    with store.read() as db:
        found, simulated = read_comparison(db, job), read_settings(db).simulated
    document = comparison_document(found, store.root.name, simulated)
    for name, rows in document.tables.items():
        write_csv(folder / f"{name}.csv", rows, simulated)
    for suffix, render in _RENDERERS.items():
        with output_file(folder / f"report{suffix}", suffix) as temporary:
            temporary.write_bytes(render(document))
