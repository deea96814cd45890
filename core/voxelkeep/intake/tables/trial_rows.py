"""Reads a table's rows as trials, in the order in which they were shown."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PureWindowsPath
from typing import NamedTuple

from voxelkeep.errors import InputError
from voxelkeep.handover import Columns
from voxelkeep.intake.stimuli import NSD_IMAGES, nsd_name
from voxelkeep.intake.tables.columns import NSD_IMAGE_COLUMNS
from voxelkeep.intake.tables.sheet import Row, as_number, as_whole_number, column_key

_REST = {"rest", "blank", "fixation", "null", "baseline", "iti", "instruction", "instructions"}


@dataclass(frozen=True)
class Trial:
    """What a table says of one trial: the image shown and, if recorded, the response."""

    label: str  # the image as the table names it; empty if none was shown
    run: int | None = None
    correct: bool | None = None  # None: responses were not logged
    pressed: bool | None = None
    old: bool | None = None
    changed_mind: bool | None = None
    optional: str = ""  # why some pipelines fit no beta for it


def _label(row: Row, column: str) -> str:
    """Reads a row's image. The ids of NSD and of Generic Object Decoding become their images' names."""
    text = row.text(column)
    key = column_key(column)
    if text and key in NSD_IMAGE_COLUMNS:
        number = as_whole_number(text)
        if number is None or not 1 <= number <= NSD_IMAGES:
            raise row.refuse(column, f"an NSD image id from 1 to {NSD_IMAGES} (they count from 1, not 0)")
        return nsd_name(number)
    code = as_number(text)
    if code and key in ("stimulus_id", "label") and code > 1e6 and not code.is_integer():
        synset, image = f"{code:.6f}".split(".")  # Generic Object Decoding: exactly six decimals.
        return f"n{int(synset):08d}_{int(image)}"
    return re.sub(r"^(\d+)[.,]0+$", r"\1", text)  # 12.0 means 12.


def _event_kind(row: Row) -> str:
    return (row.text("event_type") or row.text("trial_type")).casefold()


def is_rest(row: Row, label: str) -> bool:
    """Says whether a row showed no image: it names none, or is marked as rest, a blank or an instruction."""
    event_code = as_number(row.text("event_type"))
    has_negative_code = event_code is not None and event_code < 0
    is_named_rest = PureWindowsPath(label).stem.casefold() in _REST or _event_kind(row) in _REST
    return not label or is_named_rest or has_negative_code or bool(row.truth("is_blank_trial"))


def _why_optional(row: Row, repeats_last_image: bool) -> str:
    """Names the kind of trial, if it is one for which some pipelines fit no beta."""
    if _event_kind(row) == "catch":
        return "catch trials"
    if repeats_last_image and row.text("event_type"):
        return "one-back repeats"
    return ""


def _pressed(row: Row, column: str | None) -> bool | None:
    """Says whether a button was pressed. Gives None if the table has no column for that."""
    if column is None:
        return None
    text = row.text(column)
    is_time = re.search(r"(^|[._])rt($|_)|time", column_key(column))
    if is_time and as_number(text) == 0:  # Several programs write a time of 0 when nothing was pressed.
        return False
    return bool(text)


def _with_response(trial: Trial, row: Row, columns: Columns) -> Trial:
    """Adds a row's response to its trial, if one was logged. No press at all counts as wrong."""
    if not columns.correct or row.truth("missingdata") or row.truth("missing_data"):
        return trial
    correct = row.truth(columns.correct)
    pressed = _pressed(row, columns.press)
    if pressed is None and correct is None:
        pressed = False
    changed_mind = row.truth(row.sheet.first("changemind", "change_mind"))
    if pressed and correct is None:  # A press that was not scored is neither right nor wrong.
        return trial
    return replace(trial, correct=bool(correct), pressed=pressed, changed_mind=changed_mind)


def carried_down(rows: Sequence[Row], column: str | None) -> list[int | None]:
    """Reads each row's run or session, filling gaps from above. A spreadsheet may give one only in its first row."""
    numbers = [row.ordinal(column) for row in rows]
    for place in range(1, len(numbers)):
        if numbers[place] is None:
            numbers[place] = numbers[place - 1]
    return numbers


def _onsets(rows: Sequence[Row]) -> list[float] | None:
    """Reads the onsets of BIDS events. Gives None for another kind of table, or if a row lacks its onset."""
    if not rows or not {"onset", "duration"} <= set(rows[0].sheet.keys):
        return None
    onsets = []
    for row in rows:
        onset = as_number(row.text("onset"))
        if onset is None:
            return None
        onsets.append(onset)
    return onsets


class _Time(NamedTuple):
    """When a row was shown. Times compare by run first."""

    run_rank: int  # in the order in which the runs first appear
    onset: float


def _refuse_pasted_runs(rows: Sequence[Row], times: list[_Time]) -> None:
    """Refuses rows without runs whose onsets step back only now and then, and always to an early time.

    Runs pasted under each other go back to their start. Sorting would shuffle them together.
    """
    steps_back = [place for place in range(1, len(rows)) if times[place] < times[place - 1]]
    if not steps_back or 4 * len(steps_back) >= len(rows):
        return
    onsets = [time.onset for time in times]
    early_rank = min(len(steps_back) + len(rows) // 10, len(rows) - 1)
    early_onset = sorted(onsets)[early_rank]
    run_starts = [0, *steps_back]
    if all(onsets[place] <= early_onset for place in run_starts):
        row = rows[steps_back[0]]
        raise InputError(
            f"{row.sheet.path.name}, line {row.line}: the onsets start again. "
            "If the table holds several runs, add a run column or give one file a run; if not, sort it by onset."
        )


def _time_order(rows: Sequence[Row], runs: list[int | None], has_run_column: bool) -> Sequence[int]:
    """Gives the rows' places by run and onset. BIDS only recommends sorting by onset, and betas are chronological."""
    places = range(len(rows))
    onsets = _onsets(rows)
    if onsets is None:
        return places
    run_ranks = {run: rank for rank, run in enumerate(dict.fromkeys(runs))}
    times = [_Time(run_ranks[run], onset) for run, onset in zip(runs, onsets, strict=True)]
    if not has_run_column:
        _refuse_pasted_runs(rows, times)
    return sorted(places, key=lambda place: times[place])


def read_trials(rows: Sequence[Row], columns: Columns) -> list[Trial]:
    """Makes a trial of each row, in the order of time. A rest row becomes a trial without a label."""
    runs = carried_down(rows, columns.run)
    trials = []
    last_shown = None
    for place in _time_order(rows, runs, has_run_column=bool(columns.run)):
        row = rows[place]
        run = runs[place]
        label = _label(row, columns.image)
        if is_rest(row, label):
            trials.append(Trial("", run))
            continue
        optional = _why_optional(row, repeats_last_image=(run, label) == last_shown)
        old = row.truth(columns.old, yes="old", no="new")
        trial = Trial(label, run, old=old, optional=optional)
        trials.append(_with_response(trial, row, columns))
        last_shown = (run, label)
    return trials
