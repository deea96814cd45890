"""The rows of a session's tables become its trials."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from dateutil.parser import parse

from voxelkeep.errors import InputError
from voxelkeep.handover import Columns
from voxelkeep.intake.files import some
from voxelkeep.intake.tables.columns import NSD_IMAGE_COLUMNS, find_columns, landmarks
from voxelkeep.intake.tables.forms import Form, forms_of_all_sessions, forms_of_one_session
from voxelkeep.intake.tables.sheet import Row, Sheet, column_key, read_sheet
from voxelkeep.intake.tables.trial_rows import Trial, carried_down, read_trials

_SHORTEST_DEAD_RUN = 10
# A part of a date that is left out takes the default's, so two defaults show it.
_DEFAULT_DATES = (datetime(1, 1, 1), datetime(2, 2, 2))


@dataclass(frozen=True)
class TrialTable:
    """What a session's tables say, before the number of its betas has chosen among the forms."""

    name: str  # for messages
    forms: list[Form]  # the most usual first
    scan_date: date | None
    date_text: str  # the date as it was written
    stated_session: int | None  # the session that the table says it is, if it says so

    def form_for(self, betas: int, betas_name: str) -> Form:
        """Picks the first form that pairs with this many betas. If none does, the error suggests why."""
        for form in self.forms:
            if form.betas == betas:
                return form

        usual = self.forms[0]
        rows = len(usual.trials)
        message = f"{betas_name} has {betas:,} trials, but {self.name} has {rows:,} rows for this session."
        if usual.note:
            message += f" {usual.note}"
        if betas % rows == 0:
            message += (
                f" {betas:,} is a multiple of {rows:,} ({betas // rows} times): the betas may hold several "
                "regressors a trial, or more runs or sessions than the table."
            )
        elif rows % betas == 0:
            message += f" {rows:,} is a multiple of {betas:,}: runs may be missing, or repeats averaged."
        raise InputError(message)


def _is_dead(run: Sequence[Trial]) -> bool:
    """Says whether a run had no press or, if it is long, no sign of one: no recorded press and no right answer."""
    logged = [trial for trial in run if trial.correct is not None]
    if all(trial.pressed is False for trial in logged):
        return True
    return len(logged) >= _SHORTEST_DEAD_RUN and not any(trial.pressed or trial.correct for trial in logged)


def without_dead_runs(trials: Sequence[Trial]) -> list[Trial]:
    """Marks the responses of a run with no press at all as not logged. Its trials stay.

    Such a run is a dead button box, not a participant who got everything wrong.
    """
    cleaned: list[Trial] = []
    for _, group in groupby(trials, lambda trial: trial.run):
        run = list(group)
        if _is_dead(run):
            run = [replace(trial, correct=None, pressed=None) for trial in run]
        cleaned += run
    return cleaned


class _SessionRows(NamedTuple):
    places: list[int]  # among the sheet's rows
    stated_session: int | None  # the one session that the table says it is, if it says so


def _stated_session(sheet: Sheet, column: str | None) -> int | None:
    """Reads which session a table of one session says it is. Gives None if that is no number."""
    if "psychopyversion" in sheet.keys:  # PsychoPy writes session 001 unless someone remembers to change it.
        return None
    try:
        return carried_down(sheet.rows, column)[-1]
    except InputError:
        return None


def _session_rows(sheet: Sheet, columns: Columns, number: int) -> _SessionRows:
    """Finds the rows of session `number`. A table of one session is taken whole, unless it is NSD's."""
    all_places = list(range(len(sheet.rows)))
    session_labels = {row.text(columns.session) for row in sheet.rows} - {""}
    if not session_labels:
        return _SessionRows(all_places, None)
    if len(session_labels) == 1 and column_key(columns.image) not in NSD_IMAGE_COLUMNS:
        return _SessionRows(all_places, _stated_session(sheet, columns.session))

    sessions = carried_down(sheet.rows, columns.session)
    known = sorted({session for session in sessions if session is not None})
    if number not in known:
        raise InputError(f"{sheet.path.name} has no rows for session {number}. It has sessions {some(known, 8)}.")
    return _SessionRows([place for place in all_places if sessions[place] == number], None)


def _date_text(sheet: Sheet, rows: Sequence[Row]) -> str:
    """Finds the first date in the rows, as it was written."""
    column = sheet.first("scan_date", "date", "acq_time")
    for row in rows:
        if text := row.text(column):
            return text
    return ""


def _parse_date(text: str) -> date | None:
    """Reads a date. Gives None unless it can be read in one way only, which 01/02/2024 cannot."""
    text = re.sub(r"^(\d{4}.*)_(\d\dh.*|\d{4})$", r"\1", text)  # PsychoPy appends the time.
    text = text.replace("_", " ")
    starts_with_year = re.match(r"\d{4}", text)
    day_first_choices = [False] if starts_with_year else [False, True]

    readings = set()
    try:
        for day_first in day_first_choices:
            for default in _DEFAULT_DATES:
                readings.add(parse(text, default=default, ignoretz=True, dayfirst=day_first).date())
    except (ValueError, OverflowError):
        return None

    has_full_year = re.search(r"\d{4}", text)
    is_bare_number = re.fullmatch(r"[\d.]{1,7}", text)
    if len(readings) == 1 and has_full_year and not is_bare_number:
        return readings.pop()
    return None


def _runs_tell_files_apart(trials_by_file: list[list[Trial]]) -> bool:
    """Says whether every trial with an image has a run, and no two files share one."""
    earlier_runs: set[int | None] = set()
    for trials in trials_by_file:
        runs = {trial.run for trial in trials if trial.label}
        if None in runs or runs & earlier_runs:
            return False
        earlier_runs |= runs
    return True


def _runs_of_files(paths: Sequence[Path]) -> Sequence[int]:
    """Gives each file a run: the one in its name, if all have different ones, and otherwise its place from 1."""
    named_runs = []
    for path in paths:
        if match := re.search(r"run[-_]?(\d{1,6})", path.name.casefold()):
            named_runs.append(int(match[1]))
    if len(set(named_runs)) == len(paths):
        return named_runs
    return range(1, len(paths) + 1)


def _join_files(paths: Sequence[Path], trials_by_file: list[list[Trial]]) -> list[Trial]:
    """Joins the trials of a file a run. The runs keep their own numbers where those tell them apart."""
    if len(paths) == 1 or _runs_tell_files_apart(trials_by_file):
        return [trial for trials in trials_by_file for trial in trials]
    joined = []
    for run, trials in zip(_runs_of_files(paths), trials_by_file, strict=True):
        joined += [replace(trial, run=run) for trial in trials]
    return joined


def read_trial_table(
    paths: Sequence[Path], number: int, given: Columns | None = None, remembered: Sequence[Columns] = ()
) -> TrialTable:
    """Reads session `number` from one table, or from a table a run.

    `given` is the operator's mapping of columns, and `remembered` the study's earlier ones.
    """
    header_keys = landmarks([given] if given else remembered)
    trials_by_file = []
    date_texts = []
    stated_session = None
    forms_of_all = []
    for path in paths:
        sheet = read_sheet(path, header_keys)
        columns = find_columns(sheet, given, remembered)
        places, stated_session = _session_rows(sheet, columns, number)
        rows = [sheet.rows[place] for place in places]
        file_trials = read_trials(rows, columns)
        trials_by_file.append(file_trials)
        date_texts.append(_date_text(sheet, rows))
        if len(paths) == 1 and len(places) < len(sheet.rows):
            forms_of_all = forms_of_all_sessions(sheet, columns, places, file_trials)

    name = paths[0].name if len(paths) == 1 else f"the {len(paths)} tables"
    trials = _join_files(paths, trials_by_file)
    if not any(trial.label for trial in trials):
        raise InputError(f"No row of {name} names an image.")
    return TrialTable(
        name=name,
        forms=forms_of_one_session(trials) + forms_of_all,
        scan_date=_parse_date(date_texts[0]),
        date_text=date_texts[0],
        stated_session=stated_session,
    )
