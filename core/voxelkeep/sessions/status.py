"""A session as the operator sees it."""

from collections.abc import Iterator
from datetime import date

from pydantic import BaseModel

from voxelkeep.records import Check, Flag, Imported, Quality
from voxelkeep.states import SessionState
from voxelkeep.store.tables import SessionRow, SubjectRow
from voxelkeep.wording import NONE, percent

_MOST_MOTION = 0.5  # millimetres, a run's mean


class SessionStatus(BaseModel, frozen=True):
    number: int
    trials: int
    used_trials: int
    voxels: int
    response_accuracy: float | None
    weight: float
    weight_source: str
    state: SessionState
    flags: list[Flag]
    verdict: str
    scan_date: date | None
    notes: str
    quality: Quality
    imported: Imported
    check: Check | None

    def checks(self) -> list[tuple[str, str]]:
        """What was looked at and what was found, in words."""
        quality, check = self.quality, self.check
        scored = "none, for lack of a model or of images"
        if check and check.two_way is not None:
            scored = (
                f"{percent(check.two_way)} two-way over {check.trials:,} trials ({check.model} v{check.version}; "
                "chance 50%)"
            )
        voxels = (
            f"{quality.missing_voxels:,} missing, {quality.constant_voxels:,} constant, {quality.extreme_voxels:,} "
            "extreme"
        )
        return [
            ("Score before learning", scored),
            ("Voxels", f"{voxels}, of {self.voxels:,}"),
            (
                "Repeat reliability",
                "too few repeats to tell" if quality.reliability is None else f"r = {quality.reliability:.3f}",
            ),
            (
                "Likeness to earlier sessions",
                "no mean pattern to compare" if quality.likeness is None else f"r = {quality.likeness:.2f}",
            ),
        ]

    def run_table(self) -> tuple[list[str], list[list[str]]]:
        header = ["Run", "Trials", "Left out", "Extreme", "Empty voxels", "Responses", "Motion (mm)"]
        motion = {run: f"{mean:.2f}, {largest:.2f}" for run, (mean, largest) in self.imported.motion.items()}
        rows = []
        for run in self.quality.runs:
            counts = (
                run.run,
                run.trials,
                run.excluded_trials,
                run.extreme_trials,
                run.missing_voxels + run.constant_voxels,
            )
            rows.append([*map(str, counts), percent(run.accuracy), motion.get(run.run, NONE)])
        return header, rows


def own_flags(session: SessionRow) -> list[Flag]:
    records = (session.check or {"flags": []}, session.quality, session.imported)
    return [Flag(**flag) for record in records for flag in record["flags"]]


def _motion_flags(imported: Imported) -> Iterator[Flag]:
    if moving := {run: mean for run, (mean, _) in imported.motion.items() if mean > _MOST_MOTION}:
        runs = ", ".join(f"run {run} ({mean:.2f} mm)" for run, mean in moving.items())
        yield Flag(code="motion", message=f"The head moved much, on average, in {runs}.")


def _context_flags(subject: SubjectRow) -> Iterator[tuple[int, Flag]]:
    """By session id, what depends on other rows and so is never stored."""
    sessions = [session for session in subject.sessions if session.state != "excluded"]
    sources = [session.quality["weight_source"] for session in sessions]
    for place, (session, source) in enumerate(zip(sessions, sources, strict=True)):
        if set(sources[max(0, place - 1) : place + 2]) != {source} and 2 * sources.count(source) <= len(sources):
            message = (
                f"Its weight comes from {source.replace('_', ' ')}, unlike its neighbours', so they do not compare."
            )
            yield session.id, Flag(code="weight_source_differs", message=message)
    for model in subject.models:
        takers = {
            session: version for version in model.versions if not version.outdated for session in version.new_sessions
        }
        for session_id in takers.keys() - (model.active.sessions if model.active else ()):
            if takers[session_id].facts["verdict"] == "worse":
                message = (
                    f"Learning it made {model.name} worse on validation images, so version {takers[session_id].number} "
                    "was kept but not made active."
                )
                yield session_id, Flag(code="worse_update", message=message)


def _verdict(session: SessionRow, flags: list[Flag]) -> str:
    if session.state == "excluded":
        return f"Excluded: {session.exclusion_reason}" if session.exclusion_reason else "Excluded"
    if session.state == "held":
        return "Needs your decision"
    if any(flag.holds for flag in flags):
        return "Accepted despite a problem"
    return f"Usable, with {len(flags)} remark{'s' * (len(flags) > 1)}" if flags else "No problems found"


def _status(session: SessionRow, context: list[Flag]) -> SessionStatus:
    quality, imported = Quality(**session.quality), Imported(**session.imported)
    flags = sorted([*own_flags(session), *_motion_flags(imported), *context], key=lambda flag: not flag.holds)
    return SessionStatus(
        number=session.number,
        trials=quality.trials,
        used_trials=quality.used_trials,
        voxels=session.subject.voxels,
        response_accuracy=quality.behaviour.accuracy,
        weight=quality.weight,
        weight_source=quality.weight_source,
        state=session.state,
        flags=flags,
        verdict=_verdict(session, flags),
        scan_date=session.scan_date,
        notes=session.notes,
        quality=quality,
        imported=imported,
        check=Check(**session.check) if session.check else None,
    )


def session_statuses(subject: SubjectRow) -> list[SessionStatus]:
    context = list(_context_flags(subject))
    return [_status(row, [flag for key, flag in context if key == row.id]) for row in subject.sessions]
