"""A subject's learning curve, and the forecast of it after more sessions.

The curve is each version's cross-validated accuracy, against the trials that it was trained on. Test scores are
not used: early on they rest on a handful of trials, and choosing subjects by them would inflate them.

A learning curve is steepest at its start, so extrapolating a fitted one overshoots. The forecast starts from the latest
score, and uses only the rate at which the errors fell when the data last doubled. Each further doubling is expected to
bring half the gain of the one before. The interval runs from no gain at all to a gain that never slows.
Top-1 accuracy follows from that by signal detection theory: its d' grows by the same factor as the pairwise score's.
`python -m tests.benchmarks forecast` backtests both.
"""

import math
from collections.abc import Sequence
from functools import cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from voxelkeep.display import wording
from voxelkeep.metrics.scores import POOL, Estimate
from voxelkeep.outlook.results import CurvePoint, Forecast
from voxelkeep.store.tables import SubjectRow, VersionRow
from voxelkeep.text import counted

_SAME_AMOUNT = 1.2  # Sessions are never of quite the same size, so amounts of data within this ratio count as equal.
_MORE_SESSIONS = (5, 10, 20)
_SLOWING = 0.5
_MIN_BEST_RATE = 0.1  # A curve that looks flat may only be noisy, so the interval allows at least this rate.
_BARELY_ABOVE_CHANCE = 0.501
_MIN_ERROR = 0.001  # keeps the logarithm finite for a perfect score

# The limits within which the forecast is given.
_MIN_SESSIONS = 5
_MAX_GROWTH = 5  # times the data so far
_MAX_INTERVAL = 0.10


_D_PRIMES = np.linspace(-1, 7, 161)


@cache
def _top1_by_d_prime(pool: int) -> NDArray[np.float64]:
    """Gives, for each of `_D_PRIMES`, how often a score from N(d', 1) beats `pool` - 1 scores from N(0, 1)."""
    scores = np.linspace(-7, 13, 401)
    beats_all = np.array([NormalDist().cdf(score) for score in scores]) ** (pool - 1)
    densities = np.exp(-0.5 * (scores - _D_PRIMES[:, None]) ** 2)
    accuracies: NDArray[np.float64] = densities @ beats_all / densities.sum(1)
    return accuracies


def _top1_among_full_pool(top1: float, pool: int, growth: float = 1.0) -> float:
    """Converts top-1 accuracy among `pool` images to that among `POOL`, after d' has grown by a factor."""
    d_prime = np.interp(top1, _top1_by_d_prime(pool), _D_PRIMES)
    return float(np.interp(max(d_prime, growth * d_prime), _D_PRIMES, _top1_by_d_prime(POOL)))


def _d_prime_growth(two_way: float, later: float) -> float:
    now, then = (NormalDist().inv_cdf(1 - _error(max(score, _BARELY_ABOVE_CHANCE))) for score in (two_way, later))
    return then / now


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
            top1 = {bound: _top1_among_full_pool(value, score["pool"]) for bound, value in score["top1"].items()}
            by_trials[trials] = CurvePoint(
                sessions=len(version.sessions), trials=trials, two_way=score["two_way"], top1=Estimate(**top1)
            )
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
    top1 = Estimate(
        value=_top1_among_full_pool(now.top1.value, POOL, _d_prime_growth(now.two_way.value, two_way.value)),
        low=now.top1.low,
        high=_top1_among_full_pool(now.top1.high, POOL, _d_prime_growth(now.two_way.high, two_way.high)),
    )
    return CurvePoint(sessions=sessions, trials=round(growth * now.trials), two_way=two_way, top1=top1)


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
    return Forecast(points=[], text=f"It is too early for a forecast. {why}")


def _why_too_early(curve: Sequence[CurvePoint]) -> str:
    if curve[-1].sessions < _MIN_SESSIONS:
        return f"A forecast needs at least {_MIN_SESSIONS} trained sessions."
    if _decay_rate(curve) is None:
        return "No version was trained on about half the data, so the curve does not show its slope."
    return "The curve is still too steep or too noisy to say where it leads."


def _horizons(sessions: int, planned: int | None) -> list[int]:
    """Lists the totals of sessions to forecast for. They end at the number that is planned, if that is still ahead."""
    usual = [sessions + more for more in _MORE_SESSIONS]
    if planned is None or not sessions < planned < usual[-1]:
        return usual
    return [*(total for total in usual if total < planned), planned]


def forecast_of(curve: Sequence[CurvePoint], planned: int | None = None) -> Forecast:
    """Forecasts the scores after a few and after many more sessions, as far as that is reliable."""
    if not curve:
        return no_forecast("No model has a cross-validated score yet.")
    now = curve[-1]
    points = [point for total in _horizons(now.sessions, planned) if (point := reliable_projection(curve, total))]
    if not points:
        return no_forecast(_why_too_early(curve))
    lines = [f"Now: top-1 {wording.percent(now.top1.value)}, pairwise {wording.percent(now.two_way.value)}."]
    for point in points:
        scores = f"top-1 {wording.with_interval(point.top1)}, pairwise {wording.with_interval(point.two_way)}"
        lines.append(f"With {counted(point.sessions - now.sessions, 'more session')}: {scores}.")
    return Forecast(points=points, text="\n".join(lines))
