"""What the results of `Study` share, so that they suit a notebook."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from voxelkeep.metrics.scores import METRICS, Score

if TYPE_CHECKING:
    from pandas import DataFrame

Record = Mapping[str, object]


class Result:
    """A result with a one-line `repr` and a table. A subclass gives both, in `_brief` and `_records`."""

    def _brief(self) -> str:
        raise NotImplementedError

    def _records(self) -> Sequence[Record]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._brief()}>"

    __str__ = __repr__

    def to_frame(self) -> DataFrame:
        """Returns the result as a pandas data frame."""
        import pandas as pd  # It takes longer to load than a study takes to open.

        return pd.DataFrame(self._records())


def records_of(table: Sequence[Sequence[object]]) -> list[Record]:
    """Turns a table whose first row is its header into records."""
    header = [str(name) for name in table[0]]
    return [dict(zip(header, row, strict=True)) for row in table[1:]]


def score_record(score: Score | None) -> dict[str, float]:
    """Gives a score as columns: each metric with its 95% interval, the pool and the number of trials."""
    if score is None:
        return {}
    record: dict[str, float] = {"pool": score.pool, "trials": score.trials}
    for metric in METRICS:
        estimate = score.of(metric)
        record |= {metric: estimate.value, f"{metric}_low": estimate.low, f"{metric}_high": estimate.high}
    return record
