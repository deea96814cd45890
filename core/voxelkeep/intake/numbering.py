"""Refuses numbered files whose numbers do not show one order."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from voxelkeep.errors import InputError
from voxelkeep.intake.files import some
from voxelkeep.intake.naming import IN_ORDER, FileName, counting_numbers
from voxelkeep.intake.tables.sheet import as_whole_number
from voxelkeep.intake.tables.trial_rows import Trial


def refuse_twins(names: Sequence[FileName]) -> None:
    """Refuses files whose names differ only in their endings, or in leading zeros."""
    stems = Counter((name.template, name.numbers) for name in names)
    if twins := [name.path.name for name in names if stems[name.template, name.numbers] > 1]:
        raise InputError(f"{some(twins)} have the same number. Leave one out. {IN_ORDER}")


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
            raise InputError(f"A file seems to be missing between {between}. {IN_ORDER}")


def refuse_unsorted_table(names: Sequence[FileName], trials: Sequence[Trial]) -> None:
    """Refuses a table that has the files' trial numbers in another order. Either order may be that of time."""
    rows = [trial.row for trial in trials if trial.row]
    column = rows[0].sheet.first("trial", "trial_number", "trial_no", "trial_id")
    in_table = [as_whole_number(row.text(column)) for row in rows]
    in_names = [name.trial for name in names]
    if None not in in_names and in_table != in_names and Counter(in_table) == Counter(in_names):
        raise InputError(
            f"The rows of {rows[0].sheet.path.name} are not in the order of its column {column}, which has the "
            f"files' numbers. Sort it by that column. {IN_ORDER}"
        )
