"""What the operator is told about betas that Voxelkeep fitted itself."""

from collections.abc import Iterator

from voxelkeep import wording
from voxelkeep.records import Fitting, Flag
from voxelkeep.store.tables import SessionRow, SubjectRow

_NOISY = 1.5  # times the typical run's noise
_RUINED = 3.0


def _timing_flags(fitting: Fitting, runs_in_use: set[int]) -> Iterator[Flag]:
    if fitting.is_timing_off and fitting.best_shift:
        total = fitting.shift_events + fitting.best_shift
        cure = "without moving its events"
        if total:
            cure = f"with mended onsets, or with its events moved by {total:+g} s (--shift-events {total:g})"
        message = (
            f"The events fit the time series clearly better when moved {wording.earlier_or_later(fitting.best_shift)}. "
            f"Their clock may not start at the first volume. Find the cause, and replace the session {cure}."
        )
        yield Flag(code="events_shifted", message=message, holds=True)
    findings = [
        f"Those of run {number} fit clearly better when moved {wording.earlier_or_later(run.best_shift)}."
        for number, run in fitting.runs.items()
        if run.best_shift and number in runs_in_use
    ]
    if findings:
        sentences = ["The events are not timed alike in all runs.", *findings, "Mend those onsets, or exclude the run."]
        yield Flag(code="run_shifted", message=" ".join(sentences), holds=True)


def _noise_flags(fitting: Fitting, runs_in_use: set[int]) -> Iterator[Flag]:
    noisy = {number: run.noise for number, run in fitting.runs.items() if run.noise > _NOISY and number in runs_in_use}
    if noisy:
        findings = [f"Run {number} has {noise:.1f} times the typical run's noise." for number, noise in noisy.items()]
        message = " ".join([*findings, "Look for head motion or a scanner fault, and exclude what is ruined."])
        yield Flag(code="noisy_run", message=message, holds=max(noisy.values()) > _RUINED)


def fit_flags(session: SessionRow) -> list[Flag]:
    """Flags events that are out of time, and noisy runs. An excluded run is no longer spoken of."""
    if not session.imported.get("fitting"):
        return []
    fitting = Fitting(**session.imported["fitting"])
    runs_in_use = {run["run"] for run in session.quality["runs"] if run["excluded_trials"] < run["trials"]}
    return [*_timing_flags(fitting, runs_in_use), *_noise_flags(fitting, runs_in_use)]


def mixed_betas_flags(subject: SubjectRow) -> dict[int, Flag]:
    """Flags, by session id, the fewer kind of session where some have Voxelkeep's betas and some have others'."""
    in_use = [session for session in subject.sessions if session.state != "excluded"]
    fitted = [session for session in in_use if session.imported.get("fitting")]
    handed_over = [session for session in in_use if session not in fitted]
    if not fitted or not handed_over:
        return {}
    message = (
        f"Voxelkeep fitted the betas of {wording.sessions([session.number for session in fitted])}, but those of "
        f"{wording.sessions([session.number for session in handed_over])} were made elsewhere. Their noise differs, so "
        "a change in the scores may come from the method and not from the subject."
    )
    fewer = min(fitted, handed_over, key=lambda kind: (len(kind), -kind[0].number))
    return {session.id: Flag(code="mixed_betas", message=message) for session in fewer}
