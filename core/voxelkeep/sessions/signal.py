"""Whether a session, and a subject, were shown to hold a response to the pictures: in a word, and with the reason."""

from typing import NamedTuple

from voxelkeep import wording
from voxelkeep.records import ENOUGH_TRIALS, Evidence
from voxelkeep.sessions.doubts import check_flags, is_decoded_by_model
from voxelkeep.states import Signal
from voxelkeep.store.tables import SessionRow, SubjectRow

_NOT_CHECKED = "It has not been checked yet. The next update does that first."


class SignalStatus(NamedTuple):
    """A signal, with what it rests on or what would settle it."""

    signal: Signal
    reason: str


def _above_chance(strength: float) -> str:
    return f"{strength:.1f} standard deviations above chance"


def _why_unknown(evidence: Evidence) -> str:
    trials = wording.counted(evidence.trials, "trial")
    return {
        "only_test": "It has only test trials, which decide nothing. Its test score shows whether it is decoded.",
        "too_few": (
            f"No signal shows in the {trials} that can be judged, but it takes {ENOUGH_TRIALS} to rule one out. "
            "The next sessions may settle it."
        ),
        "faint": f"Its {trials} show a hint of a signal, and no more. The next sessions may settle it.",
        "regular_order": (
            "Its pictures come in blocks or in a fixed order, so a response cannot be told from slow changes in the "
            "noise. Sessions in another order would settle it."
        ),
        "together": (
            f"It is too small to judge alone, but {wording.sessions(evidence.judged_with)} show a signal together. "
            "More sessions may settle it."
        ),
    }[evidence.basis]


def session_signal(session: SessionRow) -> SignalStatus:
    """Weighs the session's own evidence and a model's score on it."""
    evidence = Evidence(**session.evidence) if session.evidence else None
    if evidence and evidence.signal == "present":
        what = "Its pictures are decoded" if evidence.basis == "pictures" else "Its repeats agree"
        trials = wording.counted(evidence.trials, "trial")
        return SignalStatus("present", f"{what}, {_above_chance(evidence.strength)}, over {trials}.")
    if check_flags(session):
        return SignalStatus("absent", "As it was handed over, it is not decoded.")
    if session.check and is_decoded_by_model(session):
        strength = _above_chance(session.check["strength"])
        return SignalStatus("present", f"A model that had not learned it decodes it, {strength}.")
    return SignalStatus("unknown", _why_unknown(evidence) if evidence else _NOT_CHECKED)


def subject_signal(subject: SubjectRow) -> SignalStatus:
    """Gives the signal of most of a subject's trials that have been judged. Excluded sessions do not count."""
    numbers: dict[Signal, list[int]] = {"present": [], "absent": [], "unknown": []}
    trials: dict[Signal, int] = {"present": 0, "absent": 0, "unknown": 0}
    sessions = [session for session in subject.sessions if session.state != "excluded"]
    for session in sessions:
        signal = session_signal(session).signal
        if signal == "unknown" and session.evidence and session.evidence["basis"] == "together":
            signal = "present"
        numbers[signal].append(session.number)
        trials[signal] += session.quality["used_trials"]

    findings = []
    if numbers["present"]:
        findings.append(f"found in {wording.sessions(numbers['present'])}")
    if numbers["absent"]:
        findings.append(f"missing from {wording.sessions(numbers['absent'])}")
    if findings:
        reason = f"A response to the pictures is {', and '.join(findings)}."
        return SignalStatus("present" if trials["present"] > trials["absent"] else "absent", reason)
    if not sessions:
        return SignalStatus("unknown", "Every session is excluded.")
    latest = sessions[-1]
    return SignalStatus("unknown", f"No session is settled. Session {latest.number}: {session_signal(latest).reason}")
