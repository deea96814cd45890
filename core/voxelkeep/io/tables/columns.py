"""Recognises what a trial table's columns hold."""

from collections.abc import Sequence
from typing import Any

from voxelkeep.errors import Fix, InputError
from voxelkeep.handover import Columns
from voxelkeep.io.stimuli import is_image_name
from voxelkeep.io.tables.formats import Sheet, column_key
from voxelkeep.text import some

# The columns of NSD's ids, and what each counts from.
NSD_IMAGE_COLUMNS = {"73kid": 1, "73k_id": 1, "nsdid": 0}
# Names that published layouts use, best first.
_SPECIFIC = ("73kid", "73k_id", "stim_file", "file_path", "stimulus_name", "imgname", "current_image")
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
_LAST_RESORT = ("nsdid", "stimulus_id", "image_id")
_CORRECT = ("iscorrect", "is_correct", "correct", "corr", "accuracy", "acc")
# Only ever read as "was a button pressed".
_PRESS = ("button", "response_time", "reaction_time", "rt", "response", "key")
_ROWS_SEARCHED_FOR_FILES = 2000


def landmarks(mappings: Sequence[Columns]) -> set[str]:
    """Gives the keys that a column of images may have, with those in `mappings`. A header is known by them."""
    mapped = [column_key(mapping.image) for mapping in mappings if mapping.image]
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
            "ambiguous_column",
            f"{sheet.path.name}: which column holds {role}: {' or '.join(reversed(filled))}? "
            "Map the columns once, and the study remembers.",
            Fix("columns"),
        )
    return filled[0] if filled else None


def _columns_with_image_files(sheet: Sheet) -> list[str]:
    sample = sheet.rows[:: 1 + len(sheet.rows) // _ROWS_SEARCHED_FOR_FILES]
    names = []
    for index, name in enumerate(sheet.header):
        if name and any(is_image_name(row.cell(index)) for row in sample):
            names.append(name)
    return names


def _take_turns(sheet: Sheet, names: Sequence[str]) -> bool:
    """Says whether several columns are filled, and never two of them in one row."""
    filled_by_row = [[name for name in names if row.text(name)] for row in sheet.rows]
    used = {name for filled in filled_by_row for name in filled}
    return len(used) > 1 and all(len(filled) <= 1 for filled in filled_by_row)


def _image_columns(sheet: Sheet) -> list[str]:
    """Finds the columns of images: by a published layout's name, else by their file names or a generic name."""
    specific = [sheet.first(key) for key in _SPECIFIC]
    if filled := [name for name in specific if name and any(row.text(name) for row in sheet.rows)]:
        return filled[:1]

    with_files = _columns_with_image_files(sheet)
    generic = [name for name in sheet.header if column_key(name) in _GENERIC]
    generic_with_files = [name for name in generic if name in with_files]
    candidates = generic_with_files or with_files or generic
    if _take_turns(sheet, candidates):
        return candidates
    column = _the_only(sheet, candidates, "the image") or sheet.first(*_LAST_RESORT, *_SPECIFIC, *_GENERIC)
    if column is None:
        raise InputError(
            "no_image_column",
            f"{sheet.path.name}: no column is known to hold the image. It has: {some(sheet.header, 20)}. "
            "Map the columns once, and the study remembers.",
            Fix("image"),
        )
    return [column]


def _lacks_answer_key(sheet: Sheet, scored: str) -> bool:
    """Says whether E-Prime scored a column with no right answer set. It then writes 0 for a press, and 1 for none."""
    component, _, attribute = column_key(scored).rpartition(".")
    if attribute != "acc":
        return False
    if answer_key := sheet.first(f"{component}.cresp"):
        return not any(row.text(answer_key) for row in sheet.rows)
    answer = sheet.first(f"{component}.resp")
    pairs = {(row.text(scored), bool(row.text(answer))) for row in sheet.rows if row.text(scored)}
    return bool(answer) and pairs == {("0", True), ("1", False)}


def unscored_columns(sheet: Sheet) -> list[str]:
    """Lists the columns that look like accuracy and are not."""
    return [name for name in sheet.header if column_key(name).endswith(".acc") and _lacks_answer_key(sheet, name)]


def _correct_column(sheet: Sheet) -> str | None:
    unscored = unscored_columns(sheet)
    scored = [name for name in sheet.header if column_key(name).endswith((".corr", ".acc")) and name not in unscored]
    # Beside the program's own scoring, a column called "correct" tends to be the answer key.
    return _the_only(sheet, scored, "whether the response was correct") or sheet.first(*_CORRECT)


def _press_column(sheet: Sheet, scored_column: str | None) -> str | None:
    """Finds the presses that were scored. For `key.corr` they are the same component's, such as `key.rt`."""
    if not scored_column:
        return None
    component = column_key(scored_column).rpartition(".")[0]
    if component:
        return sheet.first(f"{component}.keys", f"{component}.resp", f"{component}.rt")
    return sheet.first(*_PRESS)


def _absent(sheet: Sheet, mapping: Columns) -> list[str]:
    """Lists the columns of a mapping that the sheet lacks."""
    return [name for name in mapping.names if column_key(name) not in sheet.keys]


def _settled(sheet: Sheet, given: Columns | None, remembered: Sequence[Columns]) -> dict[str, Any]:
    """Gathers what the operator has said, now and before. A mapping that names the image's column stands by itself."""
    if given and (absent := _absent(sheet, given)):
        raise InputError(
            "missing_column", f"{sheet.path.name} has no column {some(absent)}. It has: {some(sheet.header, 20)}."
        )
    settled: dict[str, Any] = {}
    for mapping in (given, *remembered):
        if mapping and not settled.get("image") and not _absent(sheet, mapping):
            settled = mapping.model_dump(exclude_unset=True) | settled
    return settled


def find_columns(sheet: Sheet, given: Columns | None = None, remembered: Sequence[Columns] = ()) -> Columns:
    """Says which column holds what, starting from the mapping `given`, or the first remembered one that fits.

    A role that a mapping names, even as "none", is settled. The others are recognised.
    """
    settled = _settled(sheet, given, remembered)
    if not settled.get("image"):
        settled["image"], *more_images = _image_columns(sheet)
        settled.setdefault("more_images", more_images)
    if bool(settled.get("answer")) != bool(settled.get("answer_key")):
        raise InputError("incomplete_mapping", "To score answers, map both columns: answer and answer_key.")
    if settled.get("answer") or settled.get("error"):
        settled["correct"] = None
    elif "correct" not in settled:
        settled["correct"] = _correct_column(sheet)

    recognised: dict[str, Any] = {
        "press": settled.get("answer") or _press_column(sheet, settled["correct"] or settled.get("error")),
        "old": sheet.first("isold", "is_old", "is_repeat", "old"),
        "run": sheet.first("run", "run_num", "run_number", "run_no"),
        "session": sheet.first("session", "sess", "ses", "session_number"),
    }
    return Columns(**(recognised | settled))
