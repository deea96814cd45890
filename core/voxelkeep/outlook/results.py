"""A subject's outlook. Its JSON is what `voxelkeep outlook --json` prints."""

from typing import Literal

from pydantic import BaseModel

from voxelkeep.scores import Estimate
from voxelkeep.states import Signal

Verdict = Literal["worth_more", "on_track", "little_to_gain", "needs_attention", "no_signal", "too_early"]
VERDICT_NAMES: dict[Verdict, str] = {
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


class Finding(BaseModel, frozen=True):
    """One piece of evidence. Its text holds no other subject's name or score, so it can outlive their erasure."""

    topic: Topic
    grade: Grade
    text: str


class CurvePoint(BaseModel, frozen=True):
    """The cross-validated two-way score with some amount of data."""

    sessions: int
    trials: int  # that were learned, and so are not test trials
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


class Outlook(BaseModel, frozen=True):
    """Whether a subject is worth more sessions, and the evidence."""

    subject: str
    simulated: bool
    signal: Signal
    verdict: Verdict
    reason: str
    is_good: bool  # The verdict is favourable, and no doubt stands. Nothing else is shown in green.
    findings: list[Finding]
    model: str | None  # whose curve it is
    curve: list[CurvePoint]
    forecast: Forecast
    compared_at_trials: int | None
    others: list[OtherSubject]

    @property
    def verdict_name(self) -> str:
        return VERDICT_NAMES[self.verdict]

    @property
    def is_troubled(self) -> bool:
        return self.verdict in ("needs_attention", "no_signal")

    def others_sentence(self) -> str:
        """Words the other subjects' scores at the same amount of data. It is empty if nobody compares."""
        if not self.others:
            return ""
        scores = ", ".join(f"{other.subject} {other.two_way:.1%}" for other in self.others)
        return f"The others then had: {scores}."
