"""Charts of a model's accuracy and forgetting."""

from collections.abc import Callable, Sequence
from statistics import fmean

from voxelkeep import wording
from voxelkeep.charts import Chart, Mark, Point, Series, score_point
from voxelkeep.models.curves import ModelCurves
from voxelkeep.models.status import VersionStatus
from voxelkeep.recipes import Direction
from voxelkeep.scores import POOL, Metric, Score

_MOST_CURVES = 6
_TRIALS_FOR_A_CURVE = 60
_FEWEST_TRIALS_AS_EVIDENCE = 30


def _overall_scores(models: Sequence[ModelCurves], direction: Direction) -> list[Score]:
    """Lists the test score of each version that has one."""
    scores = []
    for model in models:
        for version in model.versions:
            if score := version.record.test[direction]:
                scores.append(score)
    return scores


def default_metric(models: Sequence[ModelCurves], direction: Direction) -> Metric:
    """Chooses top-1 if every version has a full pool, and two-way otherwise."""
    scores = _overall_scores(models, direction)
    return "top1" if all(score.pool == POOL for score in scores) else "two_way"


class _Scale:
    """The y axis of a chart. Its points share one pool size, so those with a smaller pool are left out."""

    def __init__(self, models: Sequence[ModelCurves], direction: Direction, metric: Metric) -> None:
        scores = _overall_scores(models, direction)
        largest = max(scores, key=lambda score: score.pool, default=None)
        self.direction = direction
        self.metric = metric
        self.pool = largest.pool if largest else POOL
        self.chance = largest.chance(metric) if largest else None
        self.label = "Two-way" if metric == "two_way" else f"{wording.METRIC_NAMES[metric]} of {self.pool}"
        self.caption = f"{wording.DIRECTION_NAMES[direction]}, single test trials."
        if not all(self.admits(score) for score in scores):
            self.caption += f" Versions with a pool below {self.pool} are left out; two-way shows them all."

    def admits(self, score: Score) -> bool:
        """Says whether a score belongs on this axis."""
        return self.metric == "two_way" or score.pool == self.pool


def _overall_points(model: ModelCurves, scale: _Scale, x_of: Callable[[VersionStatus], int]) -> list[Point]:
    """Makes a point for each version, from its score on all the sessions that it has learned."""
    points = []
    for version in model.versions:
        score = version.record.test[scale.direction]
        if score and scale.admits(score):
            sessions = version.new_sessions or version.sessions
            points.append(score_point(x_of(version), score, scale.metric, session=sessions[-1]))
    return points


def _marks(models: Sequence[ModelCurves], x_of: Callable[[VersionStatus], int]) -> list[Mark]:
    """Marks where the models moved on to a new decoder."""
    places = {x_of(model.new_decoder) for model in models if model.new_decoder}
    return [Mark(x, wording.VERDICT_NAMES["new_decoder"]) for x in sorted(places)]


def _session_series(model: ModelCurves, scale: _Scale) -> list[Series]:
    """Makes a series for each session, with a point for each version that scored it."""
    series = []
    for session in model.versions[-1].sessions:
        points = []
        for version, by_session in zip(model.versions, model.matrix, strict=True):
            score = by_session[session][scale.direction] if session in by_session else None
            if score and scale.admits(score):
                points.append(score_point(version.version, score, scale.metric, session=session))
        series.append(Series(f"session {session}", points, session))
    return series


def accuracy_chart(models: Sequence[ModelCurves], direction: Direction, metric: Metric) -> Chart:
    """Charts each model's test score against the number of sessions that it has learned."""
    scale = _Scale(models, direction, metric)
    series = []
    for model in models:
        points = _overall_points(model, scale, x_of=lambda version: len(version.sessions))
        series.append(Series(model.name, points))
    return Chart(
        title="Accuracy over versions",
        caption=f"{scale.caption} Each version is scored on all the sessions it has learned. Bands are 95% intervals.",
        x_label="Sessions learned",
        y_label=scale.label,
        series=series,
        chance=scale.chance,
        marks=_marks(models, x_of=lambda version: len(version.sessions)),
    )


def _cohorts(model: ModelCurves, direction: Direction) -> list[list[int]]:
    """Groups consecutive steps' sessions, so that each group has enough test trials for a curve if any can."""
    steps = [version.new_sessions for version in model.versions if version.new_sessions]
    trials = sum(score.trials for scores in model.matrix[-1].values() if (score := scores[direction]))
    count = min(len(steps), _MOST_CURVES, max(2, trials // _TRIALS_FOR_A_CURVE))
    cohorts: list[list[int]] = [[] for _ in range(count)]
    for place, sessions in enumerate(steps):
        cohorts[place * count // len(steps)] += sessions
    return cohorts


def _cohort_series(model: ModelCurves, sessions: list[int], scale: _Scale) -> Series:
    """Follows some sessions' pooled test trials, from the version that had learned them all."""
    points = []
    for version, by_session in zip(model.versions, model.matrix, strict=True):
        if not by_session.keys() >= set(sessions):
            continue
        scores = [score for session in sessions if (score := by_session[session][scale.direction])]
        if scores and all(map(scale.admits, scores)):
            counts = [score.trials for score in scores]
            value = fmean([score.of(scale.metric).value for score in scores], counts)
            pool = 2 if scale.metric == "two_way" else scale.pool
            points.append(Point(version.version, value, session=sessions[-1], trials=sum(counts), pool=pool))
    trials = (points[-1].trials or 0) if points else 0
    label = f"{wording.sessions(sessions)} ({wording.counted(trials, 'trial')})"
    return Series(label, points, is_faint=trials < _FEWEST_TRIALS_AS_EVIDENCE)


def forgetting_chart(model: ModelCurves, direction: Direction, metric: Metric) -> Chart:
    """Charts the test score of each group of sessions over the versions, with its number of trials."""
    scale = _Scale([model], direction, metric)
    series = [_cohort_series(model, sessions, scale) for sessions in _cohorts(model, direction)]
    caption = f"{scale.caption} Each line follows the same trials, so a falling line is forgetting."
    if any(each.is_faint and each.points for each in series):
        caption += f" Dotted lines rest on fewer than {_FEWEST_TRIALS_AS_EVIDENCE} trials, and are mostly noise."
    return Chart(
        title=f"Forgetting curves of {model.name}",
        caption=caption,
        x_label="Version",
        y_label=scale.label,
        series=series,
        chance=scale.chance,
        has_bands=False,
        marks=_marks([model], x_of=lambda version: version.version),
    )


def matrix_chart(model: ModelCurves, direction: Direction, metric: Metric) -> Chart:
    """Charts each session's test score over the versions, as a heat map."""
    scale = _Scale([model], direction, metric)
    caption = f"{scale.caption} Each row is a session, as scored by each later version."
    series = _session_series(model, scale)
    if counts := [point.trials or 0 for each in series for point in each.points]:
        caption += f" A row has {min(counts)} to {max(counts)} trials"
        caption += ", so single cells are mostly noise." if min(counts) < _FEWEST_TRIALS_AS_EVIDENCE else "."
    if model.new_decoder:
        caption += f" The decoder is new from version {model.new_decoder.version} on."
    return Chart(
        title=f"Version × session for {model.name}",
        caption=caption,
        x_label="Version",
        y_label=scale.label,
        series=series,
        kind="heat_map",
    )
