"""Recognises what a trial table's columns hold."""

from collections.abc import Sequence
from typing import Any

from voxelkeep.errors import InputError
from voxelkeep.handover import Columns
from voxelkeep.intake.files import some
from voxelkeep.intake.stimuli import is_image_name
from voxelkeep.intake.tables.sheet import Sheet, column_key

NSD_IMAGE_COLUMNS = ("73kid", "73k_id")
# Names that published layouts use, best first.
_SPECIFIC = (*NSD_IMAGE_COLUMNS, "stim_file", "file_path", "stimulus_name", "imgname", "current_image")
_GENERIC = (
    "image",
    "images",
    "image_file",
    "imagefile",
    "image_name",
    "imagename",
    "image_filename",
    "image_path",
    "img",
    "picture",
    "stimulus",
    "stim",
    "stimulus_file",
    "stimfile",
    "file",
    "filename",
    "file_name",
)
_LAST_RESORT = ("stimulus_id", "image_id")
_CORRECT = ("iscorrect", "is_correct", "correct", "corr", "accuracy", "acc")
# Only ever read as "was a button pressed".
_PRESS = ("button", "response_time", "reaction_time", "rt", "response", "key")
_ROWS_SEARCHED_FOR_FILES = 200


def landmarks(mappings: Sequence[Columns]) -> set[str]:
    """Gives the keys that a column of images may have, with those in `mappings`. A header is known by them."""
    mapped = [column_key(mapping.image) for mapping in mappings]
    return {*_SPECIFIC, *_GENERIC, *_LAST_RESORT, *mapped}


def _the_only(sheet: Sheet, names: Sequence[str], role: str) -> str | None:
    """Picks, of columns that could play one role, the one that is filled. Several that differ are a question."""
    name_by_cells = {}
    for name in reversed(names):  # Backwards, so that the first of equal columns is left.
        cells = tuple(row.text(name) for row in sheet.rows)
        name_by_cells[cells] = name
    filled = [name for cells, name in name_by_cells.items() if any(cells)]
    if len(filled) > 1:
        raise InputError(
            f"{sheet.path.name}: which column holds {role}: {' or '.join(reversed(filled))}? "
            "Map the columns once (--column), and the study remembers."
        )
    return filled[0] if filled else None


def _columns_with_image_files(sheet: Sheet) -> list[str]:
    first_rows = sheet.rows[:_ROWS_SEARCHED_FOR_FILES]
    names = []
    for index, name in enumerate(sheet.header):
        if name and any(is_image_name(row.cell(index)) for row in first_rows):
            names.append(name)
    return names


def _image_column(sheet: Sheet) -> str:
    """Finds the column of images: by a published layout's name for it, else by its file names or a generic name."""
    specific = [sheet.first(key) for key in _SPECIFIC]
    if filled := [name for name in specific if name and any(row.text(name) for row in sheet.rows)]:
        return filled[0]

    with_files = _columns_with_image_files(sheet)
    generic = [name for name in sheet.header if column_key(name) in _GENERIC]
    generic_with_files = [name for name in generic if name in with_files]
    candidates = generic_with_files or with_files or generic
    column = _the_only(sheet, candidates, "the image") or sheet.first(*_LAST_RESORT, *_SPECIFIC, *_GENERIC)
    if column is None:
        raise InputError(
            f"{sheet.path.name}: no column is known to hold the image. It has: {some(sheet.header, 20)}. "
            "Map the columns once (--column image=NAME), and the study remembers."
        )
    return column


def _correct_column(sheet: Sheet) -> str | None:
    scored = [name for name in sheet.header if column_key(name).endswith((".corr", ".acc"))]
    # Beside the program's own scoring, a column called "correct" tends to be the answer key.
    return _the_only(sheet, scored, "whether the response was correct") or sheet.first(*_CORRECT)


def _press_column(sheet: Sheet, correct_column: str | None) -> str | None:
    """Finds the presses that were scored. For `key.corr` they are the same component's, such as `key.rt`."""
    if not correct_column:
        return None
    component = column_key(correct_column).rpartition(".")[0]
    if component:
        return sheet.first(f"{component}.keys", f"{component}.resp", f"{component}.rt")
    return sheet.first(*_PRESS)


def _absent(sheet: Sheet, mapping: Columns) -> list[str]:
    """Lists the columns of a mapping that the sheet lacks."""
    return [name for name in mapping.model_dump().values() if name and column_key(name) not in sheet.keys]


def _choose_mapping(sheet: Sheet, given: Columns | None, remembered: Sequence[Columns]) -> Columns | None:
    if given is None:
        return next((mapping for mapping in remembered if not _absent(sheet, mapping)), None)
    if absent := _absent(sheet, given):
        raise InputError(f"{sheet.path.name} has no column {some(absent)}. It has: {some(sheet.header, 20)}.")
    return given


def find_columns(sheet: Sheet, given: Columns | None = None, remembered: Sequence[Columns] = ()) -> Columns:
    """Says which column holds what, starting from the mapping `given`, or the first remembered one that fits.

    A role that a mapping names, even as "none", is settled. The others are recognised.
    """
    mapping = _choose_mapping(sheet, given, remembered)
    settled: dict[str, Any] = mapping.model_dump(exclude_unset=True) if mapping else {"image": _image_column(sheet)}
    if "correct" not in settled:
        settled["correct"] = _correct_column(sheet)

    recognised: dict[str, Any] = {
        "press": _press_column(sheet, settled["correct"]),
        "old": sheet.first("isold", "is_old", "is_repeat", "old"),
        "run": sheet.first("run", "run_num", "run_number", "run_no"),
        "session": sheet.first("session", "sess", "ses", "session_number"),
    }
    return Columns(**(recognised | settled))
