"""Charts of learning curves: a subject's with its forecast, and the subjects' side by side."""

from collections.abc import Sequence

import numpy as np

from voxelkeep import wording
from voxelkeep.charts import PALETTE, Chart, Point, Series
from voxelkeep.outlook.results import SCORE_NAME, CurvePoint, OtherSubject, Outlook

# The subject and the forecast take two of the colours.
_MOST_OTHERS = len(PALETTE) - 2
_NEAR_CHANCE = 0.6


def _series(label: str, curve: Sequence[CurvePoint], with_band: bool) -> Series:
    points = []
    for point in curve:
        interval = (point.two_way.low, point.two_way.high) if with_band else None
        note = wording.counted(point.sessions, "session")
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
    """Picks a few of the others, evenly from the lowest score to the highest."""
    ranked = sorted(others, key=lambda other: other.two_way)
    places = np.linspace(0, len(ranked) - 1, min(len(ranked), _MOST_OTHERS))
    return [ranked[round(place)] for place in places]


def outlook_chart(outlook: Outlook, with_others: bool) -> Chart:
    """Charts a subject's learning curve, its forecast if there is one, and perhaps other subjects' curves."""
    series = [_series(outlook.subject, outlook.curve, with_band=True)]
    caption = f"Brain to image, by {outlook.model}. The curve's band is a 95% interval."
    if outlook.forecast.points:
        series.append(_series("forecast", [outlook.curve[-1], *outlook.forecast.points], with_band=True))
        caption += " The forecast's runs from no gain to a gain that never slows, for sessions like those so far."
    if with_others:
        series += [_series(other.subject, other.curve, with_band=False) for other in _spread_of(outlook.others)]
        if len(outlook.others) > _MOST_OTHERS:
            caption += f" Of {len(outlook.others)} others, {_MOST_OTHERS} are drawn, from the lowest to the highest."
    return _chart("Learning curve and forecast" if outlook.forecast.points else "Learning curve", caption, series)


def study_charts(outlooks: Sequence[Outlook]) -> list[Chart]:
    """Charts every subject's learning curve, with as many to a chart as there are colours."""
    series = [_series(outlook.subject, outlook.curve, with_band=False) for outlook in outlooks if outlook.curve]
    caption = "Compare subjects at the same number of trials. Other masks give other scores too."
    if len(series) == 1:  # One line gets no legend.
        caption = f"Only {series[0].label} has one so far."
    charts = []
    for start in range(0, len(series), len(PALETTE)):
        charts.append(_chart("Learning curves", caption, series[start : start + len(PALETTE)]))
    return charts
