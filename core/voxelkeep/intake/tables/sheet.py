"""A file becomes a header and rows of text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from charset_normalizer import from_bytes

from voxelkeep.errors import InputError
from voxelkeep.intake.files import MOST_TABLE_BYTES, reading, refuse_above

_MISSING = {"", "n/a", "na", "#n/a", "nan", "none", "null", ".", "-", "[]"}
_TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "wahr", "vrai"), True),
    **dict.fromkeys(("false", "f", "no", "n", "wrong", "falsch", "faux"), False),
}
_LOOKAHEAD = 60

Rows = list[tuple[int, list[str]]]


def column_key(name: str) -> str:
    """Spelling aside: letter case, spaces, and E-Prime's [Trial] suffixes."""
    return re.sub(r"[\s_-]+", "_", re.sub(r"\[\w+\]$", "", name.strip())).casefold()


def is_missing(text: str) -> bool:
    return text.casefold() in _MISSING


def as_number(text: str) -> float | None:
    text = text.replace("−", "-")
    return (
        float(text.replace(",", ".")) if re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,2})?", text) else None
    )


def as_whole_number(text: str) -> int | None:
    """46003, 46003.0, or 46,003 as a spreadsheet groups it."""
    if re.fullmatch(r"[1-9]\d{0,2}([,.' \u00a0\u202f])(?!000$)\d{3}(\1\d{3})*", text):
        return int(re.sub(r"\D", "", text))
    number = as_number(text)
    return int(number) if number is not None and number.is_integer() else None


@dataclass(frozen=True)
class Row:
    sheet: "Sheet"
    line: int
    cells: list[str]

    def text(self, column: str | None) -> str:
        """Empty for any of the ways to write "nothing", and where there is no such column."""
        index = self.sheet.index(column)
        cell = self.cells[index] if index is not None and index < len(self.cells) else ""
        return "" if is_missing(cell) else cell

    def refuse(self, column: str | None, expected: str) -> InputError:
        where = f"{self.sheet.path.name}, line {self.line}"
        return InputError(f"{where}: column {column} holds '{self.text(column)}', but {expected} is needed.")

    def number(self, column: str | None) -> float | None:
        number = as_number(text := self.text(column))
        if text and number is None:
            raise self.refuse(column, "a number")
        return number

    def ordinal(self, column: str | None) -> int | None:
        """A run or session: 3, 3.0, ses-03 or Run 3."""
        number = as_whole_number(re.sub(r"^[^\W\d]+[\s_-]*", "", text := self.text(column)))
        if text and (number is None or not 0 <= number < 2**31):
            raise self.refuse(column, "a whole number")
        return number

    def truth(self, column: str | None, yes: str = "correct", no: str = "incorrect") -> bool | None:
        if not (text := self.text(column)):
            return None
        if text.casefold() in (yes, no):
            return text.casefold() == yes
        if (number := as_number(text)) in (0, 1):
            return number == 1
        if text.casefold() not in _TRUTH:
            raise self.refuse(column, "1 or 0")
        return _TRUTH[text.casefold()]


class Sheet:
    def __init__(self, path: Path, header: list[str], rows: Rows) -> None:
        self.path, self.header = path, header
        self.keys = [column_key(name) for name in header]
        self.rows = [Row(self, line, cells) for line, cells in rows]
        self._indices: dict[str | None, int | None] = {None: None}

    def index(self, column: str | None) -> int | None:
        if column not in self._indices:
            found = [i for i, key in enumerate(self.keys) if key == column_key(column or "")]
            if len({tuple("".join(row.cells[i : i + 1]) for row in self.rows) for i in found}) > 1:
                raise InputError(f"{self.path.name} has {len(found)} different columns named {column}.")
            self._indices[column] = found[0] if found else None
        return self._indices[column]

    def first(self, *keys: str) -> str | None:
        """The header's own spelling of the first of `keys` that it has."""
        return next((self.header[self.keys.index(key)] for key in keys if key in self.keys), None)


def _split(text: str, delimiter: str, most: int | None = None) -> Rows:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = []
    for cells in islice(reader, most):
        if len(cells) == 1 and delimiter in cells[0] and delimiter == "\t":
            cells = cells[0].split(delimiter)  # E-Prime can quote whole rows.
        rows.append((reader.line_num, cells))
    return rows


def _log_frames(text: str) -> Rows:
    """E-Prime's own log: blocks of "key: value" lines."""
    blocks = re.findall(r"LogFrame Start \*\*\*(.*?)\*\*\* LogFrame End", text, re.DOTALL)
    frames = [dict(re.findall(r"^\s*([^:\r\n]+):[ \t]*(.*?)\r?$", block, re.MULTILINE)) for block in blocks]
    header = list(dict.fromkeys(key for frame in frames for key in frame))
    return list(enumerate([header, *([frame.get(key, "") for key in header] for frame in frames)]))


def read_text(path: Path) -> str:
    with reading(path):
        refuse_above(MOST_TABLE_BYTES, path.stat().st_size, path, "bytes")
        decoded = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if decoded is None or "\0" in str(decoded):
        raise InputError(f"{path.name} is not text, or is still being copied. Save it as CSV in UTF-8.")
    return str(decoded).lstrip("\ufeff")


def _text_rows(path: Path) -> Rows:
    text = read_text(path)
    if "*** LogFrame Start ***" in text:
        return _log_frames(text)

    def regularity(delimiter: str) -> int:
        widths = Counter(len(cells) for _, cells in _split(text, delimiter, _LOOKAHEAD) if len(cells) > 1)
        return max(widths.values(), default=0)

    delimiter = max("\t;,|", key=regularity)
    return _split(text, delimiter if regularity(delimiter) >= min(2, len(text.strip().splitlines())) else "\t")


def _workbook_sheets(path: Path) -> list[Rows]:
    from openpyxl import load_workbook

    with path.open("rb") as stream:
        return [
            [
                (line, ["" if value is None else str(value) for value in values])
                for line, values in enumerate(sheet.iter_rows(values_only=True), 1)
            ]
            for sheet in load_workbook(stream, read_only=True, data_only=True).worksheets
        ]


def _bdata_rows(path: Path) -> Rows:
    import h5py

    from voxelkeep.intake.betas.bdata import bdata_rows, is_bdata

    with h5py.File(path, "r", locking=False) as file:
        if not is_bdata(file):
            raise InputError(f"{path.name} is an HDF5 file without trial labels. Give the trial table.")
        return list(enumerate(bdata_rows(file)))


def _raw_sheets(path: Path) -> list[Rows]:
    suffix = path.suffix.casefold()
    if suffix in (".h5", ".hdf5"):
        return [_bdata_rows(path)]
    if suffix in (".xls", ".ods", ".numbers", ".psydat") or suffix.startswith((".edat", ".emrg")):
        raise InputError(f"{path.name} is a program's own file. Export it as text (CSV or TSV) or xlsx.")
    refuse_above(MOST_TABLE_BYTES, path.stat().st_size, path, "bytes")
    return _workbook_sheets(path) if suffix in (".xlsx", ".xlsm") else [_text_rows(path)]


def _header_position(rows: Rows, is_landmark: Callable[[list[str]], bool]) -> int:
    """Titles may stand above the header. They reach less far to the right, and name no known column."""
    reach = [max(place for place, cell in enumerate(cells, 1) if cell) for _, cells in rows[:_LOOKAHEAD]]
    marked = [i for i in range(len(reach)) if is_landmark(rows[i][1]) and 2 * reach[i] >= max(reach)]
    widest = max(marked or range(len(reach)), key=reach.__getitem__)
    # A value such as "stimulus" can look like a column's name, in a row below a header of unknown names.
    below_a_header = (
        marked
        and reach[0] >= reach[widest]
        and not any(map(as_number, rows[0][1]))
        and any(map(as_number, rows[widest][1]))
    )
    return 0 if below_a_header else widest


def read_sheet(path: Path, landmarks: Collection[str] = ()) -> Sheet:
    """`landmarks` are column keys that tell the header, and a workbook's sheet, from the rest."""

    def is_landmark(cells: list[str]) -> bool:
        return any(column_key(cell) in landmarks for cell in cells)

    with reading(path):
        raw = _raw_sheets(path)
    stripped = ([(line, [cell.strip() for cell in cells]) for line, cells in rows] for rows in raw)
    sheets = [kept for rows in stripped if (kept := [row for row in rows if any(row[1])])]
    sheets = [rows for rows in sheets if any(is_landmark(cells) for _, cells in rows[:_LOOKAHEAD])] or sheets
    if len(sheets) != 1:
        problem = f"has {len(sheets)} sheets that could be the table. Save one by itself" if sheets else "is empty"
        raise InputError(f"{path.name} {problem}.")

    rows = sheets[0]
    position = _header_position(rows, is_landmark)
    header, body = rows[position][1], []
    for line, cells in rows[position + 1 :]:
        is_comment = len(header) > 1 and cells[0].startswith("# ")
        if any(cells[len(header) :]) and not is_comment:
            raise InputError(f"{path.name}, line {line} has {len(cells)} cells, but the header has {len(header)}.")
        if cells != header and not is_comment:
            body.append((line, cells))
    return Sheet(path, header, body)
