"""Sessions as the operator sees them: their signals, flags and verdicts, and charts of the participant's behaviour."""

from collections.abc import Callable, Sequence
from datetime import date
from typing import NamedTuple

from pydantic import BaseModel, Field
from sqlalchemy.orm import object_session

from voxelkeep.display import wording
from voxelkeep.display.charts import Chart, Point, Series
from voxelkeep.display.wording import NONE, decimal, percent
from voxelkeep.io.provenance import GlmRecord, Imported
from voxelkeep.qc.results import ENOUGH_TRIALS, Quality, RunQuality, Signal
from voxelkeep.results import Record, Result
from voxelkeep.store.journal import decision_rows, described
from voxelkeep.store.records import Decision, Flag, ModelCheck, SessionState, SignalRecord
from voxelkeep.store.tables import SessionRow, SubjectRow
from voxelkeep.study.flags import all_flags, decoding_flags, is_decoded_by_model
from voxelkeep.text import counted, earlier_or_later, with_label

_NOT_CHECKED = "The signal has not been tested yet. The next update does that first."
_CLEAR_RISE = 0.1  # in the share of trials that are repeats


class SignalStatus(NamedTuple):
    """A signal, with what it rests on or what would settle it."""

    signal: Signal
    reason: str


def _why_unknown(evidence: SignalRecord) -> str:
    trials = counted(evidence.trials, "trial")
    return {
        "only_test": (
            "The session has only test trials, which the signal test may not use. Its test score shows whether it is "
            "decoded."
        ),
        "too_few": (
            f"No signal was found in the {trials} that could be tested, but it takes {ENOUGH_TRIALS} to rule one out. "
            "Later sessions may decide it."
        ),
        "faint": f"The {trials} show only a hint of a signal. Later sessions may decide it.",
        "regular_order": (
            "The images come in blocks or in a fixed order, so a response cannot be told from slow drift. Sessions "
            "in a random order would decide it."
        ),
        "confounded": "The images are confounded with time, so noise cannot be told from a response.",
        "together": (
            f"The session is too small to test alone, but {wording.sessions(evidence.judged_with)} show a signal "
            "together. More sessions may decide it."
        ),
    }[evidence.basis]


def _session_signal(session: SessionRow) -> SignalStatus:
    """Combines the session's signal test with a model's score on it."""
    evidence = SignalRecord(**session.evidence) if session.evidence else None
    if evidence and evidence.signal == "present":
        what = "The betas respond to the images" if evidence.basis == "pictures" else "Repeats of an image agree"
        return SignalStatus("present", f"{what} (z = {evidence.strength:.1f}, {counted(evidence.trials, 'trial')}).")
    if decoding_flags(session) and not session.confound:
        return SignalStatus("absent", "As imported, the betas do not match the images in the trial table.")
    if session.check and is_decoded_by_model(session):
        z = session.check["strength"]
        return SignalStatus("present", f"A model decoded the session before it was trained on it (z = {z:.1f}).")
    return SignalStatus("unknown", _why_unknown(evidence) if evidence else _NOT_CHECKED)


def subject_signal(subject: SubjectRow) -> SignalStatus:
    """Gives the signal of most of a subject's trials that have been tested. Excluded sessions do not count.

    Nor do those whose flag points to a clerical error, which says nothing about the participant.
    """
    misfiled = []
    numbers: dict[Signal, list[int]] = {"present": [], "absent": [], "unknown": []}
    trials: dict[Signal, int] = {"present": 0, "absent": 0, "unknown": 0}
    sessions = subject.included_sessions
    for session in sessions:
        signal = _session_signal(session).signal
        if signal == "absent" and decoding_flags(session)[0].code != "no_signal":
            misfiled.append(session.number)
            continue
        if signal == "unknown" and session.evidence and session.evidence["basis"] == "together":
            signal = "present"
        numbers[signal].append(session.number)
        trials[signal] += session.quality["used_trials"]

    findings = []
    if numbers["present"]:
        findings.append(f"found in {wording.sessions(numbers['present'])}")
    if numbers["absent"]:
        findings.append(f"missing from {wording.sessions(numbers['absent'])}")
    error = f" The files of {wording.sessions(misfiled)} seem to be mismatched." if misfiled else ""
    if findings:
        reason = f"A response to the images is {', and '.join(findings)}.{error}"
        return SignalStatus("present" if trials["present"] > trials["absent"] else "absent", reason)
    if misfiled:
        return SignalStatus("unknown", f"No session has a conclusive signal test yet.{error}")
    if not sessions:
        return SignalStatus("unknown", "Every session is excluded.")
    latest = sessions[-1]
    return SignalStatus(
        "unknown",
        f"No session has a conclusive signal test yet. Session {latest.number}: {_session_signal(latest).reason}",
    )


def _fit_checks(fitting: GlmRecord | None) -> list[tuple[str, str]]:
    """Words how the betas were fitted, and what the check of the timing found."""
    if fitting is None:
        return []
    runs = fitting.runs.values()
    betas = (
        f"Fitted by Voxelkeep {fitting.software}, with {counted(fitting.noise_components, 'noise component')} and "
        f"{counted(len(fitting.confounds), 'confound')}. {sum(run.censored_volumes for run in runs):,} of "
        f"{sum(run.volumes for run in runs):,} volumes were censored."
    )
    if fitting.best_shift is None:
        timing = "Could not be checked, because the response is too faint or the events are too regular."
    elif fitting.best_shift == 0:
        timing = "The events fit best at their stated onsets."
    else:
        remark = "which points to a timing error" if fitting.is_timing_off else "which is within tolerance"
        timing = f"The events fit best {earlier_or_later(fitting.best_shift)}, {remark}."
    return [("Betas", betas), ("Timing", timing)]


# In a status, each of these three records also lists the flags that its check raised.


class _FlaggedQuality(Quality, frozen=True):
    flags: list[Flag]


class _FlaggedImport(Imported, frozen=True):
    flags: list[Flag]


class _FlaggedCheck(ModelCheck, frozen=True):
    flags: list[Flag]


class SessionStatus(Result, BaseModel, frozen=True):
    """A session with its quality, its flags, and the verdict that follows from them."""

    number: int
    label: str | None  # as in its dataset, such as train01
    trials: int
    used_trials: int
    voxels: int
    response_accuracy: float | None
    weight: float
    weight_source: str
    state: SessionState
    signal: Signal
    signal_reason: str
    is_checked: bool
    flags: list[Flag]
    verdict: str
    scan_date: date | None
    notes: str
    quality: _FlaggedQuality
    imported: _FlaggedImport
    check: _FlaggedCheck | None
    decisions: list[Decision]  # those that stand, oldest first
    is_confounded: bool  # No score of it would be unbiased, so it has none.
    imported_on: date = Field(exclude=True)

    @property
    def title(self) -> str:
        """Its number, with its label if that says more."""
        return with_label(self.number, self.label)

    @property
    def has_uninformative_weight(self) -> bool:
        """Whether its weight is from voxel activation, which is always about a half in z-scored betas."""
        return self.weight_source == "voxel_activation" and self.quality.arrived_z_scored

    @property
    def weight_in_words(self) -> str:
        """The session's DCL weight and its source, with a remark if that source carries no information."""
        text = f"{self.weight:.2f}, based on {self.weight_source.replace('_', ' ')}"
        if self.has_uninformative_weight:
            text += ", which carries no information here because the betas arrived z-scored"
        return text

    @property
    def needs_decision(self) -> bool:
        """Whether a blocking flag awaits review. One may be raised after the session was learned."""
        return self.state != "excluded" and any(flag.needs_review for flag in self.flags)

    @property
    def is_in_doubt(self) -> bool:
        """Whether it has a blocking flag, accepted or not."""
        return self.state != "excluded" and any(flag.holds for flag in self.flags)

    @property
    def can_be_fixed(self) -> bool:
        """Whether a flag names a shift or a swap of runs, which `Study.fix` applies."""
        return any(flag.correction for flag in self.flags)

    @property
    def is_good(self) -> bool:
        """Whether it was shown to hold a signal, and has no blocking flag. Nothing else is shown in green."""
        return self.signal == "present" and self.state != "excluded" and not self.is_in_doubt

    @property
    def runs_with_exclusions(self) -> list[RunQuality]:
        """The runs of which an operator has excluded some or all trials."""
        return [run for run in self.quality.runs if run.excluded_trials > run.automatic_exclusions]

    def checks(self) -> list[tuple[str, str]]:
        """Lists what was looked at and what was found, in words."""
        quality = self.quality
        check = self.check
        score = "None, because there was no model yet or too few images." if self.is_checked else "Not checked yet."
        if check and check.two_way is not None:
            score = (
                f"Pairwise accuracy {percent(check.two_way)} (chance 50%, {check.trials:,} trials, {check.model} "
                f"v{check.version})."
            )
        voxels = (
            f"{self.voxels:,}, of which {quality.missing_voxels:,} are missing, {quality.constant_voxels:,} constant "
            f"and {quality.extreme_voxels:,} extreme."
        )
        reliability = "Too few repeats to measure." if quality.reliability is None else f"r = {quality.reliability:.3f}"
        similarity = "No mean pattern to compare." if quality.likeness is None else f"r = {quality.likeness:.2f}"
        return [
            ("Signal", f"{self.signal.capitalize()}. {self.signal_reason}"),
            *_fit_checks(self.imported.fitting),
            ("Test with the previous model", score),
            ("Voxels", voxels),
            ("Repeat reliability", reliability),
            ("Similarity to earlier sessions", similarity),
        ]

    def run_table(self) -> tuple[list[str], list[list[str]]]:
        """Gives the header and the rows of a table with a row for each run."""
        header = ["Run", "Trials", "Left out", "Spread", "Empty voxels", "Correct", "Motion (mm)"]
        motion = {run: f"{mean:.2f} / {largest:.2f}" for run, (mean, largest) in self.imported.motion.items()}
        fitting = self.imported.fitting
        if fitting:
            header += ["tSNR", "Explained"]
        rows = []
        for run in self.quality.runs:
            row = [
                str(run.run),
                str(run.trials),
                str(run.excluded_trials),
                decimal(run.spread),
                str(run.missing_voxels + run.constant_voxels),
                percent(run.accuracy),
                motion.get(run.run, NONE),
            ]
            if fitting:
                row += [decimal(fitting.runs[run.run].tsnr, 0), percent(fitting.runs[run.run].explained)]
            rows.append(row)
        return header, rows

    def _brief(self) -> str:
        return f"session {self.title}, {self.state}, signal {self.signal}, {counted(len(self.flags), 'flag')}"

    def _records(self) -> list[Record]:
        columns = {"label", "state", "signal", "scan_date", "trials", "used_trials", "voxels"}
        columns |= {"response_accuracy", "weight"}
        flags = ", ".join(flag.code for flag in self.flags)
        return [{"session": self.number, **self.model_dump(include=columns), "flags": flags}]


def _verdict(session: SessionRow, flags: list[Flag], signal: Signal) -> str:
    if session.state == "excluded":
        return f"Excluded: {session.exclusion_reason}" if session.exclusion_reason else "Excluded"
    if any(flag.needs_review for flag in flags):
        return "Needs review, after training" if session.state == "learned" else "Needs review"
    if any(flag.holds for flag in flags):
        return "Accepted despite a problem"
    if signal != "present":
        return "Signal not shown yet" if session.evidence else "Not checked yet"
    if flags:
        return f"Good, with {counted(len(flags), 'remark')}"
    return "No problems found"


def _status(session: SessionRow, flags: list[Flag], decisions: list[Decision]) -> SessionStatus:
    stored = session.flags
    quality = _FlaggedQuality(**session.quality, flags=stored.scan)
    signal = _session_signal(session)
    same_scan = [row for row in session.subject.all_sessions if row.scan == session.scan]
    return SessionStatus(
        number=session.number,
        label=session.imported.get("label"),
        trials=quality.trials,
        used_trials=quality.used_trials,
        voxels=session.subject.voxels,
        response_accuracy=quality.behaviour.accuracy,
        weight=quality.weight,
        weight_source=quality.weight_source,
        state=session.state,
        signal=signal.signal,
        signal_reason=signal.reason,
        is_checked=session.evidence is not None,
        flags=flags,
        verdict=_verdict(session, flags, signal.signal),
        scan_date=session.scan_date,
        notes=session.notes,
        quality=quality,
        imported=_FlaggedImport(**session.imported, flags=stored.files),
        check=_FlaggedCheck(**session.check, flags=stored.model) if session.check else None,
        decisions=decisions,
        is_confounded=session.confound is not None,
        imported_on=wording.local_time(min(row.added for row in same_scan)).date(),
    )


def session_statuses(subject: SubjectRow) -> list[SessionStatus]:
    """Describes each of a subject's current sessions, in the order of their numbers."""
    flags = all_flags(subject)
    db = object_session(subject)
    assert db
    standing = [row for row in decision_rows(db) if not row.undone]
    statuses = []
    for session in subject.sessions:
        decisions = [described(row) for row in standing if session.scan in row.scans]
        statuses.append(_status(session, flags[session.id], decisions))
    return statuses


def _series(sessions: Sequence[SessionStatus], label: str, value_of: Callable[[SessionStatus], float | None]) -> Series:
    """Makes a point for each session that has the value and is not excluded."""
    points = []
    for session in sessions:
        value = value_of(session)
        if session.state != "excluded" and value is not None:
            points.append(Point(x=session.number, y=value, session=session.number))
    return Series(label, points)


def _responses_chart(sessions: Sequence[SessionStatus]) -> Chart:
    return Chart(
        title="Responses",
        caption="Missed responses count as errors. Consistency is the share of answers given without a change of mind.",
        x_label="Session",
        y_label="Share of trials",
        series=[
            _series(sessions, "accuracy", lambda session: session.response_accuracy),
            _series(sessions, "consistency", lambda session: session.quality.behaviour.consistency),
        ],
        when_empty="No responses were recorded.",
    )


def _hits_chart(sessions: Sequence[SessionStatus]) -> Chart:
    repeats = _series(sessions, "repeats", lambda session: session.quality.behaviour.repeat_share)
    caption = "A hit is an “old” response to a repeat. A false alarm is an “old” response to a new image."
    if repeats.points and repeats.points[-1].y - repeats.points[0].y > _CLEAR_RISE:
        caption += (
            f" Repeats rose from {repeats.points[0].y:.0%} to {repeats.points[-1].y:.0%} of the trials, which changes "
            "accuracy by itself."
        )
    return Chart(
        title="Hits and false alarms",
        caption=caption,
        x_label="Session",
        y_label="Share of trials",
        series=[
            _series(sessions, "hit rate", lambda session: session.quality.behaviour.hit_rate),
            _series(sessions, "false alarms", lambda session: session.quality.behaviour.false_alarm_rate),
            repeats,
        ],
        when_empty="The trial tables do not say which images were repeats.",
    )


def _activation_chart(sessions: Sequence[SessionStatus]) -> Chart:
    caption = "The share of betas above zero, before z-scoring and without test trials."
    if any(session.quality.arrived_z_scored for session in sessions):
        caption += " These betas arrived z-scored, so the share is always near 50% and carries no information."
    return Chart(
        title="Voxel activation",
        caption=caption,
        x_label="Session",
        y_label="Above zero",
        series=[_series(sessions, "activation", lambda session: session.quality.activation)],
    )


def weight_chart(sessions: Sequence[SessionStatus]) -> Chart:
    """Charts each session's DCL weight."""
    caption = (
        "How much each session counts in the loss: exp(1 − r), where r is response accuracy or, without responses, "
        "voxel activation."
    )
    if any(session.has_uninformative_weight for session in sessions):
        caption += " Activation carries no information here, because the betas arrived z-scored."
    return Chart(
        title="DCL weight",
        caption=caption,
        x_label="Session",
        y_label="Weight",
        series=[_series(sessions, "weight", lambda session: session.weight)],
        is_percent=False,
    )


def participant_charts(sessions: Sequence[SessionStatus]) -> list[Chart]:
    """Charts the responses, the hits and false alarms, the activation and the weight of each session."""
    return [_responses_chart(sessions), _hits_chart(sessions), _activation_chart(sessions), weight_chart(sessions)]
