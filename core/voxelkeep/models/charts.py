"""Charts of a model's accuracy and forgetting."""

from collections.abc import Sequence

from voxelkeep import wording
from voxelkeep.charts import Chart, Point, Series
from voxelkeep.models.curves import ModelCurves
from voxelkeep.recipes import Direction
from voxelkeep.scores import POOL, Metric, Score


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
