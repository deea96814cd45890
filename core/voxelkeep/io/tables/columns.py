"""Recognises what a trial table's columns hold."""

import re
from collections.abc import Sequence
from typing import Any

from voxelkeep.errors import Fix, InputError
from voxelkeep.handover import Columns
from voxelkeep.io.stimuli import is_image_name
from voxelkeep.io.tables.formats import Sheet, column_key, is_missing
from voxelkeep.text import some

# The columns of NSD's ids, and what each counts from.
NSD_IMAGE_COLUMNS = {"73kid": 1, "73k_id": 1, "nsdid": 0}
# Names that published layouts use, best first.
_SPECIFIC = ("73kid", "73k_id", "stim_file", "file_path", "stimulus_name", "imgname", "current_image")
_GENERIC = (
    *("image", "images", "image_file", "imagefile", "image_name", "imagename", "image_filename", "image_path", "img"),
    *("picture", "stimulus", "stim", "stimulus_file", "stimfile", "file", "filename", "file_name"),
)
_LAST_RESORT = ("nsdid", "stimulus_id", "image_id")
_CORRECT = (
    *("iscorrect", "is_correct", "correct", "corr", "accuracy", "acc"),
    *("response_correct", "responsecorrect", "resp_correct", "answer_correct", "response_accuracy", "correctness"),
)
_LIKE_ACCURACY = re.compile(r"correct|accura|(^|[._])(acc|corr|hit|success)($|[._])")
# In PsychoPy's log: the start of the component that shows the image, and the end of the wait for the scanner.
_LOGGED_ONSET = re.compile(r".*(image|img|pic|photo|stim).*\.started")
_LOGGED_TRIGGER = re.compile(r".*(mri|scan|trigger|sync|ttl|pulse).*\.stopped")
# These only tell whether a button was pressed.
_PRESS = ("button", "response_time", "reaction_time", "rt", "response", "key")
_ROWS_SEARCHED_FOR_FILES = 2000


def image_column_keys(mappings: Sequence[Columns]) -> set[str]:
    """Returns the keys that an image column may have, including those in `mappings`. They identify the header row."""
    mapped = [column_key(mapping.image) for mapping in mappings if mapping.image]
    return {*_SPECIFIC, *_GENERIC, *_LAST_RESORT, *mapped}


def _only_filled(sheet: Sheet, names: Sequence[str], role: str) -> str | None:
    """Picks the one filled column among the candidates for a role. It refuses if several are filled and differ."""
    name_by_cells = {}
    for name in reversed(names):  # Backwards, so that the first of identical columns is kept.
        cells = tuple(row.text(name) for row in sheet.rows)
        name_by_cells[cells] = name
    filled = [name for cells, name in name_by_cells.items() if any(cells)]
    if len(filled) > 1:
        raise InputError(
            "ambiguous_column",
            f"{sheet.path.name}: it is unclear which column holds {role}: {' or '.join(reversed(filled))}. Map the "
            "columns once, and the study remembers them.",
            Fix("columns"),
        )
    return filled[0] if filled else None


def _columns_with_image_files(sheet: Sheet) -> list[str]:
    sample = sheet.rows[:: 1 + len(sheet.rows) // _ROWS_SEARCHED_FOR_FILES]
    named = [(index, name) for index, name in enumerate(sheet.header) if name]
    return [name for index, name in named if any(is_image_name(row.cell(index)) for row in sample)]


def _are_mutually_exclusive(sheet: Sheet, names: Sequence[str]) -> bool:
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
    if _are_mutually_exclusive(sheet, candidates):
        return candidates
    column = _only_filled(sheet, candidates, "the image") or sheet.first(*_LAST_RESORT, *_SPECIFIC, *_GENERIC)
    if column is None:
        raise InputError(
            "no_image_column",
            f"{sheet.path.name}: no image column was recognised. Its columns are: {some(sheet.header, 20)}. Map the "
            "columns once, and the study remembers them.",
            Fix("image"),
        )
    return [column]


def _lacks_answer_key(sheet: Sheet, scored: str) -> bool:
    """Says whether E-Prime scored a column without a correct answer. It then writes 0 for a response, else 1."""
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


def possible_accuracy_columns(sheet: Sheet) -> list[str]:
    """Lists the columns with a name like accuracy's, and with nothing but 1 and 0 or true and false in them."""
    named = [name for name in sheet.header if _LIKE_ACCURACY.search(column_key(name))]
    values = {name: {row.written(name).casefold() for row in sheet.rows} for name in named}
    filled = {name: {value for value in own if not is_missing(value)} for name, own in values.items()}
    return [name for name, own in filled.items() if own and own <= {"0", "1", "0.0", "1.0", "true", "false"}]


def _correct_column(sheet: Sheet) -> str | None:
    unscored = unscored_columns(sheet)
    scored = [name for name in sheet.header if column_key(name).endswith((".corr", ".acc")) and name not in unscored]
    # Beside the program's own scoring, a column called "correct" tends to be the answer key.
    return _only_filled(sheet, scored, "whether the response was correct") or sheet.first(*_CORRECT)


def _press_column(sheet: Sheet, scored_column: str | None) -> str | None:
    """Finds the responses that were scored. For `key.corr` they are the same component's, such as `key.rt`."""
    if not scored_column:
        return None
    component = column_key(scored_column).rpartition(".")[0]
    if component:
        return sheet.first(f"{component}.keys", f"{component}.resp", f"{component}.rt")
    return sheet.first(*_PRESS)


def _only_matching(sheet: Sheet, pattern: re.Pattern[str]) -> str | None:
    matching = [name for name in sheet.header if pattern.fullmatch(column_key(name))]
    return matching[0] if len(matching) == 1 else None


def _timing_columns(sheet: Sheet, roles: dict[str, Any]) -> dict[str, Any]:
    """Finds the columns of times, beside those that are mapped: BIDS', or those of PsychoPy's or E-Prime's log."""
    onset = roles.get("onset") or sheet.first("onset")
    trigger = roles.get("trigger")
    if onset is None or column_key(onset).endswith(".started"):
        # The log's clock runs from the start of the experiment, so its onsets mean nothing without the trigger.
        trigger = trigger or _only_matching(sheet, _LOGGED_TRIGGER)
        onset = onset or (trigger and _only_matching(sheet, _LOGGED_ONSET))
    component, _, attribute = column_key(onset or "").rpartition(".")
    if roles.get("duration") or roles.get("offset"):
        return {"onset": onset, "trigger": trigger}
    if attribute in ("started", "onsettime"):
        offset = sheet.first(f"{component}.stopped", f"{component}.offsettime")
        duration = sheet.first(f"{component}.duration") if attribute == "onsettime" else None
        return {"onset": onset, "trigger": trigger, "offset": offset, "duration": duration}
    return {"onset": onset, "trigger": trigger, "duration": sheet.first("duration")}


def _absent(sheet: Sheet, mapping: Columns) -> list[str]:
    """Lists the columns of a mapping that the sheet lacks."""
    return [name for name in mapping.names if column_key(name) not in sheet.keys]


def _mapped_roles(sheet: Sheet, given: Columns | None, remembered: Sequence[Columns]) -> dict[str, Any]:
    """Merges the given mapping with the remembered ones that fit, up to the first that names the image column."""
    if given and (absent := _absent(sheet, given)):
        raise InputError(
            "missing_column",
            f"{sheet.path.name} has no column {some(absent)}. Its columns are: {some(sheet.header, 20)}.",
        )
    roles: dict[str, Any] = {}
    for mapping in (given, *remembered):
        if mapping and not roles.get("image") and not _absent(sheet, mapping):
            roles = mapping.model_dump(exclude_unset=True) | roles
    return roles


def find_columns(sheet: Sheet, given: Columns | None = None, remembered: Sequence[Columns] = ()) -> Columns:
    """Finds each role's column, starting from the mapping `given`, or from the first remembered one that fits.

    A role that a mapping names, even as "none", is taken from it. The other roles are recognised from the table.
    """
    roles = _mapped_roles(sheet, given, remembered)
    if not roles.get("image"):
        roles["image"], *more_images = _image_columns(sheet)
        roles.setdefault("more_images", more_images)
    if bool(roles.get("answer")) != bool(roles.get("answer_key")):
        raise InputError("incomplete_mapping", "To score answers, map both columns: answer and answer_key.")
    if roles.get("answer") or roles.get("error"):
        roles["correct"] = None
    elif "correct" not in roles:
        roles["correct"] = _correct_column(sheet)

    recognised: dict[str, Any] = {
        "press": roles.get("answer") or _press_column(sheet, roles["correct"] or roles.get("error")),
        "old": sheet.first("isold", "is_old", "is_repeat", "old"),
        "run": sheet.first("run", "run_num", "run_number", "run_no"),
        "session": sheet.first("session", "sess", "ses", "session_number"),
    }
    return Columns(**(recognised | roles | _timing_columns(sheet, roles)))
