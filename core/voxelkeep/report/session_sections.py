"""The parts of a report that need no model: the scan, its quality, and the participant."""

from collections.abc import Sequence

from voxelkeep import wording
from voxelkeep.charts import Cell
from voxelkeep.report.document import Block, Paragraph, Section, Table, figures
from voxelkeep.sessions.charts import participant_charts
from voxelkeep.sessions.status import SessionStatus
from voxelkeep.wording import decimal, percent

# The attributes of a session's status that go into a CSV file as they are.
_SESSION_COLUMNS = (
    "number",
    "state",
    "verdict",
    "trials",
    "used_trials",
    "response_accuracy",
    "weight",
    "weight_source",
    "notes",
)


def session_verdict(session: SessionStatus) -> list[Block]:
    """Gives the verdict on a session, and a warning for each flag that would hold it back."""
    warnings = [Paragraph(flag.message, tone="warning") for flag in session.flags if flag.holds]
    is_troubled = session.state in ("held", "excluded") or bool(warnings)
    verdict = Paragraph(f"{session.verdict}.", tone="warning" if is_troubled else "good", label="The session")
    return [verdict, *warnings]


def session_section(session: SessionStatus) -> Section:
    """Tabulates a session's date, state and size, with the notes from its import."""
    quality = session.quality
    split = (
        f"{quality.training_trials:,} training, {quality.validation_trials:,} validation, {quality.test_trials:,} test"
    )
    rows = [
        ["Scanned", str(session.scan_date or "not recorded")],
        ["State", session.state],
        ["Trials", f"{session.trials:,}, of which {session.used_trials:,} are used: {split}"],
        ["Voxels", f"{session.voxels:,}"],
    ]
    if session.notes:
        rows.append(["Notes", session.notes])
    import_notes = [Paragraph(note, tone="note") for note in session.imported.notes]
    return Section("Session", [Table("", header=[], rows=rows), *import_notes])


def run_rows(session: SessionStatus) -> list[list[Cell]]:
    """Lists each run's quality and head motion, for a CSV file."""
    runs = session.quality.runs
    quality_columns = type(runs[0]).model_fields
    rows: list[list[Cell]] = [[*quality_columns, "mean_motion_mm", "largest_motion_mm"]]
    for run in runs:
        mean_motion, largest_motion = session.imported.motion.get(run.run, (None, None))
        rows.append([*run.model_dump().values(), mean_motion, largest_motion])
    return rows


def quality_section(session: SessionStatus) -> Section:
    """Shows a session's flags, what its checks found, and its quality run by run."""
    blocks: list[Block] = []
    for flag in session.flags:
        blocks.append(Paragraph(flag.message, tone="warning" if flag.holds else "plain"))
    blocks.append(Table("", header=[], rows=[list(check) for check in session.checks()]))
    header, rows = session.run_table()
    blocks.append(Table("By run. Motion is framewise displacement: mean, and largest.", header, rows))
    return Section("Quality", blocks)


def _weight_source(session: SessionStatus) -> str:
    """Words what stands for r in the session's DCL weight."""
    quality = session.quality
    if quality.behaviour.accuracy is not None:
        return f"Here r is the response accuracy, {percent(quality.behaviour.accuracy)}."
    text = (
        f"No responses were recorded, so r is voxel activation: {percent(quality.activation)} of the "
        "betas are above zero."
    )
    if quality.arrived_z_scored:
        text += " These betas arrived z-scored, so that share is near 50% in every session and carries nothing."
    return text


def behaviour_section(session: SessionStatus, so_far: Sequence[SessionStatus]) -> Section:
    """Shows a session's weight and responses and, after the first session, how the participant has done so far."""
    weight = f"This session's DCL weight is exp(1 − r) = {session.weight:.4f}. {_weight_source(session)}"
    blocks: list[Block] = [Paragraph(weight)]
    behaviour = session.quality.behaviour
    if behaviour.accuracy is not None:
        header = ["Accuracy", "Answered", "Hits", "False alarms", "Repeats", "Consistency"]
        shares = [percent(value) for value in behaviour.model_dump().values()]
        blocks.append(Table("", header, [shares]))
    if len(so_far) > 1:
        blocks += figures(*participant_charts(so_far))
    return Section("Behaviour and weight", blocks)


def sessions_table(sessions: Sequence[SessionStatus]) -> Table:
    """Tabulates the sessions for a subject's summary, a line each."""
    header = ["Session", "Scanned", "State", "Verdict", "Used trials", "Responses", "Weight"]
    rows = []
    for session in sessions:
        rows.append(
            [
                str(session.number),
                str(session.scan_date or wording.NONE),
                session.state,
                session.verdict,
                f"{session.used_trials:,}",
                percent(session.response_accuracy),
                decimal(session.weight, 3),
            ]
        )
    return Table("", header, rows)


def session_rows(sessions: Sequence[SessionStatus]) -> list[list[Cell]]:
    """Lists the sessions for a CSV file, unrounded."""
    rows: list[list[Cell]] = [[*_SESSION_COLUMNS, "scan_date"]]
    for session in sessions:
        values = [getattr(session, column) for column in _SESSION_COLUMNS]
        rows.append([*values, str(session.scan_date or "")])
    return rows
