"""Short answers to a lab's questions, and what each subject needs next. The window and the reports give the same."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Literal, NamedTuple, TypeGuard

from voxelkeep.display import wording
from voxelkeep.display.charts import Chart, Point, Series, score_point
from voxelkeep.learning.recipes import Direction
from voxelkeep.metrics.scores import Estimate, Metric, Score
from voxelkeep.study.curves import ModelCurves
from voxelkeep.study.models import ModelStatus, VersionStatus
from voxelkeep.study.sessions import SessionStatus
from voxelkeep.study.sources import Proposal
from voxelkeep.study.status import SubjectStatus
from voxelkeep.text import counted

Tone = Literal["good", "warning", "waiting", "neutral", "unknown"]

_RESTARTS = ("new_decoder", "stopped_borrowing")
_LONGEST_LIST = 20  # characters
_BETTER = "Did the model get better?"
_ACCURACY = "How often does the model find the image?"


class Answer(NamedTuple):
    """A question, its answer in a few words, and the evidence. Only what was shown to be good has the tone "good"."""

    question: str
    headline: str
    detail: str
    tone: Tone


class AccuracyTrend(NamedTuple):
    """A model's test score after each update, up to one version. All its points have the same pool."""

    model: str
    metric: Metric
    pool: int
    points: list[Point]  # x is the number of sessions that the version was trained on

    @property
    def change(self) -> Estimate | None:
        """The last score minus the first. Its interval treats the two as independent, which makes it cautious."""
        if len(self.points) < 2:
            return None
        first, last = self.points[0], self.points[-1]
        assert first.interval and last.interval
        value = last.y - first.y
        below = math.hypot(last.y - last.interval[0], first.interval[1] - first.y)
        above = math.hypot(last.interval[1] - last.y, first.y - first.interval[0])
        return Estimate(value=value, low=value - below, high=value + above)

    @property
    def scale_in_words(self) -> str:
        """What its scores have to be read against."""
        trials = counted(self.points[-1].trials or 0, "test trial")
        return f"among {self.pool} images, {trials}" if self.metric == "top1" else f"chance 50%, {trials}"

    @property
    def in_words(self) -> str:
        """Where the score started and where it is now."""
        name = wording.METRIC_NAMES[self.metric]
        first, last = (wording.percent(point.y) for point in (self.points[0], self.points[-1]))
        if first == last:
            return f"{name} is {last}" if len(self.points) == 1 else f"{name} stayed at {last}"
        return f"{name} {'rose' if self.points[-1].y > self.points[0].y else 'fell'} from {first} to {last}"


def accuracy_trend(model: ModelStatus, last: VersionStatus, metric: Metric | None = None) -> AccuracyTrend | None:
    """Follows a score up to the version `last`. By default that is top-1, or pairwise if the pool has changed."""
    scored: list[tuple[VersionStatus, Score]] = []
    version: VersionStatus | None = last
    while version:
        if score := version.stored_record["test"]["brain_to_image"]:
            scored.insert(0, (version, Score(**score)))
        is_start = version.parent is None or version.parent >= version.version or version.verdict in _RESTARTS
        version = None if is_start else model.versions[(version.parent or 0) - 1]
    if not scored:
        return None
    pool = scored[-1][1].pool
    if metric is None:
        metric = "top1" if all(score.pool == pool for _, score in scored) else "two_way"
    points = [score_point(len(each.sessions), score, metric, each.sessions[-1]) for each, score in scored]
    return AccuracyTrend(model.name, metric, pool, points)


def headline_trend(subject: SubjectStatus, metric: Metric | None = None) -> AccuracyTrend | None:
    """Follows the subject's headline model up to its active version."""
    best = subject.best
    return accuracy_trend(best, best.active, metric) if best and best.active else None


def trends_chart(subjects: list[SubjectStatus]) -> Chart:
    """Charts each subject's headline model. Top-1 is shown only if every point has the same pool."""
    scales = {(trend.metric, trend.pool) for subject in subjects if (trend := headline_trend(subject))}
    metric, pool = scales.pop() if len(scales) == 1 else ("two_way", 2)
    series = []
    for subject in subjects:
        if trend := headline_trend(subject, metric):
            series.append(Series(subject.id, [replace(point, session=None) for point in trend.points]))
    return Chart(
        title="Accuracy of each subject's best model",
        caption="Brain to image, on single test trials. Point at a value for its 95% CI.",
        x_label="Sessions trained on",
        y_label=wording.metric_label(metric, pool),
        series=series,
        chance=1 / pool if metric == "top1" else 0.5,
        has_bands=len(series) == 1,
        when_empty="The curves begin once a model has been trained on a session.",
    )


def trend_answer(model: ModelStatus, version: VersionStatus) -> Answer:
    """Says how a model's test score has developed up to a version, and what that version's own update did."""
    trend = accuracy_trend(model, version)
    update = wording.verdict_sentence(version.record)
    if version.verdict == "worse":
        return Answer(_BETTER, "No, this update made it worse", update, "warning")
    if trend is None or trend.change is None:
        return Answer(_BETTER, "Too early to tell", f"{update} A trend needs two scored versions.", "unknown")
    direction = trend.change.trend
    span = f"From {trend.points[0].x:g} to {trend.points[-1].x:g} sessions"
    judgement = {"better": "a clear gain", "worse": "a clear loss", "same": "still within noise"}[direction]
    tones: dict[str, Tone] = {"better": "good", "worse": "warning", "same": "neutral"}
    detail = f"{span}, the {model.name} model changed by {wording.change_with_ci(trend.change)}, which is {judgement}."
    return Answer(_BETTER, trend.in_words, detail, tones[direction])


def accuracy_answer(model: str, version: VersionStatus) -> Answer:
    """Gives a version's top-1 accuracy, with its interval, chance and trials."""
    score = version.record.test["brain_to_image"]
    sessions = wording.sessions(version.sessions)
    if score is None:
        return Answer(_ACCURACY, "No score", f"No test trial of {sessions} could be scored.", "unknown")
    detail = (
        f"95% CI {wording.interval(score.top1)}, chance {wording.percent(score.chance('top1'))}, "
        f"{counted(score.trials, 'test trial')} of {sessions}, by {model} v{version.version}. "
        f"Pairwise accuracy is {wording.percent(score.two_way.value)}."
    )
    return Answer(_ACCURACY, f"Top-1: {wording.percent(score.top1.value)} among {score.pool} images", detail, "neutral")


def forgetting_answer(model: ModelCurves, direction: Direction = "brain_to_image") -> Answer:
    """Says whether a model forgot, claiming no more than the interval shows."""
    question = f"Did the {'network' if model.is_network else 'model'} ({model.name}) forget earlier sessions?"
    forgetting = model.forgetting[direction]
    detail = wording.forgetting_detail(forgetting)
    if forgetting is None:
        return Answer(question, "Too early to tell", detail, "unknown")
    trend = forgetting.backward_transfer.trend
    if trend == "worse":
        return Answer(question, "Yes, it forgot", detail, "warning")
    if trend == "better":
        return Answer(question, "No, it got better on them", detail, "good")
    return Answer(question, "No sign of forgetting", detail, "neutral")


def session_tone(session: SessionStatus) -> Tone:
    if session.is_good:
        return "good"
    return "warning" if session.is_in_doubt else "unknown"


def quality_answer(session: SessionStatus) -> Answer:
    """Gives the verdict on a session, with its signal."""
    detail = f"{session.used_trials:,} of {session.trials:,} trials are used. {session.signal_reason}"
    headline = "Excluded" if session.state == "excluded" else session.verdict
    if session.state == "excluded":
        detail = f"{session.verdict}. It is not used for training or scoring."
    return Answer(f"Was session {session.title} good?", headline, detail, session_tone(session))


def _why_untrained(session: SessionStatus, is_updating: bool) -> str:
    if session.state == "held":
        return "No model is trained on this session until you have reviewed it."
    if session.state == "excluded":
        return "This session is excluded from training."
    return "The update is running." if is_updating else "The next update trains the models on this session."


def session_answers(subject: SubjectStatus, session: SessionStatus, is_updating: bool = False) -> list[Answer]:
    """Answers the operator's three questions, for the model as it was just after it was trained on the session."""
    headline = subject.headlines.get(session.number)
    if headline is None:
        return [
            quality_answer(session),
            Answer(_BETTER, "Not trained on this session", _why_untrained(session, is_updating), "waiting"),
            Answer(_ACCURACY, "No score yet", "A session is scored once a model has been trained on it.", "waiting"),
        ]
    model = next(model for model in subject.models if model.name == headline.model)
    version = subject.version(headline)
    accuracy = accuracy_answer(model.name, version)
    if session.is_confounded:
        reason = "This session is not scored, because its images are confounded with time."
        accuracy = Answer(_ACCURACY, "No unbiased score is possible", reason, "unknown")
    return [quality_answer(session), trend_answer(model, version), accuracy]


class Need(NamedTuple):
    """Something that a subject needs from the operator, and the words for the button that does it."""

    kind: Literal["review", "update", "import"]
    text: str
    action: str
    session: int | None = None  # to review


def _is_next(proposal: Proposal | None, subject: SubjectStatus) -> TypeGuard[Proposal]:
    """Says whether files were found for the subject's next session, and not for one that was imported since."""
    return proposal is not None and proposal.number == subject.sessions[-1].number + 1


def needs_of(subject: SubjectStatus, proposal: Proposal | None = None) -> list[Need]:
    """Lists what the operator has to do for a subject, the most urgent first. `proposal` is their next session."""
    needs = []
    for session in subject.sessions:
        if session.needs_decision:
            reason = next(flag.message for flag in session.flags if flag.needs_review)
            text = f"Session {session.number} needs review. {reason}"
            needs.append(Need("review", text, f"Review session {session.number}", session.number))
    if subject.pending:
        sessions = wording.sessions(subject.pending)
        action = f"Train on {sessions if len(sessions) <= _LONGEST_LIST else counted(len(subject.pending), 'session')}"
        needs.append(Need("update", f"The models have not been trained on {sessions} yet.", action))
    elif subject.borrows_withdrawn_data:
        needs.append(Need("update", "A model borrowed data that have been withdrawn.", "Retrain without those data"))
    elif subject.awaits_new_decoder:
        needs.append(Need("update", "The models are from an earlier release.", "Retrain the models"))
    elif unchecked := [number for number in subject.unchecked if number not in subject.undecided]:
        needs.append(Need("update", f"The checks have not run on {wording.sessions(unchecked)}.", "Run the checks"))
    if _is_next(proposal, subject):
        text = f"The files of session {proposal.number} have been found."
        needs.append(Need("import", text, f"Import session {proposal.number}…"))
    return needs


def subject_state(subject: SubjectStatus, proposal: Proposal | None) -> tuple[str, Tone]:
    """Sums up a subject in two or three words. `proposal` is their next session."""
    if subject.undecided:
        return "Needs review", "warning"
    if needs_of(subject):
        return "Needs an update", "waiting"
    if subject.signal == "absent":
        return "No signal", "warning"
    if any(session.is_in_doubt for session in subject.sessions):
        return "Flag accepted", "warning"
    if any(session.state == "waiting" for session in subject.sessions):
        return "Sessions left out", "waiting"
    if _is_next(proposal, subject):
        return "New scan found", "waiting"
    return "Up to date", "good" if subject.is_good else "unknown"
