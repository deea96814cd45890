"""`Study.outlook`: grades the evidence on a subject, topic by topic, and weighs it into a verdict.

It uses only what the database records. No file is read, and nothing is fitted to the betas.
"""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, median
from typing import NamedTuple

from voxelkeep.arguments import checks_arguments
from voxelkeep.display import wording
from voxelkeep.metrics.scores import Estimate
from voxelkeep.outlook.forecast import curve_version, forecast_of, learning_curve, no_forecast, score_at
from voxelkeep.outlook.results import (
    SCORE_NAME,
    CurvePoint,
    Finding,
    Forecast,
    Grade,
    OtherSubject,
    Outlook,
    Topic,
    Verdict,
)
from voxelkeep.qc.results import Signal
from voxelkeep.store import lookup
from voxelkeep.store.database import Db, Store, read_settings
from voxelkeep.store.settings import Settings
from voxelkeep.store.tables import SubjectRow
from voxelkeep.study.sessions import SessionStatus, SignalStatus, session_statuses, subject_signal
from voxelkeep.text import all_of, counted

# Signal, attention and motion, which need no model

# Attention and motion are judged on the latest sessions in use, since the next are likeliest to resemble them.
_RECENT_SESSIONS = 3
_MIN_RESPONSE_RATE = 0.8
_MIN_RECOGNITION = 0.05
_MIN_NEW_TRIALS = 30
_MIN_ACCURACY = 0.55
_MAX_ACCURACY_DROP = 0.15


def _signal_finding(signal: SignalStatus, sessions: Sequence[SessionStatus]) -> Finding:
    """Grades the subject's signal, and names the flagged sessions."""
    undecided = [session.number for session in sessions if session.needs_decision]
    accepted = [session.number for session in sessions if session.is_in_doubt and not session.needs_decision]
    sentences = [signal.reason]
    if undecided:
        sentences.append(f"A flag on {wording.sessions(undecided)} needs review.")
    if accepted:
        sentences.append(f"A flag on {wording.sessions(accepted)} was accepted.")

    grade: Grade = "good"
    if undecided or signal.signal == "absent":
        grade = "warning"
    elif signal.signal == "unknown":
        grade = "missing"
    elif accepted:
        grade = "remark"
    return Finding(topic="signal", grade=grade, text=" ".join(sentences))


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


class _Responses(NamedTuple):
    """The mean rates of some sessions. Hits and false alarms are known only where the tables mark the repeats."""

    response_rate: float
    accuracy: float
    hits: float | None
    false_alarms: float | None

    @property
    def recognition(self) -> float | None:
        """The corrected recognition rate: hits minus false alarms, which is zero for guessing."""
        if self.hits is None or self.false_alarms is None:
            return None
        return self.hits - self.false_alarms


def _responses(sessions: Sequence[SessionStatus]) -> _Responses | None:
    """Averages the sessions' responses. Returns None if none were recorded."""
    behaviours = [session.quality.behaviour for session in sessions]
    response_rate = _mean(behaviour.response_rate for behaviour in behaviours)
    accuracy = _mean(behaviour.accuracy for behaviour in behaviours)
    if response_rate is None or accuracy is None:
        return None
    hits = _mean(behaviour.hit_rate for behaviour in behaviours)
    false_alarms = _mean(behaviour.false_alarm_rate for behaviour in behaviours)
    new_trials = sum(
        session.trials * (1 - behaviour.repeat_share)
        for session, behaviour in zip(sessions, behaviours, strict=True)
        if behaviour.repeat_share is not None
    )
    if new_trials < _MIN_NEW_TRIALS:  # A false alarm rate from so few new images is noise.
        false_alarms = None
    return _Responses(response_rate, accuracy, hits, false_alarms)


def _grade_responses(now: _Responses, at_first: _Responses) -> tuple[Grade, str]:
    """Grades the latest responses, with a sentence on what is amiss.

    A memory task gets harder as its repeats get older, however well the subject attends, so a fall is only a remark.
    """
    if now.response_rate < _MIN_RESPONSE_RATE:
        return "warning", "Many trials went unanswered."
    if now.recognition is None:
        if now.accuracy < _MIN_ACCURACY:
            return "warning", "That is hardly better than guessing between two answers."
        if at_first.accuracy - now.accuracy > _MAX_ACCURACY_DROP:
            is_memory_task = now.hits is not None
            return "remark" if is_memory_task else "warning", f"Accuracy was {at_first.accuracy:.0%} at first."
        return "good", ""
    if now.recognition < _MIN_RECOGNITION:
        return "warning", "That is hardly better than guessing."
    if at_first.recognition is not None and now.recognition < at_first.recognition / 2:
        return "remark", "Recognition was over twice as good at first, but older repeats are harder."
    return "good", ""


def _not_recorded(what: str, sessions: Sequence[SessionStatus]) -> str:
    if not sessions:
        return "No session is in use."
    return f"No {what} were imported with {wording.sessions([session.number for session in sessions])}."


def attention_finding(sessions: Sequence[SessionStatus]) -> Finding:
    recent = sessions[-_RECENT_SESSIONS:]
    with_responses = [session for session in recent if session.response_accuracy is not None]
    now = _responses(with_responses)
    if now is None:
        return Finding(topic="attention", grade="missing", text=_not_recorded("responses", recent))
    at_first = _responses(sessions[:_RECENT_SESSIONS]) or now
    grade, comment = _grade_responses(now, at_first)

    where = wording.sessions([session.number for session in with_responses])
    text = f"In {where}, the response rate was {now.response_rate:.0%} and accuracy {now.accuracy:.0%}."
    if now.recognition is not None:
        text += f" Hit rate {now.hits:.0%}, false alarms {now.false_alarms:.0%}."
    return Finding(topic="attention", grade=grade, text=f"{text} {comment}".strip())


def motion_finding(sessions: Sequence[SessionStatus]) -> Finding:
    recent = sessions[-_RECENT_SESSIONS:]
    measured = [session for session in recent if session.imported.motion]
    if not measured:
        return Finding(topic="motion", grade="missing", text=_not_recorded("confounds", recent))
    run_means = [mean for session in measured for mean, _largest in session.imported.motion.values()]
    text = (
        f"In {wording.sessions([session.number for session in measured])}, framewise displacement averaged "
        f"{fmean(run_means):.2f} mm, and {max(run_means):.2f} mm in the worst run."
    )
    restless = [session.number for session in measured if any(flag.code == "motion" for flag in session.flags)]
    if not restless:
        return Finding(topic="motion", grade="good", text=text)
    is_a_habit = 2 * len(restless) >= len(measured)
    text += f" Head motion was high in {wording.sessions(restless)}."
    return Finding(topic="motion", grade="warning" if is_a_habit else "remark", text=text)


# The learning curve, by itself and beside the other subjects' curves

_CHANCE = 0.5
# Someone is always last. Only a subject with less than this fraction of the others' lead over chance gets a warning.
_FAR_BEHIND = 2 / 3
# With fewer trials, a score jumps from one session to the next by more than its interval.
_MIN_TRIALS_TO_WARN = 200


class _Comparison(NamedTuple):
    """How a subject compares with the others, when each had been trained on about `trials` trials."""

    finding: Finding
    trials: int | None
    others: list[OtherSubject]


def _learning_finding(curve: Sequence[CurvePoint]) -> Finding:
    if not curve:
        return Finding(topic="learning", grade="missing", text="No model has a cross-validated score yet.")
    last = curve[-1]
    text = (
        f"{SCORE_NAME} is {wording.with_interval(last.two_way)} after {counted(last.sessions, 'session')} "
        f"({counted(last.trials, 'trial')})."
    )
    if last.two_way.low > _CHANCE:
        return Finding(topic="learning", grade="good", text=text)
    return Finding(topic="learning", grade="missing", text=f"{text} That is not clearly above chance, which is 50%.")


def _compare(own: Estimate, others: Sequence[OtherSubject], trials: int) -> tuple[Grade, str]:
    others_median = median(other.two_way for other in others)
    if trials >= _MIN_TRIALS_TO_WARN and own.high - _CHANCE < _FAR_BEHIND * (others_median - _CHANCE):
        return "warning", "far behind"
    if own.high < others_median:
        return "remark", "behind"
    if own.low <= _CHANCE:
        return "missing", "too uncertain to compare with"
    if own.low > others_median:
        return "good", "ahead of"
    return "good", "level with"


def compare_with_others(curve: Sequence[CurvePoint], other_curves: Mapping[str, list[CurvePoint]]) -> _Comparison:
    """Compares a subject with the others, at the largest amount of data that they and another have both had."""
    ends = {points[-1].trials for points in (curve, *other_curves.values()) if points}
    for trials in sorted(ends, reverse=True):
        own = score_at(curve, trials)
        others = [
            OtherSubject(subject=name, two_way=score.value, curve=points)
            for name, points in other_curves.items()
            if (score := score_at(points, trials))
        ]
        if own is None or not others:
            continue
        grade, relation = _compare(own, others, trials)
        whom = "the one other subject" if len(others) == 1 else f"the median of {len(others)} other subjects"
        text = (
            f"At about {counted(trials, 'trial')} each, this subject ({wording.percent(own.value)} pairwise) is "
            f"{relation} {whom}."
        )
        return _Comparison(Finding(topic="others", grade=grade, text=text), trials, others)
    text = "No other subject with a signal has been scored with the same amount of data."
    return _Comparison(Finding(topic="others", grade="missing", text=text), trials=None, others=[])


# The verdict

FAVOURABLE: tuple[Verdict, ...] = ("worth_more", "on_track")

# More sessions are worth it if either score is forecast to gain this much, up to the furthest point.
_WORTHWHILE_TOP1_GAIN = 0.02
_WORTHWHILE_TWO_WAY_GAIN = 0.01
_LARGE_TOP1_GAIN = 0.04

_WARNINGS: dict[Topic, str] = {
    "signal": "a session needs review",
    "attention": "the responses suggest that the subject is not attending",
    "motion": "the head moves too much",
    "others": "the subject is far behind the others",
}
_UNKNOWNS: dict[Topic, str] = {
    "attention": "attention",
    "motion": "head motion",
    "others": "how the subject compares with others",
}


def judge_by_forecast(now: CurvePoint, forecast: Forecast) -> tuple[Verdict, str]:
    """Judges a subject who has no warning, by the gain that is forecast."""
    if not forecast.points:
        return "on_track", "The images are decoded, but it is too early to say what more sessions would bring."
    furthest = forecast.points[-1]
    more = counted(furthest.sessions - now.sessions, "more session")
    top1_gain = furthest.top1.value - now.top1.value
    two_way_gain = furthest.two_way.value - now.two_way.value
    gains = f"{100 * top1_gain:.1f} points of top-1 accuracy and {100 * two_way_gain:.1f} of pairwise accuracy"
    if top1_gain >= _WORTHWHILE_TOP1_GAIN or two_way_gain >= _WORTHWHILE_TWO_WAY_GAIN:
        return "worth_more", f"Accuracy is still rising: {more} would likely add {gains}."
    best_gain = furthest.top1.high - now.top1.value
    at_best = f"At best, top-1 would gain {100 * best_gain:.0f} points."
    if best_gain >= _LARGE_TOP1_GAIN:  # Early in a study, a flat stretch of the curve is often noise.
        return "on_track", f"It is not clear yet what {more} would bring. The forecast is {gains}. {at_best}"
    return "little_to_gain", f"Accuracy has levelled off: {more} would likely add only {gains}. {at_best}"


def decide_verdict(
    signal: Signal, findings: Sequence[Finding], curve: Sequence[CurvePoint], forecast: Forecast
) -> tuple[Verdict, str]:
    """Returns the verdict and its reason. A favourable one needs a signal, a model above chance, and no warning."""
    grades = {finding.topic: finding.grade for finding in findings}
    if signal == "absent":
        return "no_signal", "Most trials show no response to the images. Find out why before booking more scans."
    if warnings := [text for topic, text in _WARNINGS.items() if grades[topic] == "warning"]:
        return "needs_attention", f"Look into this before booking more scans: {all_of(warnings)}."
    if signal == "unknown":
        return "too_early", "A response to the images has been neither shown nor ruled out."
    if grades["learning"] != "good":
        return "too_early", "There is a signal, but no model has been cross-validated above chance yet."

    verdict, reason = judge_by_forecast(curve[-1], forecast)
    if grades["signal"] == "remark":
        reason += " A flag was accepted, and still stands."
    if unknowns := [text for topic, text in _UNKNOWNS.items() if grades[topic] == "missing"]:
        reason += f" Nothing is known about {all_of(unknowns)}."
    return verdict, reason


def _curves_with_a_signal(db: Db) -> dict[str, list[CurvePoint]]:
    """Returns the learning curves by subject. Subjects without a signal are left out, as anyone would beat them."""
    curves = {}
    for subject in lookup.subjects(db):
        if subject_signal(subject).signal == "present":
            curves[subject.name] = learning_curve(curve_version(subject))
    return curves


def _outlook(subject: SubjectRow, curves: Mapping[str, list[CurvePoint]], settings: Settings) -> Outlook:
    signal = subject_signal(subject)
    in_use = [session for session in session_statuses(subject) if session.state != "excluded"]
    version = curve_version(subject)
    curve = learning_curve(version)
    comparison = compare_with_others(curve, {name: points for name, points in curves.items() if name != subject.name})
    findings = [
        _signal_finding(signal, in_use),
        attention_finding(in_use),
        motion_finding(in_use),
        _learning_finding(curve),
        comparison.finding,
    ]
    forecast = no_forecast("No signal has been shown.")
    if signal.signal == "present":
        forecast = forecast_of(curve, settings.planned_sessions)
    verdict, reason = decide_verdict(signal.signal, findings, curve, forecast)
    return Outlook(
        subject=subject.name,
        simulated=settings.simulated,
        signal=signal.signal,
        verdict=verdict,
        reason=reason,
        is_good=verdict in FAVOURABLE and not any(session.is_in_doubt for session in in_use),
        findings=findings,
        model=version.model.name if version else None,
        curve=curve,
        forecast=forecast,
        compared_at_trials=comparison.trials,
        others=comparison.others,
    )


def subject_outlook(db: Db, subject: SubjectRow) -> Outlook:
    return _outlook(subject, _curves_with_a_signal(db), read_settings(db))


def study_outlooks(db: Db) -> list[Outlook]:
    curves = _curves_with_a_signal(db)
    settings = read_settings(db)
    return [_outlook(subject, curves, settings) for subject in lookup.subjects(db)]


@checks_arguments
class Outlooks:
    """Says of a study's subjects whether more sessions are worth it."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def of(self, subject: str) -> Outlook:
        """Returns the outlook of `subject`: a verdict, its evidence, and a forecast unless it is too early for one."""
        with self._store.read() as db:
            return subject_outlook(db, lookup.get_subject(db, subject))

    def of_all(self) -> list[Outlook]:
        """Returns every subject's outlook, in the order of their names."""
        with self._store.read() as db:
            return study_outlooks(db)
