"""Tests the forecast backwards: from a real subject's first sessions, to the score that they reached later."""

from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from tests.benchmarks import real
from tests.benchmarks.measuring import print_row
from tests.support.nothing import learn_despite_doubts
from voxelkeep import Study
from voxelkeep.display.wording import with_interval
from voxelkeep.metrics.scores import Estimate
from voxelkeep.outlook.assessment import judge_by_forecast
from voxelkeep.outlook.forecast import forecast_of, project, reliable_projection

_STARTS = (4, 8, 16)
_FURTHEST = 20  # sessions ahead, as in the product
_VERTEX_SESSIONS = 20


def _regions(folder, nsd):
    """The real sessions of region averages, learned a session a step."""
    if not (path := folder / "forecast-regions").exists():
        study = Study.create(path, nsd / "images", nsd / "test_images.txt", borrow=False)
        for job in study.start_add_dataset(nsd, real.SUBJECTS, skip_missing_images=True):
            study.jobs.wait(job)
        study.update(model="linear")
    return Study(path)


def _vertices(folder, nsd):
    """The hV4 rows, dealt at random into made-up sessions, and learned a session a step."""
    if not (path := folder / "forecast-vertices").exists():
        study = Study.create(path, nsd / "images", nsd / "test_images.txt", borrow=False)
        random = np.random.default_rng(0)
        for subject in real.VERTEX_SUBJECTS:
            rows = real.vertex_rows(nsd, subject)
            sessions = 1 + random.permutation(len(rows.images)) % _VERTEX_SESSIONS
            real.add_rows(study, subject, replace(rows, sessions=sessions))
        learn_despite_doubts(study, model="linear")
    return Study(path)


@dataclass(frozen=True)
class Case:
    """One forecast, and what came of it."""

    forecast: Estimate
    is_given: bool  # Otherwise the product says that it is too early.
    at_start: float
    reached: float

    @property
    def error(self):
        return 100 * (self.forecast.value - self.reached)

    @property
    def held(self):
        return self.forecast.low <= self.reached <= self.forecast.high


def cases_from(curve, start, metric="two_way"):
    """Forecasts each of the later scores from the first sessions alone."""
    known = [point for point in curve if point.sessions <= start]
    cases = []
    for later in curve:
        if start < later.sessions <= start + _FURTHEST and (projected := project(known, later.sessions)):
            is_given = reliable_projection(known, later.sessions) is not None
            forecast, now, reached = (getattr(point, metric) for point in (projected, known[-1], later))
            cases.append(Case(forecast, is_given, now.value, reached.value))
    return cases


def _print_summary(start, kind, cases):
    if not cases:
        return
    errors = [case.error for case in cases]
    print_row(
        start,
        kind,
        f"{fmean(errors):+.1f}",
        f"{fmean(map(abs, errors)):.1f}",
        f"{max(errors, key=abs):+.1f}",
        f"{sum(case.held for case in cases)} of {len(cases)}",
        f"{100 * fmean(case.forecast.high - case.forecast.low for case in cases):.1f}",
        f"{100 * fmean(abs(case.at_start - case.reached) for case in cases):.1f}",
    )


def _print_verdicts(curves):
    """Compares each verdict on more sessions with the top-1 that they then brought, where the curve goes that far."""
    gains = {"worth_more": [], "on_track": [], "little_to_gain": []}
    for curve in curves:
        reached = {point.sessions: point.top1.value for point in curve}
        for end, now in enumerate(curve, 1):
            forecast = forecast_of(curve[:end], planned=curve[-1].sessions)
            if forecast.points and forecast.points[-1].sessions in reached:
                verdict, _ = judge_by_forecast(now, forecast)
                gains[verdict].append(100 * (reached[forecast.points[-1].sessions] - now.top1.value))
    for verdict, own in gains.items():
        if own:
            print(
                f"\n{verdict}: {len(own)} times. Top-1 then gained {fmean(own):+.1f} ({min(own):+.1f} to "
                f"{max(own):+.1f})."
            )


def _backtest(name, study):
    curves = {outlook.subject: outlook.curve for outlook in study.outlook.of_all()}
    print(f"{name}: every later session, up to {_FURTHEST} ahead. Errors are forecast minus reached, in points.\n")
    print_row("from", "forecast", "mean error", "mean size", "largest", "interval held", "width", "size for no change")
    for start in _STARTS:
        cases = [case for curve in curves.values() for case in cases_from(curve, start)]
        _print_summary(start, "given", [case for case in cases if case.is_given])
        _print_summary(start, "too early", [case for case in cases if not case.is_given])
    for metric in ("two_way", "top1"):
        starts = [(curve, point.sessions) for curve in curves.values() for point in curve]
        given = [case for curve, start in starts for case in cases_from(curve, start, metric) if case.is_given]
        _print_summary("any", f"given, {metric}", given)
    _print_verdicts(curves.values())

    print("\nThe furthest of them:\n")
    print_row("subject", "from", "to", "at the start", "forecast", "reached", "given")
    for subject, curve in curves.items():
        for start in _STARTS:
            if cases := cases_from(curve, start):
                last = cases[-1]
                scores = [f"{last.at_start:.1%}", with_interval(last.forecast), f"{last.reached:.1%}"]
                print_row(subject, start, start + len(cases), *scores, "yes" if last.is_given else "no")
    print()


def main(folder):
    if nsd := real.nsd_folder():
        _backtest("Region averages", _regions(folder, nsd))
        _backtest("hV4 vertices", _vertices(folder, nsd))
