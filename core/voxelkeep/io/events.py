"""When a run's images were shown, and what else happened in it, in seconds from the start of its first volume."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from voxelkeep.errors import Fix, InputError
from voxelkeep.glm.design import LONGEST_RESPONSE_SECONDS, Doubles, Events, Mask
from voxelkeep.handover import Columns
from voxelkeep.io.tables.formats import Row, column_key
from voxelkeep.io.tables.rows import ONE_BACK, Trial, other_event
from voxelkeep.text import counted, some

MAX_CONDITIONS = 12  # The rarer ones are modelled together, under the next name.
_RARE_CONDITIONS = "other events"
_BEFORE_THE_SCAN = "trials before the scan"
_MAX_ONE_BACK_FRACTION = 0.3
_FAR_TOO_LONG = 10  # Times that exceed what is possible by this factor are taken to be in milliseconds.
_PAUSE_AFTER_PRACTICE = 2.5  # times the usual interval between trials


class Clock(NamedTuple):
    """How to read the times in one run's rows."""

    columns: Columns
    zero: float  # when the run's first volume began, in the table's units
    shift: float  # seconds to add

    @property
    def _unit(self) -> float:
        """The seconds in one of the table's units. E-Prime logs milliseconds."""
        return 1e-3 if column_key(self.columns.onset or "").endswith(".onsettime") else 1.0

    def _duration(self, row: Row) -> float | None:
        column = self.columns.offset or self.columns.duration
        value = row.number(column)
        if value is not None and self.columns.offset:
            value -= row.number(self.columns.onset) or 0
        if value is not None and value < 0:
            raise row.refuse(column, "a time after the onset" if self.columns.offset else "a duration of 0 or more")
        return value

    def events(self, rows: Sequence[Row]) -> Events:
        """Reads the rows' onsets and durations, with NaN for those that are unknown."""
        onsets = np.array([row.number(self.columns.onset) for row in rows], np.float64)
        durations = np.array([self._duration(row) for row in rows], np.float64)
        return Events(self._unit * (onsets - self.zero) + self.shift, self._unit * durations)


def clock_of(trials: Sequence[Row], previous_line: int, columns: Columns, shift: float) -> Clock:
    """Sets a run's clock by its trigger. Without a column of triggers it starts at 0.

    That is the last trigger between the `previous_line` with a trial and the run's first trial. If practice was
    logged before it, it is the first trigger among the run's trials.
    """
    first_trial = min(trials, key=attrgetter("line"))
    sheet = first_trial.sheet
    if columns.onset is None:
        raise InputError(
            "missing_column",
            f"{sheet.path.name} has no column named onset, which is needed for time series. Its columns are: "
            f"{some(sheet.header, 20)}. Choose the column with the onsets. If the onsets do not count from each run's "
            "first volume, also choose the column with the run's start time.",
            Fix("onset"),
            Fix("trigger"),
        )
    last_line = max(row.line for row in trials)
    triggers = [row for row in sheet.rows if previous_line < row.line <= last_line and row.text(columns.trigger)]
    if columns.trigger and not triggers:
        raise InputError(
            "missing_trigger",
            f"The column {columns.trigger} has no time for the run that begins at {first_trial.location}.",
            Fix("trigger"),
        )
    in_order_of_choice = [*(row for row in reversed(triggers) if row.line <= first_trial.line), *triggers]
    zero = in_order_of_choice[0].number(columns.trigger) if triggers else None
    return Clock(columns, zero or 0.0, shift)


def refuse_doubled_trials(trials: Sequence[Trial]) -> None:
    """Refuses tables in which most images are named again in a row of another kind, such as that of the response."""
    again = [trial for trial in trials if trial.optional == ONE_BACK and trial.row]
    if len(again) <= _MAX_ONE_BACK_FRACTION * len(trials):
        return
    row = again[0].row
    assert row
    column = row.sheet.first("event_type", "trial_type") or ""
    kind = Counter(trial.row.text(column) for trial in again if trial.row).most_common(1)[0][0]
    raise InputError(
        "doubled_trials",
        f"{len(again):,} of the {len(trials):,} rows with an image repeat the image of the previous row, as in line "
        f"{row.line} of {row.sheet.path.name}. If the rows where {column} is {kind} are not trials, drop them. If "
        "they are trials, choose which kinds of row to keep.",
        Fix("drop", kind, column),
        Fix("keep"),
    )


def _refuse_overlaps(rows: Sequence[Row], events: Events, run_seconds: float) -> None:
    table = rows[0].sheet.path.name
    order = events.onsets.argsort(kind="stable")
    gaps = np.diff(events.onsets[order])
    if (at_once := np.flatnonzero(gaps == 0)).size:
        first, second = (rows[index].line for index in order[at_once[0] : at_once[0] + 2])
        raise InputError(
            "duplicate_onset",
            f"{table}, lines {first} and {second} have images with the same onset, but a trial can have only one "
            "image. Choose the rows that are trials.",
            Fix("keep"),
            Fix("drop"),
        )
    duration = np.median(events.durations)
    longest = min(run_seconds, _FAR_TOO_LONG * np.median(gaps)) if gaps.size else run_seconds
    if duration > max(longest, LONGEST_RESPONSE_SECONDS):
        raise InputError(
            "durations_in_milliseconds",
            f"The images in {table} have a duration of {duration:,.0f}, which is far too long for the run. The "
            "durations seem to be in milliseconds, and must be in seconds.",
        )


class RunLength(NamedTuple):
    """A run's name for messages, and how many seconds it and the session's longest run last."""

    name: str
    seconds: float
    longest_seconds: float


def _after_the_end(rows: Sequence[Row], onsets: Doubles, run: RunLength, may_trim: bool) -> Mask:
    """Marks the trials that came after the scan. They must fit into the longest run, as when this one was stopped."""
    latest = np.nanmax(onsets)
    if _FAR_TOO_LONG * run.longest_seconds < latest < 1000 * run.longest_seconds and np.ptp(onsets) > run.seconds:
        raise InputError(
            "onsets_in_milliseconds",
            f"The onsets in {rows[0].sheet.path.name} go up to {latest:,.0f}, but {run.name} lasts {run.seconds:g} s. "
            "The onsets seem to be in milliseconds, and must be in seconds.",
        )
    is_late: Mask = onsets >= run.seconds
    if latest >= run.longest_seconds and not may_trim:
        first = int(is_late.argmax())
        raise InputError(
            "onset_after_run",
            f"{rows[first].location}: the onset {onsets[first]:g} s is past the end of {run.name}, which lasts "
            f"{run.seconds:g} s. This affects {is_late.sum():,} of its {len(rows):,} images. Onsets count from the "
            "run's first volume, so check the onsets and the repetition time. If the scan was stopped early, leave "
            "those trials out.",
            Fix("trim_events", True),
        )
    return is_late


def _before_the_start(rows: Sequence[Row], events: Events, run: RunLength, may_trim: bool) -> Mask:
    """Marks practice before the scan. Unless a pause sets it apart, the whole run's clock may be wrong instead."""
    onsets = events.onsets
    too_early = np.flatnonzero(onsets + events.durations < -LONGEST_RESPONSE_SECONDS)
    is_early: Mask = (onsets < 0) & bool(too_early.size)
    if not too_early.size:
        return is_early
    scanned = np.sort(onsets[onsets >= 0])
    pause = scanned[0] - onsets[is_early].max() if len(scanned) > 1 else 0
    is_practice = pause and pause > _PAUSE_AFTER_PRACTICE * np.median(np.diff(scanned))
    if not scanned.size or not (is_practice or may_trim):
        raise InputError(
            "onset_before_run",
            f"{rows[too_early[0]].location}: the onset {onsets[too_early[0]]:g} s is long before the start of "
            f"{run.name}. Onsets count from the run's first volume. Shift the events if their clock is wrong, or "
            "leave those trials out if they were practice.",
            Fix("shift_events"),
            Fix("trim_events", True),
        )
    return is_early


class RunEvents(NamedTuple):
    """What happened while a run was scanned."""

    is_scanned: Mask  # for each of the table's trials in this run
    trials: Events  # those that were
    others: dict[str, Events]  # by condition
    omissions: list[str]  # what was left out, in words


def _chosen(events: Events, which: Mask) -> Events:
    return Events(events.onsets[which], events.durations[which])


def time_trials(rows: Sequence[Row], events: Events, run: RunLength, may_trim: bool) -> RunEvents:
    """Finds which of a run's trials were scanned. It refuses times that cannot be right."""
    is_untimed = np.isnan(events.onsets)
    if is_untimed.all() or (is_untimed.any() and not may_trim):
        location = rows[int(is_untimed.argmax())].location
        raise InputError("missing_onset", f"{location} has an image but no onset.", Fix("trim_events", True))
    is_late = _after_the_end(rows, events.onsets, run, may_trim)
    is_early = _before_the_start(rows, events, run, may_trim)
    is_scanned = ~(is_untimed | is_late | is_early)
    if scanned_rows := [row for row, is_kept in zip(rows, is_scanned, strict=True) if is_kept]:
        _refuse_overlaps(scanned_rows, _chosen(events, is_scanned), run.seconds)

    causes = {
        f"after the scan ended at {run.seconds:g} s": is_late,
        "before the scan began": is_early,
        "without an onset": is_untimed,
    }
    counts = {cause: int(marks.sum()) for cause, marks in causes.items()}
    omissions = [
        f"Left out {counted(count, 'trial')} {cause}, in {run.name}." for cause, count in counts.items() if count
    ]
    # The response to the last of the practice reaches into the scan.
    reaches_in = is_early & (events.onsets + events.durations >= -LONGEST_RESPONSE_SECONDS)
    others = {_BEFORE_THE_SCAN: _chosen(events, reaches_in)} if reaches_in.any() else {}
    return RunEvents(is_scanned, _chosen(events, is_scanned), others, omissions)


def with_usual_durations(events_by_run: Sequence[Events]) -> tuple[list[Events], list[str]]:
    """Gives the trials of unknown duration the session's median one, or makes them instants if none is known."""
    durations = np.concatenate([events.durations for events in events_by_run])
    unknown = int(np.isnan(durations).sum())
    if not unknown:
        return list(events_by_run), []
    if unknown == len(durations):
        usual = 0.0
        note = (
            "No durations were found in the table, so each image was modelled as an impulse. If the table has "
            "durations, map their column."
        )
    else:
        usual = float(np.nanmedian(durations))
        note = f"The median duration of {usual:.3g} s was used for {counted(unknown, 'trial')} without a duration."
    return [Events(events.onsets, np.nan_to_num(events.durations, nan=usual)) for events in events_by_run], [note]


def other_events(all_rows: Sequence[Trial], run: int, clock: Clock) -> dict[str, Events]:
    """Reads, by condition, what happened in a run besides its trials and rest. Without a duration it is an instant."""
    timed = [trial for trial in all_rows if other_event(trial) and trial.row and trial.row.text(clock.columns.onset)]
    common = dict(Counter(other_event(trial) for trial in timed).most_common(MAX_CONDITIONS))
    rows_by_condition = defaultdict(list)
    for trial in timed:
        if trial.row and trial.run == run:
            name = other_event(trial)
            rows_by_condition[name if name in common else _RARE_CONDITIONS].append(trial.row)
    by_condition = {name: clock.events(rows) for name, rows in rows_by_condition.items()}
    return {name: Events(events.onsets, np.nan_to_num(events.durations)) for name, events in by_condition.items()}
