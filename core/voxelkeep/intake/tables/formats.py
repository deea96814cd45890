"""Reads the formats that tables come in, as lines of cells: delimited text, E-Prime's log, workbooks and BData."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from charset_normalizer import from_bytes

from voxelkeep.errors import InputError
from voxelkeep.intake.files import MOST_TABLE_BYTES, reading, refuse_above

LOOKAHEAD = 60  # how many lines are searched for the delimiter, and for the header


class Line(NamedTuple):
    """The cells of one line, and its number for messages."""

    number: int
    cells: list[str]


def read_text(path: Path) -> str:
    """Reads a text file in UTF-8, UTF-16 or Windows' Western encoding, without its byte order mark."""
    with reading(path):
        refuse_above(MOST_TABLE_BYTES, path.stat().st_size, path, "bytes")
        decoded = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if decoded is None or "\0" in str(decoded):
        raise InputError(f"{path.name} is not text, or is still being copied. Save it as CSV in UTF-8.")
    return str(decoded).lstrip("\ufeff")


def _split(text: str, delimiter: str, most_lines: int | None = None) -> list[Line]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    lines = []
    for cells in islice(reader, most_lines):
        if delimiter == "\t" and len(cells) == 1 and delimiter in cells[0]:
            cells = cells[0].split(delimiter)  # E-Prime can quote whole rows.
        lines.append(Line(reader.line_num, cells))
    return lines


def _regularity(text: str, delimiter: str) -> int:
    """Counts how many of the first lines a delimiter splits into the same number of cells, two or more."""
    widths = Counter(len(line.cells) for line in _split(text, delimiter, LOOKAHEAD) if len(line.cells) > 1)
    return max(widths.values(), default=0)


def _find_delimiter(text: str) -> str:
    """Picks the delimiter that splits most regularly. If none splits two lines alike, or the only line, it is a tab."""
    best = max("\t;,|", key=lambda delimiter: _regularity(text, delimiter))
    enough = min(2, len(text.strip().splitlines()))
    return best if _regularity(text, best) >= enough else "\t"


def _log_frames(text: str) -> list[Line]:
    """Reads E-Prime's own log. Each block of "key: value" lines becomes one line, under a header of all the keys."""
    frames = []
    for block in re.findall(r"LogFrame Start \*\*\*(.*?)\*\*\* LogFrame End", text, re.DOTALL):
        entries = re.findall(r"^\s*([^:\r\n]+):[ \t]*(.*?)\r?$", block, re.MULTILINE)
        frames.append(dict(entries))

    header = list(dict.fromkeys(key for frame in frames for key in frame))
    lines = [Line(0, header)]
    for number, frame in enumerate(frames, 1):
        lines.append(Line(number, [frame.get(key, "") for key in header]))
    return lines


def _text_lines(path: Path) -> list[Line]:
    text = read_text(path)
    if "*** LogFrame Start ***" in text:
        return _log_frames(text)
    return _split(text, _find_delimiter(text))


def _worksheet_lines(worksheet: Any) -> list[Line]:
    lines = []
    for number, values in enumerate(worksheet.iter_rows(values_only=True), 1):
        cells = ["" if value is None else str(value) for value in values]
        lines.append(Line(number, cells))
    return lines


def _workbook_sheets(path: Path) -> list[list[Line]]:
    from openpyxl import load_workbook

    with path.open("rb") as stream:
        workbook = load_workbook(stream, read_only=True, data_only=True)
        return [_worksheet_lines(worksheet) for worksheet in workbook.worksheets]


def _bdata_lines(path: Path) -> list[Line]:
    import h5py

    from voxelkeep.intake.betas.bdata import bdata_rows, is_bdata

    with h5py.File(path, "r", locking=False) as file:
        if not is_bdata(file):
            raise InputError(f"{path.name} is an HDF5 file without trial labels. Give the trial table.")
        return [Line(number, cells) for number, cells in enumerate(bdata_rows(file))]


def read_raw_sheets(path: Path) -> list[list[Line]]:
    """Reads the lines of each sheet in a file, just as they stand. Only a workbook can have several sheets."""
    suffix = path.suffix.casefold()
    if suffix in (".h5", ".hdf5"):
        return [_bdata_lines(path)]
    if suffix in (".xls", ".ods", ".numbers", ".psydat") or suffix.startswith((".edat", ".emrg")):
        raise InputError(f"{path.name} is a program's own file. Export it as text (CSV or TSV) or xlsx.")
    refuse_above(MOST_TABLE_BYTES, path.stat().st_size, path, "bytes")
    if suffix in (".xlsx", ".xlsm"):
        return _workbook_sheets(path)
    return [_text_lines(path)]
