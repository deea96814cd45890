"""A subject's outlook, whose JSON is what `voxelkeep outlook --json` prints, and its charts."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

from voxelkeep.display.charts import PALETTE, Chart, Point, Series
from voxelkeep.metrics.scores import Estimate, estimate_record
from voxelkeep.qc.results import Signal
from voxelkeep.results import Record, Result
from voxelkeep.text import counted

Verdict = Literal["worth_more", "on_track", "little_to_gain", "needs_attention", "no_signal", "too_early"]
_VERDICT_NAMES: dict[Verdict, str] = {
    "worth_more": "Worth more sessions",
    "on_track": "On track so far",
    "little_to_gain": "Little left to gain",
    "needs_attention": "Needs attention",
    "no_signal": "No signal",
    "too_early": "Too early to tell",
}

Topic = Literal["signal", "attention", "motion", "learning", "others"]
TOPIC_NAMES: dict[Topic, str] = {
    "signal": "Signal",
    "attention": "Attention",
    "motion": "Motion",
    "learning": "Learning",
    "others": "Beside the others",
}

# A remark speaks neither for nor against the subject. What is missing has not been passed.
Grade = Literal["good", "remark", "warning", "missing"]
GRADE_NAMES: dict[Grade, str] = {"good": "good", "remark": "remark", "warning": "warning", "missing": "not known"}

SCORE_NAME = "Cross-validated two-way"
SCORE_NOTE = (
    "Cross-validated two-way is how often the image seen beats one other image, for a fit that left that image out. "
    "Chance is 50%. It is not the test score: it uses all the other trials, and so is steadier."
)

_MAX_OTHERS = len(PALETTE) - 2  # The subject and the forecast take two of a chart's colours.
_NEAR_CHANCE = 0.6


class Finding(BaseModel, frozen=True):
    """One piece of evidence. Its text holds no other subject's name or score, so it can outlive their erasure."""

    topic: Topic
    grade: Grade
    text: str


class CurvePoint(BaseModel, frozen=True):
    """The cross-validated two-way score with some amount of data."""

    sessions: int
    trials: int  # that the version was trained on
    two_way: Estimate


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
        return f"The others then had: {scores}."

    def _brief(self) -> str:
        return f"{self.subject}, {self.verdict_name.lower()}"

    def _records(self) -> list[Record]:
        return [
            {"sessions": point.sessions, "trials": point.trials, "is_forecast": is_forecast}
            | estimate_record("two_way", point.two_way)
            for is_forecast, points in ((False, self.curve), (True, self.forecast.points))
            for point in points
        ]


def _series(label: str, curve: Sequence[CurvePoint], with_band: bool) -> Series:
    points = []
    for point in curve:
        interval = (point.two_way.low, point.two_way.high) if with_band else None
        note = counted(point.sessions, "session")
        points.append(Point(x=point.trials, y=point.two_way.value, interval=interval, pool=2, note=note))
    return Series(label, points)


def _chart(title: str, caption: str, series: list[Series]) -> Chart:
    # Far below the curves, the line of chance would only squeeze them together.
    is_near_chance = any(point.y < _NEAR_CHANCE for each in series for point in each.points)
    return Chart(
        title=title,
        caption=caption,
        x_label="Trials learned",
        y_label=SCORE_NAME,
        series=[each for each in series if each.points],
        chance=0.5 if is_near_chance else None,
        when_empty="The curve begins once a model has learned a session.",
    )


def _spread_of(others: Sequence[OtherSubject]) -> list[OtherSubject]:
    """Picks a few of the others, evenly spaced from the lowest score to the highest."""
    ranked = sorted(others, key=lambda other: other.two_way)
    indices = np.linspace(0, len(ranked) - 1, min(len(ranked), _MAX_OTHERS))
    return [ranked[round(index)] for index in indices]


def outlook_chart(outlook: Outlook, with_others: bool) -> Chart:
    """Charts a subject's learning curve, its forecast if there is one, and perhaps other subjects' curves."""
    series = [_series(outlook.subject, outlook.curve, with_band=True)]
    caption = f"Brain to image, by {outlook.model}. The curve's band is a 95% interval."
    if outlook.forecast.points:
        series.append(_series("forecast", [outlook.curve[-1], *outlook.forecast.points], with_band=True))
        caption += " The forecast's runs from no gain to a gain that never slows, for sessions like those so far."
    if with_others:
        series += [_series(other.subject, other.curve, with_band=False) for other in _spread_of(outlook.others)]
        if len(outlook.others) > _MAX_OTHERS:
            caption += f" Of {len(outlook.others)} others, {_MAX_OTHERS} are drawn, from the lowest to the highest."
    return _chart("Learning curve and forecast" if outlook.forecast.points else "Learning curve", caption, series)


def study_charts(outlooks: Sequence[Outlook]) -> list[Chart]:
    """Charts every subject's learning curve, with as many to a chart as there are colours."""
    series = [_series(outlook.subject, outlook.curve, with_band=False) for outlook in outlooks if outlook.curve]
    caption = "Compare subjects at the same number of trials. Other masks give other scores too."
    if len(series) == 1:  # One line gets no legend.
        caption = f"Only {series[0].label} has one so far."
    starts = range(0, len(series), len(PALETTE))
    return [_chart("Learning curves", caption, series[start : start + len(PALETTE)]) for start in starts]
