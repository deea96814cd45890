"""Weighs the evidence on a subject. A favourable verdict needs a signal, a model above chance, and no warning."""

from collections.abc import Sequence

from voxelkeep import wording
from voxelkeep.outlook.results import CurvePoint, Finding, Forecast, Topic, Verdict
from voxelkeep.states import Signal

FAVOURABLE: tuple[Verdict, ...] = ("worth_more", "on_track")

# In two-way score, over the furthest forecast.
_WORTHWHILE_GAIN = 0.01
_SMALL_BEST_GAIN = 0.02

_WARNINGS: dict[Topic, str] = {
    "signal": "a doubt waits for a decision",
    "attention": "the responses suggest that they do not attend",
    "motion": "their head moves too much",
    "others": "they are far behind the other subjects",
}
_UNKNOWNS: dict[Topic, str] = {
    "attention": "their attention",
    "motion": "their head motion",
    "others": "how they compare with others",
}


def _listed(phrases: Sequence[str]) -> str:
    """Words a list: a, b and c."""
    if len(phrases) == 1:
        return phrases[0]
    return f"{', '.join(phrases[:-1])} and {phrases[-1]}"


def _by_forecast(now: CurvePoint, forecast: Forecast) -> tuple[Verdict, str]:
    """Judges a subject against whom nothing speaks, by what more sessions would bring."""
    if not forecast.points:
        return "on_track", "The pictures are decoded, but it is too early to say what more sessions would bring."
    furthest = forecast.points[-1]
    more = wording.counted(furthest.sessions - now.sessions, "more session")
    likely_gain = furthest.two_way.value - now.two_way.value
    best_gain = furthest.two_way.high - now.two_way.value
    reason = (
        f"The pictures are decoded. {more} would likely add {100 * likely_gain:.1f} points of two-way, "
        f"and at best {100 * best_gain:.1f}."
    )
    if likely_gain >= _WORTHWHILE_GAIN:
        return "worth_more", reason
    if best_gain < _SMALL_BEST_GAIN:
        return "little_to_gain", f"{reason} Top-1 may gain more, and is not forecast."
    return "on_track", reason


def judge(
    signal: Signal, findings: Sequence[Finding], curve: Sequence[CurvePoint], forecast: Forecast
) -> tuple[Verdict, str]:
    """Gives the verdict and its reason, which names any evidence that is missing."""
    grades = {finding.topic: finding.grade for finding in findings}
    if signal == "absent":
        return "no_signal", "Most of their trials hold no response to the pictures. Find out why before booking more."
    if warnings := [text for topic, text in _WARNINGS.items() if grades[topic] == "warning"]:
        return "needs_attention", f"Look into this before booking more: {_listed(warnings)}."
    if signal == "unknown":
        return "too_early", "No response to the pictures has been shown yet, nor ruled out."
    if grades["learning"] != "good":
        return "too_early", "There is a signal, but no model has been cross-validated above chance yet."

    verdict, reason = _by_forecast(curve[-1], forecast)
    if grades["signal"] == "remark":
        reason += " A doubt that was accepted still stands."
    if unknowns := [text for topic, text in _UNKNOWNS.items() if grades[topic] == "missing"]:
        reason += f" Not known: {_listed(unknowns)}."
    return verdict, reason
