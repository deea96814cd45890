"""Charts as plain data, so that the window, the report and a CSV file all show the same."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from voxelkeep import wording
from voxelkeep.recipes import Direction
from voxelkeep.scoring.scores import POOL, Metric, Score
from voxelkeep.views.sessions import SessionStatus

if TYPE_CHECKING:
    from voxelkeep.views.curves import ModelCurves

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")

Cell = str | int | float | None


class TextTable(NamedTuple):
    caption: str
    header: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    session: int | None = None
    interval: tuple[float, float] | None = None
    trials: int | None = None
    pool: int | None = None
    note: str = ""


@dataclass(frozen=True)
class Series:
    label: str
    points: list[Point]
    session: int | None = None  # set for one of many alike, which are shaded by it instead of listed


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    x_label: str
    y_label: str
    series: list[Series] = field(default_factory=list)
    chance: float | None = None
    is_percent: bool = True
    has_bands: bool = True
    # In a heat map each series is a row, numbered by its `session`, and y is the colour.
    kind: Literal["lines", "heat_map", "scatter"] = "lines"
    row_label: str = "Session"
    when_empty: str = "There are too few trials to show this yet."

    @property
    def is_empty(self) -> bool:
        return not any(series.points for series in self.series)

    @property
    def links(self) -> list[tuple[Point, Point]]:
        """In a scatter of two series, the points that belong together."""
        is_paired = self.kind == "scatter" and len(self.series) == 2
        return list(zip(self.series[0].points, self.series[1].points, strict=True)) if is_paired else []

    def is_dashed(self, index: int) -> bool:
        """Models often score alike, and dashes let the one below show through. Among many, colours come round again."""
        if any(series.session for series in self.series):
            return False
        has_intervals = any(point.interval for point in self.series[index].points[:1])
        return index >= len(PALETTE) or (index > 0 and self.has_bands and has_intervals)

    def describe(self, series: Series, point: Point) -> str:
        def number(value: float) -> str:
            return wording.percent(value) if self.is_percent else f"{value:.3f}"

        text = f"{series.label}, {self.x_label.lower()} {point.x:.4g}\n{self.y_label}: {number(point.y)}"
        if point.interval:
            text += f" ({' to '.join(map(number, point.interval))})"
        if point.trials:
            text += f"\n{wording.counted(point.trials, 'test trial')}"
        return f"{text}\n{point.note}".strip()

    def grid(self) -> tuple[list[float], list[int], list[list[float | None]]]:
        """A heat map's columns, rows and values."""
        columns = sorted({point.x for series in self.series for point in series.points})
        by_row = [{point.x: point.y for point in series.points} for series in self.series]
        return (
            columns,
            [series.session or 0 for series in self.series],
            [[row.get(x) for x in columns] for row in by_row],
        )

    def table(self) -> list[list[Cell]]:
        rows: list[list[Cell]] = [["series", self.x_label, self.y_label, "low", "high", "trials", "pool", "chance"]]
        for series in self.series:
            for point in series.points:
                low, high = point.interval or (None, None)
                rows.append([series.label, point.x, point.y, low, high, point.trials, point.pool, self.chance])
        return rows


def _point(x: int, session: int, score: Score, metric: Metric) -> Point:
    estimate = score.of(metric)
    pool = 2 if metric == "two_way" else score.pool
    return Point(x, estimate.value, session, (estimate.low, estimate.high), score.trials, pool)


def _overall(models: Sequence[ModelCurves], direction: Direction) -> list[Score]:
    return [score for model in models for version in model.versions if (score := version.facts.test[direction])]


def default_metric(models: Sequence[ModelCurves], direction: Direction) -> Metric:
    """Top-1 only if every point has a full pool."""
    return "top1" if all(score.pool == POOL for score in _overall(models, direction)) else "two_way"


class _Scale:
    """The points of one chart share one pool size. Those with a smaller pool are left out."""

    def __init__(self, models: Sequence[ModelCurves], direction: Direction, metric: Metric) -> None:
        scores = _overall(models, direction)
        largest = max(scores, key=lambda score: score.pool, default=None)
        self.metric, self.pool = metric, largest.pool if largest else POOL
        self.chance = largest.chance(metric) if largest else None
        self.label = "Two-way" if metric == "two_way" else f"{wording.METRIC_NAMES[metric]} of {self.pool}"
        self.caption = f"{wording.DIRECTION_NAMES[direction]}, single test trials."
        if not all(map(self.admits, scores)):
            self.caption += f" Versions with a pool below {self.pool} are left out; two-way shows them all."

    def admits(self, score: Score) -> bool:
        return self.metric == "two_way" or score.pool == self.pool


def accuracy_chart(models: Sequence[ModelCurves], direction: Direction, metric: Metric) -> Chart:
    scale = _Scale(models, direction, metric)
    series = [
        Series(
            model.name,
            [
                _point(len(version.sessions), version.new_sessions[-1], score, metric)
                for version in model.versions
                if (score := version.facts.test[direction]) and scale.admits(score)
            ],
        )
        for model in models
    ]
    caption = f"{scale.caption} Each version is scored on all the sessions it has learned. Bands are 95% intervals."
    return Chart("Accuracy over versions", caption, "Sessions learned", scale.label, series, scale.chance)


def _session_series(model: ModelCurves, direction: Direction, scale: _Scale) -> list[Series]:
    return [
        Series(
            f"session {session}",
            [
                _point(version.version, session, score, scale.metric)
                for version, row in zip(model.versions, model.matrix, strict=True)
                if session in row and (score := row[session][direction]) and scale.admits(score)
            ],
            session,
        )
        for session in model.versions[-1].sessions
    ]


def forgetting_chart(model: ModelCurves, direction: Direction, metric: Metric) -> Chart:
    scale = _Scale([model], direction, metric)
    caption = f"{scale.caption} One line a session, from the version that learned it. A falling line is forgetting."
    series = _session_series(model, direction, scale)
    # With a handful of test trials a session, the thin lines are mostly noise. This one pools them.
    overall = [(version, version.facts.test[direction]) for version in model.versions]
    points = [
        _point(v.version, v.new_sessions[-1], score, metric) for v, score in overall if score and scale.admits(score)
    ]
    series.append(Series("all sessions", points))
    return Chart(f"Forgetting curves of {model.name}", caption, "Version", scale.label, series, scale.chance)


def matrix_chart(model: ModelCurves, direction: Direction, metric: Metric) -> Chart:
    scale = _Scale([model], direction, metric)
    caption = f"{scale.caption} Each row is a session, as scored by each later version."
    series = _session_series(model, direction, scale)
    return Chart(f"Version × session for {model.name}", caption, "Version", scale.label, series, kind="heat_map")


def participant_charts(sessions: Sequence[SessionStatus]) -> list[Chart]:
    def series(label: str, value: Callable[[SessionStatus], float | None]) -> Series:
        values = {session.number: value(session) for session in sessions if session.state != "excluded"}
        return Series(label, [Point(number, y, number) for number, y in values.items() if y is not None])

    activation = "The share of betas above zero, before z-scoring and without test trials."
    if any(session.quality.arrived_z_scored for session in sessions):
        activation += " These betas arrived z-scored, so it is near 50% and says nothing."
    return [
        Chart(
            "Responses",
            "No press counts as wrong. Consistency is the share of answers given without a change of mind.",
            "Session",
            "Share of trials",
            [
                series("accuracy", lambda session: session.response_accuracy),
                series("consistency", lambda session: session.quality.behaviour.consistency),
            ],
            when_empty="No responses were recorded.",
        ),
        Chart(
            "Hits and false alarms",
            "Repeats get more common over the months, so falling accuracy is not memory decay alone.",
            "Session",
            "Share of trials",
            [
                series("hits", lambda session: session.quality.behaviour.hit_rate),
                series("false alarms", lambda session: session.quality.behaviour.false_alarm_rate),
                series("repeats", lambda session: session.quality.behaviour.repeat_share),
            ],
            when_empty="The trial tables do not say which images were repeats.",
        ),
        Chart(
            "Voxel activation",
            activation,
            "Session",
            "Above zero",
            [series("activation", lambda s: s.quality.activation)],
        ),
        Chart(
            "DCL weight",
            "exp(1 − r), where r is response accuracy or, without responses, voxel activation.",
            "Session",
            "Weight",
            [series("weight", lambda session: session.weight)],
            is_percent=False,
        ),
    ]
