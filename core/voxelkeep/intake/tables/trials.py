"""The rows of a session's tables become its trials."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from itertools import groupby
from pathlib import Path, PureWindowsPath

from dateutil.parser import parse

from voxelkeep.errors import InputError
from voxelkeep.handover import Columns
from voxelkeep.intake.files import some
from voxelkeep.intake.stimuli import NSD_IMAGES, nsd_name
from voxelkeep.intake.tables.columns import NSD_IMAGE_COLUMNS, find_columns, landmarks
from voxelkeep.intake.tables.sheet import Row, Sheet, as_number, as_whole_number, column_key, read_sheet

_REST = {"rest", "blank", "fixation", "null", "baseline", "iti", "instruction", "instructions"}
_SHORTEST_DEAD_RUN = 10


@dataclass(frozen=True)
class Trial:
    label: str  # the image as the table names it; empty if none was shown
    run: int | None = None
    correct: bool | None = None  # None: responses were not logged
    pressed: bool | None = None
    old: bool | None = None
    changed_mind: bool | None = None
    optional: str = ""  # why some pipelines fit no beta for it


@dataclass(frozen=True)
class Form:
    """One way in which the table's rows may pair with betas."""

    trials: list[Trial]
    note: str = ""
    # For a file of betas that covers every session in the table: its length, and this session's rows.
    of_all: tuple[int, list[int]] | None = None

    @property
    def betas(self) -> int:
        return self.of_all[0] if self.of_all else len(self.trials)


@dataclass(frozen=True)
class TrialTable:
    name: str
    forms: list[Form]
    scan_date: date | None
    date_text: str
    stated_session: int | None

    def form_for(self, betas: int, betas_name: str) -> Form:
        for form in self.forms:
            if form.betas == betas:
                return form
        rows = len(self.forms[0].trials)
        message = f"{betas_name} has {betas:,} trials, but {self.name} has {rows:,} rows for this session."
        if self.forms[0].note:
            message += f" {self.forms[0].note}"
        if betas % rows == 0:
            message += (
                f" {betas:,} is a multiple of {rows:,} ({betas // rows} times): the betas may hold several "
                "regressors a trial, or more runs or sessions than the table."
            )
        elif rows % betas == 0:
            message += f" {rows:,} is a multiple of {betas:,}: runs may be missing, or repeats averaged."
        raise InputError(message)


def _label(row: Row, column: str) -> str:
    text, key = row.text(column), column_key(column)
    if text and key in NSD_IMAGE_COLUMNS:
        number = as_whole_number(text)
        if number is None or not 1 <= number <= NSD_IMAGES:
            raise row.refuse(column, f"an NSD image id from 1 to {NSD_IMAGES} (they count from 1, not 0)")
        return nsd_name(number)
    code = as_number(text)
    if code and key in ("stimulus_id", "label") and code > 1e6 and not code.is_integer():
        synset, image = f"{code:.6f}".split(".")  # Generic Object Decoding: exactly six decimals.
        return f"n{int(synset):08d}_{int(image)}"
    return re.sub(r"^(\d+)[.,]0+$", r"\1", text)


def _kind(row: Row) -> str:
    return (row.text("event_type") or row.text("trial_type")).casefold()


def _is_rest(row: Row, label: str) -> bool:
    negative = (as_number(row.text("event_type")) or 0) < 0
    named = PureWindowsPath(label).stem.casefold() in _REST or _kind(row) in _REST
    return not label or named or negative or bool(row.truth("is_blank_trial"))


def _pressed(row: Row, column: str | None) -> bool | None:
    if column is None:
        return None
    # Several programs write a time of 0 when nothing was pressed.
    is_time = re.search(r"(^|[._])rt($|_)|time", column_key(column))
    return bool(text := row.text(column)) and not (is_time and as_number(text) == 0)


def _carried_down(rows: Sequence[Row], column: str | None) -> list[int | None]:
    """A spreadsheet may give a run or session only in its first row."""
    cells = [row.ordinal(column) for row in rows]
    for place in range(1, len(cells)):
        if cells[place] is None:
            cells[place] = cells[place - 1]
    return cells


def _trials(rows: Sequence[tuple[Row, int | None]], columns: Columns) -> list[Trial]:
    trials: list[Trial] = []
    previous = None
    for row, run in rows:
        label = _label(row, columns.image)
        if _is_rest(row, label):
            trials.append(Trial("", run))
            continue
        one_back = row.text("event_type") and (run, label) == previous
        optional = "catch trials" if _kind(row) == "catch" else "one-back repeats" if one_back else ""
        trial = Trial(label, run, old=row.truth(columns.old, "old", "new"), optional=optional)
        if columns.correct and not (row.truth("missingdata") or row.truth("missing_data")):
            correct = row.truth(columns.correct)
            pressed = _pressed(row, columns.press)
            if pressed is None and correct is None:
                pressed = False
            changed_mind = row.truth(row.sheet.first("changemind", "change_mind"))
            if correct is not None or not pressed:  # A press that was not scored is neither right nor wrong.
                trial = replace(trial, correct=bool(correct), pressed=pressed, changed_mind=changed_mind)
        trials.append(trial)
        previous = run, label
    return trials


def without_dead_runs(trials: Sequence[Trial]) -> list[Trial]:
    """A run with no press at all is a dead button box, not a participant who got everything wrong."""
    result: list[Trial] = []
    for _, group in groupby(trials, lambda trial: trial.run):
        run = list(group)
        logged = [trial for trial in run if trial.correct is not None]
        dead = all(trial.pressed is False for trial in logged) or (
            len(logged) >= _SHORTEST_DEAD_RUN and not any(trial.pressed or trial.correct for trial in logged)
        )
        result += [replace(trial, correct=None, pressed=None) for trial in run] if dead else run
    return result


def _in_time_order(rows: list[Row], columns: Columns) -> list[tuple[Row, int | None]]:
    """Each row with its run. BIDS only recommends sorting by onset, and betas are chronological."""
    runs = _carried_down(rows, columns.run)
    as_given = list(zip(rows, runs, strict=True))
    if not rows or not {"onset", "duration"} <= set(rows[0].sheet.keys):
        return as_given
    onsets = [onset for row in rows if (onset := as_number(row.text("onset"))) is not None]
    if len(onsets) < len(rows):
        return as_given
    first_seen = {run: place for place, run in enumerate(dict.fromkeys(runs))}
    times = [(first_seen[run], onset) for run, onset in zip(runs, onsets, strict=True)]
    steps_back = [place for place in range(1, len(rows)) if times[place] < times[place - 1]]
    # Runs pasted under each other go back to their start. Sorting would shuffle them together.
    early = sorted(onsets)[min(len(steps_back) + len(rows) // 10, len(rows) - 1)]
    if not columns.run and 0 < 4 * len(steps_back) < len(rows) and all(onsets[p] <= early for p in [0, *steps_back]):
        raise InputError(
            f"{rows[0].sheet.path.name}, line {rows[steps_back[0]].line}: the onsets start again. "
            "If the table holds several runs, add a run column or give one file a run; if not, sort it by onset."
        )
    return [as_given[place] for place in sorted(range(len(rows)), key=times.__getitem__)]


def _session_rows(sheet: Sheet, columns: Columns, number: int) -> tuple[list[int], int | None]:
    """Positions of the session's rows, and the one session that the table says it is, if it says so."""
    every = list(range(len(sheet.rows)))
    labels = {row.text(columns.session) for row in sheet.rows} - {""}
    if len(labels) < 2 and column_key(columns.image) not in NSD_IMAGE_COLUMNS:
        # PsychoPy writes session 001 unless someone remembers to change it.
        with suppress(InputError):
            return every, None if not labels or "psychopyversion" in sheet.keys else _carried_down(
                sheet.rows, columns.session
            )[-1]
        return every, None
    sessions = _carried_down(sheet.rows, columns.session)
    known = sorted({session for session in sessions if session is not None})
    if known and number not in known:
        raise InputError(f"{sheet.path.name} has no rows for session {number}. It has sessions {some(known, 8)}.")
    return [place for place in every if sessions[place] == number or not known], None


def _forms_of_all_sessions(sheet: Sheet, columns: Columns, places: list[int], trials: list[Trial]) -> list[Form]:
    """For betas that cover the whole table, with or without its rest rows."""
    note = "The betas cover all the table's sessions; this session's were taken."
    shown = [place for place, row in enumerate(sheet.rows) if not _is_rest(row, row.text(columns.image))]
    own = set(places)
    without_rest = len(shown), [beta for beta, place in enumerate(shown) if place in own]
    return [
        Form([trial for trial in trials if trial.label], note, without_rest),
        Form(trials, note, (len(sheet.rows), places)),
    ]


def _date_text(sheet: Sheet, rows: Sequence[Row]) -> str:
    column = sheet.first("scan_date", "date", "acq_time")
    return next((text for row in rows if (text := row.text(column))), "")


def _date(text: str) -> date | None:
    """None unless it can be read in one way only, which 01/02/2024 cannot."""
    text = re.sub(r"^(\d{4}.*)_(\d\dh.*|\d{4})$", r"\1", text).replace("_", " ")  # PsychoPy appends the time.
    orders = [False] if re.match(r"\d{4}", text) else [False, True]
    with suppress(ValueError, OverflowError):
        # A part that is left out takes the default's, so two defaults show it.
        defaults = datetime(1, 1, 1), datetime(2, 2, 2)
        readings = {
            parse(text, default=default, ignoretz=True, dayfirst=order).date()
            for order in orders
            for default in defaults
        }
        if len(readings) == 1 and re.search(r"\d{4}", text) and not re.fullmatch(r"[\d.]{1,7}", text):
            return readings.pop()
    return None


def _numbered(files: list[tuple[Path, list[Trial]]]) -> list[Trial]:
    """With a file a run, the runs keep their own numbers where those tell them apart."""
    if len(files) == 1:
        return files[0][1]
    own = [{trial.run for trial in trials if trial.label} for _, trials in files]
    if None not in (every := set().union(*own)) and len(every) == sum(map(len, own)):
        return [trial for _, trials in files for trial in trials]
    named = [int(match[1]) for path, _ in files if (match := re.search(r"run[-_]?(\d{1,6})", path.name.casefold()))]
    numbers = named if len(set(named)) == len(files) else range(1, len(files) + 1)
    return [replace(trial, run=run) for run, (_, trials) in zip(numbers, files, strict=True) for trial in trials]


def _forms(rows: list[Trial]) -> list[Form]:
    shown = [trial for trial in rows if trial.label]
    rest = len(rows) - len(shown)
    dropped = f"{rest:,} rest or blank rows were dropped." if rest else ""
    forms = [Form(shown, dropped)]
    if optional := Counter(trial.optional for trial in shown if trial.optional):
        what = " and ".join(f"{count:,} {kind}" for kind, count in optional.items())
        forms = [
            Form(shown, f"{dropped} The table's {what} are counted as trials.".strip()),
            Form(
                [t for t in shown if not t.optional],
                f"{dropped} The table's {what} have no betas, and were dropped.".strip(),
            ),
        ]
    if rest:
        forms.append(Form(rows, f"{rest:,} rest or blank rows have betas. They are kept as trials without an image."))
    return forms


def read_trial_table(
    paths: Sequence[Path], number: int, given: Columns | None = None, remembered: Sequence[Columns] = ()
) -> TrialTable:
    files, dates, stated, of_all = [], [], None, []
    for path in paths:
        sheet = read_sheet(path, landmarks([given] if given else remembered))
        columns = find_columns(sheet, given, remembered)
        places, stated = _session_rows(sheet, columns, number)
        rows = [sheet.rows[place] for place in places]
        files.append((path, _trials(_in_time_order(rows, columns), columns)))
        dates.append(_date_text(sheet, rows))
        if len(paths) == 1 and len(places) < len(sheet.rows):
            of_all = _forms_of_all_sessions(sheet, columns, places, files[0][1])
    name = paths[0].name if len(paths) == 1 else f"the {len(paths)} tables"
    trials = _numbered(files)
    if not any(trial.label for trial in trials):
        raise InputError(f"No row of {name} names an image.")
    return TrialTable(name, _forms(trials) + of_all, _date(dates[0]), dates[0], stated)
