"""Decides which beta goes with which row of the table. All pairing of a session's files is done here.

Each beta and each row gets a key from what both sides state: subject, session, task, run, and condition or image.
Betas and rows with the same key are paired in order. If the files state nothing, they all have the same key.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby, pairwise
from pathlib import Path, PureWindowsPath
from string import digits
from typing import NamedTuple, TypeVar

from voxelkeep.errors import InputError
from voxelkeep.io import naming
from voxelkeep.io.betas.source import Source
from voxelkeep.io.naming import FileName, file_names, pairing_error, refuse_unnumbered, sequence_numbers
from voxelkeep.io.tables.formats import as_whole_number, column_key
from voxelkeep.io.tables.rows import Trial
from voxelkeep.text import counted, numbered, some

_Key = tuple[str, ...]  # such as ("task-view", "run 2", "face")
_Item = TypeVar("_Item")

_MAX_CONDITIONS = 200
_MAX_WORDS = 8  # in a condition or in an image's name
_MAX_LINES = 24
_IMAGE = "the image"  # stands for the column of images, and is shown in notes
_USUAL_COLUMNS = ("trial_type", "condition", "cond")


# The image or condition that a beta's label or file name mentions


class _ColumnMatch(NamedTuple):
    """A column's value for each beta and for each trial."""

    column: str
    of_betas: list[str]
    of_trials: list[str]


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


def _phrases(text: str) -> set[str]:
    """Lists every sequence of words in a name or a label, also without a trailing number, as in face12."""
    words = _words(text)
    phrases = {"_".join(words[start : start + 1 + more]) for start in range(len(words)) for more in range(_MAX_WORDS)}
    return phrases | {phrase.rstrip("0123456789") for phrase in phrases}


def _spellings(value: str, column: str) -> list[str]:
    """Lists the phrases that may stand for a value. Bare numbers are excluded, since they number the files."""
    words = _words(value)
    if column == _IMAGE:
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
    """Returns what betas may be named for: the trials' images, and each column with a few different values."""
    columns = {_IMAGE: [trial.label for trial in trials]}
    rows = [trial.row for trial in trials if trial.row]
    for name in rows[0].sheet.header:
        values = [row.written(name) for row in rows]
        if 1 < len(set(values)) <= _MAX_CONDITIONS and values != columns[_IMAGE]:
            columns[name] = values
    return columns


def _matches(texts: Sequence[str], trials: Sequence[Trial]) -> list[_ColumnMatch]:
    """Lists the columns for which most of the `texts` mention a value, and not all the same value."""
    phrases = {text: _phrases(text) for text in texts}
    in_all = set.intersection(*phrases.values())
    matches = []
    for column, values in _columns(trials).items():
        meaning = {spelling: value for value in dict.fromkeys(values) for spelling in _spellings(value, column)}
        known = meaning.keys() - in_all
        value_of = {text: meaning.get(max(sorted(own & known), key=len, default="")) for text, own in phrases.items()}
        named = [value for value in value_of.values() if value]
        if 2 * len(named) > len(phrases) and len(set(named)) > 1:
            matches.append(_ColumnMatch(column, [value_of[text] or text for text in texts], values))
    return matches


def _match_column(texts: Sequence[str], trials: Sequence[Trial]) -> _ColumnMatch | None:
    """Finds the column whose values the betas' `texts` name. It refuses if several would pair them differently."""
    matches = _matches(texts, trials)
    fitting = [match for match in matches if Counter(match.of_betas) == Counter(match.of_trials)]
    if not fitting:
        return next(iter(matches), None)
    for match in fitting:
        if match.column == _IMAGE or match.of_betas == match.of_trials:
            return match
    usual = [match for match in fitting if column_key(match.column) in _USUAL_COLUMNS]
    candidates = usual or fitting
    if len({tuple(map(str.casefold, match.of_trials)) for match in candidates}) > 1:
        raise pairing_error(
            "ambiguous_conditions",
            f"The betas' names match several columns: {some(match.column for match in candidates)}. Rename the "
            "correct column to trial_type.",
        )
    return candidates[0]


def _refuse_sorted_by_condition(labels: Sequence[str]) -> None:
    """Refuses one run's betas if their labels are grouped by condition, since they are then not in order of time."""
    conditions = [re.sub(r"[\d\W_]+", " ", label).strip() for label in labels]
    stretches = [condition for condition, _ in groupby(conditions)]
    if 1 < len(stretches) == len(set(conditions)) <= len(conditions) / 2:
        raise _no_column_for(stretches)


def _no_column_for(conditions: Sequence[str]) -> InputError:
    """Returns the error for betas that are grouped by conditions which the table does not name."""
    return pairing_error(
        "no_condition_column",
        f"The betas are grouped by condition ({some(conditions)}), but no column of the table gives each row's "
        "condition. Add a column with the same condition names, such as trial_type.",
    )


# Numbered files whose order is uncertain


def _refuse_same_number(names: Sequence[FileName]) -> None:
    """Refuses files whose names differ only in their endings, or in leading zeros."""
    stems = Counter((name.template, name.numbers) for name in names)
    if duplicates := [name.path.name for name in names if stems[name.template, name.numbers] > 1]:
        raise pairing_error("duplicate_number", f"{some(duplicates)} have the same number. Leave one out.")


def _refuse_gaps(names: Sequence[FileName], trials: Sequence[Trial]) -> None:
    """Refuses a gap in the numbers of single-trial files, except between runs, where other regressors may fill it."""
    numbers = sequence_numbers(names)
    if numbers is None or len(trials) not in (0, len(names)):
        return
    steps = [later - earlier for earlier, later in pairwise(numbers)]
    usual = min(steps)
    has_runs = len({trial.run for trial in trials}) > 1
    for index, step in enumerate(steps):
        may_be_between_runs = trials[index].run != trials[index + 1].run if has_runs else step > 2 * usual
        if step != usual and not may_be_between_runs:
            between = f"{names[index].path.name} and {names[index + 1].path.name}"
            raise pairing_error("gap_in_files", f"A file seems to be missing between {between}.")


def _refuse_unsorted_table(names: Sequence[FileName], trials: Sequence[Trial]) -> None:
    """Refuses a table that has the files' trial numbers in another order. Either order may be that of time."""
    rows = [trial.row for trial in trials if trial.row]
    column = rows[0].sheet.first("trial", "trial_number", "trial_no", "trial_id")
    in_table = [as_whole_number(row.text(column)) for row in rows]
    in_names = [name.trial for name in names]
    if None not in in_names and in_table != in_names and Counter(in_table) == Counter(in_names):
        raise pairing_error(
            "unsorted_table",
            f"The rows of {rows[0].sheet.path.name} are not sorted by the column {column}, which holds the files' "
            "numbers. Sort the table by that column.",
        )


# Keys, and pairing by them


class Pairing(NamedTuple):
    """For each trial, the index of its beta among all the files' betas. The notes say how that was decided."""

    rows: list[int]
    notes: list[str]
    is_file_per_run: bool


class _Runs(NamedTuple):
    """The run of each file or trial. Numbers that are not labelled "run" are uncertain: they may be scan numbers."""

    numbers: list[int]
    are_certain: bool


def _runs_of(names: Sequence[FileName]) -> _Runs | None:
    runs = [name.run for name in names if name.run is not None]
    if len(runs) == len(names):
        return _Runs(runs, are_certain=True)
    numbers = sequence_numbers(names)
    return _Runs(numbers, are_certain=False) if numbers else None


def _renumbering(first: _Runs, second: _Runs, sides: tuple[str, str]) -> dict[int, int]:
    """Maps the first side's run numbers to the second's. It refuses runs that only one side has."""
    first_runs = sorted(set(first.numbers))
    second_runs = sorted(set(second.numbers))
    from_zero = list(range(len(first_runs)))
    from_one = [run + 1 for run in from_zero]
    count_alike = first_runs in (from_zero, from_one) and second_runs in (from_zero, from_one)
    are_unrelated = not (first.are_certain and second.are_certain) and set(first_runs).isdisjoint(second_runs)
    if first_runs == second_runs or count_alike or (are_unrelated and len(first_runs) == len(second_runs)):
        return dict(zip(first_runs, second_runs, strict=True))
    raise pairing_error(
        "run_mismatch",
        f"The {sides[0]} are for {numbered('run', first_runs)}, but the {sides[1]} are for "
        f"{numbered('run', second_runs)}. Give the same runs for both.",
    )


def _entity_keys(first: Sequence[FileName], second: Sequence[FileName]) -> tuple[list[_Key], list[_Key]]:
    """Makes keys for the files of two sides, from the BIDS entities that both sides have."""
    shared = []
    for entity in ("sub", "ses", *naming.SERIES_ENTITIES):
        has_it = [[entity in name.entities for name in side] for side in (first, second)]
        # If both sides have the entity in only some of their names, its absence identifies the other files.
        tells_some_apart = all(any(side) and not all(side) for side in has_it)
        if not tells_some_apart and not all(map(all, has_it)):
            continue
        # One file for a whole session may be named for several tasks together.
        is_of_one_task = first[0].run is not None or len({name.entities.get(entity) for name in first}) > 1
        if entity in ("sub", "ses") or is_of_one_task:
            shared.append(entity)

    def keys(names: Sequence[FileName]) -> list[_Key]:
        return [tuple(f"{key}-{name.entities[key]}" for key in shared if key in name.entities) for name in names]

    return keys(first), keys(second)


def _refuse_unmatched(first: Sequence[_Key], second: Sequence[_Key], sides: tuple[str, str]) -> None:
    """Refuses keys that only one side has, and shows both sides."""
    first_keys = dict.fromkeys(first)
    second_keys = dict.fromkeys(second)
    if first_keys.keys() != second_keys.keys():
        only_first = some(" ".join(key) for key in first_keys if key not in second_keys)
        only_second = some(" ".join(key) for key in second_keys if key not in first_keys)
        raise pairing_error(
            "entity_mismatch",
            f"The files do not belong together. Only among the {sides[0]}: {only_first or 'nothing'}. "
            f"Only among the {sides[1]}: {only_second or 'nothing'}.",
        )


class _Keys:
    """The keys of a session's betas and trials. `criteria` lists what went into them, for the operator's notes."""

    def __init__(self, sources: Sequence[Source], trials: Sequence[Trial]) -> None:
        self._sources = sources
        self._trials = trials
        self._names = file_names([source.path for source in sources])
        self._table_of_trial = [trial.row.sheet.path for trial in trials if trial.row]
        self._tables = list(dict.fromkeys(self._table_of_trial))
        self._table_names = file_names(self._tables)
        self._is_file_per_trial = all(source.trials == 1 for source in sources)
        self.criteria: list[str] = []
        self.is_by_words = False

        self.source_keys, table_keys = _entity_keys(self._names, self._table_names)
        key_of_table = dict(zip(self._tables, table_keys, strict=True))
        self.trial_keys = [key_of_table[table] for table in self._table_of_trial]
        if len(set(table_keys)) > 1:
            self.criteria.append("the task or session in their names")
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
        return None if runs and not runs.are_certain and self._is_file_per_trial else runs

    def _trial_runs(self) -> _Runs | None:
        by_name = _runs_of(self._table_names)
        in_column = [trial.stated_run for trial in self._trials if trial.stated_run is not None]
        runs_in_tables = set(zip(self._table_of_trial, in_column, strict=False))
        has_column = len(in_column) == len(self._trials) and len(set(in_column)) == len(runs_in_tables)
        is_table_per_run = not has_column or len(runs_in_tables) == len(self._tables)
        if by_name and is_table_per_run and (by_name.are_certain or not has_column):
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
            return  # The files are numbered parts, and not runs.
        run_in_table = _renumbering(beta_runs, trial_runs, ("betas", "trials"))
        source_runs = [run_in_table[run] for run in beta_runs.numbers]
        self.source_keys = [(*key, f"run {run}") for key, run in zip(self.source_keys, source_runs, strict=True)]
        self.trial_keys = [(*key, f"run {run}") for key, run in zip(self.trial_keys, trial_runs.numbers, strict=True)]
        is_renumbered = any(own != other for own, other in run_in_table.items())
        self.criteria.append("the order of their numbers, which differ" if is_renumbered else "their runs")

    def _for_each_beta(self, by_source: Sequence[_Item]) -> list[_Item]:
        return [item for source, item in zip(self._sources, by_source, strict=True) for _ in range(source.trials)]

    def _with_words(self, texts: Sequence[str], where: str) -> list[_Key] | None:
        """Extends both sides' keys by the condition or image that each beta's text names. Returns the betas' keys."""
        keys = self._for_each_beta(self.source_keys)
        match = _match_column(texts, self._trials) if len(texts) == len(keys) and len(set(texts)) > 1 else None
        if match is None:
            return None
        self.trial_keys = [(*key, value) for key, value in zip(self.trial_keys, match.of_trials, strict=True)]
        self.criteria.append(f"{match.column} in their {where}")
        self.is_by_words = True
        return [(*key, value) for key, value in zip(keys, match.of_betas, strict=True)]

    def _in_order_of_numbers(self, keys: list[_Key]) -> dict[int, _Key]:
        """Returns each beta's key by its index, with the files of each key in the order of their numbers."""
        indices_by_key: dict[_Key, dict[FileName, list[int]]] = defaultdict(lambda: defaultdict(list))
        for index, (key, name) in enumerate(zip(keys, self._for_each_beta(self._names), strict=True)):
            indices_by_key[key][name].append(index)
        numbers = [name.numbers for name in self._names]
        counts_by_condition = self._is_file_per_trial and len(set(numbers)) < len(numbers)
        ordered: dict[int, _Key] = {}
        for key, indices_by_name in indices_by_key.items():
            names = naming.sorted_by_number(list(indices_by_name))
            if self._is_file_per_trial and len({name.template for name in names}) > 1:
                # Their numbers, if they have any, are then all that there is to go by.
                names = sorted(names, key=lambda name: (name.run or 0, name.trial or 0, name.numbers))
            _refuse_same_number(names)
            if counts_by_condition:
                _refuse_gaps(names, trials=())
            ordered |= {index: key for name in names for index in indices_by_name[name]}
        return ordered

    def beta_keys(self) -> dict[int, _Key]:
        """Returns each beta's key by its index. Betas with the same key are in the order in which to pair them."""
        labels = [label for source in self._sources for label in source.labels]
        if keys := self._with_words(labels, "labels"):
            return dict(enumerate(keys))
        if keys := self._with_words([name.stem for name in self._for_each_beta(self._names)], "names"):
            if any(name.run is not None for name in self._names):
                refuse_unnumbered(self._names)
            return self._in_order_of_numbers(keys)
        refuse_unnumbered(self._names)
        self._refuse_guessed_order()
        return dict(enumerate(self._for_each_beta(self.source_keys)))

    def _refuse_guessed_order(self) -> None:
        """Refuses betas of one key whose order would be a guess: unknown conditions, or a number twice or missing."""
        names_by_key = defaultdict(list)
        labels_by_key: dict[_Key, list[str]] = defaultdict(list)
        for source, name, key in zip(self._sources, self._names, self.source_keys, strict=True):
            names_by_key[key].append(name)
            labels_by_key[key] += source.labels
        for key, names in names_by_key.items():
            _refuse_sorted_by_condition(labels_by_key[key])
            conditions = {name.entities.get("cond") or name.entities.get("desc", "").strip(digits) for name in names}
            if len(conditions) > 1 and not self._is_file_per_trial:
                raise _no_column_for(sorted(conditions))
            _refuse_same_number(names)
            if self._is_file_per_trial and not labels_by_key[key]:
                own_trials = [trial for trial, own in zip(self._trials, self.trial_keys, strict=True) if own == key]
                _refuse_gaps(names, own_trials)
                _refuse_unsorted_table(names, own_trials)


def _join(beta_keys: dict[int, _Key], trial_keys: list[_Key], files: list[Path], side: str = "betas") -> list[int]:
    """Assigns to each trial the next beta that has its key. `files` has each beta's file, for the message."""
    _refuse_unmatched(list(beta_keys.values()), trial_keys, (side, "tables"))
    indices = defaultdict(list)
    for index, key in beta_keys.items():
        indices[key].append(index)
    for key, rows in Counter(trial_keys).items():
        if rows != len(indices[key]):
            names = some(dict.fromkeys(files[index].name for index in indices[key]), 3)
            raise InputError(
                "trial_count_mismatch",
                f"{names} has {len(indices[key]):,} trials, but {' '.join(key)} has {rows:,} rows.",
            )
    remaining = {key: iter(own) for key, own in indices.items()}
    return [next(remaining[key]) for key in trial_keys]


def _describe(criteria: list[str], files: list[Path], trials: Sequence[Trial], is_reordered: bool) -> list[str]:
    """Says how the files were paired, and which went with which rows. `files` has each trial's file of betas."""
    tables = [trial.row.sheet.path if trial.row else Path() for trial in trials]
    numbers_by_files = defaultdict(list)
    for number, both in enumerate(zip(files, tables, strict=True), 1):
        numbers_by_files[both].append(number)
    if len(numbers_by_files) == 1 and not is_reordered:
        return []

    if not criteria and sequence_numbers(file_names(list(dict.fromkeys(files)))):
        criteria = ["the order of the numbers in their names"]
    if criteria:
        notes = [f"The betas were paired with the rows by {' and '.join(criteria)}."]
    else:
        notes = ["The betas have no labels that identify their rows, so they were paired in order."]
    lines = []
    for (betas, table), numbers in numbers_by_files.items():
        is_one_stretch = numbers[-1] - numbers[0] + 1 == len(numbers)
        which = numbered("trial", numbers) if is_one_stretch else f"trials {some(numbers, 4)}"
        lines.append(f"{betas.name} was paired with {table.name}: {which}.")
    if len(lines) > _MAX_LINES:
        lines = [*lines[:3], f"{len(lines) - 4:,} more files follow.", lines[-1]]
    return notes + lines


def refuse_other_files(sources: Sequence[Source], trials: Sequence[Trial]) -> None:
    """Refuses betas and tables that are named for different runs or scans, whatever their lengths."""
    _Keys(sources, trials)


def pair_betas(sources: Sequence[Source], trials: Sequence[Trial], in_order: bool) -> Pairing:
    """Pairs the betas with an equal number of trials. With `in_order`, names and labels are ignored."""
    files = [source.path for source in sources for _ in range(source.trials)]
    rows = list(range(len(trials)))
    criteria = []
    is_file_per_run = len(sources) < len(trials)
    if not in_order:
        keys = _Keys(sources, trials)
        beta_keys = keys.beta_keys()
        rows = _join(beta_keys, keys.trial_keys, files)
        criteria = keys.criteria
        is_file_per_run &= not keys.is_by_words

    notes = _describe(criteria, [files[row] for row in rows], trials, is_reordered=rows != sorted(rows))
    if notes and in_order:
        notes[0] = "The files were paired in the order given, as you asked."
    return Pairing(rows, notes, is_file_per_run)


def pair_one_of_all_sessions(sources: Sequence[Source], trials: Sequence[Trial], rows: list[int]) -> Pairing:
    """Takes a session's `rows` from betas of all sessions, in the order that their labels give if they name any."""
    labels = [label for source in sources for label in source.labels]
    has_labels = len(labels) == sum(source.trials for source in sources)
    match = _match_column([labels[row] for row in rows], trials) if has_labels else None
    if match is None:
        return Pairing(rows, notes=[], is_file_per_run=False)
    files = [source.path for source in sources for _ in range(source.trials)]
    beta_keys: dict[int, _Key] = {row: (value,) for row, value in zip(rows, match.of_betas, strict=True)}
    rows = _join(beta_keys, [(value,) for value in match.of_trials], files)
    return Pairing(rows, [f"The betas were paired with the rows by {match.column} in their labels."], False)


def _runs_of_tables(first_of_run: dict[int, Trial], tables: Sequence[Path]) -> _Runs | None:
    """Reads the runs from the tables' names, or else from their run column."""
    by_name = _runs_of(file_names(tables)) if len(set(tables)) == len(tables) else None
    if by_name is None and all(trial.stated_run is not None for trial in first_of_run.values()):
        return _Runs(list(first_of_run), are_certain=True)
    return by_name


def files_by_run(
    paths: Sequence[Path], trials: Sequence[Trial], in_order: bool, side: str, run_names: Sequence[Path] = ()
) -> dict[int, Path]:
    """Assigns one file, such as a table of confounds, to each run of `trials`. Messages call the files `side`.

    A run is known by its table's name or, where tables are inherited, by its entry in `run_names`.
    """
    if not paths:
        return {}
    first_of_run: dict[int, Trial] = {}
    for trial in trials:
        first_of_run.setdefault(trial.run or 0, trial)
    own_keys: list[_Key] = [()] * len(paths)
    table_keys: list[_Key] = [()] * len(first_of_run)

    if not in_order:
        paths = naming.sorted_by_name(paths)
        names = file_names(paths)
        refuse_unnumbered(names)
        tables = run_names or [trial.row.sheet.path for trial in first_of_run.values() if trial.row]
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
            f"There are {len(paths)} {side} files, but the session has {runs}. Each run needs its own file.",
        )
    indices = _join(dict(enumerate(own_keys)), table_keys, list(paths), side)
    return {run: paths[index] for run, index in zip(first_of_run, indices, strict=True)}
