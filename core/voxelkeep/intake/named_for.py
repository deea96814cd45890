"""Finds the picture or condition that each beta is named for, in its file's name or its label."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from pathlib import PureWindowsPath
from typing import NamedTuple

from voxelkeep.errors import InputError
from voxelkeep.intake.files import some
from voxelkeep.intake.naming import IN_ORDER
from voxelkeep.intake.tables.sheet import column_key
from voxelkeep.intake.tables.trial_rows import Trial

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
            f"The betas' names could stand for the columns {some(match.column for match in candidates)}. Call the "
            f"right one trial_type. {IN_ORDER}"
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
        f"The betas come by condition ({some(conditions)}), but no column of the table says which rows those are. "
        f"Add one with the same words, such as trial_type. {IN_ORDER}"
    )
