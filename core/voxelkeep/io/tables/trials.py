"""The rows of a session's tables become its trials."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from dateutil.parser import parse

from voxelkeep.errors import Fix, InputError
from voxelkeep.handover import Columns, RowChoice
from voxelkeep.io.files import MOST_TRIALS, refuse_above
from voxelkeep.io.naming import IN_ORDER, file_names, in_named_order, refuse_strays, refuse_two_of_a_run
from voxelkeep.io.tables.columns import NSD_IMAGE_COLUMNS, find_columns, landmarks, unscored_columns
from voxelkeep.io.tables.formats import Row, Sheet, column_key, read_sheet
from voxelkeep.io.tables.rows import (
    Form,
    Trial,
    carried_down,
    forms_of_all_sessions,
    forms_of_one_session,
    offer_choices,
    read_trials,
)
from voxelkeep.text import some

_SHORTEST_DEAD_RUN = 10
# A part of a date that is left out takes the default's, so two defaults show it.
_DEFAULT_DATES = (datetime(1, 1, 1), datetime(2, 2, 2))


def _likely_cause(betas: int, trials: list[Trial]) -> str:
    """Words why there may be this many betas for these trials."""
    rows = len(trials)
    images = len({trial.label for trial in trials})
    causes = []
    if betas > rows == images:
        causes.append("The table names each image once, but needs a row for each trial, repeats too.")
    if betas == images:
        causes.append(f"The table has {images:,} distinct images, so repeats may have been averaged.")
    if betas % rows == 0:
        causes.append(
            f"{betas:,} is a multiple of {rows:,} ({betas // rows} times): the betas may hold several "
            "regressors a trial, or more runs or sessions than the table."
        )
    elif rows % betas == 0:
        causes.append(f"{rows:,} is a multiple of {betas:,}: runs may be missing, or a trial may have several rows.")
    return " ".join(causes)


def _offer_text(offers: list[RowChoice]) -> str:
    if not offers:
        return ""
    return f"The counts would agree, which does not prove it right, if you {', or '.join(map(str, offers))}."


@dataclass(frozen=True)
class TrialTable:
    """What a session's tables say, before the number of its betas has chosen among the forms."""

    name: str  # for messages
    forms: list[Form]  # the most usual first
    rows: list[Trial]  # all of the session's, also those that are no trials
    scan_date: date | None
    date_text: str  # the date as it was written
    stated_session: int | None  # the session that the table says it is, if it says so
    ids_from: int | None  # what its labels count from, if they are places among the pictures
    has_chosen_rows: bool  # by the operator
    notes: list[str]

    def form_for(self, betas: int, betas_name: str) -> Form:
        """Picks the form that pairs with this many betas. If none does, or several do, the error says why."""
        fitting = [form for form in self.forms if form.betas == betas]
        if fitting and all(form.trials == fitting[0].trials for form in fitting if not form.of_all):
            return fitting[0]
        if fitting:
            raise InputError(
                "ambiguous_rows",
                f"{betas_name} has {betas:,} trials, which fits {self.name} in several ways. Either: "
                f"{' Or: '.join(form.note for form in fitting)} Choose the rows.",
                Fix("keep"),
                Fix("drop"),
            )

        usual = self.forms[0]
        offers = offer_choices([trial.row for trial in usual.trials if trial.row], betas)
        counts = f"{betas_name} has {betas:,} trials, but {self.name} has {len(usual.trials):,} rows for this session."
        sentences = [counts, usual.note, _likely_cause(betas, usual.trials), _offer_text(offers)]
        fixes = [Fix(offer.action, offer.value, offer.column) for offer in offers]
        raise InputError("trial_count_mismatch", " ".join(filter(None, sentences)), *fixes)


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
    if len(session_labels) == 1 and not column_key(columns.image or "").startswith("73k"):
        return _SessionRows(all_places, _stated_session(sheet, columns.session))

    sessions = carried_down(sheet.rows, columns.session)
    known = sorted({session for session in sessions if session is not None})
    if number not in known:
        raise InputError(
            "session_not_in_table",
            f"{sheet.path.name} has no rows for session {number}. It has sessions {some(known, 8)}.",
        )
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
    named_runs = [name.run for name in file_names(paths) if name.run is not None]
    if len(set(named_runs)) == len(paths):
        return named_runs
    return range(1, len(paths) + 1)


def _first_run(trials: list[Trial]) -> int:
    return next((trial.run for trial in trials if trial.label and trial.run is not None), 0)


def _refuse_misnamed_runs(paths: Sequence[Path], trials_by_file: list[list[Trial]]) -> None:
    """Refuses tables whose run columns and names do not count the runs in the same order."""
    names = file_names(paths)
    is_a_run_a_file = all(len({trial.run for trial in trials if trial.label}) == 1 for trials in trials_by_file)
    if not is_a_run_a_file or len({name.run for name in names} - {None}) < len(names):
        return
    runs = [_first_run(trials) for trials in trials_by_file]
    if len({run - (name.run or 0) for name, run in zip(names, runs, strict=True)}) > 1:
        findings = [
            f"{name.path.name} says run {run}" for name, run in zip(names, runs, strict=True) if run != name.run
        ]
        raise InputError(
            "run_column_mismatch",
            f"The tables' names and their run columns disagree: {some(findings)}. {IN_ORDER}",
            Fix("in_order", True),
        )


def _join_files(paths: Sequence[Path], trials_by_file: list[list[Trial]], in_order: bool) -> list[Trial]:
    """Joins the trials of a file a run. The runs keep their own numbers where those tell them apart."""
    if len(paths) == 1:
        return trials_by_file[0]
    has_runs = len({_first_run(trials) for trials in trials_by_file}) > 1
    if has_runs and not in_order:
        _refuse_misnamed_runs(paths, trials_by_file)
    if _runs_tell_files_apart(trials_by_file):
        in_time = trials_by_file if in_order else sorted(trials_by_file, key=_first_run)
        return [trial for trials in in_time for trial in trials]
    joined = []
    for run, trials in zip(_runs_of_files(paths), trials_by_file, strict=True):
        joined += [replace(trial, run=run) for trial in trials]
    return joined


def _one_session(stated: dict[Path, int | None]) -> int | None:
    """Gives the session that the tables say they are of. It refuses tables that disagree."""
    example_of = {session: path for path, session in stated.items() if session is not None}
    if len(example_of) > 1:
        findings = some(f"{path.name} says session {session}" for session, path in example_of.items())
        raise InputError(
            "session_mismatch", f"The tables are of different sessions: {findings}. {IN_ORDER}", Fix("in_order", True)
        )
    return next(iter(example_of), None)


def _unscored_notes(sheet: Sheet, columns: Columns) -> list[str]:
    unscored = [name for name in unscored_columns(sheet) if name != columns.correct]
    if columns.correct or not unscored:
        return []
    return [f"{some(unscored)} was not taken for accuracy, since E-Prime had no right answer to score by."]


def read_trial_table(
    paths: Sequence[Path],
    number: int,
    given: Columns | None = None,
    remembered: Sequence[Columns] = (),
    in_order: bool = False,
) -> TrialTable:
    """Reads session `number` from one table, or from a table a run.

    `given` is the operator's mapping of columns, and `remembered` the study's earlier ones. With `in_order`, the
    tables are taken in the order given, whatever they say of themselves.
    """
    # One table may serve for each of several runs, unless its name says which run it is.
    has_run_names = any(name.run is not None for name in file_names(paths))
    if repeated := [
        path.name for path, count in Counter(paths).items() if count > 1 and has_run_names and not in_order
    ]:
        raise InputError(
            "duplicate_file", f"{some(repeated)} is given twice among the tables. {IN_ORDER}", Fix("in_order", True)
        )
    if not in_order:
        paths = in_named_order(paths)
        refuse_strays(file_names(paths))
        refuse_two_of_a_run(file_names(paths))
    header_keys = landmarks([given, *remembered] if given else remembered)
    trials_by_file = []
    date_texts = []
    stated_sessions = {}
    forms_of_all = []
    notes = []
    for path in paths:
        sheet = read_sheet(path, header_keys)
        columns = find_columns(sheet, given, remembered)
        places, stated_sessions[path] = _session_rows(sheet, columns, number)
        refuse_above(MOST_TRIALS, len(places), path, "rows for this session")
        rows = [sheet.rows[place] for place in places]
        file_trials = read_trials(rows, columns)
        trials_by_file.append(file_trials)
        date_texts.append(_date_text(sheet, rows))
        notes += _unscored_notes(sheet, columns)
        if len(paths) == 1 and len(places) < len(sheet.rows):
            forms_of_all = forms_of_all_sessions(sheet, columns, places, file_trials)

    name = paths[0].name if len(paths) == 1 else f"the {len(paths)} tables"
    trials = _join_files(paths, trials_by_file, in_order)
    if not any(trial.label for trial in trials):
        chosen = " that was chosen" if any(trial.is_dropped for trial in trials) else ""
        raise InputError("no_images", f"No row of {name}{chosen} names an image.")
    has_nsd_ids = column_key(columns.image or "") in NSD_IMAGE_COLUMNS  # Those have become names already.
    return TrialTable(
        name=name,
        rows=trials,
        forms=forms_of_one_session(trials) + forms_of_all,
        scan_date=_parse_date(date_texts[0]),
        date_text=date_texts[0],
        stated_session=stated_sessions[paths[-1]] if in_order else _one_session(stated_sessions),
        ids_from=None if has_nsd_ids else columns.ids_from,
        has_chosen_rows=bool(columns.keep or columns.drop),
        notes=list(dict.fromkeys(notes)),
    )
