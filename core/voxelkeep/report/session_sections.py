"""The parts of a report that need no model: the scan, its quality, and the participant."""

from collections.abc import Sequence

from voxelkeep import wording
from voxelkeep.charts import Cell
from voxelkeep.report.document import Block, Paragraph, Section, Table, figures
from voxelkeep.sessions.charts import participant_charts
from voxelkeep.sessions.status import SessionStatus
from voxelkeep.wording import decimal, percent


def session_verdict(session: SessionStatus) -> list[Block]:
    troubled = session.state in ("held", "excluded") or any(flag.holds for flag in session.flags)
    blocks: list[Block] = [Paragraph(f"{session.verdict}.", "warning" if troubled else "good", "The session")]
    return blocks + [Paragraph(flag.message, "warning") for flag in session.flags if flag.holds]


def session_section(session: SessionStatus) -> Section:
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
    rows += [["Notes", session.notes]] if session.notes else []
    return Section("Session", [Table("", [], rows), *(Paragraph(note, "note") for note in session.imported.notes)])


def run_rows(session: SessionStatus) -> list[list[Cell]]:
    header: list[Cell] = [*type(session.quality.runs[0]).model_fields, "mean_motion_mm", "largest_motion_mm"]
    motion = session.imported.motion
    return [header, *([*run.model_dump().values(), *motion.get(run.run, (None, None))] for run in session.quality.runs)]


def quality_section(session: SessionStatus) -> Section:
    return Section(
        "Quality",
        [
            *(Paragraph(flag.message, "warning" if flag.holds else "plain") for flag in session.flags),
            Table("", [], [list(row) for row in session.checks()]),
            Table("By run. Motion is framewise displacement: mean, and largest.", *session.run_table()),
        ],
    )


def behaviour_section(session: SessionStatus, so_far: Sequence[SessionStatus]) -> Section:
    behaviour = session.quality.behaviour
    if behaviour.accuracy is None:
        source = (
            f"No responses were recorded, so r is voxel activation: {percent(session.quality.activation)} of the "
            "betas are above zero."
        )
        if session.quality.arrived_z_scored:
            source += " These betas arrived z-scored, so that share is near 50% in every session and carries nothing."
    else:
        source = f"Here r is the response accuracy, {percent(behaviour.accuracy)}."
    blocks: list[Block] = [Paragraph(f"This session's DCL weight is exp(1 − r) = {session.weight:.4f}. {source}")]
    if behaviour.accuracy is not None:
        header = ["Accuracy", "Answered", "Hits", "False alarms", "Repeats", "Consistency"]
        blocks.append(Table("", header, [[percent(value) for value in behaviour.model_dump().values()]]))
    return Section("Behaviour and weight", blocks + (figures(*participant_charts(so_far)) if len(so_far) > 1 else []))


def sessions_table(sessions: Sequence[SessionStatus]) -> Table:
    return Table(
        "",
        ["Session", "Scanned", "State", "Verdict", "Used trials", "Responses", "Weight"],
        [
            [
                str(s.number),
                str(s.scan_date or wording.NONE),
                s.state,
                s.verdict,
                f"{s.used_trials:,}",
                percent(s.response_accuracy),
                decimal(s.weight, 3),
            ]
            for s in sessions
        ],
    )


def session_rows(sessions: Sequence[SessionStatus]) -> list[list[Cell]]:
    names = (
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
    return [[*names, "scan_date"], *([*(getattr(s, name) for name in names), str(s.scan_date or "")] for s in sessions)]
