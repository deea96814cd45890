"""What a subject's sessions show without a model: their signal, attention and motion."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from voxelkeep import wording
from voxelkeep.outlook.results import Finding, Grade
from voxelkeep.sessions.signal import SignalStatus
from voxelkeep.sessions.status import SessionStatus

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
