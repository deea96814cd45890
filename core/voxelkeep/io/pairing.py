"""Decides which beta goes with which row of the table. All pairing of a session's files is done here.

Each beta and each row gets a key, from all that both sides say of themselves: subject, session, task, run, and
condition or picture. Those with one key go together, in order. Where nothing is said, all have the same key.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby, pairwise
from pathlib import Path, PureWindowsPath
from string import digits
from typing import NamedTuple, TypeVar

from voxelkeep.errors import Fix, InputError
from voxelkeep.io.betas.source import Source
from voxelkeep.io.naming import (
    IN_ORDER,
    SERIES_ENTITIES,
    FileName,
    by_number,
    counting_numbers,
    file_names,
    in_named_order,
    refuse_strays,
)
from voxelkeep.io.tables.formats import as_whole_number, column_key
from voxelkeep.io.tables.rows import Trial
from voxelkeep.text import counted, numbered, some

# -- Finds the picture or condition that each beta is named for, in its file's name or its label.


_MOST_CONDITIONS = 200
_MOST_WORDS = 8  # in a condition or in a picture's name
_PICTURE = "the picture"
_USUAL_COLUMNS = ("trial_type", "condition", "cond")


class Match(NamedTuple):
    """A column's value for each beta, and for each trial."""

    column: str
    of_betas: list[str]
    of_trials: list[str]


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


def _phrases(text: str) -> set[str]:
    """Lists every stretch of words in a name or a label, also without a number at its end, as in face12."""
    words = _words(text)
    phrases = {"_".join(words[start : start + 1 + more]) for start in range(len(words)) for more in range(_MOST_WORDS)}
    return phrases | {phrase.rstrip("0123456789") for phrase in phrases}


def _spellings(value: str, column: str) -> list[str]:
    """Lists the phrases that may stand for a value. A bare number is none, since it counts files."""
    words = _words(value)
    if column == _PICTURE:
        path = PureWindowsPath(value)
        words = _words(path.stem)
        with_folder = "_".join([*_words(path.parent.name), *words])
        spellings = [with_folder, "_".join(words), "".join(words)]
    elif value.isdecimal() and column_key(column) in _USUAL_COLUMNS:
        spellings = [f"{word}{gap}{value}" for word in ("cond", "condition", "desc") for gap in ("", "_")]
    else:
        spellings = ["_".join(words), "".join(words)]
    return [spelling for spelling in spellings if re.search(r"[^\d_]", spelling)]


def _columns(trials: Sequence[Trial]) -> dict[str, list[str]]:
    """Gives what betas may be named for: the trials' pictures, and each column with a few different values."""
    columns = {_PICTURE: [trial.label for trial in trials]}
    rows = [trial.row for trial in trials if trial.row]
    for name in rows[0].sheet.header:
        values = [row.written(name) for row in rows]
        if 1 < len(set(values)) <= _MOST_CONDITIONS and values != columns[_PICTURE]:
            columns[name] = values
    return columns


def _matches(texts: Sequence[str], trials: Sequence[Trial]) -> list[Match]:
    """Lists the columns of which most `texts` name a value, and not all the same one."""
    phrases = {text: _phrases(text) for text in texts}
    in_all = set.intersection(*phrases.values())
    matches = []
    for column, values in _columns(trials).items():
        meaning = {spelling: value for value in dict.fromkeys(values) for spelling in _spellings(value, column)}
        known = meaning.keys() - in_all
        value_of = {text: meaning.get(max(sorted(own & known), key=len, default="")) for text, own in phrases.items()}
        named = [value for value in value_of.values() if value]
        if 2 * len(named) > len(phrases) and len(set(named)) > 1:
            matches.append(Match(column, [value_of[text] or text for text in texts], values))
    return matches


def match_column(texts: Sequence[str], trials: Sequence[Trial]) -> Match | None:
    """Finds the column whose values the betas' `texts` name. It refuses if several would pair them differently."""
    matches = _matches(texts, trials)
    fitting = [match for match in matches if Counter(match.of_betas) == Counter(match.of_trials)]
    if not fitting:
        return next(iter(matches), None)
    for match in fitting:
        if match.column == _PICTURE or match.of_betas == match.of_trials:
            return match
    usual = [match for match in fitting if column_key(match.column) in _USUAL_COLUMNS]
    candidates = usual or fitting
    if len({tuple(map(str.casefold, match.of_trials)) for match in candidates}) > 1:
        raise InputError(
            "ambiguous_conditions",
            f"The betas' names could stand for the columns {some(match.column for match in candidates)}. Call the "
            f"right one trial_type. {IN_ORDER}",
            Fix("in_order", True),
        )
    return candidates[0]


def refuse_sorted_by_condition(labels: Sequence[str]) -> None:
    """Refuses the labels of one run's betas if they come condition by condition. That is not the order of time."""
    conditions = [re.sub(r"[\d\W_]+", " ", label).strip() for label in labels]
    stretches = [condition for condition, _ in groupby(conditions)]
    if 1 < len(stretches) == len(set(conditions)) <= len(conditions) / 2:
        raise no_column_for(stretches)


def no_column_for(conditions: Sequence[str]) -> InputError:
    """Words the error for betas in order of conditions that the table does not name. The caller raises it."""
    return InputError(
        "no_condition_column",
        f"The betas come by condition ({some(conditions)}), but no column of the table says which rows those are. "
        f"Add one with the same words, such as trial_type. {IN_ORDER}",
        Fix("in_order", True),
    )


# -- Refuses numbered files whose numbers do not show one order.


def refuse_twins(names: Sequence[FileName]) -> None:
    """Refuses files whose names differ only in their endings, or in leading zeros."""
    stems = Counter((name.template, name.numbers) for name in names)
    if twins := [name.path.name for name in names if stems[name.template, name.numbers] > 1]:
        raise InputError(
            "duplicate_number", f"{some(twins)} have the same number. Leave one out. {IN_ORDER}", Fix("in_order", True)
        )


def refuse_gaps(names: Sequence[FileName], trials: Sequence[Trial]) -> None:
    """Refuses a gap in the numbers of one file a trial. Between the runs of `trials`, other regressors may fill one."""
    numbers = counting_numbers(names)
    if numbers is None or len(trials) not in (0, len(names)):
        return
    steps = [later - earlier for earlier, later in pairwise(numbers)]
    usual = min(steps)
    has_runs = len({trial.run for trial in trials}) > 1
    for place, step in enumerate(steps):
        may_be_between_runs = trials[place].run != trials[place + 1].run if has_runs else step > 2 * usual
        if step != usual and not may_be_between_runs:
            between = f"{names[place].path.name} and {names[place + 1].path.name}"
            raise InputError(
                "gap_in_files", f"A file seems to be missing between {between}. {IN_ORDER}", Fix("in_order", True)
            )


def refuse_unsorted_table(names: Sequence[FileName], trials: Sequence[Trial]) -> None:
    """Refuses a table that has the files' trial numbers in another order. Either order may be that of time."""
    rows = [trial.row for trial in trials if trial.row]
    column = rows[0].sheet.first("trial", "trial_number", "trial_no", "trial_id")
    in_table = [as_whole_number(row.text(column)) for row in rows]
    in_names = [name.trial for name in names]
    if None not in in_names and in_table != in_names and Counter(in_table) == Counter(in_names):
        raise InputError(
            "unsorted_table",
            f"The rows of {rows[0].sheet.path.name} are not in the order of its column {column}, which has the "
            f"files' numbers. Sort it by that column. {IN_ORDER}",
            Fix("in_order", True),
        )


# -- Decides which beta goes with which row of the table. All pairing of a session's files is done here.


Key = tuple[str, ...]  # such as ("task-view", "run 2", "face")
_Item = TypeVar("_Item")

_MOST_LINES = 24


class Pairing(NamedTuple):
    """For each trial, the place of its beta among the files' betas. The notes say how that was decided."""

    rows: list[int]
    notes: list[str]
    has_a_file_a_run: bool


class _Runs(NamedTuple):
    """The run of each of some files. Numbers that are not called runs may be anything else, such as a scan's."""

    numbers: list[int]
    are_certain: bool


def _runs_of(names: Sequence[FileName]) -> _Runs | None:
    runs = [name.run for name in names if name.run is not None]
    if len(runs) == len(names):
        return _Runs(runs, are_certain=True)
    numbers = counting_numbers(names)
    return _Runs(numbers, are_certain=False) if numbers else None


def _renumbering(first: _Runs, second: _Runs, sides: tuple[str, str]) -> dict[int, int]:
    """Gives the second side's number for each of the first's. It refuses runs that only one side has."""
    first_runs = sorted(set(first.numbers))
    second_runs = sorted(set(second.numbers))
    from_zero = list(range(len(first_runs)))
    from_one = [run + 1 for run in from_zero]
    count_alike = first_runs in (from_zero, from_one) and second_runs in (from_zero, from_one)
    are_unrelated = not (first.are_certain and second.are_certain) and set(first_runs).isdisjoint(second_runs)
    if first_runs == second_runs or count_alike or (are_unrelated and len(first_runs) == len(second_runs)):
        return dict(zip(first_runs, second_runs, strict=True))
    raise InputError(
        "run_mismatch",
        f"The {sides[0]} are of {numbered('run', first_runs)}, but the {sides[1]} of "
        f"{numbered('run', second_runs)}. Hand over the same runs of both. {IN_ORDER}",
        Fix("in_order", True),
    )


def _entity_keys(first: Sequence[FileName], second: Sequence[FileName]) -> tuple[list[Key], list[Key]]:
    """Gives the files of two sides their subject, session, task and acquisition, as far as all of them say."""
    shared = []
    for entity in ("sub", "ses", *SERIES_ENTITIES):
        has_it = [[entity in name.entities for name in side] for side in (first, second)]
        # Where both sides tell some of their files by it, its absence tells the others.
        tells_some_apart = all(any(side) and not all(side) for side in has_it)
        if not tells_some_apart and not all(map(all, has_it)):
            continue
        # One file for a whole session may be named for several tasks together.
        is_of_one_task = first[0].run is not None or len({name.entities.get(entity) for name in first}) > 1
        if entity in ("sub", "ses") or is_of_one_task:
            shared.append(entity)

    def keys(names: Sequence[FileName]) -> list[Key]:
        return [tuple(f"{key}-{name.entities[key]}" for key in shared if key in name.entities) for name in names]

    return keys(first), keys(second)


def _key_text(key: Key) -> str:
    return " ".join(key)


def _refuse_unmatched(first: Sequence[Key], second: Sequence[Key], sides: tuple[str, str]) -> None:
    """Refuses keys that only one side has, and shows both sides."""
    first_keys = dict.fromkeys(first)
    second_keys = dict.fromkeys(second)
    if first_keys.keys() != second_keys.keys():
        only_first = some(_key_text(key) for key in first_keys if key not in second_keys)
        only_second = some(_key_text(key) for key in second_keys if key not in first_keys)
        raise InputError(
            "entity_mismatch",
            f"The files do not belong together. Only among the {sides[0]}: {only_first or 'nothing'}. "
            f"Only among the {sides[1]}: {only_second or 'nothing'}. {IN_ORDER}",
            Fix("in_order", True),
        )


class _Matching:
    """The keys of a session's betas and trials, and what they were made from."""

    def __init__(self, sources: Sequence[Source], trials: Sequence[Trial]) -> None:
        self._sources = sources
        self._trials = trials
        self._names = file_names([source.path for source in sources])
        self._table_of_trial = [trial.row.sheet.path for trial in trials if trial.row]
        self._tables = list(dict.fromkeys(self._table_of_trial))
        self._table_names = file_names(self._tables)
        self._has_a_file_a_trial = all(source.trials == 1 for source in sources)
        self.grounds: list[str] = []
        self.is_by_words = False

        self.source_keys, table_keys = _entity_keys(self._names, self._table_names)
        key_of_table = dict(zip(self._tables, table_keys, strict=True))
        self.trial_keys = [key_of_table[table] for table in self._table_of_trial]
        if len(set(table_keys)) > 1:
            self.grounds.append("the task or session in their names")
        self._add_runs()
        _refuse_unmatched(self.source_keys, self.trial_keys, ("betas", "tables"))

    def _beta_runs(self) -> _Runs | None:
        stated = [source.run for source in self._sources if source.run is not None]
        if len(stated) == len(self._sources) and len(set(stated)) > 1:
            # SPM counts the runs that it was given, whatever their numbers were.
            table_runs = self._trial_runs()
            in_order = sorted(set(table_runs.numbers)) if table_runs else []
            if len(in_order) == max(stated):
                return _Runs([in_order[run - 1] for run in stated], are_certain=True)
            return None
        runs = _runs_of(self._names)
        if runs and not runs.are_certain and self._has_a_file_a_trial:
            return None
        return runs

    def _trial_runs(self) -> _Runs | None:
        by_name = _runs_of(self._table_names)
        in_column = [trial.stated_run for trial in self._trials if trial.stated_run is not None]
        runs_in_tables = set(zip(self._table_of_trial, in_column, strict=False))
        has_column = len(in_column) == len(self._trials) and len(set(in_column)) == len(runs_in_tables)
        has_a_table_a_run = not has_column or len(runs_in_tables) == len(self._tables)
        if by_name and has_a_table_a_run and (by_name.are_certain or not has_column):
            run_of_table = dict(zip(self._tables, by_name.numbers, strict=True))
            return _Runs([run_of_table[table] for table in self._table_of_trial], by_name.are_certain)
        if has_column and len(self._sources) > 1:
            return _Runs(in_column, are_certain=True)
        return None

    def _add_runs(self) -> None:
        beta_runs = self._beta_runs()
        trial_runs = self._trial_runs()
        if beta_runs is None or trial_runs is None:
            return
        are_certain = beta_runs.are_certain and trial_runs.are_certain
        if not are_certain and len(set(beta_runs.numbers)) != len(set(trial_runs.numbers)):
            return  # They are parts, and not runs.
        run_in_table = _renumbering(beta_runs, trial_runs, ("betas", "trials"))
        source_runs = [run_in_table[run] for run in beta_runs.numbers]
        self.source_keys = [(*key, f"run {run}") for key, run in zip(self.source_keys, source_runs, strict=True)]
        self.trial_keys = [(*key, f"run {run}") for key, run in zip(self.trial_keys, trial_runs.numbers, strict=True)]
        is_renumbered = any(own != other for own, other in run_in_table.items())
        self.grounds.append("the order of their numbers, which differ" if is_renumbered else "their runs")

    def _for_each_beta(self, by_source: Sequence[_Item]) -> list[_Item]:
        return [item for source, item in zip(self._sources, by_source, strict=True) for _ in range(source.trials)]

    def _with_words(self, texts: Sequence[str], where: str) -> list[Key] | None:
        """Adds the condition or picture that `texts` name, one for each beta, to both sides' keys. Gives the betas'."""
        keys = self._for_each_beta(self.source_keys)
        match = match_column(texts, self._trials) if len(texts) == len(keys) and len(set(texts)) > 1 else None
        if match is None:
            return None
        self.trial_keys = [(*key, value) for key, value in zip(self.trial_keys, match.of_trials, strict=True)]
        self.grounds.append(f"{match.column} in their {where}")
        self.is_by_words = True
        return [(*key, value) for key, value in zip(keys, match.of_betas, strict=True)]

    def _in_order_of_numbers(self, keys: list[Key]) -> dict[int, Key]:
        """Gives each beta's key by its place, with the files of each key in the order of their numbers."""
        places_by_key: dict[Key, dict[FileName, list[int]]] = defaultdict(lambda: defaultdict(list))
        for place, (key, name) in enumerate(zip(keys, self._for_each_beta(self._names), strict=True)):
            places_by_key[key][name].append(place)
        numbers = [name.numbers for name in self._names]
        counts_by_condition = self._has_a_file_a_trial and len(set(numbers)) < len(numbers)
        ordered: dict[int, Key] = {}
        for key, places_by_name in places_by_key.items():
            names = by_number(list(places_by_name))
            if self._has_a_file_a_trial and len({name.template for name in names}) > 1:
                # Their numbers, if they have any, are then all that there is to go by.
                names = sorted(names, key=lambda name: (name.run or 0, name.trial or 0, name.numbers))
            refuse_twins(names)
            if counts_by_condition:
                refuse_gaps(names, trials=())
            ordered |= {place: key for name in names for place in places_by_name[name]}
        return ordered

    def beta_keys(self) -> dict[int, Key]:
        """Gives each beta's key by its place. Those with one key come in the order in which they are to be paired."""
        labels = [label for source in self._sources for label in source.labels]
        if keys := self._with_words(labels, "labels"):
            return dict(enumerate(keys))
        if keys := self._with_words([name.stem for name in self._for_each_beta(self._names)], "names"):
            if any(name.run is not None for name in self._names):
                refuse_strays(self._names)
            return self._in_order_of_numbers(keys)
        refuse_strays(self._names)
        self._refuse_unplaced()
        return dict(enumerate(self._for_each_beta(self.source_keys)))

    def _refuse_unplaced(self) -> None:
        """Refuses betas of one key whose order would be a guess: unknown conditions, or a number twice or missing."""
        names_by_key = defaultdict(list)
        labels_by_key: dict[Key, list[str]] = defaultdict(list)
        for source, name, key in zip(self._sources, self._names, self.source_keys, strict=True):
            names_by_key[key].append(name)
            labels_by_key[key] += source.labels
        for key, names in names_by_key.items():
            refuse_sorted_by_condition(labels_by_key[key])
            conditions = {name.entities.get("cond") or name.entities.get("desc", "").strip(digits) for name in names}
            if len(conditions) > 1 and not self._has_a_file_a_trial:
                raise no_column_for(sorted(conditions))
            refuse_twins(names)
            if self._has_a_file_a_trial and not labels_by_key[key]:
                own_trials = [trial for trial, own in zip(self._trials, self.trial_keys, strict=True) if own == key]
                refuse_gaps(names, own_trials)
                refuse_unsorted_table(names, own_trials)


def _join(beta_keys: dict[int, Key], trial_keys: list[Key], files: list[Path], side: str = "betas") -> list[int]:
    """Gives each trial the next beta that has its key. `files` has each beta's file, for the message."""
    _refuse_unmatched(list(beta_keys.values()), trial_keys, (side, "tables"))
    places = defaultdict(list)
    for place, key in beta_keys.items():
        places[key].append(place)
    for key, rows in Counter(trial_keys).items():
        if rows != len(places[key]):
            names = some(dict.fromkeys(files[place].name for place in places[key]), 3)
            raise InputError(
                "trial_count_mismatch",
                f"{names} has {len(places[key]):,} trials, but {_key_text(key)} has {rows:,} rows.",
            )
    remaining = {key: iter(own) for key, own in places.items()}
    return [next(remaining[key]) for key in trial_keys]


def _describe(grounds: list[str], files: list[Path], trials: Sequence[Trial], is_reordered: bool) -> list[str]:
    """Says how the files were paired, and which went with which rows. `files` has each trial's file of betas."""
    tables = [trial.row.sheet.path if trial.row else Path() for trial in trials]
    numbers_by_files = defaultdict(list)
    for number, both in enumerate(zip(files, tables, strict=True), 1):
        numbers_by_files[both].append(number)
    if len(numbers_by_files) == 1 and not is_reordered:
        return []

    if not grounds and counting_numbers(file_names(list(dict.fromkeys(files)))):
        grounds = ["the order of the numbers in their names"]
    if grounds:
        notes = [f"The betas were paired with the rows by {' and '.join(grounds)}."]
    else:
        notes = ["The betas do not say which rows they go with, so they were paired in order."]
    lines = []
    for (betas, table), numbers in numbers_by_files.items():
        is_one_stretch = numbers[-1] - numbers[0] + 1 == len(numbers)
        which = numbered("trial", numbers) if is_one_stretch else f"trials {some(numbers, 4)}"
        lines.append(f"{betas.name} went with {table.name}: {which}.")
    if len(lines) > _MOST_LINES:
        lines = [*lines[:3], f"{len(lines) - 4:,} more files follow.", lines[-1]]
    return notes + lines


def refuse_other_files(sources: Sequence[Source], trials: Sequence[Trial]) -> None:
    """Refuses betas and tables that say they are of different runs or scans, whatever their lengths."""
    _Matching(sources, trials)


def pair_betas(sources: Sequence[Source], trials: Sequence[Trial], in_order: bool) -> Pairing:
    """Pairs as many betas as trials. With `in_order`, what the files say of themselves is not looked at."""
    files = [source.path for source in sources for _ in range(source.trials)]
    rows = list(range(len(trials)))
    grounds = []
    has_a_file_a_run = len(sources) < len(trials)
    if not in_order:
        matching = _Matching(sources, trials)
        beta_keys = matching.beta_keys()
        rows = _join(beta_keys, matching.trial_keys, files)
        grounds = matching.grounds
        has_a_file_a_run &= not matching.is_by_words

    notes = _describe(grounds, [files[row] for row in rows], trials, is_reordered=rows != sorted(rows))
    if notes and in_order:
        notes[0] = "The files were paired in the order given, as you asked."
    return Pairing(rows, notes, has_a_file_a_run)


def pair_one_of_all_sessions(sources: Sequence[Source], trials: Sequence[Trial], rows: list[int]) -> Pairing:
    """Takes a session's `rows` from betas of all sessions, in the order that their labels give if they name any."""
    labels = [label for source in sources for label in source.labels]
    has_labels = len(labels) == sum(source.trials for source in sources)
    match = match_column([labels[row] for row in rows], trials) if has_labels else None
    if match is None:
        return Pairing(rows, notes=[], has_a_file_a_run=False)
    files = [source.path for source in sources for _ in range(source.trials)]
    beta_keys: dict[int, Key] = {row: (value,) for row, value in zip(rows, match.of_betas, strict=True)}
    rows = _join(beta_keys, [(value,) for value in match.of_trials], files)
    return Pairing(rows, [f"The betas were paired with the rows by {match.column} in their labels."], False)


def _runs_of_tables(first_of_run: dict[int, Trial], tables: Sequence[Path]) -> _Runs | None:
    """Gives the runs that the tables' names say or else their run column, if either does."""
    by_name = _runs_of(file_names(tables)) if len(set(tables)) == len(tables) else None
    if by_name is None and all(trial.stated_run is not None for trial in first_of_run.values()):
        return _Runs(list(first_of_run), are_certain=True)
    return by_name


def files_by_run(paths: Sequence[Path], trials: Sequence[Trial], in_order: bool, side: str) -> dict[int, Path]:
    """Gives each run of `trials` its one file, such as of confounds. `side` is what messages call the files."""
    if not paths:
        return {}
    first_of_run: dict[int, Trial] = {}
    for trial in trials:
        first_of_run.setdefault(trial.run or 0, trial)
    own_keys: list[Key] = [()] * len(paths)
    table_keys: list[Key] = [()] * len(first_of_run)

    if not in_order:
        paths = in_named_order(paths)
        names = file_names(paths)
        refuse_strays(names)
        tables = [trial.row.sheet.path for trial in first_of_run.values() if trial.row]
        own_keys, table_keys = _entity_keys(names, file_names(tables))
        own_runs = _runs_of(names)
        table_runs = _runs_of_tables(first_of_run, tables)
        if own_runs and table_runs:
            run_in_table = _renumbering(own_runs, table_runs, (side, "trials"))
            own_keys = [(*key, f"run {run_in_table[run]}") for key, run in zip(own_keys, own_runs.numbers, strict=True)]
            table_keys = [(*key, f"run {run}") for key, run in zip(table_keys, table_runs.numbers, strict=True)]
        _refuse_unmatched(own_keys, table_keys, (side, "tables"))

    if Counter(own_keys) != Counter(table_keys):
        runs = counted(len(first_of_run), "run")
        raise InputError(
            "run_count_mismatch",
            f"There are {len(paths)} {side} files, but the session has {runs}. Each run needs its own.",
        )
    places = _join(dict(enumerate(own_keys)), table_keys, list(paths), side)
    return {run: paths[place] for run, place in zip(first_of_run, places, strict=True)}
