"""Reads each row of a table as a `Trial`, with its image, run and response, in the order of presentation."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import PureWindowsPath
from typing import NamedTuple

from voxelkeep.errors import InputError
from voxelkeep.handover import Columns, RowChoice
from voxelkeep.io.stimuli import NSD_IMAGES, nsd_name
from voxelkeep.io.tables.columns import NSD_IMAGE_COLUMNS
from voxelkeep.io.tables.formats import Row, as_number, as_whole_number, column_key, is_missing
from voxelkeep.text import some

ONE_BACK = "one-back repeats"
FEEDBACK = "rows of feedback"
MAX_VALUES = 30  # Rows are only offered to be chosen by a column with at most this many values.
_MAX_OFFERS = 6
_REST = {"rest", "blank", "fixation", "null", "baseline", "iti", "instruction", "instructions"}
_REST_KINDS = _REST - {"baseline"}  # An image may be shown as a baseline.


def _comparable(text: str) -> str | float:
    """Normalises a cell, so that 1 equals 1.0, Image equals image, and all ways to write "nothing" are equal."""
    text = re.sub(r"^\['([^']*)'\]$", r"\1", text.strip())  # PsychoPy may write one key as a list.
    if is_missing(text):
        return ""
    number = as_number(text)
    return text.casefold() if number is None else number


def _are_equal(first: str, second: str) -> bool:
    return _comparable(first) == _comparable(second)


def _matches(row: Row, rules: Mapping[str, Sequence[str]]) -> list[bool]:
    return [any(_are_equal(row.text(column), value) for value in values) for column, values in rules.items()]


def _is_chosen(row: Row, columns: Columns) -> bool:
    """Says whether a row passes the operator's filters: it matches every `keep` rule, and no `drop` rule."""
    return all(_matches(row, columns.keep)) and not any(_matches(row, columns.drop))


def rows_by_value(rows: Sequence[Row], column: str) -> dict[str, list[int]]:
    """Returns the indices of the rows that have each value of a column, under the value's first spelling."""
    indices = defaultdict(list)
    for index, row in enumerate(rows):
        indices[row.written(column)].append(index)

    spellings: dict[str | float, str] = {"": ""}
    merged: dict[str, list[int]] = defaultdict(list)
    for text, own in indices.items():
        merged[spellings.setdefault(_comparable(text), text)] += own
    return merged


def offer_choices(rows: Sequence[Row], wanted: int) -> list[RowChoice]:
    """Finds values to keep or drop that would leave `wanted` of the rows. Each choice of rows is offered once."""
    offers: dict[frozenset[int], RowChoice] = {}
    everything = frozenset(range(len(rows)))
    for column in filter(None, dict.fromkeys(rows[0].sheet.header)):
        by_value = rows_by_value(rows, column)
        if len(by_value) > MAX_VALUES:
            by_value = {"": by_value.get("", [])}
        for value, indices in by_value.items():
            if len(indices) == wanted:
                offers.setdefault(frozenset(indices), RowChoice(action="keep", column=column, value=value))
        for value, indices in by_value.items():
            if len(rows) - len(indices) == wanted:
                offers.setdefault(everything.difference(indices), RowChoice(action="drop", column=column, value=value))
    return list(offers.values())[:_MAX_OFFERS]


@dataclass(frozen=True)
class Trial:
    """What a table says of one trial: the image shown and, if recorded, the response."""

    label: str  # the image as the table names it; empty if none was shown
    run: int | None = None
    correct: bool | None = None  # None: responses were not logged
    pressed: bool | None = None
    old: bool | None = None
    changed_mind: bool | None = None
    optional: str = ""  # its kind, if some pipelines fit no beta for that kind, such as catch trials
    is_dropped: bool = False  # The operator's filters left it out. It then has no label.
    stated_run: int | None = None  # from the run column, whereas `run` may come from the files
    row: Row | None = field(default=None, compare=False, repr=False)


def _image_column(row: Row, columns: Columns) -> str:
    """Finds the column that has a row's image. Of several, only one may be filled."""
    assert columns.image
    filled = {row.text(name): name for name in (columns.image, *columns.more_images) if row.text(name)}
    if len(filled) > 1:
        message = (
            f"{row.location} has an image in each of {some(filled.values())}, but a trial can have only one image."
        )
        raise InputError("several_images_in_row", message)
    return next(iter(filled.values()), columns.image)


def _label(row: Row, columns: Columns) -> str:
    """Reads a row's image. The ids of NSD and of Generic Object Decoding become their images' names."""
    column = _image_column(row, columns)
    text = row.text(column)
    key = column_key(column)
    if text and key in NSD_IMAGE_COLUMNS:
        first = NSD_IMAGE_COLUMNS[key] if columns.ids_from is None else columns.ids_from
        number = as_whole_number(text)
        if number is None or not first <= number < NSD_IMAGES + first:
            last = NSD_IMAGES + first - 1
            raise row.refuse(column, f"an NSD image id from {first} to {last} (they count from {first})")
        return nsd_name(number + 1 - first)
    code = as_number(text)
    if code and key in ("stimulus_id", "label") and code > 1e6 and not code.is_integer():
        synset, image = f"{code:.6f}".split(".")  # Generic Object Decoding: exactly six decimals.
        return f"n{int(synset):08d}_{int(image)}"
    return re.sub(r"^(\d+)[.,]0+$", r"\1", text)  # 12.0 means 12.


def _event_kind(row: Row) -> str:
    """Reads a row's kind. In these columns "null" is not an empty cell, but the usual word for a blank trial."""
    cells = (row.written(row.sheet.first(key) or key).casefold() for key in ("event_type", "trial_type"))
    return next((cell for cell in cells if cell == "null" or not is_missing(cell)), "")


def _is_rest(row: Row, label: str) -> bool:
    """Says whether a row showed no image: it names none, or is marked as rest, a blank or an instruction."""
    event_code = as_number(row.text("event_type"))
    has_negative_code = event_code is not None and event_code < 0
    is_named_rest = PureWindowsPath(label).stem.casefold() in _REST or _event_kind(row) in _REST_KINDS
    return not label or is_named_rest or has_negative_code or bool(row.truth("is_blank_trial"))


def other_event(trial: Trial) -> str:
    """Names the kind of event in a row that is neither a trial nor rest. For those two it returns ""."""
    if trial.label or trial.row is None:
        return ""
    kind = _event_kind(trial.row)
    has_negative_code = (as_number(kind) or 0) < 0
    if kind in _REST - {"instruction", "instructions"} or has_negative_code or trial.row.truth("is_blank_trial"):
        return ""
    return kind or ("rows not chosen" if trial.is_dropped else "")


def _optional_kind(row: Row, repeated: Row | None, is_before_first_run: bool) -> str:
    """Names the trial's kind if it may have no beta. `repeated` is the row before, if that showed the same image."""
    kind = _event_kind(row)
    if kind in ("catch", "baseline"):
        return f"{kind} trials"
    if "feedback" in kind:
        return FEEDBACK
    if is_before_first_run:
        return "rows before its first run"
    if repeated and (row.text("event_type") or kind != _event_kind(repeated)):
        return ONE_BACK
    return ""


def _pressed(row: Row, column: str | None) -> bool | None:
    """Says whether a button was pressed. Returns None if the table has no column for that."""
    if column is None:
        return None
    text = row.text(column)
    is_time = re.search(r"(^|[._])rt($|_)|time", column_key(column))
    if is_time and as_number(text) == 0:  # Several programs write a time of 0 when nothing was pressed.
        return False
    return bool(text)


def _is_correct(row: Row, columns: Columns) -> bool | None:
    """Reads whether a response was right: by the answer key, a column of errors, or one that says so."""
    if columns.answer:
        return _are_equal(row.text(columns.answer), row.text(columns.answer_key))
    if columns.error:
        is_error = row.truth(columns.error, yes="error", no="correct")
        return None if is_error is None else not is_error
    return row.truth(columns.correct)


def _with_response(trial: Trial, row: Row, columns: Columns) -> Trial:
    """Adds a row's response to its trial, if one was logged. A missed response counts as an error."""
    is_scored = columns.correct or columns.error or row.text(columns.answer_key)
    if not is_scored or row.truth("missingdata") or row.truth("missing_data"):
        return trial
    correct = _is_correct(row, columns)
    pressed = _pressed(row, columns.press)
    if pressed is None and correct is None:
        pressed = False
    changed_mind = row.truth(row.sheet.first("changemind", "change_mind"))
    if pressed and correct is None:  # A response that was not scored is neither right nor wrong.
        return trial
    return replace(trial, correct=bool(correct), pressed=pressed, changed_mind=changed_mind)


def forward_filled(rows: Sequence[Row], column: str | None) -> list[int | None]:
    """Reads each row's run or session, filling gaps from above. A spreadsheet may give it only in the first row."""
    numbers = [row.ordinal(column) for row in rows]
    for index in range(1, len(numbers)):
        if numbers[index] is None:
            numbers[index] = numbers[index - 1]
    return numbers


def _onsets(rows: Sequence[Row]) -> list[float] | None:
    """Reads the onsets of BIDS events. A row without one gets that of the row above. Other tables give None."""
    if not rows or not {"onset", "duration"} <= set(rows[0].sheet.keys):
        return None
    written = [as_number(row.text("onset")) for row in rows]
    latest = next((onset for onset in written if onset is not None), None)
    if latest is None:
        return None
    onsets = []
    for onset in written:
        latest = latest if onset is None else onset
        onsets.append(latest)
    return onsets


class _Time(NamedTuple):
    """When a row was shown. Times compare by run first."""

    run_rank: int  # in the order in which the runs first appear
    onset: float


def _refuse_pasted_runs(rows: Sequence[Row], times: list[_Time]) -> None:
    """Refuses rows without runs whose onsets step back only now and then, and always to an early time.

    That pattern means that several runs were pasted under each other, and sorting by onset would interleave them.
    """
    steps_back = [index for index in range(1, len(rows)) if times[index] < times[index - 1]]
    if not steps_back or 4 * len(steps_back) >= len(rows):
        return
    onsets = [time.onset for time in times]
    early_rank = min(len(steps_back) + len(rows) // 10, len(rows) - 1)
    early_onset = sorted(onsets)[early_rank]
    if all(onsets[run_start] <= early_onset for run_start in (0, *steps_back)):
        raise InputError(
            "onsets_restart",
            f"{rows[steps_back[0]].location}: the onsets start again. If the table holds several runs, add a run "
            "column or give one file per run. Otherwise, sort the table by onset.",
        )


def _time_order(rows: Sequence[Row], runs: list[int | None], labels: list[str], has_runs: bool) -> Sequence[int]:
    """Orders the rows by run and onset. Betas are chronological, but BIDS only recommends sorting events by onset."""
    indices = range(len(rows))
    onsets = _onsets(rows)
    if onsets is None:
        return indices
    run_ranks = {run: rank for rank, run in enumerate(dict.fromkeys(runs))}
    times = [_Time(run_ranks[run], onset) for run, onset in zip(runs, onsets, strict=True)]
    if not has_runs:
        shown = [index for index in indices if labels[index]]  # Other events are often listed after the images.
        _refuse_pasted_runs([rows[index] for index in shown], [times[index] for index in shown])

    timed = [index for index in indices if as_number(rows[index].text("onset")) is not None]
    if all(times[earlier] <= times[later] for earlier, later in pairwise(timed)):
        return indices
    if untimed := [rows[index] for index in sorted(set(indices).difference(timed)) if labels[index]]:
        raise InputError(
            "missing_onset",
            f"{untimed[0].location} has an image but no onset, and the rows are not in chronological order. Fill in "
            "the onset, or sort the table.",
        )
    return sorted(indices, key=lambda index: times[index])


def shown_label(row: Row, columns: Columns) -> str:
    """Reads the image of a row that is a trial. It is empty for rest, and for a row that the operator dropped."""
    if not _is_chosen(row, columns):
        return ""
    label = _label(row, columns)
    return "" if _is_rest(row, label) else label


def _without_unreadable_run(row: Row, columns: Columns) -> Row:
    """Empties a row that the operator's filters drop, if its run is not a number but a word such as "practice"."""
    is_readable = _is_chosen(row, columns) or as_number(row.text(columns.run)) is not None
    return row if is_readable else replace(row, cells=[])


def read_trials(rows: Sequence[Row], columns: Columns) -> list[Trial]:
    """Makes a trial of each row, in the order of time. A rest row becomes a trial without a label."""
    runs = forward_filled([_without_unreadable_run(row, columns) for row in rows], columns.run)
    labels = [shown_label(row, columns) for row in rows]
    has_runs = any(run is not None for run in runs)
    trials = []
    last_shown = Trial("")
    for index in _time_order(rows, runs, labels, has_runs=bool(columns.run)):
        row = rows[index]
        run = runs[index]
        trial = Trial(labels[index], run, is_dropped=not _is_chosen(row, columns), stated_run=run, row=row)
        if trial.label:
            repeated = last_shown.row if (last_shown.run, last_shown.label) == (run, trial.label) else None
            optional = _optional_kind(row, repeated, is_before_first_run=has_runs and run is None)
            trial = replace(trial, old=row.truth(columns.old, yes="old", no="new"), optional=optional)
            trial = _with_response(trial, row, columns)
            last_shown = trial
        trials.append(trial)
    return trials
