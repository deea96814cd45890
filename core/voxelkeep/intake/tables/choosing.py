"""Which rows of a table are trials: the operator's choice, and choices that would fit the betas."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from voxelkeep.handover import Columns, RowChoice
from voxelkeep.intake.tables.sheet import Row, as_number, is_missing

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
