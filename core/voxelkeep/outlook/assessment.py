"""What `Study.outlook` does. NumPy is imported only once it is asked, so that opening a study is quick."""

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
from voxelkeep.store.tables import SubjectRow
from voxelkeep.study.sessions import SessionStatus, SignalStatus, session_statuses, subject_signal
from voxelkeep.text import counted

# -- What a subject's sessions show without a model: their signal, attention and motion.


# The next sessions are likeliest to go as the last ones did.
_RECENT_SESSIONS = 3
_LEAST_ANSWERED = 0.8
_LEAST_RECOGNITION = 0.05
_FEWEST_NEW_TRIALS = 30
_LEAST_ACCURACY = 0.55
_LARGEST_FALL_IN_ACCURACY = 0.15


def signal_finding(signal: SignalStatus, sessions: Sequence[SessionStatus]) -> Finding:
    """Gives the subject's signal, and names the sessions that are in doubt."""
    undecided = [session.number for session in sessions if session.needs_decision]
    accepted = [session.number for session in sessions if session.is_in_doubt and not session.needs_decision]
    sentences = [signal.reason]
    if undecided:
        sentences.append(f"A doubt about {wording.sessions(undecided)} waits for a decision.")
    if accepted:
        sentences.append(f"A doubt about {wording.sessions(accepted)} was accepted.")

    grade: Grade = "good"
    if undecided or signal.signal == "absent":
        grade = "warning"
    elif signal.signal == "unknown":
        grade = "missing"
    elif accepted:
        grade = "remark"
    return Finding(topic="signal", grade=grade, text=" ".join(sentences))


def _mean(values: Iterable[float | None]) -> float | None:
    """Averages the values that are known. Returns None if there are none."""
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


class _Responses(NamedTuple):
    """The mean rates of some sessions. Hits and false alarms are known only where the tables mark the repeats."""

    answered: float
    accuracy: float
    hits: float | None
    false_alarms: float | None

    @property
    def recognition(self) -> float | None:
        """Hits less false alarms, which is zero for a guess."""
        if self.hits is None or self.false_alarms is None:
            return None
        return self.hits - self.false_alarms


def _new_trials(sessions: Sequence[SessionStatus]) -> float:
    """Counts the trials that the tables mark as showing a new image."""
    count = 0.0
    for session in sessions:
        repeat_share = session.quality.behaviour.repeat_share
        if repeat_share is not None:
            count += session.trials * (1 - repeat_share)
    return count


def _responses(sessions: Sequence[SessionStatus]) -> _Responses | None:
    """Averages the sessions' responses. Returns None if none were recorded."""
    behaviours = [session.quality.behaviour for session in sessions]
    answered = _mean(behaviour.response_rate for behaviour in behaviours)
    accuracy = _mean(behaviour.accuracy for behaviour in behaviours)
    if answered is None or accuracy is None:
        return None
    hits = _mean(behaviour.hit_rate for behaviour in behaviours)
    false_alarms = _mean(behaviour.false_alarm_rate for behaviour in behaviours)
    if _new_trials(sessions) < _FEWEST_NEW_TRIALS:  # A share of so few is noise.
        false_alarms = None
    return _Responses(answered, accuracy, hits, false_alarms)


def _judge_responses(now: _Responses, at_first: _Responses) -> tuple[Grade, str]:
    """Grades the latest responses, with a sentence on what is amiss.

    A memory task gets harder as its repeats get older, however well the subject attends, so a fall is only a remark.
    """
    if now.answered < _LEAST_ANSWERED:
        return "warning", "Many trials went unanswered."
    if now.recognition is None:
        if now.accuracy < _LEAST_ACCURACY:
            return "warning", "That is hardly better than guessing between two answers."
        if at_first.accuracy - now.accuracy > _LARGEST_FALL_IN_ACCURACY:
            is_memory_task = now.hits is not None
            return "remark" if is_memory_task else "warning", f"At first {at_first.accuracy:.0%} were right."
        return "good", ""
    if now.recognition < _LEAST_RECOGNITION:
        return "warning", "That is hardly better than guessing."
    if at_first.recognition is not None and now.recognition < at_first.recognition / 2:
        return "remark", "They told the two apart over twice as well at first, but older repeats are harder."
    return "good", ""


def _not_recorded(what: str, sessions: Sequence[SessionStatus]) -> str:
    if not sessions:
        return "No session is in use."
    return f"No {what} came with {wording.sessions([session.number for session in sessions])}."


def attention_finding(sessions: Sequence[SessionStatus]) -> Finding:
    """Judges the responses of the latest of the sessions in use."""
    recent = sessions[-_RECENT_SESSIONS:]
    with_responses = [session for session in recent if session.response_accuracy is not None]
    now = _responses(with_responses)
    if now is None:
        return Finding(topic="attention", grade="missing", text=_not_recorded("responses", recent))
    at_first = _responses(sessions[:_RECENT_SESSIONS]) or now
    grade, comment = _judge_responses(now, at_first)

    where = wording.sessions([session.number for session in with_responses])
    text = f"In {where}, {now.answered:.0%} of the trials were answered, and {now.accuracy:.0%} rightly."
    if now.recognition is not None:
        text += f" They called {now.hits:.0%} of the repeats old, and {now.false_alarms:.0%} of the new images."
    return Finding(topic="attention", grade=grade, text=f"{text} {comment}".strip())


def motion_finding(sessions: Sequence[SessionStatus]) -> Finding:
    """Judges the head motion of the latest of the sessions in use."""
    recent = sessions[-_RECENT_SESSIONS:]
    measured = [session for session in recent if session.imported.motion]
    if not measured:
        return Finding(topic="motion", grade="missing", text=_not_recorded("record of head motion (confounds)", recent))
    run_means = [mean for session in measured for mean, _largest in session.imported.motion.values()]
    text = (
        f"In {wording.sessions([session.number for session in measured])}, the head moved {fmean(run_means):.2f} mm "
        f"from one volume to the next, and {max(run_means):.2f} mm in the worst run."
    )
    restless = [session.number for session in measured if any(flag.code == "motion" for flag in session.flags)]
    if not restless:
        return Finding(topic="motion", grade="good", text=text)
    is_a_habit = 2 * len(restless) >= len(measured)
    text += f" It moved too much in {wording.sessions(restless)}."
    return Finding(topic="motion", grade="warning" if is_a_habit else "remark", text=text)


# -- What a subject's learning curve shows, by itself and beside the other subjects' at the same amount of data.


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
        f"{SCORE_NAME} is {wording.with_interval(last.two_way)} after {counted(last.sessions, 'session')} "
        f"({counted(last.trials, 'trial')})."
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
        text = f"With about {counted(trials, 'trial')} each, {wording.percent(own.value)} is {place} {whom}."
        return Standing(Finding(topic="others", grade=grade, text=text), trials, others)
    text = "No other subject with a signal has been scored with the same amount of data."
    return Standing(Finding(topic="others", grade="missing", text=text), trials=None, others=[])


# -- Weighs the evidence on a subject. A favourable verdict needs a signal, a model above chance, and no warning.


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
    more = counted(furthest.sessions - now.sessions, "more session")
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


# -- Gathers outlooks from what the database records. No file is read, and nothing is fitted to the betas.


def _curves_with_a_signal(db: Db) -> dict[str, list[CurvePoint]]:
    """Gives the learning curves by subject. Those without a signal are left out: anyone would beat them."""
    curves = {}
    for subject in lookup.subjects(db):
        if subject_signal(subject).signal == "present":
            curves[subject.name] = learning_curve(curve_version(subject))
    return curves


def _outlook(subject: SubjectRow, curves: Mapping[str, list[CurvePoint]], simulated: bool) -> Outlook:
    signal = subject_signal(subject)
    in_use = [session for session in session_statuses(subject) if session.state != "excluded"]
    version = curve_version(subject)
    curve = learning_curve(version)
    beside_others = standing(curve, {name: points for name, points in curves.items() if name != subject.name})
    findings = [
        signal_finding(signal, in_use),
        attention_finding(in_use),
        motion_finding(in_use),
        learning_finding(curve),
        beside_others.finding,
    ]
    forecast = forecast_of(curve) if signal.signal == "present" else no_forecast("No signal has been shown.")
    verdict, reason = judge(signal.signal, findings, curve, forecast)
    return Outlook(
        subject=subject.name,
        simulated=simulated,
        signal=signal.signal,
        verdict=verdict,
        reason=reason,
        is_good=verdict in FAVOURABLE and not any(session.is_in_doubt for session in in_use),
        findings=findings,
        model=version.model.name if version else None,
        curve=curve,
        forecast=forecast,
        compared_at_trials=beside_others.trials,
        others=beside_others.others,
    )


def subject_outlook(db: Db, subject: SubjectRow) -> Outlook:
    """Gathers one subject's outlook."""
    return _outlook(subject, _curves_with_a_signal(db), read_settings(db).simulated)


def study_outlooks(db: Db) -> list[Outlook]:
    """Gathers every subject's outlook, in the order of their names."""
    subjects = lookup.subjects(db)
    curves = _curves_with_a_signal(db)
    simulated = read_settings(db).simulated
    return [_outlook(subject, curves, simulated) for subject in subjects]


# -- What `Study.outlook` does. NumPy is imported only once it is asked, so that opening a study is quick.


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
