"""Reads the formats that tables come in, as lines of cells: delimited text, logs, workbooks and BData."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from charset_normalizer import from_bytes

from voxelkeep.errors import InputError
from voxelkeep.intake.files import (
    MOST_TABLE_BYTES,
    MOST_TABLE_CELLS,
    MOST_TABLE_LINES,
    reading,
    refuse_above,
    require_start,
)
from voxelkeep.intake.stimuli import is_image_name

LOOKAHEAD = 60  # how many lines are searched for the delimiter, and for the header
WORKBOOK_ENDINGS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_LONGEST_LINE = 100_000
_EPRIME_TYPES = {"STRING", "INTEGER", "FLOAT", "DOUBLE", "LONG", "DATE", "TIME"}


class Line(NamedTuple):
    """The cells of one line, and its number for messages."""

    number: int
    cells: list[str]


def read_text(path: Path, most_lines: int = MOST_TABLE_BYTES) -> str:
    """Reads a text file in UTF-8, UTF-16 or Windows' Western encoding, without its byte order mark."""
    with reading(path):
        refuse_above(MOST_TABLE_BYTES, path.stat().st_size, path, "bytes")
        content = path.read_bytes()
    refuse_above(most_lines, max(content.count(b"\n"), content.count(b"\r")), path, "lines")
    if content.endswith(bytes(4)) and b"\0" not in content.rstrip(b"\0")[:4096]:
        raise InputError(f"{path.name} ends in zeros. It may still be being copied.")
    decoded = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if decoded is None or "\0" in str(decoded):
        raise InputError(f"{path.name} is not text. Save it as CSV in UTF-8.")
    return str(decoded).lstrip("\ufeff")


def _split(text: str, delimiter: str) -> Iterator[Line]:
    """Splits text into cells. A line's number is that of the last line of text that it covers."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        if delimiter == "\t" and len(cells) == 1 and delimiter in cells[0]:
            cells = cells[0].split(delimiter)  # E-Prime can quote whole rows.
        yield Line(reader.line_num, cells)


def _regularity(lines: list[str], delimiter: str) -> int:
    """Counts how many lines a delimiter splits into the same number of cells, two or more."""
    widths = Counter(len(split.cells) for line in lines for split in _split(line, delimiter) if len(split.cells) > 1)
    return max(widths.values(), default=0)


def _find_delimiter(text_lines: list[str]) -> str:
    """Picks the delimiter that splits most regularly. If none splits two lines alike, or the only line, it is a tab."""
    lines = [line.strip(" \r\n")[:_LONGEST_LINE] for line in text_lines[:LOOKAHEAD] if line.strip()]
    best = max("\t;,|", key=lambda delimiter: _regularity(lines, delimiter))
    if _regularity(lines, best) >= min(2, len(lines)):
        return best
    # Spaces are also found in names, so they count only if they part every line alike, and set some numbers apart.
    if len(lines) > 2 and _regularity(lines, " ") == len(lines):
        columns = zip(*(split.cells for line in lines[1:] for split in _split(line, " ")), strict=True)
        has_numbers = any(all(re.fullmatch(r"-?[\d.,]+", cell) for cell in column) for column in columns)
        if has_numbers and not is_image_name(lines[0]):
            return " "
    return "\t"


def _has_swallowed_rows(line: Line, covered: list[str], delimiter: str, usual_delimiters: int) -> bool:
    """Says whether the lines of text that one row covers are rows themselves, and not text in a quoted cell."""
    later_parts = [cell.partition("\n")[2] for cell in line.cells]
    if any(is_image_name(piece.strip()) for part in later_parts for piece in re.split(f"[\n{delimiter}]", part)):
        return True
    filled = [text for text in covered if text.strip()]
    return len(filled) > 1 and all(text.count(delimiter) == usual_delimiters for text in filled)


def _delimited_lines(path: Path, text: str) -> list[Line]:
    """Splits a table at its delimiter. It refuses a quote that is not closed, and takes the rows below for a cell."""
    text_lines = io.StringIO(text, newline="").readlines()
    delimiter = _find_delimiter(text_lines)
    counts = Counter(line.count(delimiter) for line in text_lines[:LOOKAHEAD] if line.strip())
    usual_delimiters = max(counts, key=counts.__getitem__, default=0)

    lines: list[Line] = []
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
            f"{path.name}, line {start + 1} has a quotation mark that takes the rows below it into one cell. "
            "Remove or close it."
        )
    return lines


def _without_eprime_flags(lines: list[Line]) -> list[Line]:
    """Drops the three rows of types, flags and levels that E-DataAid can put above the header."""
    for place, line in enumerate(lines[:3]):
        cells = set(filter(None, line.cells))
        if len(line.cells) > 1 and cells and cells <= _EPRIME_TYPES:
            return lines[place + 3 :]
    return lines


def _presentation_lines(path: Path, text: str) -> list[Line]:
    """Reads the pictures from a log of Presentation. Where some codes are file names, the others are cues or rest."""
    lines = [Line(number, line.split("\t")) for number, line in enumerate(text.splitlines(), 1)]
    headers = [place for place, line in enumerate(lines) if {"Event Type", "Code"} <= set(line.cells)]
    if not headers:
        raise InputError(f"{path.name} is a log of Presentation without its table of events.")
    header = lines[headers[0]]
    end = headers[1] if len(headers) > 1 else len(lines)  # A table of responses may follow.
    kind = header.cells.index("Event Type")
    code = header.cells.index("Code")
    events = [line for line in lines[headers[0] + 1 : end] if len(line.cells) > code and line.cells[kind] == "Picture"]
    has_file_names = any(is_image_name(event.cells[code]) for event in events)

    table = [Line(header.number, ["image", *header.cells[code:]])]
    for event in events:
        is_picture = is_image_name(event.cells[code]) or not has_file_names
        table.append(Line(event.number, [event.cells[code] if is_picture else "", *event.cells[code:]]))
    return table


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
    text = read_text(path, MOST_TABLE_LINES)
    if "*** LogFrame Start ***" in text:
        return _log_frames(text)
    if text.startswith("Scenario -"):
        return _presentation_lines(path, text)
    return _without_eprime_flags(_delimited_lines(path, text))


def _cell_text(value: object) -> str:
    is_whole = isinstance(value, float) and value.is_integer()
    return f"{value:.0f}" if is_whole else str(value)


def _workbook_sheets(path: Path) -> list[list[Line]]:
    from python_calamine import CalamineError, CalamineWorkbook, PasswordError, XmlError, ZipError

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            refuse_above(MOST_TABLE_BYTES, sum(part.file_size for part in archive.infolist()), path, "bytes unpacked")
    elif path.suffix.casefold() != ".xls":
        require_start(path, b"PK", "a workbook that can be read without a password")

    sheets = []
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            for name in workbook.sheet_names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                refuse_above(MOST_TABLE_LINES, sheet.total_height, path, "lines")
                refuse_above(MOST_TABLE_CELLS, sheet.total_height * sheet.total_width, path, "cells")
                rows = enumerate(sheet.to_python(skip_empty_area=False), 1)
                sheets.append([Line(number, [_cell_text(value) for value in values]) for number, values in rows])
    except (XmlError, ZipError):
        raise
    except (CalamineError, PasswordError) as error:
        raise InputError(f"{path.name} cannot be read as a workbook: {error}. Save its table as CSV.") from error
    return [_without_eprime_flags(lines) for lines in sheets]


def _bdata_lines(path: Path) -> list[Line]:
    import h5py

    from voxelkeep.intake.betas.bdata import bdata_rows, is_bdata
    from voxelkeep.intake.betas.hdf5_files import open_for_reading

    if h5py.is_hdf5(path) or path.suffix.casefold() != ".mat":
        with open_for_reading(path) as file:
            if is_bdata(file):
                return [Line(number, cells) for number, cells in enumerate(bdata_rows(file))]
    raise InputError(f"{path.name} holds arrays, and no labels as BData does. Give the trial table as CSV or xlsx.")


def read_raw_sheets(path: Path) -> list[list[Line]]:
    """Reads the lines of each sheet in a file, just as they stand. Only a workbook can have several sheets."""
    suffix = path.suffix.casefold()
    if suffix in (".h5", ".hdf5", ".mat"):
        return [_bdata_lines(path)]
    if suffix in (".numbers", ".psydat") or suffix.startswith((".edat", ".emrg")):
        raise InputError(f"{path.name} is a program's own file. Export it as text (CSV or TSV) or xlsx.")
    refuse_above(MOST_TABLE_BYTES, path.stat().st_size, path, "bytes")
    if suffix in WORKBOOK_ENDINGS:
        return _workbook_sheets(path)
    return [_text_lines(path)]
