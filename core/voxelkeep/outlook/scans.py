"""What a subject's sessions show without a model: their signal, attention and motion."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from voxelkeep import wording
from voxelkeep.outlook.results import Finding, Grade
from voxelkeep.sessions.signal import SignalStatus
from voxelkeep.sessions.status import SessionStatus

# The next sessions are likeliest to go as the last ones did.
_RECENT_SESSIONS = 3
_LEAST_ANSWERED = 0.8
_LEAST_HITS_OVER_FALSE_ALARMS = 0.05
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


def _lapses(recent: Sequence[SessionStatus], earlier: Sequence[SessionStatus]) -> list[str]:
    """Lists the signs that a subject has stopped attending. Every one of the sessions has responses."""
    behaviours = [session.quality.behaviour for session in recent]
    answered = _mean(behaviour.response_rate for behaviour in behaviours)
    hits = _mean(behaviour.hit_rate for behaviour in behaviours)
    false_alarms = _mean(behaviour.false_alarm_rate for behaviour in behaviours)
    accuracy = _mean(behaviour.accuracy for behaviour in behaviours)
    first_accuracy = _mean(session.response_accuracy for session in earlier[:_RECENT_SESSIONS])

    lapses = []
    if answered is not None and answered < _LEAST_ANSWERED:
        lapses.append("Many trials went unanswered.")
    # In a memory task accuracy falls as repeats get more common and older, however well the subject attends.
    if hits is not None and false_alarms is not None:
        if hits - false_alarms < _LEAST_HITS_OVER_FALSE_ALARMS:
            lapses.append("That is hardly better than guessing.")
    elif accuracy is not None and accuracy < _LEAST_ACCURACY:
        lapses.append("That is hardly better than guessing between two answers.")
    elif accuracy is not None and first_accuracy is not None and first_accuracy - accuracy > _LARGEST_FALL_IN_ACCURACY:
        lapses.append(f"At first {first_accuracy:.0%} were right.")
    return lapses


def _responses_sentence(sessions: Sequence[SessionStatus]) -> str:
    behaviours = [session.quality.behaviour for session in sessions]
    answered = _mean(behaviour.response_rate for behaviour in behaviours)
    accuracy = _mean(behaviour.accuracy for behaviour in behaviours)
    hits = _mean(behaviour.hit_rate for behaviour in behaviours)
    false_alarms = _mean(behaviour.false_alarm_rate for behaviour in behaviours)

    where = wording.sessions([session.number for session in sessions])
    text = f"In {where}, {answered:.0%} of the trials were answered, and {accuracy:.0%} rightly."
    if hits is not None and false_alarms is not None:
        text += f" They called {hits:.0%} of the repeats old, and {false_alarms:.0%} of the new images."
    return text


def _not_recorded(what: str, sessions: Sequence[SessionStatus]) -> str:
    if not sessions:
        return "No session is in use."
    return f"No {what} came with {wording.sessions([session.number for session in sessions])}."


def attention_finding(sessions: Sequence[SessionStatus]) -> Finding:
    """Judges the responses of the latest of the sessions in use."""
    recent = sessions[-_RECENT_SESSIONS:]
    with_responses = [session for session in recent if session.response_accuracy is not None]
    if not with_responses:
        return Finding(topic="attention", grade="missing", text=_not_recorded("responses", recent))
    earlier = [session for session in sessions[:-_RECENT_SESSIONS] if session.response_accuracy is not None]
    lapses = _lapses(with_responses, earlier)
    text = " ".join([_responses_sentence(with_responses), *lapses])
    return Finding(topic="attention", grade="warning" if lapses else "good", text=text)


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
