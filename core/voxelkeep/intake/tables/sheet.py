"""A file becomes a header and rows of text."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from voxelkeep.errors import InputError
from voxelkeep.intake.files import reading
from voxelkeep.intake.stimuli import is_image_name
from voxelkeep.intake.tables.formats import LOOKAHEAD, Line, read_raw_sheets

_MISSING = {"", "n/a", "na", "#n/a", "nan", "none", "null", ".", "-", "[]"}
_TRUE = {"true", "t", "yes", "y", "wahr", "vrai"}
_FALSE = {"false", "f", "no", "n", "wrong", "falsch", "faux"}


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """Reduces a column's name to a key that ignores letter case, spaces, and E-Prime's [Trial] suffixes."""
    without_suffix = re.sub(r"\[\w+\]$", "", name.strip())
    return re.sub(r"[\s_-]+", "_", without_suffix).casefold()


def is_missing(text: str) -> bool:
    """Says whether a cell holds one of the ways to write "nothing", such as n/a."""
    return text.casefold() in _MISSING


def as_number(text: str) -> float | None:
    """Reads a number with a decimal point or a decimal comma. Gives None for anything else."""
    text = text.replace("−", "-")
    if not re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,2})?", text):
        return None
    return float(text.replace(",", "."))


def as_whole_number(text: str) -> int | None:
    """Reads 46003, 46003.0, or 46,003 as a spreadsheet groups it. Gives None for anything else."""
    is_grouped = re.fullmatch(r"[1-9]\d{0,2}([,.' \u00a0\u202f])(?!000$)\d{3}(\1\d{3})*", text)
    if is_grouped:
        return int(re.sub(r"\D", "", text))
    number = as_number(text)
    if number is None or not number.is_integer():
        return None
    return int(number)


@dataclass(frozen=True)
class Row:
    """A line below the header, whose cells are read by their column's name."""

    sheet: "Sheet"
    line: int
    cells: list[str]

    def cell(self, index: int) -> str:
        """Gives a cell as it was written. It is empty if the row stops short of it."""
        return self.cells[index] if index < len(self.cells) else ""

    def written(self, column: str) -> str:
        """Gives the first cell under this name as it was written, or nothing if there is no such column."""
        place = self.sheet.first_places.get(column)
        return "" if place is None else self.cell(place)

    def text(self, column: str | None) -> str:
        """Reads a cell. It is empty for any of the ways to write "nothing", and where there is no such column."""
        index = self.sheet.index(column)
        if index is None:
            return ""
        cell = self.cell(index)
        return "" if is_missing(cell) else cell

    def refuse(self, column: str | None, expected: str) -> InputError:
        """Words the error for a cell that does not hold what is `expected`. The caller raises it."""
        where = f"{self.sheet.path.name}, line {self.line}"
        return InputError(f"{where}: column {column} holds '{self.text(column)}', but {expected} is needed.")

    def number(self, column: str | None) -> float | None:
        """Reads a number, or None from an empty cell."""
        text = self.text(column)
        number = as_number(text)
        if text and number is None:
            raise self.refuse(column, "a number")
        return number

    def ordinal(self, column: str | None) -> int | None:
        """Reads a run or session, written as 3, 3.0, ses-03 or Run 3, or None from an empty cell."""
        text = self.text(column)
        without_word = re.sub(r"^[^\W\d]+[\s_-]*", "", text)
        number = as_whole_number(without_word)
        if text and (number is None or not 0 <= number < 2**31):
            raise self.refuse(column, "a whole number")
        return number

    def truth(self, column: str | None, yes: str = "correct", no: str = "incorrect") -> bool | None:
        """Reads 1 or 0, a word such as "true", or the column's own words `yes` and `no`. An empty cell is None."""
        text = self.text(column)
        if not text:
            return None
        word = text.casefold()
        if word in (yes, no):
            return word == yes
        number = as_number(text)
        if number == 1 or word in _TRUE:
            return True
        if number == 0 or word in _FALSE:
            return False
        raise self.refuse(column, "1 or 0")


class Sheet:
    """A table of text. `header` has the columns' names as they are spelled, and `keys` as `column_key` gives them."""

    def __init__(self, path: Path, header: list[str], lines: list[Line]) -> None:
        self.path = path
        self.header = header
        self.keys = [column_key(name) for name in header]
        self.first_places = {name: header.index(name) for name in header}
        self.rows = [Row(self, line.number, line.cells) for line in lines]
        self._indices: dict[str, int | None] = {}

    def index(self, column: str | None) -> int | None:
        """Finds a column's place. Several may have its name, but only if their cells are the same."""
        if column is None:
            return None
        if column not in self._indices:
            self._indices[column] = self._find_index(column)
        return self._indices[column]

    def _find_index(self, column: str) -> int | None:
        wanted = column_key(column)
        indices = [index for index, key in enumerate(self.keys) if key == wanted]
        contents = set()
        for index in indices if len(indices) > 1 else ():
            contents.add(tuple(row.cell(index) for row in self.rows))
        if len(contents) > 1:
            raise InputError(f"{self.path.name} has {len(indices)} different columns named {column}.")
        return indices[0] if indices else None

    def first(self, *keys: str) -> str | None:
        """Gives the header's own spelling of the first of `keys` that it has."""
        for key in keys:
            if key in self.keys:
                return self.header[self.keys.index(key)]
        return None


def _filled_lines(lines: list[Line]) -> list[Line]:
    """Strips the spaces around every cell, and drops the lines that are then empty."""
    filled = []
    for line in lines:
        cells = [cell.strip() for cell in line.cells]
        if any(cells):
            filled.append(Line(line.number, cells))
    return filled


def _has_landmark(line: Line, landmarks: Collection[str]) -> bool:
    return any(column_key(cell) in landmarks for cell in line.cells)


def _has_nonzero_number(line: Line) -> bool:
    return any(as_number(cell) for cell in line.cells)


def _reach(line: Line) -> int:
    """Counts a line's cells up to the last that is filled."""
    return max(place for place, cell in enumerate(line.cells, 1) if cell)


def _choose_sheet(path: Path, raw_sheets: list[list[Line]], landmarks: Collection[str]) -> list[Line]:
    """Picks the only sheet with a landmark near its top, or else the only one that is not empty."""
    filled_sheets = []
    marked_sheets = []
    for raw_lines in raw_sheets:
        lines = _filled_lines(raw_lines)
        if lines:
            filled_sheets.append(lines)
        if any(_has_landmark(line, landmarks) for line in lines[:LOOKAHEAD]):
            marked_sheets.append(lines)

    candidates = marked_sheets or filled_sheets
    if not candidates:
        raise InputError(f"{path.name} is empty.")
    if len(candidates) > 1:
        raise InputError(f"{path.name} has {len(candidates)} sheets that could be the table. Save one by itself.")
    return candidates[0]


def _header_position(lines: list[Line], landmarks: Collection[str]) -> int:
    """Finds the header. Titles may stand above it, but they reach less far to the right, and name no known column."""
    reaches = [_reach(line) for line in lines[:LOOKAHEAD]]
    furthest = max(reaches)
    marked = []
    for position, reach in enumerate(reaches):
        if _has_landmark(lines[position], landmarks) and 2 * reach >= furthest:
            marked.append(position)
    if not marked:
        return reaches.index(furthest)

    widest = max(marked, key=lambda position: reaches[position])
    # A value such as "stimulus" can look like a column's name, in a row below a header of unknown names.
    is_below_a_header = (
        reaches[0] >= reaches[widest] and not _has_nonzero_number(lines[0]) and _has_nonzero_number(lines[widest])
    )
    return 0 if is_below_a_header else widest


def _body(path: Path, header: list[str], lines: list[Line]) -> list[Line]:
    """Drops comments and repeats of the header, and refuses a line that is wider than the header."""
    body = []
    for line in lines:
        is_comment = len(header) > 1 and line.cells[0].startswith("# ")
        if is_comment or line.cells == header:
            continue
        if any(line.cells[len(header) :]):
            raise InputError(
                f"{path.name}, line {line.number} has {len(line.cells)} cells, but the header has {len(header)}."
            )
        body.append(line)
    return body


def read_sheet(path: Path, landmarks: Collection[str] = ()) -> Sheet:
    """Reads a table from a file in any known format.

    `landmarks` are column keys that tell the header, and a workbook's sheet, from the rest.
    """
    with reading(path):
        raw_sheets = read_raw_sheets(path)
    lines = _choose_sheet(path, raw_sheets, landmarks)
    position = _header_position(lines, landmarks)
    header = lines[position].cells
    if any(is_image_name(cell) for cell in header):
        header = [f"column {place}" for place in range(1, len(header) + 1)]  # That line is a row: there is no header.
        position -= 1
    return Sheet(path, header, _body(path, header, lines[position + 1 :]))
