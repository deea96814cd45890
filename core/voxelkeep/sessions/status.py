"""A session as the operator sees it."""

from collections import defaultdict
from datetime import date

from pydantic import BaseModel

from voxelkeep.records import Check, Flag, Imported, Quality
from voxelkeep.states import SessionState
from voxelkeep.store.tables import ModelRow, SessionRow, SubjectRow
from voxelkeep.wording import NONE, counted, percent

_MOST_MOTION = 0.5  # millimetres, a run's mean


class SessionStatus(BaseModel, frozen=True):
    """A session with its quality, its flags, and the verdict that follows from them."""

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
        """Lists what was looked at and what was found, in words."""
        quality = self.quality
        check = self.check
        score = "none, for lack of a model or of images"
        if check and check.two_way is not None:
            score = (
                f"{percent(check.two_way)} two-way over {check.trials:,} trials ({check.model} v{check.version}; "
                "chance 50%)"
            )
        voxels = (
            f"{quality.missing_voxels:,} missing, {quality.constant_voxels:,} constant, "
            f"{quality.extreme_voxels:,} extreme, of {self.voxels:,}"
        )
        reliability = "too few repeats to tell" if quality.reliability is None else f"r = {quality.reliability:.3f}"
        likeness = "no mean pattern to compare" if quality.likeness is None else f"r = {quality.likeness:.2f}"
        return [
            ("Score before learning", score),
            ("Voxels", voxels),
            ("Repeat reliability", reliability),
            ("Likeness to earlier sessions", likeness),
        ]

    def run_table(self) -> tuple[list[str], list[list[str]]]:
        """Gives the header and the rows of a table with a row for each run."""
        header = ["Run", "Trials", "Left out", "Extreme", "Empty voxels", "Responses", "Motion (mm)"]
        motion = {run: f"{mean:.2f}, {largest:.2f}" for run, (mean, largest) in self.imported.motion.items()}
        rows = []
        for run in self.quality.runs:
            row = [
                str(run.run),
                str(run.trials),
                str(run.excluded_trials),
                str(run.extreme_trials),
                str(run.missing_voxels + run.constant_voxels),
                percent(run.accuracy),
                motion.get(run.run, NONE),
            ]
            rows.append(row)
        return header, rows


def stored_flags(session: SessionRow) -> list[Flag]:
    """Lists the flags that are stored with a session: from its check, its quality and its import."""
    check_flags = session.check["flags"] if session.check else []
    stored = [*check_flags, *session.quality["flags"], *session.imported["flags"]]
    return [Flag(**flag) for flag in stored]


def _motion_flags(imported: Imported) -> list[Flag]:
    moving_runs = []
    for run, (mean, _largest) in imported.motion.items():
        if mean > _MOST_MOTION:
            moving_runs.append(f"run {run} ({mean:.2f} mm)")
    if not moving_runs:
        return []
    return [Flag(code="motion", message=f"The head moved much, on average, in {', '.join(moving_runs)}.")]


def _weight_source_flags(subject: SubjectRow) -> dict[int, Flag]:
    """Flags, by session id, each weight whose source is not that of a neighbour, nor that of most sessions."""
    sessions = [session for session in subject.sessions if session.state != "excluded"]
    sources = [session.quality["weight_source"] for session in sessions]
    flags = {}
    for place, session in enumerate(sessions):
        source = sources[place]
        nearby_sources = sources[max(0, place - 1) : place + 2]
        differs_from_a_neighbour = set(nearby_sources) != {source}
        is_the_majority = 2 * sources.count(source) > len(sources)
        if differs_from_a_neighbour and not is_the_majority:
            source_name = source.replace("_", " ")
            message = f"Its weight comes from {source_name}, unlike its neighbours', so they do not compare."
            flags[session.id] = Flag(code="weight_source_differs", message=message)
    return flags


def _worse_update_flags(model: ModelRow) -> dict[int, Flag]:
    """Flags, by session id, each session that made the model worse, and that its active version does not know."""
    learned_by = {}  # the latest version that took each session
    for version in model.versions:
        if not version.outdated:
            for session_id in version.new_sessions:
                learned_by[session_id] = version

    active_ids = model.active.sessions if model.active else []
    flags = {}
    for session_id, version in learned_by.items():
        if session_id not in active_ids and version.record["verdict"] == "worse":
            message = (
                f"Learning it made {model.name} worse on validation images, so version {version.number} "
                "was kept but not made active."
            )
            flags[session_id] = Flag(code="worse_update", message=message)
    return flags


def _context_flags(subject: SubjectRow) -> dict[int, list[Flag]]:
    """Gathers, by session id, the flags that depend on other rows and so are never stored."""
    flags = defaultdict(list)
    for session_id, flag in _weight_source_flags(subject).items():
        flags[session_id].append(flag)
    for model in subject.models:
        for session_id, flag in _worse_update_flags(model).items():
            flags[session_id].append(flag)
    return flags


def _verdict(session: SessionRow, flags: list[Flag]) -> str:
    if session.state == "excluded":
        return f"Excluded: {session.exclusion_reason}" if session.exclusion_reason else "Excluded"
    if session.state == "held":
        return "Needs your decision"
    if any(flag.holds for flag in flags):
        return "Accepted despite a problem"
    if flags:
        return f"Usable, with {counted(len(flags), 'remark')}"
    return "No problems found"


def _status(session: SessionRow, context_flags: list[Flag]) -> SessionStatus:
    quality = Quality(**session.quality)
    imported = Imported(**session.imported)
    flags = [*stored_flags(session), *_motion_flags(imported), *context_flags]
    flags.sort(key=lambda flag: not flag.holds)  # Those that hold the session come first.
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
    """Describes each of a subject's current sessions, in the order of their numbers."""
    context_flags = _context_flags(subject)
    return [_status(session, context_flags.get(session.id, [])) for session in subject.sessions]
