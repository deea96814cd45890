"""Reads a table as a `Sheet`, a header and rows of text, from delimited text, a log, a workbook or BData."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import h5py
from charset_normalizer import from_bytes
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    PasswordError,
    SheetVisibleEnum,
    XmlError,
    ZipError,
)

from voxelkeep.errors import InputError
from voxelkeep.io import files
from voxelkeep.io.betas.bdata import bdata_rows, is_bdata
from voxelkeep.io.files import open_hdf5_file, reading, refuse_above, require_start
from voxelkeep.io.stimuli import is_image_name

WORKBOOK_ENDINGS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_LOOKAHEAD = 60  # how many lines are searched for the delimiter, and for the header
_LONGEST_LINE = 100_000
_EPRIME_TYPES = {"STRING", "INTEGER", "FLOAT", "DOUBLE", "LONG", "DATE", "TIME"}
_MISSING = {"", "n/a", "na", "#n/a", "nan", "none", "null", ".", "-", "[]"}
_TRUE = {"true", "t", "yes", "y", "wahr", "vrai"}
_FALSE = {"false", "f", "no", "n", "wrong", "falsch", "faux"}


class _Line(NamedTuple):
    """The cells of one line, and its number for messages."""

    number: int
    cells: list[str]


def read_text(path: Path, most_lines: int = files.MAX_TABLE_BYTES) -> str:
    """Reads a text file in UTF-8, UTF-16 or Windows' Western encoding, without its byte order mark."""
    with reading(path):
        refuse_above(files.MAX_TABLE_BYTES, path.stat().st_size, path, "bytes")
        content = path.read_bytes()
    refuse_above(most_lines, max(content.count(b"\n"), content.count(b"\r")), path, "lines")
    if content.endswith(bytes(4)) and b"\0" not in content.rstrip(b"\0")[:4096]:
        raise InputError("incomplete_file", f"{path.name} ends in zeros. It may still be being copied.")
    decoded = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if decoded is None or "\0" in str(decoded):
        raise InputError("not_text", f"{path.name} is not a text file. Save it as CSV in UTF-8.")
    return str(decoded).lstrip("\ufeff")


def _split(text: str, delimiter: str) -> Iterator[_Line]:
    """Splits text into cells. A line's number is that of the last line of text that it covers."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        if delimiter == "\t" and len(cells) == 1 and delimiter in cells[0]:
            cells = cells[0].split(delimiter)  # E-Prime can quote whole rows.
        yield _Line(reader.line_num, cells)


def _regularity(lines: list[str], delimiter: str) -> int:
    """Counts how many lines a delimiter splits into the same number of cells, two or more."""
    widths = Counter(len(split.cells) for line in lines for split in _split(line, delimiter) if len(split.cells) > 1)
    return max(widths.values(), default=0)


def _find_delimiter(text_lines: list[str]) -> str:
    """Picks the delimiter that splits the lines most regularly. The default is a tab."""
    lines = [line.strip(" \r\n")[:_LONGEST_LINE] for line in text_lines[:_LOOKAHEAD] if line.strip()]
    best = max("\t;,|", key=lambda delimiter: _regularity(lines, delimiter))
    if _regularity(lines, best) >= min(2, len(lines)):
        return best
    # Names can contain spaces, so a space is the delimiter only if it splits every line alike, and a column is numeric.
    if len(lines) > 2 and _regularity(lines, " ") == len(lines):
        columns = zip(*(split.cells for line in lines[1:] for split in _split(line, " ")), strict=True)
        has_numbers = any(all(re.fullmatch(r"-?[\d.,]+", cell) for cell in column) for column in columns)
        if has_numbers and not is_image_name(lines[0]):
            return " "
    return "\t"


def _has_swallowed_rows(line: _Line, covered: list[str], delimiter: str, usual_delimiters: int) -> bool:
    """Says whether a quoted cell that spans several lines contains whole rows, which means that a quote is unclosed."""
    later_parts = [cell.partition("\n")[2] for cell in line.cells]
    if any(is_image_name(piece.strip()) for part in later_parts for piece in re.split(f"[\n{delimiter}]", part)):
        return True
    filled = [text for text in covered if text.strip()]
    return len(filled) > 1 and all(text.count(delimiter) == usual_delimiters for text in filled)


def _delimited_lines(path: Path, text: str) -> list[_Line]:
    """Splits a table at its delimiter. It refuses an unclosed quote, which would turn the rows below into one cell."""
    text_lines = io.StringIO(text, newline="").readlines()
    delimiter = _find_delimiter(text_lines)
    counts = Counter(line.count(delimiter) for line in text_lines[:_LOOKAHEAD] if line.strip())
    usual_delimiters = max(counts, key=counts.__getitem__, default=0)

    lines: list[_Line] = []
    start = 0
    with suppress(csv.Error):  # A cell of over 128 kB ends the reading, and is refused below.
        # A quote that is still open at the end takes the two added lines too.
        for line in _split(f"{text}\n\n", delimiter):
            covered = text_lines[start : line.number]
            is_open_at_end = line.number > len(text_lines)
            if len(covered) > 1 and (is_open_at_end or _has_swallowed_rows(line, covered, delimiter, usual_delimiters)):
                break
            lines.append(line)
            start = line.number
    if start < len(text_lines):
        raise InputError(
            "unclosed_quote",
            f"{path.name}, line {start + 1} has an unclosed quotation mark, which merges the rows below it into one "
            "cell. Remove or close the quotation mark.",
        )
    return lines


def _without_eprime_flags(lines: list[_Line]) -> list[_Line]:
    """Drops the three rows of types, flags and levels that E-DataAid can put above the header."""
    for index, line in enumerate(lines[:3]):
        cells = set(filter(None, line.cells))
        if len(line.cells) > 1 and cells and cells <= _EPRIME_TYPES:
            return lines[index + 3 :]
    return lines


def _presentation_lines(path: Path, text: str) -> list[_Line]:
    """Reads the image events from a Presentation log. If some codes are file names, the others are cues or rest."""
    lines = [_Line(number, line.split("\t")) for number, line in enumerate(text.splitlines(), 1)]
    headers = [index for index, line in enumerate(lines) if {"Event Type", "Code"} <= set(line.cells)]
    if not headers:
        raise InputError("no_table", f"{path.name} is a Presentation log, but has no table of events.")
    header = lines[headers[0]]
    end = headers[1] if len(headers) > 1 else len(lines)  # A table of responses may follow.
    kind = header.cells.index("Event Type")
    code = header.cells.index("Code")
    events = [line for line in lines[headers[0] + 1 : end] if len(line.cells) > code and line.cells[kind] == "Picture"]
    has_file_names = any(is_image_name(event.cells[code]) for event in events)

    table = [_Line(header.number, ["image", *header.cells[code:]])]
    for event in events:
        is_image = is_image_name(event.cells[code]) or not has_file_names
        table.append(_Line(event.number, [event.cells[code] if is_image else "", *event.cells[code:]]))
    return table


def _log_frames(text: str) -> list[_Line]:
    """Reads E-Prime's own log. Each block of "key: value" lines becomes one line, under a header of all the keys."""
    blocks = re.findall(r"LogFrame Start \*\*\*(.*?)\*\*\* LogFrame End", text, re.DOTALL)
    frames = [dict(re.findall(r"^\s*([^:\r\n]+):[ \t]*(.*?)\r?$", block, re.MULTILINE)) for block in blocks]
    header = list(dict.fromkeys(key for frame in frames for key in frame))
    rows = [[frame.get(key, "") for key in header] for frame in frames]
    return [_Line(number, cells) for number, cells in enumerate([header, *rows])]


def _cell_text(value: object) -> str:
    if isinstance(value, CellError):
        return value.value  # such as #VALUE!, as a CSV file would have it
    is_whole = isinstance(value, float) and value.is_integer()
    return f"{value:.0f}" if is_whole else str(value)


def _workbook_sheets(path: Path) -> list[list[_Line]]:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            unpacked_bytes = sum(part.file_size for part in archive.infolist())
        refuse_above(files.MAX_TABLE_BYTES, unpacked_bytes, path, "bytes unpacked")
    elif path.suffix.casefold() != ".xls":
        require_start(path, b"PK", "a workbook that can be read without a password")

    sheets = []
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            visible = [each.name for each in workbook.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
            for name in visible:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                refuse_above(files.MAX_TABLE_LINES, sheet.total_height, path, "lines")
                refuse_above(files.MAX_TABLE_CELLS, sheet.total_height * sheet.total_width, path, "cells")
                cells: Sequence[Sequence[object]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
                rows = enumerate(cells, 1)
                sheets.append([_Line(number, [_cell_text(value) for value in values]) for number, values in rows])
    except (XmlError, ZipError):
        raise
    except (CalamineError, PasswordError) as error:
        raise InputError(
            "unreadable_workbook", f"{path.name} cannot be read as a workbook: {error}. Save its table as CSV."
        ) from error
    return [_without_eprime_flags(lines) for lines in sheets]


def _bdata_lines(path: Path) -> list[_Line]:
    if h5py.is_hdf5(path) or path.suffix.casefold() != ".mat":
        with open_hdf5_file(path) as file:
            if is_bdata(file):
                return [_Line(number, cells) for number, cells in enumerate(bdata_rows(file))]
    raise InputError("no_table", f"{path.name} holds arrays, but no BData labels. Give the trial table as CSV or xlsx.")


def _raw_sheets(path: Path) -> list[list[_Line]]:
    """Reads the lines of each sheet in a file, just as they stand. Only a workbook can have several sheets."""
    suffix = path.suffix.casefold()
    if suffix in (".h5", ".hdf5", ".mat"):
        return [_bdata_lines(path)]
    if suffix in (".numbers", ".psydat") or suffix.startswith((".edat", ".emrg")):
        raise InputError(
            "unknown_format", f"{path.name} is in another program's own format. Export it as text (CSV or TSV) or xlsx."
        )
    refuse_above(files.MAX_TABLE_BYTES, path.stat().st_size, path, "bytes")
    if suffix in WORKBOOK_ENDINGS:
        return _workbook_sheets(path)
    text = read_text(path, files.MAX_TABLE_LINES)
    if "*** LogFrame Start ***" in text:
        return [_log_frames(text)]
    if text.startswith("Scenario -"):
        return [_presentation_lines(path, text)]
    return [_without_eprime_flags(_delimited_lines(path, text))]


# Cells, rows and sheets


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """Reduces a column's name to a key that ignores letter case, spaces, and E-Prime's [Trial] suffixes."""
    without_suffix = re.sub(r"\[\w+\]$", "", name.strip())
    return re.sub(r"[\s_-]+", "_", without_suffix).casefold()


def is_missing(text: str) -> bool:
    """Says whether a cell holds one of the ways to write "nothing", such as n/a."""
    return text.casefold() in _MISSING


def as_number(text: str) -> float | None:
    """Reads a number with a decimal point or a decimal comma. Returns None for anything else."""
    text = text.replace("−", "-")
    if not re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,2})?", text):
        return None
    return float(text.replace(",", "."))


def as_whole_number(text: str) -> int | None:
    """Reads 46003, 46003.0, or 46,003 with a thousands separator. Returns None for anything else."""
    if re.fullmatch(r"[1-9]\d{0,2}([,.' \u00a0\u202f])(?!000$)\d{3}(\1\d{3})*", text):
        return int(re.sub(r"\D", "", text))
    number = as_number(text)
    return int(number) if number is not None and number.is_integer() else None


@dataclass(frozen=True)
class Row:
    """A line below the header, whose cells are read by their column's name."""

    sheet: "Sheet"
    line: int
    cells: list[str]

    @property
    def location(self) -> str:
        return f"{self.sheet.path.name}, line {self.line}"

    def cell(self, index: int) -> str:
        """Returns a cell as it was written. It is empty if the row stops short of it."""
        return self.cells[index] if index < len(self.cells) else ""

    def written(self, column: str) -> str:
        """Returns the first cell under this name as it was written, or nothing if there is no such column."""
        index = self.sheet.first_indices.get(column)
        return "" if index is None else self.cell(index)

    def text(self, column: str | None) -> str:
        """Reads a cell. It is empty for any of the ways to write "nothing", and where there is no such column."""
        index = self.sheet.index(column)
        cell = "" if index is None else self.cell(index)
        return "" if is_missing(cell) else cell

    def refuse(self, column: str | None, expected: str) -> InputError:
        """Returns the error for a cell that does not hold what is `expected`."""
        message = f"{self.location}: column {column} holds '{self.text(column)}', but {expected} is needed."
        return InputError("invalid_cell", message)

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

    def __init__(self, path: Path, header: list[str], lines: list[_Line]) -> None:
        self.path = path
        self.header = header
        self.keys = [column_key(name) for name in header]
        self.first_indices = {name: header.index(name) for name in header}
        self.rows = [Row(self, line.number, line.cells) for line in lines]
        self._indices: dict[str, int | None] = {}

    def index(self, column: str | None) -> int | None:
        """Finds a column's index. Several columns may share its name, but only if their cells are the same."""
        if column is None:
            return None
        if column not in self._indices:
            self._indices[column] = self._find_index(column)
        return self._indices[column]

    def _find_index(self, column: str) -> int | None:
        wanted = column_key(column)
        indices = [index for index, key in enumerate(self.keys) if key == wanted]
        if len(indices) > 1 and len({tuple(row.cell(index) for row in self.rows) for index in indices}) > 1:
            raise InputError(
                "duplicate_column", f"{self.path.name} has {len(indices)} different columns named {column}."
            )
        return indices[0] if indices else None

    def first(self, *keys: str) -> str | None:
        """Returns the header's own spelling of the first of `keys` that it has."""
        return next((self.header[self.keys.index(key)] for key in keys if key in self.keys), None)


# Finding the sheet and its header


def _filled_lines(lines: list[_Line]) -> list[_Line]:
    """Strips the spaces around every cell, and drops the lines that are then empty."""
    stripped = (_Line(line.number, [cell.strip() for cell in line.cells]) for line in lines)
    return [line for line in stripped if any(line.cells)]


def _has_header_key(line: _Line, header_keys: Collection[str]) -> bool:
    return any(column_key(cell) in header_keys for cell in line.cells)


def _has_nonzero_number(line: _Line) -> bool:
    return any(as_number(cell) for cell in line.cells)


def _width(line: _Line) -> int:
    """Counts a line's cells up to the last that is filled."""
    return max(index for index, cell in enumerate(line.cells, 1) if cell)


def _choose_sheet(path: Path, raw_sheets: list[list[_Line]], header_keys: Collection[str]) -> list[_Line]:
    """Picks the only sheet with a known column name near its top, or else the only one that is not empty."""
    filled = list(filter(None, map(_filled_lines, raw_sheets)))
    marked = [lines for lines in filled if any(_has_header_key(line, header_keys) for line in lines[:_LOOKAHEAD])]
    candidates = marked or filled
    if not candidates:
        raise InputError("empty_table", f"{path.name} is empty.")
    if len(candidates) > 1:
        raise InputError(
            "ambiguous_sheet",
            f"{path.name} has {len(candidates)} sheets that could be the table. Save the correct sheet as a separate "
            "file.",
        )
    return candidates[0]


def _header_position(lines: list[_Line], header_keys: Collection[str]) -> int:
    """Finds the header. There may be titles above it, but those are narrower and name no known column."""
    widths = [_width(line) for line in lines[:_LOOKAHEAD]]
    wide_enough = [position for position, width in enumerate(widths) if 2 * width >= max(widths)]
    marked = [position for position in wide_enough if _has_header_key(lines[position], header_keys)]
    if not marked:
        return widths.index(max(widths))

    widest = max(marked, key=lambda position: widths[position])
    # A value such as "stimulus" can look like a column's name, in a row below a header of unknown names.
    looks_like_data = _has_nonzero_number(lines[widest]) and not _has_nonzero_number(lines[0])
    return 0 if looks_like_data and widths[0] >= widths[widest] else widest


def _body(path: Path, header: list[str], lines: list[_Line]) -> list[_Line]:
    """Drops comments and repeats of the header, and refuses a line that is wider than the header."""
    body = []
    for line in lines:
        is_comment = len(header) > 1 and line.cells[0].startswith("# ")
        if is_comment or line.cells == header:
            continue
        if any(line.cells[len(header) :]):
            raise InputError(
                "cell_count_mismatch",
                f"{path.name}, line {line.number} has {len(line.cells)} cells, but the header has {len(header)}.",
            )
        body.append(line)
    return body


def read_sheet(path: Path, header_keys: Collection[str] = ()) -> Sheet:
    """Reads a table in any known format. `header_keys` are column keys that identify its header and its sheet."""
    with reading(path):
        raw_sheets = _raw_sheets(path)
    lines = _choose_sheet(path, raw_sheets, header_keys)
    position = _header_position(lines, header_keys)
    header = lines[position].cells
    if any(is_image_name(cell) for cell in header):
        header = [f"column {index}" for index in range(1, len(header) + 1)]  # That line is a row: there is no header.
        position -= 1
    return Sheet(path, header, _body(path, header, lines[position + 1 :]))
