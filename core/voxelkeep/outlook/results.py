"""A subject's outlook, whose JSON is what `voxelkeep outlook --json` prints, and its charts."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

from voxelkeep.display.charts import PALETTE, Chart, Point, Series
from voxelkeep.display.wording import METRIC_NAMES, PAIRWISE_NOTE
from voxelkeep.metrics.scores import POOL, Estimate, estimate_record
from voxelkeep.qc.results import Signal
from voxelkeep.results import Record, Result
from voxelkeep.study.answers import Answer, Tone
from voxelkeep.text import counted

Verdict = Literal["worth_more", "on_track", "little_to_gain", "needs_attention", "no_signal", "too_early"]
_VERDICT_NAMES: dict[Verdict, str] = {
    "worth_more": "Worth more sessions",
    "on_track": "On track so far",
    "little_to_gain": "More scans will add little",
    "needs_attention": "Needs attention",
    "no_signal": "No signal",
    "too_early": "Too early to tell",
}

CurveMetric = Literal["top1", "two_way"]
CURVE_METRICS: tuple[CurveMetric, ...] = ("top1", "two_way")

Topic = Literal["signal", "attention", "motion", "learning", "others"]
TOPIC_NAMES: dict[Topic, str] = {
    "signal": "Signal",
    "attention": "Attention",
    "motion": "Motion",
    "learning": "Decoding",
    "others": "Other subjects",
}

# A remark speaks neither for nor against the subject. What is missing has not been passed.
Grade = Literal["good", "remark", "warning", "missing"]
GRADE_NAMES: dict[Grade, str] = {"good": "good", "remark": "worth noting", "warning": "warning", "missing": "unknown"}

SCORE_NAME = "Cross-validated pairwise accuracy"
SCORE_NOTE = (
    "These scores are cross-validated on the training images. They are steadier than the test scores, and can differ "
    f"from them. Top-1 is estimated for {POOL} candidates, however many test images there are. {PAIRWISE_NOTE}"
)
_AXES = {"top1": f"Cross-validated top-1 of {POOL}", "two_way": "Cross-validated pairwise"}

_MAX_OTHERS = len(PALETTE) - 2  # The subject and the forecast take two of a chart's colours.
_NEAR_CHANCE = 0.6


class Finding(BaseModel, frozen=True):
    """One piece of evidence. Its text holds no other subject's name or score, so it can outlive their erasure."""

    topic: Topic
    grade: Grade
    text: str


class CurvePoint(BaseModel, frozen=True):
    """The cross-validated accuracy with some amount of data."""

    sessions: int
    trials: int  # that the version was trained on
    two_way: Estimate
    top1: Estimate  # converted to a pool of `POOL`, since a fold has fewer images than that early on


class Forecast(BaseModel, frozen=True):
    """What more sessions would bring. Where that cannot be told reliably, there are no points."""

    points: list[CurvePoint]  # each for a total number of sessions, nearest first
    text: str


class OtherSubject(BaseModel, frozen=True):
    """Another subject's learning curve, and their score at the amount of data at which the subjects are compared."""

    subject: str
    two_way: float
    curve: list[CurvePoint]


class Outlook(Result, BaseModel, frozen=True):
    """Whether a subject is worth more sessions, and the evidence."""

    subject: str
    simulated: bool
    signal: Signal
    verdict: Verdict
    reason: str
    is_good: bool  # The verdict is favourable, and no session has a blocking flag. Nothing else is shown in green.
    findings: list[Finding]
    model: str | None  # whose curve it is
    curve: list[CurvePoint]
    forecast: Forecast
    compared_at_trials: int | None
    others: list[OtherSubject]

    @property
    def verdict_name(self) -> str:
        return _VERDICT_NAMES[self.verdict]

    @property
    def is_troubled(self) -> bool:
        return self.verdict in ("needs_attention", "no_signal")

    def others_sentence(self) -> str:
        """Words the other subjects' scores at the same amount of data. It is empty if nobody compares."""
        if not self.others:
            return ""
        scores = ", ".join(f"{other.subject} {other.two_way:.1%}" for other in self.others)
        return f"For comparison: {scores}."

    def _brief(self) -> str:
        return f"{self.subject}, {self.verdict_name.lower()}"

    def _records(self) -> list[Record]:
        return [
            {"sessions": point.sessions, "trials": point.trials, "is_forecast": is_forecast}
            | estimate_record("two_way", point.two_way)
            | estimate_record("top1", point.top1)
            for is_forecast, points in ((False, self.curve), (True, self.forecast.points))
            for point in points
        ]


def _series(label: str, curve: Sequence[CurvePoint], metric: CurveMetric, with_band: bool) -> Series:
    points = []
    for point in curve:
        score = point.top1 if metric == "top1" else point.two_way
        interval = (score.low, score.high) if with_band else None
        note = counted(point.sessions, "session")
        points.append(
            Point(point.trials, score.value, interval=interval, pool=POOL if metric == "top1" else 2, note=note)
        )
    return Series(label, points)


def _chart(title: str, caption: str, series: list[Series], metric: CurveMetric) -> Chart:
    # Far below the curves, the line of chance would only squeeze them together.
    is_near_chance = metric == "two_way" and any(point.y < _NEAR_CHANCE for each in series for point in each.points)
    return Chart(
        title=title,
        caption=caption,
        x_label="Trials trained on",
        y_label=_AXES[metric],
        series=[each for each in series if each.points],
        chance=0.5 if is_near_chance else None,
        when_empty="The curve begins once a model has been trained on a session.",
    )


def _spread_of(others: Sequence[OtherSubject]) -> list[OtherSubject]:
    """Picks a few of the others, evenly spaced from the lowest score to the highest."""
    ranked = sorted(others, key=lambda other: other.two_way)
    indices = np.linspace(0, len(ranked) - 1, min(len(ranked), _MAX_OTHERS))
    return [ranked[round(index)] for index in indices]


def outlook_chart(outlook: Outlook, with_others: bool, metric: CurveMetric = "two_way") -> Chart:
    """Charts a subject's learning curve, its forecast if there is one, and perhaps other subjects' curves."""
    series = [_series(outlook.subject, outlook.curve, metric, with_band=True)]
    caption = f"Brain to image, for the model {outlook.model}, with a 95% CI."
    if outlook.forecast.points:
        series.append(_series("forecast", [outlook.curve[-1], *outlook.forecast.points], metric, with_band=True))
        caption += " The forecast's band runs from no gain to a gain that never slows."
    if with_others:
        others = _spread_of(outlook.others)
        series += [_series(other.subject, other.curve, metric, with_band=False) for other in others]
        if len(outlook.others) > _MAX_OTHERS:
            caption += f" Of {len(outlook.others)} others, {_MAX_OTHERS} are drawn, from the lowest to the highest."
    title = f"{METRIC_NAMES[metric]} learning curve{' and forecast' if outlook.forecast.points else ''}"
    return _chart(title, caption, series, metric)


def study_charts(outlooks: Sequence[Outlook]) -> list[Chart]:
    """Charts every subject's learning curves, with as many subjects to a chart as there are colours."""
    with_curves = [outlook for outlook in outlooks if outlook.curve]
    caption = "Compare subjects at the same number of trials, and remember that their masks differ."
    if len(with_curves) == 1:  # One line gets no legend.
        caption = f"Only {with_curves[0].subject} has a curve so far."
    charts = []
    for start in range(0, len(with_curves), len(PALETTE)):
        for metric in CURVE_METRICS:
            group = with_curves[start : start + len(PALETTE)]
            series = [_series(outlook.subject, outlook.curve, metric, with_band=False) for outlook in group]
            charts.append(_chart(f"{METRIC_NAMES[metric]} learning curves", caption, series, metric))
    return charts


def outlook_answer(outlook: Outlook) -> Answer:
    """Gives the verdict and its reason. Its tone is "good" only if the outlook was shown to be good."""
    tone: Tone = "unknown" if outlook.verdict == "too_early" else "neutral"
    if outlook.is_good or outlook.is_troubled:
        tone = "good" if outlook.is_good else "warning"
    return Answer("Is this subject worth more sessions?", outlook.verdict_name, outlook.reason, tone)
