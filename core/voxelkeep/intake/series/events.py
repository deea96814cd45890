"""A run's rows become the events that the GLM models."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from voxelkeep.errors import InputError
from voxelkeep.glm.runs import Events
from voxelkeep.handover import RowChoice
from voxelkeep.intake.files import some
from voxelkeep.intake.tables.sheet import Row
from voxelkeep.intake.tables.trial_rows import ONE_BACK, Trial, other_event
from voxelkeep.intake.tables.trials import CountsDiffer

_MOST_KINDS = 12
_MOST_ONE_BACK = 0.3
_FURTHER_KINDS = "other events"
_FAR_TOO_LONG = 10  # times as long as seconds could be
_LONGEST_RESPONSE_SECONDS = 15.0


class Scanned(NamedTuple):
    """A run's time series, as far as its events must fit it."""

    name: str
    seconds: float


def _events(rows: Sequence[Row], shift: float) -> Events:
    """Reads rows that have an onset. One without a duration is an instant."""
    for row in rows:
        if (row.number("duration") or 0) < 0:
            raise row.refuse("duration", "a duration of 0 or more")
    onsets = np.array([row.number("onset") for row in rows], np.float64)
    durations = np.array([row.number("duration") or 0 for row in rows], np.float64)
    return Events(onsets + shift, durations)


def _refuse_outside(rows: Sequence[Row], events: Events, scanned: Scanned) -> None:
    table = rows[0].sheet.path.name
    latest = events.onsets.max()
    if _FAR_TOO_LONG * scanned.seconds < latest < 1000 * scanned.seconds and np.ptp(events.onsets) > scanned.seconds:
        raise InputError(
            f"The onsets in {table} go up to {latest:,.0f}, but {scanned.name} lasts {scanned.seconds:g} s. They seem "
            "to be in milliseconds, and must be in seconds."
        )
    if (late := np.flatnonzero(events.onsets >= scanned.seconds)).size:
        raise InputError(
            f"{table}, line {rows[late[0]].line}: the onset {events.onsets[late[0]]:g} s is past the end of "
            f"{scanned.name}, which lasts {scanned.seconds:g} s. So are {len(late):,} of its {len(rows):,} pictures. "
            "Onsets count from the run's first volume. If the run was stopped early, take those rows out."
        )
    if (early := np.flatnonzero(events.onsets + events.durations < -_LONGEST_RESPONSE_SECONDS)).size:
        raise InputError(
            f"{table}, line {rows[early[0]].line}: the onset {events.onsets[early[0]]:g} s is long before the start "
            f"of {scanned.name}. Onsets count from the run's first volume."
        )


def _refuse_overlaps(rows: Sequence[Row], events: Events, scanned: Scanned) -> None:
    table = rows[0].sheet.path.name
    order = events.onsets.argsort(kind="stable")
    gaps = np.diff(events.onsets[order])
    if (at_once := np.flatnonzero(gaps == 0)).size:
        first, second = (rows[place].line for place in order[at_once[0] : at_once[0] + 2])
        raise InputError(
            f"{table}, lines {first} and {second} have a picture at the same onset, but a trial has one. Choose the "
            "rows that are trials (--keep or --drop)."
        )
    duration = np.median(events.durations)
    longest = min(scanned.seconds, _FAR_TOO_LONG * np.median(gaps)) if gaps.size else scanned.seconds
    if duration > max(longest, _LONGEST_RESPONSE_SECONDS):
        raise InputError(
            f"The pictures in {table} last {duration:,.0f}, far longer than there is time for. The durations seem to "
            "be in milliseconds, and must be in seconds."
        )


def refuse_doubled_trials(trials: Sequence[Trial]) -> None:
    """Refuses tables in which most pictures are named again in a row of another kind, such as that of the response."""
    again = [trial for trial in trials if trial.optional == ONE_BACK and trial.row]
    if len(again) <= _MOST_ONE_BACK * len(trials):
        return
    row = again[0].row
    assert row
    column = row.sheet.first("event_type", "trial_type") or ""
    kind = Counter(trial.row.text(column) for trial in again if trial.row).most_common(1)[0][0]
    raise CountsDiffer(
        f"{len(again):,} of the {len(trials):,} rows with an image name that of the row before, as in line {row.line} "
        f"of {row.sheet.path.name}. If the rows where {column} is {kind} are no trials, drop them (--drop "
        f"{shlex.quote(f'{column}={kind}')}). If they are, keep their kinds (--keep).",
        [RowChoice(action="drop", column=column, value=kind)],
    )


def picture_events(trials: Sequence[Trial], scanned: Scanned, shift: float) -> Events:
    """Reads when a run's pictures were shown, `shift` seconds later. It refuses times that cannot be right."""
    rows = [trial.row for trial in trials if trial.row]
    for row in rows:
        if absent := [column for column in ("onset", "duration") if column not in row.sheet.keys]:
            raise InputError(
                f"{row.sheet.path.name} has no column {' or '.join(absent)}. Time series need both, in seconds, as in "
                f"BIDS events. It has: {some(row.sheet.header, 20)}."
            )
        if row.number("onset") is None:
            raise InputError(f"{row.sheet.path.name}, line {row.line} has an image but no onset.")
    events = _events(rows, shift)
    _refuse_outside(rows, events, scanned)
    _refuse_overlaps(rows, events, scanned)
    return events


def other_events(all_rows: Sequence[Trial], run: int, shift: float) -> dict[str, Events]:
    """Reads, by kind, what happened in a run besides its pictures and rest. The session's rarest kinds become one."""
    timed = [trial for trial in all_rows if other_event(trial) and trial.row and trial.row.text("onset")]
    common = dict(Counter(other_event(trial) for trial in timed).most_common(_MOST_KINDS))
    rows_by_kind = defaultdict(list)
    for trial in timed:
        if trial.row and trial.run == run:
            kind = other_event(trial)
            rows_by_kind[kind if kind in common else _FURTHER_KINDS].append(trial.row)
    return {kind: _events(rows, shift) for kind, rows in rows_by_kind.items()}
