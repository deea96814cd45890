"""What a subject's learning curve shows, by itself and beside the other subjects' at the same amount of data."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import NamedTuple

from voxelkeep import wording
from voxelkeep.outlook.curve import score_at
from voxelkeep.outlook.results import SCORE_NAME, CurvePoint, Finding, Grade, OtherSubject
from voxelkeep.scores import Estimate

_CHANCE = 0.5
# Someone is always last. Only a subject with less than this share of the others' lead over chance is a worry.
_FAR_BEHIND = 2 / 3
# With fewer trials, a score jumps from one session to the next by more than its interval.
_FEWEST_TRIALS_TO_WORRY = 200


class Standing(NamedTuple):
    """A subject beside the others."""

    finding: Finding
    trials: int | None
    others: list[OtherSubject]


def learning_finding(curve: Sequence[CurvePoint]) -> Finding:
    """Says whether the model decodes the subject above chance."""
    if not curve:
        return Finding(topic="learning", grade="missing", text="No model has a cross-validated score yet.")
    last = curve[-1]
    text = (
        f"{SCORE_NAME} is {wording.with_interval(last.two_way)} after {wording.counted(last.sessions, 'session')} "
        f"({wording.counted(last.trials, 'trial')})."
    )
    if last.two_way.low > _CHANCE:
        return Finding(topic="learning", grade="good", text=text)
    return Finding(topic="learning", grade="missing", text=f"{text} That is not clearly above chance, which is 50%.")


def _others_at(curves: Mapping[str, list[CurvePoint]], trials: int) -> list[OtherSubject]:
    others = []
    for name, curve in curves.items():
        if score := score_at(curve, trials):
            others.append(OtherSubject(subject=name, two_way=score.value, curve=curve))
    return others


def _place(own: Estimate, others: Sequence[OtherSubject], trials: int) -> tuple[Grade, str]:
    """Places a score beside the typical one of the others."""
    typical = median(other.two_way for other in others)
    if trials >= _FEWEST_TRIALS_TO_WORRY and own.high - _CHANCE < _FAR_BEHIND * (typical - _CHANCE):
        return "warning", "far behind"
    if own.high < typical:
        return "remark", "behind"
    if own.low <= _CHANCE:
        return "missing", "too uncertain to set beside"
    if own.low > typical:
        return "good", "ahead of"
    return "good", "level with"


def standing(curve: Sequence[CurvePoint], other_curves: Mapping[str, list[CurvePoint]]) -> Standing:
    """Compares a subject with the others, at the largest amount of data that they and another have both had."""
    ends = {points[-1].trials for points in (curve, *other_curves.values()) if points}
    for trials in sorted(ends, reverse=True):
        own = score_at(curve, trials)
        others = _others_at(other_curves, trials)
        if own is None or not others:
            continue
        grade, place = _place(own, others, trials)
        whom = "the one other subject" if len(others) == 1 else f"the median of {len(others)} other subjects"
        text = f"With about {wording.counted(trials, 'trial')} each, {wording.percent(own.value)} is {place} {whom}."
        return Standing(Finding(topic="others", grade=grade, text=text), trials, others)
    text = "No other subject with a signal has been scored with the same amount of data."
    return Standing(Finding(topic="others", grade="missing", text=text), trials=None, others=[])
