"""Charts and tables as plain data, so that the window, the report, a notebook and a CSV file all show the same."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from voxelkeep import display
from voxelkeep.display import wording
from voxelkeep.metrics.scores import Estimate, Metric, Score
from voxelkeep.results import Record, Result, records_of
from voxelkeep.text import counted

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")

FIGURE_WIDTH_MM = 170.0  # a journal's full width
FIGURE_WIDTHS_MM = (60, 600)
FIGURE_DPIS = (72, 600)

EvidenceGrid = list[list[float]]  # 7 x 7 places, with the top of the image first

MAX_BANDS = 2
_DODGE = 0.012  # of the x axis
_MAX_MARKED_POINTS = 60
_FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r]")

Cell = str | int | float | None


class TextTable(NamedTuple):
    """A table whose cells are already in words."""

    caption: str
    header: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Point:
    """One value of a series, with what a tooltip or a CSV file tells of it."""

    x: float
    y: float
    session: int | None = None
    interval: tuple[float, float] | None = None
    trials: int | None = None
    pool: int | None = None
    note: str = ""
    image: bytes | None = field(default=None, repr=False)  # a JPEG, which a scatter shows at the point


def score_point(x: int, score: Score, metric: Metric, session: int | None = None) -> Point:
    """Makes a point of one metric of a score, with its interval, trials and pool. A click leads to `session`."""
    estimate = score.of(metric)
    return Point(
        x=x,
        y=estimate.value,
        session=session,
        interval=(estimate.low, estimate.high),
        trials=score.trials,
        pool=2 if metric == "two_way" else score.pool,
    )


@dataclass(frozen=True)
class Series:
    """One line of a chart, or one row of a heat map."""

    label: str
    points: list[Point]
    session: int | None = None  # of a heat map's row
    is_faint: bool = False  # It rests on too few trials to be evidence, and is drawn thin and dotted.


class Mark(NamedTuple):
    """A named place on the x axis, which is drawn as an upright line."""

    x: float
    label: str


@dataclass(frozen=True, repr=False)
class Chart(Result):
    """All that is needed to draw a chart. A notebook shows it as an image."""

    title: str
    caption: str
    x_label: str
    y_label: str
    series: list[Series] = field(default_factory=list)
    chance: float | None = None  # where a dashed line is drawn
    chance_label: str = "chance"
    is_percent: bool = True
    has_bands: bool = True
    # In a heat map each series is a row, numbered by its `session`, and y is the colour.
    kind: Literal["lines", "heat_map", "scatter"] = "lines"
    row_label: str = "Session"
    marks: list[Mark] = field(default_factory=list)
    when_empty: str = "There are too few trials to show this yet."

    @property
    def is_empty(self) -> bool:
        return not any(series.points for series in self.series)

    @property
    def drawn_series(self) -> list[Series]:
        return [series for series in self.series if series.points]

    @property
    def links(self) -> list[tuple[Point, Point]]:
        """In a scatter of two series, the points that belong together."""
        if self.kind != "scatter" or len(self.series) != 2:
            return []
        return list(zip(self.series[0].points, self.series[1].points, strict=True))

    def has_markers(self, series: Series) -> bool:
        """Says whether each point of a series is marked. A line through very many is not."""
        return self.kind != "lines" or len(series.points) <= _MAX_MARKED_POINTS

    def _has_intervals(self, index: int) -> bool:
        return any(point.interval for point in self.drawn_series[index].points[:1])

    def is_dashed(self, index: int) -> bool:
        """Says whether one of `drawn_series` has dashes, which let a line below show through."""
        return index >= len(PALETTE) or (index > 0 and self._has_intervals(index))

    def has_band(self, index: int) -> bool:
        """Says whether one of `drawn_series` shows its intervals. More than two bands could not be told apart."""
        with_intervals = sum(map(self._has_intervals, range(len(self.drawn_series))))
        return self.has_bands and self._has_intervals(index) and (index == 0 or with_intervals <= MAX_BANDS)

    def dodge(self, index: int) -> float:
        """Gives how far one of `drawn_series` is moved sideways, so that models that score alike do not hide."""
        drawn = self.drawn_series
        places = {tuple(point.x for point in series.points) for series in drawn}
        if self.kind != "lines" or len(places) > 1 or not self._has_intervals(index):
            return 0.0
        (x,) = places
        return _DODGE * (index - (len(drawn) - 1) / 2) * (max(x) - min(x) or 1)

    def describe(self, series: Series, point: Point) -> str:
        """Words a point for its tooltip."""

        def number(value: float) -> str:
            return wording.percent(value) if self.is_percent else f"{value:.3f}"

        text = f"{series.label}, {self.x_label.lower()} {point.x:.4g}\n{self.y_label}: {number(point.y)}"
        if point.interval:
            low, high = point.interval
            text += f" (95% CI {number(low)} to {number(high)})"
        if point.trials:
            text += f"\n{counted(point.trials, 'test trial')}"
        return f"{text}\n{point.note}".strip()

    def grid(self) -> tuple[list[float], list[int], list[list[float | None]]]:
        """Gives a heat map's columns, its rows, and its values (rows x columns)."""
        columns = sorted({point.x for series in self.series for point in series.points})
        rows = [series.session or 0 for series in self.series]
        values = []
        for series in self.series:
            by_column = {point.x: point.y for point in series.points}
            values.append([by_column.get(column) for column in columns])
        return columns, rows, values

    def table(self) -> list[list[Cell]]:
        """Gives a header, and then a row for each point."""
        rows: list[list[Cell]] = [["series", self.x_label, self.y_label, "low", "high", "trials", "pool", "chance"]]
        for series in self.series:
            for point in series.points:
                low, high = point.interval or (None, None)
                rows.append([series.label, point.x, point.y, low, high, point.trials, point.pool, self.chance])
        return rows

    def _brief(self) -> str:
        return self.title

    def _records(self) -> list[Record]:
        return records_of(self.table())

    def _repr_png_(self) -> bytes | None:
        return None if self.is_empty else display.draw(self, "png", with_title=True, dpi=100)


def bounded_cells(estimate: Estimate | None) -> list[Cell]:
    """Gives an estimate and the bounds of its interval as three cells, which are empty without one."""
    return [estimate.value, estimate.low, estimate.high] if estimate else [None, None, None]


def _csv_cell(cell: Cell) -> Cell:
    """Makes a boolean 0 or 1, and disarms text that starts like a formula, which a spreadsheet would run."""
    if isinstance(cell, bool):
        return int(cell)
    if isinstance(cell, str) and _FORMULA_START.match(cell):
        return f"'{cell}"
    return cell


def as_csv(rows: Sequence[Sequence[Cell]], simulated: bool) -> bytes:
    """Turns rows into a CSV file's bytes. Simulated data get a column that says so."""
    if simulated:
        header = [*rows[0], "simulated"]
        marked_rows = [[*row, True] for row in rows[1:]]
        rows = [header, *marked_rows]

    stream = io.StringIO()
    writer = csv.writer(stream)
    for row in rows:
        writer.writerow([_csv_cell(cell) for cell in row])
    return stream.getvalue().encode()
