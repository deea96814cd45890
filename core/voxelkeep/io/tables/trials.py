"""Reads a session's trial tables, and lists the sets of rows that may have betas.

Pipelines differ in whether they fit a beta for rest, catch trials and repeats, so the number of betas decides.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from itertools import combinations, groupby, product
from pathlib import Path
from typing import NamedTuple

from dateutil.parser import parse

from voxelkeep.errors import Fix, InputError
from voxelkeep.handover import Columns
from voxelkeep.io.files import MAX_TRIALS, refuse_above
from voxelkeep.io.naming import file_names, pairing_error, refuse_duplicate_runs, refuse_unnumbered, sorted_by_name
from voxelkeep.io.tables.columns import (
    NSD_IMAGE_COLUMNS,
    find_columns,
    image_column_keys,
    possible_accuracy_columns,
    unscored_columns,
)
from voxelkeep.io.tables.formats import Sheet, column_key, read_sheet
from voxelkeep.io.tables.rows import Trial, forward_filled, offer_choices, read_trials, shown_label
from voxelkeep.text import counted, some

_SHORTEST_SILENT_RUN = 10
_MAX_ICONS = 3
_SPREADSHEET_EPOCH = date(1899, 12, 30)
# dateutil fills in the missing parts of a date from a default, so parsing with two defaults reveals them.
_DEFAULT_DATES = (datetime(1, 1, 1), datetime(2, 2, 2))


class _AllSessions(NamedTuple):
    """For betas that cover every session in the table: their number, and the indices of this session's."""

    betas: int
    session_rows: list[int]


@dataclass(frozen=True)
class RowSet:
    """One possible set of the table's rows that have betas."""

    trials: list[Trial]
    note: str = ""  # for the operator, if this set is chosen
    all_sessions: _AllSessions | None = None

    @property
    def betas(self) -> int:
        """The number of trials that the files of betas must hold."""
        return self.all_sessions.betas if self.all_sessions else len(self.trials)


def _optional_row_sets(shown: list[Trial], opening: str) -> list[RowSet]:
    """Lists a row set for each combination of the kinds of trial that may have no betas, the largest first."""
    counts = Counter(trial.optional for trial in shown if trial.optional)
    row_sets = []
    for size in range(len(counts) + 1):
        for without in combinations(counts, size):
            sentences = [opening]
            for kind, count in counts.items():
                fate = "have no betas, and were dropped" if kind in without else "are counted as trials"
                sentences.append(f"The table's {count:,} {kind} {fate}.")
            kept = [trial for trial in shown if trial.optional not in without]
            row_sets.append(RowSet(kept, " ".join(sentences).strip()))
    return row_sets


def _note_on_rows(count: int, what: str, have_betas: bool) -> str:
    """Says what became of some rows that are not trials, if there are any."""
    if not count:
        return ""
    if have_betas:
        return f"{count:,} {what} have betas. They are kept as trials without an image."
    return f"{count:,} {what} were dropped."


def _row_sets_of_one_session(trials: list[Trial]) -> list[RowSet]:
    """Lists the row sets for betas of this session alone. Rest rows and dropped rows may have betas or not."""
    unchosen = sum(trial.is_dropped for trial in trials)
    rest = sum(not trial.label for trial in trials) - unchosen
    row_sets = []
    for with_rest, with_unchosen in product(sorted({False, rest > 0}), sorted({False, unchosen > 0})):
        on_rest = _note_on_rows(rest, "rest or blank rows", with_rest)
        on_unchosen = _note_on_rows(unchosen, "rows not chosen", with_unchosen)
        kept = [trial for trial in trials if trial.label or (with_unchosen if trial.is_dropped else with_rest)]
        fullest, *others = _optional_row_sets(kept, f"{on_rest} {on_unchosen}".strip())
        row_sets.append(fullest)
        if not with_rest and not with_unchosen:
            row_sets += others
    return row_sets


def _row_sets_of_all_sessions(sheet: Sheet, columns: Columns, indices: list[int], trials: list[Trial]) -> list[RowSet]:
    """Lists the row sets for betas that cover the whole table, without and with its rest rows.

    `indices` says which of the sheet's rows belong to this session, and `trials` are those rows' trials.
    """
    note = "The betas cover all sessions in the table. Only this session's betas were used."
    shown_indices = [index for index, row in enumerate(sheet.rows) if shown_label(row, columns)]
    in_session = set(indices)
    session_rows = [beta for beta, index in enumerate(shown_indices) if index in in_session]
    shown = [trial for trial in trials if trial.label]
    return [
        RowSet(shown, note, _AllSessions(betas=len(shown_indices), session_rows=session_rows)),
        RowSet(trials, note, _AllSessions(betas=len(sheet.rows), session_rows=indices)),
    ]


def _likely_cause(betas: int, trials: list[Trial]) -> str:
    """Suggests why the number of betas differs from the number of trials."""
    rows = len(trials)
    images = len({trial.label for trial in trials})
    causes = []
    if betas > rows == images:
        causes.append("The table lists each image once, but needs a row for each trial, including repeats.")
    if betas == images:
        causes.append(f"The table has {images:,} distinct images, so repeats may have been averaged.")
    if betas % rows == 0:
        causes.append(
            f"{betas:,} is a multiple of {rows:,} ({betas // rows} times): the betas may hold several regressors per "
            "trial, or more runs or sessions than the table."
        )
    elif rows % betas == 0:
        causes.append(f"{rows:,} is a multiple of {betas:,}: runs may be missing, or a trial may have several rows.")
    return " ".join(causes)


@dataclass(frozen=True)
class TrialTable:
    """What a session's tables say. The number of betas then chooses one of the `row_sets`."""

    name: str  # for messages
    row_sets: list[RowSet]  # the most usual first
    rows: list[Trial]  # all of the session's rows, including rest
    scan_date: date | None
    date_text: str  # the date as it was written
    stated_session: int | None  # the session that the table says it is, if it says so
    ids_from: int | None  # 0 or 1, if its labels are indices into the images
    has_chosen_rows: bool  # by the operator
    notes: list[str]
    fixes_by_note: dict[str, tuple[Fix, ...]]
    columns: dict[Path, Columns]  # by table
    run_names: Sequence[Path] = ()  # for each run, its time series, if tables are inherited

    def row_set_for(self, betas: int, betas_name: str) -> RowSet:
        """Picks the row set that pairs with this many betas. If none does, or several do, the error says why."""
        fitting = [row_set for row_set in self.row_sets if row_set.betas == betas]
        if fitting and all(row_set.trials == fitting[0].trials for row_set in fitting if not row_set.all_sessions):
            return fitting[0]
        if fitting:
            raise InputError(
                "ambiguous_rows",
                f"{betas_name} has {betas:,} trials, which fits {self.name} in several ways. Either: "
                f"{' Or: '.join(row_set.note for row_set in fitting)} Choose the rows that are trials.",
                Fix("keep"),
                Fix("drop"),
            )

        usual = self.row_sets[0]
        offers = offer_choices([trial.row for trial in usual.trials if trial.row], betas)
        counts = f"{betas_name} has {betas:,} trials, but {self.name} has {len(usual.trials):,} rows for this session."
        sentences = [counts, usual.note, _likely_cause(betas, usual.trials)]
        if offers:
            choices = ", or ".join(map(str, offers))
            sentences.append(
                f"The counts would agree if you {choices}. Matching counts do not prove that the pairing is correct."
            )
        fixes = [Fix(offer.action, offer.value, offer.column) for offer in offers]
        raise InputError("trial_count_mismatch", " ".join(filter(None, sentences)), *fixes)


def clear_unrecorded_responses(trials: Sequence[Trial]) -> list[Trial]:
    """Marks the responses of a run without any key press as not logged. Its trials stay.

    Such a run means a dead button box, not a participant who got everything wrong. If the table does not record
    key presses, a long run without one correct answer counts too.
    """
    cleaned: list[Trial] = []
    for _, group in groupby(trials, lambda trial: trial.run):
        run = list(group)
        logged = [trial for trial in run if trial.correct is not None]
        is_silent = len(logged) >= _SHORTEST_SILENT_RUN and not any(trial.pressed or trial.correct for trial in logged)
        if is_silent or all(trial.pressed is False for trial in logged):
            run = [replace(trial, correct=None, pressed=None) for trial in run]
        cleaned += run
    return cleaned


def _stated_session(sheet: Sheet, column: str | None) -> int | None:
    """Reads the session number of a table that holds one session. Returns None if it is not a number."""
    if "psychopyversion" in sheet.keys:  # PsychoPy writes session 001 unless someone remembers to change it.
        return None
    try:
        return forward_filled(sheet.rows, column)[-1]
    except InputError:
        return None


def _session_rows(sheet: Sheet, columns: Columns, number: int) -> tuple[list[int], int | None]:
    """Finds the indices of session `number`'s rows. Also returns the session that a one-session table states."""
    everything = list(range(len(sheet.rows)))
    session_labels = {row.text(columns.session) for row in sheet.rows} - {""}
    if not session_labels:
        return everything, None
    is_from_nsd = column_key(columns.image or "").startswith("73k")
    if len(session_labels) == 1 and not is_from_nsd:
        return everything, _stated_session(sheet, columns.session)

    sessions = forward_filled(sheet.rows, columns.session)
    known = sorted({session for session in sessions if session is not None})
    if number not in known:
        raise InputError(
            "session_not_in_table",
            f"{sheet.path.name} has no rows for session {number}. The table has sessions {some(known, 8)}.",
        )
    return [index for index in everything if sessions[index] == number], None


def _parse_date(text: str) -> date | None:
    """Reads a date. Returns None if it is incomplete or ambiguous, as 01/02/2024 is."""
    if serial := re.fullmatch(r"([3-5]\d{4})([.,]\d+)?", text):  # A spreadsheet's count of days, from 1982 to 2064.
        return _SPREADSHEET_EPOCH + timedelta(int(serial[1]))
    text = re.sub(r"^(\d{4}.*)_(\d\dh.*|\d{4})$", r"\1", text)  # PsychoPy appends the time.
    text = text.replace("_", " ")
    starts_with_year = re.match(r"\d{4}", text)
    day_first_choices = [False] if starts_with_year else [False, True]

    readings = set()
    try:
        for day_first, default in product(day_first_choices, _DEFAULT_DATES):
            readings.add(parse(text, default=default, ignoretz=True, dayfirst=day_first).date())
    except (ValueError, OverflowError):
        return None

    has_full_year = re.search(r"\d{4}", text)
    is_bare_number = re.fullmatch(r"[\d.]{1,7}", text)
    return readings.pop() if len(readings) == 1 and has_full_year and not is_bare_number else None


def _runs_tell_files_apart(trials_by_file: list[list[Trial]]) -> bool:
    """Says whether every trial with an image has a run, and no two files share one."""
    earlier_runs: set[int | None] = set()
    for trials in trials_by_file:
        runs = {trial.run for trial in trials if trial.label}
        if None in runs or runs & earlier_runs:
            return False
        earlier_runs |= runs
    return True


def _first_run(trials: list[Trial]) -> int:
    return next((trial.run for trial in trials if trial.label and trial.run is not None), 0)


def _refuse_misnamed_runs(paths: Sequence[Path], trials_by_file: list[list[Trial]]) -> None:
    """Refuses tables whose run columns and names do not count the runs in the same order."""
    names = file_names(paths)
    has_one_run_each = all(len({trial.run for trial in trials if trial.label}) == 1 for trials in trials_by_file)
    if not has_one_run_each or len({name.run for name in names} - {None}) < len(names):
        return
    runs = list(zip(names, map(_first_run, trials_by_file), strict=True))
    if len({run - (name.run or 0) for name, run in runs}) > 1:
        findings = some(f"{name.path.name} says run {run}" for name, run in runs if run != name.run)
        raise pairing_error("run_column_mismatch", f"The tables' names and their run columns disagree: {findings}.")


def _join_files(paths: Sequence[Path], trials_by_file: list[list[Trial]], in_order: bool) -> list[Trial]:
    """Joins the tables of several runs. The run numbers come from the run column, else the names, else the order."""
    if len(paths) == 1:
        return trials_by_file[0]
    has_runs = len({_first_run(trials) for trials in trials_by_file}) > 1
    if has_runs and not in_order:
        _refuse_misnamed_runs(paths, trials_by_file)
    if _runs_tell_files_apart(trials_by_file):
        in_time = trials_by_file if in_order else sorted(trials_by_file, key=_first_run)
        return [trial for trials in in_time for trial in trials]

    named_runs = [name.run for name in file_names(paths) if name.run is not None]
    return _numbered_as(named_runs if len(set(named_runs)) == len(paths) else range(1, len(paths) + 1), trials_by_file)


def _numbered_as(runs: Sequence[int], trials_by_file: list[list[Trial]]) -> list[Trial]:
    return [replace(trial, run=run) for run, trials in zip(runs, trials_by_file, strict=True) for trial in trials]


def _one_session(stated: dict[Path, int | None]) -> int | None:
    """Returns the session that the tables say they are of. It refuses tables that disagree."""
    example_of = {session: path for path, session in stated.items() if session is not None}
    if len(example_of) > 1:
        findings = some(f"{path.name} says session {session}" for session, path in example_of.items())
        raise pairing_error("session_mismatch", f"The tables are from different sessions: {findings}.")
    return next(iter(example_of), None)


def _notes_on_accuracy(sheet: Sheet, columns: Columns) -> dict[str, tuple[Fix, ...]]:
    """Names the columns that look like accuracy, if none was taken for it."""
    if columns.correct or columns.error or columns.answer:
        return {}
    if unscored := some(unscored_columns(sheet)):
        return {
            f"{unscored} was not used as response accuracy, since E-Prime had no correct answer to score against.": ()
        }
    if possible := some(possible_accuracy_columns(sheet)):
        return {
            f"The column {possible} was not used as response accuracy. If it holds accuracy, map it.": (Fix("columns"),)
        }
    return {}


def _notes_on_icons(trials: Sequence[Trial]) -> dict[str, tuple[Fix, ...]]:
    """Names each kind of row that keeps showing the same few images among many others, as a cue or a scale does."""
    shown = [(trial.label, trial.row) for trial in trials if trial.label and trial.row]
    column = shown[0][1].sheet.first("event_type", "trial_type")
    labels_by_kind = defaultdict(list)
    for label, row in shown:
        labels_by_kind[row.text(column)].append(label)
    counts = {kind: len(set(labels)) for kind, labels in labels_by_kind.items()}
    notes: dict[str, tuple[Fix, ...]] = {}
    for kind, labels in labels_by_kind.items():
        if column and counts[kind] <= _MAX_ICONS and min(len(labels), max(counts.values())) > 3 * _MAX_ICONS:
            finding = f"The {len(labels):,} rows where {column} is {kind} show only {counted(counts[kind], 'image')}."
            notes[f"{finding} If they are not trials, drop them."] = (Fix("drop", kind, column),)
    return notes


def read_trial_table(
    paths: Sequence[Path],
    number: int,
    given: Columns | None = None,
    remembered: Sequence[Columns] = (),
    in_order: bool = False,
    runs: Sequence[int] = (),
) -> TrialTable:
    """Reads the trials of session `number` from one table, or from a table for each run.

    `given` is the operator's mapping of columns, and `remembered` are the study's earlier mappings. With `in_order`,
    the tables are taken in the order given, whatever their names and columns say. `runs` then gives their numbers.
    """
    # One table may serve for each of several runs, unless its name says which run it is.
    has_run_names = any(name.run is not None for name in file_names(paths))
    repeated = [path.name for path, count in Counter(paths).items() if count > 1]
    if repeated and has_run_names and not in_order:
        raise pairing_error("duplicate_file", f"{some(repeated)} is given twice among the tables.")
    if not in_order:
        paths = sorted_by_name(paths)
        refuse_unnumbered(file_names(paths))
        refuse_duplicate_runs(file_names(paths))
    header_keys = image_column_keys([given, *remembered] if given else remembered)
    trials_by_file = []
    date_texts = []
    stated_sessions = {}
    of_all_sessions = []
    notes: dict[str, tuple[Fix, ...]] = {}
    columns_by_table = {}
    for path in paths:
        sheet = read_sheet(path, header_keys)
        columns = find_columns(sheet, given, remembered)
        columns_by_table[path] = columns
        indices, stated_sessions[path] = _session_rows(sheet, columns, number)
        refuse_above(MAX_TRIALS, len(indices), path, "rows for this session")
        rows = [sheet.rows[index] for index in indices]
        file_trials = read_trials(rows, columns)
        trials_by_file.append(file_trials)
        date_column = sheet.first("scan_date", "date", "acq_time")
        date_texts.append(next(filter(None, (row.text(date_column) for row in rows)), ""))
        notes |= _notes_on_accuracy(sheet, columns)
        if len(paths) == 1 and len(indices) < len(sheet.rows):
            of_all_sessions = _row_sets_of_all_sessions(sheet, columns, indices, file_trials)

    name = paths[0].name if len(paths) == 1 else f"the {len(paths)} tables"
    trials = _numbered_as(runs, trials_by_file) if runs else _join_files(paths, trials_by_file, in_order)
    if not any(trial.label for trial in trials):
        chosen = " that was chosen" if any(trial.is_dropped for trial in trials) else ""
        raise InputError("no_images", f"No row of {name}{chosen} names an image.")
    if not (columns.keep or columns.drop):
        notes |= _notes_on_icons(trials)
    has_nsd_ids = column_key(columns.image or "") in NSD_IMAGE_COLUMNS  # Those have become names already.
    return TrialTable(
        name=name,
        rows=trials,
        row_sets=_row_sets_of_one_session(trials) + of_all_sessions,
        scan_date=_parse_date(date_texts[0]),
        date_text=date_texts[0],
        stated_session=stated_sessions[paths[-1]] if in_order else _one_session(stated_sessions),
        ids_from=None if has_nsd_ids else columns.ids_from,
        has_chosen_rows=bool(columns.keep or columns.drop),
        notes=list(notes),
        fixes_by_note={note: fixes for note, fixes in notes.items() if fixes},
        columns=columns_by_table,
    )
