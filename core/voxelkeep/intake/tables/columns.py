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
    *("image", "images", "image_file", "imagefile", "image_name", "imagename", "image_filename", "image_path"),
    *("img", "picture", "stimulus", "stim", "stimulus_file", "stimfile", "file", "filename", "file_name"),
)
_LAST_RESORT = ("stimulus_id", "image_id")
_CORRECT = ("iscorrect", "is_correct", "correct", "corr", "accuracy", "acc")
# Only ever read as "was a button pressed".
_PRESS = ("button", "response_time", "reaction_time", "rt", "response", "key")


def landmarks(mappings: Sequence[Columns]) -> set[str]:
    return {*_SPECIFIC, *_GENERIC, *_LAST_RESORT, *(column_key(mapping.image) for mapping in mappings)}


def _the_only(sheet: Sheet, names: Sequence[str], role: str) -> str | None:
    """Of columns that could play one role, the one that is filled; several that differ are a question."""
    contents = {tuple(row.text(name) for row in sheet.rows): name for name in reversed(names)}
    filled = [name for cells, name in contents.items() if any(cells)]
    if len(filled) > 1:
        raise InputError(
            f"{sheet.path.name}: which column holds {role}: {' or '.join(reversed(filled))}? "
            "Map the columns once (--column), and the study remembers."
        )
    return filled[0] if filled else None


def _image_column(sheet: Sheet) -> str:
    specific = [name for key in _SPECIFIC if (name := sheet.first(key))]
    if filled := [name for name in specific if any(row.text(name) for row in sheet.rows)]:
        return filled[0]
    with_files = [
        name
        for index, name in enumerate(sheet.header)
        if name and any(is_image_name("".join(row.cells[index : index + 1])) for row in sheet.rows[:200])
    ]
    generic = [name for name in sheet.header if column_key(name) in _GENERIC]
    candidates = [name for name in generic if name in with_files] or with_files or generic
    found = _the_only(sheet, candidates, "the image") or sheet.first(*_LAST_RESORT, *_SPECIFIC, *_GENERIC)
    if found is None:
        raise InputError(
            f"{sheet.path.name}: no column is known to hold the image. It has: {some(sheet.header, 20)}. "
            "Map the columns once (--column image=NAME), and the study remembers."
        )
    return found


def _absent(sheet: Sheet, mapping: Columns) -> list[str]:
    return [name for name in mapping.model_dump().values() if name and column_key(name) not in sheet.keys]


def find_columns(sheet: Sheet, given: Columns | None = None, remembered: Sequence[Columns] = ()) -> Columns:
    if given and (absent := _absent(sheet, given)):
        raise InputError(f"{sheet.path.name} has no column {some(absent)}. It has: {some(sheet.header, 20)}.")
    mapped = given or next((mapping for mapping in remembered if not _absent(sheet, mapping)), None)
    # A role that a mapping names, even as "none", is settled. The others are recognised.
    roles: dict[str, Any] = mapped.model_dump(exclude_unset=True) if mapped else {"image": _image_column(sheet)}

    if "correct" not in roles:
        scored = [name for name in sheet.header if column_key(name).endswith((".corr", ".acc"))]
        # Beside the program's own scoring, a column called "correct" tends to be the answer key.
        roles["correct"] = _the_only(sheet, scored, "whether the response was correct") or sheet.first(*_CORRECT)
    component = column_key(roles["correct"] or "").rpartition(".")[0]
    siblings = [f"{component}.{field}" for field in ("keys", "resp", "rt")] if component else _PRESS
    found: dict[str, Any] = {
        "press": sheet.first(*siblings) if roles["correct"] else None,
        "old": sheet.first("isold", "is_old", "is_repeat", "old"),
        "run": sheet.first("run", "run_num", "run_number", "run_no"),
        "session": sheet.first("session", "sess", "ses", "session_number"),
    }
    return Columns(**found | roles)
