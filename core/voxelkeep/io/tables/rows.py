"""The ways in which a table's rows may pair with betas. Pipelines differ in which rows they fit a beta for."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, product
from pathlib import PureWindowsPath
from typing import NamedTuple

from voxelkeep.errors import InputError
from voxelkeep.handover import Columns, RowChoice
from voxelkeep.io.stimuli import NSD_IMAGES, nsd_name
from voxelkeep.io.tables.columns import NSD_IMAGE_COLUMNS
from voxelkeep.io.tables.formats import Row, Sheet, as_number, as_whole_number, column_key, is_missing
from voxelkeep.text import some

# -- Which rows of a table are trials: the operator's choice, and choices that would fit the betas.


MOST_VALUES = 30  # of a column by which rows are offered to be chosen
_MOST_OFFERS = 6


def _comparable(text: str) -> str | float:
    """Gives the form in which 1 and 1.0, or Image and image, or all ways to write "nothing", are one value."""
    text = re.sub(r"^\['([^']*)'\]$", r"\1", text.strip())  # PsychoPy may write one key as a list.
    if is_missing(text):
        return ""
    number = as_number(text)
    return text.casefold() if number is None else number


def are_equal(first: str, second: str) -> bool:
    """Says whether two cells hold the same value."""
    return _comparable(first) == _comparable(second)


def _matches(row: Row, rules: Mapping[str, Sequence[str]]) -> list[bool]:
    return [any(are_equal(row.text(column), value) for value in values) for column, values in rules.items()]


def is_chosen(row: Row, columns: Columns) -> bool:
    """Says whether a row has a value to keep in each such column, and no value to drop."""
    return all(_matches(row, columns.keep)) and not any(_matches(row, columns.drop))


def rows_by_value(rows: Sequence[Row], column: str) -> dict[str, list[int]]:
    """Gives the places of the rows that have each value of a column, as that was first written."""
    places = defaultdict(list)
    for place, row in enumerate(rows):
        places[row.written(column)].append(place)

    spellings: dict[str | float, str] = {"": ""}
    merged: dict[str, list[int]] = defaultdict(list)
    for text, own in places.items():
        merged[spellings.setdefault(_comparable(text), text)] += own
    return merged


def offer_choices(rows: Sequence[Row], wanted: int) -> list[RowChoice]:
    """Finds values to keep or drop that would leave `wanted` of the rows. Each choice of rows is offered once."""
    offers: dict[frozenset[int], RowChoice] = {}
    everything = frozenset(range(len(rows)))
    for column in filter(None, dict.fromkeys(rows[0].sheet.header)):
        by_value = rows_by_value(rows, column)
        if len(by_value) > MOST_VALUES:
            by_value = {"": by_value.get("", [])}
        for value, places in by_value.items():
            if len(places) == wanted:
                offers.setdefault(frozenset(places), RowChoice(action="keep", column=column, value=value))
        for value, places in by_value.items():
            if len(rows) - len(places) == wanted:
                offers.setdefault(everything.difference(places), RowChoice(action="drop", column=column, value=value))
    return list(offers.values())[:_MOST_OFFERS]


# -- Reads a table's rows as trials, in the order in which they were shown.


ONE_BACK = "one-back repeats"

_REST = {"rest", "blank", "fixation", "null", "baseline", "iti", "instruction", "instructions"}
_REST_KINDS = _REST - {"baseline"}  # A picture may be shown as a baseline.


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
    is_dropped: bool = False  # by the operator's choice of rows. It then has no label
    stated_run: int | None = None  # what its run column says. `run` may come from elsewhere
    row: Row | None = field(default=None, compare=False, repr=False)


def _image_column(row: Row, columns: Columns) -> str:
    """Finds the column that has a row's image. Of several, only one may be filled."""
    assert columns.image
    filled = {row.text(name): name for name in (columns.image, *columns.more_images) if row.text(name)}
    if len(filled) > 1:
        raise InputError(
            "several_images_in_row",
            f"{row.sheet.path.name}, line {row.line} has an image in each of {some(filled.values())}. A trial has one.",
        )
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
    return (row.text("event_type") or row.text("trial_type")).casefold()


def _is_rest(row: Row, label: str) -> bool:
    """Says whether a row showed no image: it names none, or is marked as rest, a blank or an instruction."""
    event_code = as_number(row.text("event_type"))
    has_negative_code = event_code is not None and event_code < 0
    is_named_rest = PureWindowsPath(label).stem.casefold() in _REST or _event_kind(row) in _REST_KINDS
    return not label or is_named_rest or has_negative_code or bool(row.truth("is_blank_trial"))


def other_event(trial: Trial) -> str:
    """Names the kind of a row that is no trial, and in which something happened. It is empty for a trial or rest."""
    if trial.label or trial.row is None:
        return ""
    kind = _event_kind(trial.row)
    if kind in _REST - {"instruction", "instructions"} or trial.row.truth("is_blank_trial"):
        return ""
    return kind or ("rows not chosen" if trial.is_dropped else "")


def _why_optional(row: Row, repeated: Row | None, is_before_first_run: bool) -> str:
    """Names the kind of trial, if it is one for which some pipelines fit no beta.

    `repeated` is the row just before it, if that showed the same image.
    """
    kind = _event_kind(row)
    if kind in ("catch", "baseline"):
        return f"{kind} trials"
    if is_before_first_run:
        return "rows before its first run"
    if repeated and (row.text("event_type") or kind != _event_kind(repeated)):
        return ONE_BACK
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


def _is_correct(row: Row, columns: Columns) -> bool | None:
    """Reads whether a response was right: by the answer key, a column of errors, or one that says so."""
    if columns.answer:
        return are_equal(row.text(columns.answer), row.text(columns.answer_key))
    if columns.error:
        is_error = row.truth(columns.error, yes="error", no="correct")
        return None if is_error is None else not is_error
    return row.truth(columns.correct)


def _with_response(trial: Trial, row: Row, columns: Columns) -> Trial:
    """Adds a row's response to its trial, if one was logged. No press at all counts as wrong."""
    is_scored = columns.correct or columns.error or row.text(columns.answer_key)
    if not is_scored or row.truth("missingdata") or row.truth("missing_data"):
        return trial
    correct = _is_correct(row, columns)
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
            "onsets_restart",
            f"{row.sheet.path.name}, line {row.line}: the onsets start again. "
            "If the table holds several runs, add a run column or give one file a run; if not, sort it by onset.",
        )


def _time_order(rows: Sequence[Row], runs: list[int | None], labels: list[str], has_runs: bool) -> Sequence[int]:
    """Gives the rows' places by run and onset. BIDS only recommends sorting by onset, and betas are chronological."""
    places = range(len(rows))
    onsets = _onsets(rows)
    if onsets is None:
        return places
    run_ranks = {run: rank for rank, run in enumerate(dict.fromkeys(runs))}
    times = [_Time(run_ranks[run], onset) for run, onset in zip(runs, onsets, strict=True)]
    if not has_runs:
        shown = [place for place in places if labels[place]]  # Other events are often listed after the pictures.
        _refuse_pasted_runs([rows[place] for place in shown], [times[place] for place in shown])

    timed = [place for place in places if as_number(rows[place].text("onset")) is not None]
    timed_in_order = [times[place] for place in timed] == sorted(times[place] for place in timed)
    if timed_in_order:
        return places
    if untimed := [place for place in sorted(set(places).difference(timed)) if labels[place]]:
        row = rows[untimed[0]]
        raise InputError(
            "missing_onset",
            f"{row.sheet.path.name}, line {row.line} has an image but no onset, and the rows are not in order of "
            "time. Give it its onset, or sort the table.",
        )
    return sorted(places, key=lambda place: times[place])


def shown_label(row: Row, columns: Columns) -> str:
    """Reads the image of a row that is a trial. It is empty for rest, and for a row that the operator dropped."""
    if not is_chosen(row, columns):
        return ""
    label = _label(row, columns)
    return "" if _is_rest(row, label) else label


def _without_odd_run(row: Row, columns: Columns) -> Row:
    """Empties a row that is not chosen and has no number for its run, but a word such as "practice"."""
    is_readable = is_chosen(row, columns) or as_number(row.text(columns.run)) is not None
    return row if is_readable else replace(row, cells=[])


def read_trials(rows: Sequence[Row], columns: Columns) -> list[Trial]:
    """Makes a trial of each row, in the order of time. A rest row becomes a trial without a label."""
    runs = carried_down([_without_odd_run(row, columns) for row in rows], columns.run)
    labels = [shown_label(row, columns) for row in rows]
    has_runs = any(run is not None for run in runs)
    trials = []
    last_shown = Trial("")
    for place in _time_order(rows, runs, labels, has_runs=bool(columns.run)):
        row = rows[place]
        run = runs[place]
        trial = Trial(labels[place], run, is_dropped=not is_chosen(row, columns), stated_run=run, row=row)
        if trial.label:
            repeated = last_shown.row if (last_shown.run, last_shown.label) == (run, trial.label) else None
            optional = _why_optional(row, repeated, is_before_first_run=has_runs and run is None)
            trial = replace(trial, old=row.truth(columns.old, yes="old", no="new"), optional=optional)
            trial = _with_response(trial, row, columns)
            last_shown = trial
        trials.append(trial)
    return trials


# -- The ways in which a table's rows may pair with betas. Pipelines differ in which rows they fit a beta for.


class AllSessions(NamedTuple):
    """A file of betas that covers every session in the table: its length, and this session's rows in it."""

    betas: int
    session_rows: list[int]


@dataclass(frozen=True)
class Form:
    """One way in which the table's rows may pair with betas."""

    trials: list[Trial]
    note: str = ""  # for the operator, if this form is taken
    of_all: AllSessions | None = None

    @property
    def betas(self) -> int:
        """How many trials the files of betas must hold."""
        return self.of_all.betas if self.of_all else len(self.trials)


def _optional_forms(shown: list[Trial], opening: str) -> list[Form]:
    """Lists a form for each choice among the kinds of trial that may have no betas, the fullest first."""
    counts = Counter(trial.optional for trial in shown if trial.optional)
    forms = []
    for size in range(len(counts) + 1):
        for without in combinations(counts, size):
            sentences = [opening]
            for kind, count in counts.items():
                fate = "have no betas, and were dropped" if kind in without else "are counted as trials"
                sentences.append(f"The table's {count:,} {kind} {fate}.")
            forms.append(Form([trial for trial in shown if trial.optional not in without], " ".join(sentences).strip()))
    return forms


def _fate(count: int, what: str, have_betas: bool) -> str:
    """Words what became of some rows that are no trials, if there are any."""
    if not count:
        return ""
    if have_betas:
        return f"{count:,} {what} have betas. They are kept as trials without an image."
    return f"{count:,} {what} were dropped."


def forms_of_one_session(trials: list[Trial]) -> list[Form]:
    """Lists the forms for betas of this session alone. Rest rows, and those not chosen, may have betas or not."""
    unchosen = sum(trial.is_dropped for trial in trials)
    rest = sum(not trial.label for trial in trials) - unchosen
    forms = []
    for with_rest, with_unchosen in product(sorted({False, rest > 0}), sorted({False, unchosen > 0})):
        fates = [_fate(rest, "rest or blank rows", with_rest), _fate(unchosen, "rows not chosen", with_unchosen)]
        note = " ".join(fates).strip()
        kept = [trial for trial in trials if trial.label or (with_unchosen if trial.is_dropped else with_rest)]
        fullest, *others = _optional_forms(kept, note)
        forms.append(fullest)
        if not with_rest and not with_unchosen:
            forms += others
    return forms


def forms_of_all_sessions(sheet: Sheet, columns: Columns, places: list[int], trials: list[Trial]) -> list[Form]:
    """Lists the forms for betas that cover the whole table, without and with its rest rows.

    `places` says which of the sheet's rows are this session's, and `trials` is what they hold.
    """
    note = "The betas cover all the table's sessions; this session's were taken."
    shown_places = [place for place, row in enumerate(sheet.rows) if shown_label(row, columns)]
    session_places = set(places)
    session_rows = [beta for beta, place in enumerate(shown_places) if place in session_places]
    shown = [trial for trial in trials if trial.label]
    return [
        Form(shown, note, AllSessions(betas=len(shown_places), session_rows=session_rows)),
        Form(trials, note, AllSessions(betas=len(sheet.rows), session_rows=places)),
    ]
