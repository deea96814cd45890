"""Tables for a spreadsheet, in which users' text stays text."""

import csv
import io
import re
from collections.abc import Sequence

from voxelkeep.charts import Cell
from voxelkeep.scores import Estimate

_FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r]")


def bounded_cells(estimate: Estimate | None) -> list[Cell]:
    """Gives an estimate and the bounds of its interval as three cells, which are empty without one."""
    return [estimate.value, estimate.low, estimate.high] if estimate else [None, None, None]


def _csv_cell(cell: Cell) -> Cell:
    """Makes a boolean 0 or 1, and disarms text that starts like a formula, which a spreadsheet would run."""
    if isinstance(cell, bool):
        return int(cell)
    if isinstance(cell, str) and _FORMULA_START.match(cell):
        return f"'{cell}"
    return cell


def as_csv(rows: Sequence[Sequence[Cell]], simulated: bool) -> bytes:
    """Turns rows into a CSV file's bytes. Simulated data get a column that says so."""
    if simulated:
        header = [*rows[0], "simulated"]
        marked_rows = [[*row, True] for row in rows[1:]]
        rows = [header, *marked_rows]

    stream = io.StringIO()
    writer = csv.writer(stream)
    for row in rows:
        writer.writerow([_csv_cell(cell) for cell in row])
    return stream.getvalue().encode()
