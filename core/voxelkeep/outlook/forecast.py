"""A subject's learning curve, and the forecast of it after more sessions.

The curve is each version's cross-validated two-way score, against the trials that it was trained on. Test scores are
not used: early on they rest on a handful of trials, and choosing subjects by them would inflate them.

A learning curve is steepest at its start, so extrapolating a fitted one overshoots. The forecast starts from the latest
score, and uses only the rate at which the errors fell when the data last doubled. Each further doubling is expected to
bring half the gain of the one before. The interval runs from no gain at all to a gain that never slows.
`python -m tests.benchmarks forecast` backtests it.
"""

import math
from collections.abc import Sequence

import numpy as np

from voxelkeep.display import wording
from voxelkeep.metrics.scores import Estimate
from voxelkeep.outlook.results import SCORE_NAME, CurvePoint, Forecast
from voxelkeep.store.tables import SubjectRow, VersionRow

_SAME_AMOUNT = 1.2  # Sessions are never of quite the same size, so amounts of data within this ratio count as equal.
_MORE_SESSIONS = (5, 10, 20)
_SLOWING = 0.5
_MIN_BEST_RATE = 0.1  # A curve that looks flat may only be noisy, so the interval allows at least this rate.
_MIN_ERROR = 0.001  # keeps the logarithm finite for a perfect score

# The limits within which the forecast is given.
_MIN_SESSIONS = 5
_MAX_GROWTH = 5  # times the data so far
_MAX_INTERVAL = 0.10


def curve_version(subject: SubjectRow) -> VersionRow | None:
    """Finds the cross-validated active version trained on most sessions. A tie goes to the first model, `linear`."""
    active = [model.active for model in subject.models if model.active]
    cross_validated = [version for version in active if version.record["cross_validation"]]
    return max(cross_validated, key=lambda version: len(version.sessions), default=None)


def learning_curve(last: VersionRow | None) -> list[CurvePoint]:
    """Returns a point for each amount of data in the lineage of the version `last`, in ascending order."""
    if last is None:
        return []
    by_trials = {}
    for version in last.lineage:
        if score := version.record["cross_validation"]:
            trials = version.record.get("learned_trials") or score["trials"]
            by_trials[trials] = CurvePoint(sessions=len(version.sessions), trials=trials, two_way=score["two_way"])
    return [by_trials[trials] for trials in sorted(by_trials)]


def score_at(curve: Sequence[CurvePoint], trials: int) -> Estimate | None:
    """Interpolates a curve over the log of the trials. Returns None well beyond its ends."""
    if not curve or not curve[0].trials / _SAME_AMOUNT <= trials <= curve[-1].trials * _SAME_AMOUNT:
        return None
    amounts = np.log([point.trials for point in curve])

    def interpolate(values: list[float]) -> float:
        return float(np.interp(np.log(trials), amounts, values))

    return Estimate(
        value=interpolate([point.two_way.value for point in curve]),
        low=interpolate([point.two_way.low for point in curve]),
        high=interpolate([point.two_way.high for point in curve]),
    )


def _error(score: float) -> float:
    return max(1 - score, _MIN_ERROR)


def _decay_rate(curve: Sequence[CurvePoint]) -> float | None:
    """Returns the fall in log error for each doubling, since the point with about half the data, if there is one."""
    now = curve[-1]
    about_half = [point for point in curve if now.trials / 3 <= point.trials <= now.trials * 2 / 3]
    if not about_half:
        return None
    then = min(about_half, key=lambda point: abs(point.trials - now.trials / 2))
    fall = math.log(_error(then.two_way.value) / _error(now.two_way.value))
    return max(0.0, fall / math.log2(now.trials / then.trials))


def _improved(score: float, fall: float) -> float:
    """Returns the score after its log error has fallen by `fall`."""
    return 1 - (1 - score) * math.exp(-fall)


def project(curve: Sequence[CurvePoint], sessions: int) -> CurvePoint | None:
    """Projects a curve to a total number of sessions like those so far, whether or not that is reliable.

    Returns None if the curve has too few points to show the rate of its gains.
    """
    rate = _decay_rate(curve)
    if rate is None:
        return None
    now = curve[-1]
    growth = sessions / now.sessions
    doublings = math.log2(growth)
    likely_fall = rate * _SLOWING * (1 - _SLOWING**doublings) / (1 - _SLOWING)
    best_fall = max(rate, _MIN_BEST_RATE) * doublings
    two_way = Estimate(
        value=_improved(now.two_way.value, likely_fall),
        low=now.two_way.low,
        high=_improved(now.two_way.high, best_fall),
    )
    return CurvePoint(sessions=sessions, trials=round(growth * now.trials), two_way=two_way)


def reliable_projection(curve: Sequence[CurvePoint], sessions: int) -> CurvePoint | None:
    """Projects a curve as `project` does. Returns None where it is too early for that."""
    now = curve[-1]
    if now.sessions < _MIN_SESSIONS or sessions > _MAX_GROWTH * now.sessions or now.two_way.low <= 0.5:
        return None
    point = project(curve, sessions)
    if point is None or point.two_way.high - point.two_way.low > _MAX_INTERVAL:
        return None
    return point


def no_forecast(why: str) -> Forecast:
    return Forecast(points=[], text=f"Too early for a forecast. {why}")


def _why_too_early(curve: Sequence[CurvePoint]) -> str:
    if curve[-1].sessions < _MIN_SESSIONS:
        return f"It takes at least {_MIN_SESSIONS} learned sessions: from fewer, it can be far off."
    if _decay_rate(curve) is None:
        return "No version had learned about half as much, so the curve does not show its pace."
    return "The curve is still too steep or too noisy to say where it leads."


def forecast_of(curve: Sequence[CurvePoint]) -> Forecast:
    """Forecasts the score after a few and after many more sessions, as far as that is reliable."""
    if not curve:
        return no_forecast("No model has a cross-validated score yet.")
    now = curve[-1]
    projections = [reliable_projection(curve, now.sessions + more) for more in _MORE_SESSIONS]
    points = [point for point in projections if point]
    if not points:
        return no_forecast(_why_too_early(curve))
    lines = [f"{SCORE_NAME} is now {wording.percent(now.two_way.value)}."]
    for point in points:
        lines.append(f"With {point.sessions - now.sessions} more sessions: {wording.with_interval(point.two_way)}.")
    return Forecast(points=points, text="\n".join(lines))
