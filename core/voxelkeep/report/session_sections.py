"""The sections of a report about the data: a session, its quality, the participant's behaviour, and the outlook."""

from collections.abc import Sequence

from voxelkeep.display import wording
from voxelkeep.display.charts import Cell
from voxelkeep.display.wording import RUN_COLUMN_NOTES, decimal, percent
from voxelkeep.io.provenance import RunFit
from voxelkeep.outlook.results import CURVE_METRICS, GRADE_NAMES, SCORE_NOTE, TOPIC_NAMES, Outlook, outlook_chart
from voxelkeep.qc.results import RunQuality
from voxelkeep.report.document import Block, Paragraph, Section, Table, figures
from voxelkeep.study.scan_figures import ScanFigure
from voxelkeep.study.sessions import SessionStatus, SignalStatus, participant_charts
from voxelkeep.text import counted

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


def flag_warnings(session: SessionStatus) -> list[Block]:
    """Gives a warning for each of a session's blocking flags."""
    blocking = [flag for flag in session.flags if flag.holds]
    return [Paragraph(flag.message, "warning", label="Accepted flag" if flag.accepted else "Flag") for flag in blocking]


def signal_paragraph(signal: SignalStatus, sessions: Sequence[SessionStatus]) -> Paragraph:
    """Gives the subject's signal, and names the sessions that have a blocking flag."""
    text = f"{signal.signal.capitalize()}. {signal.reason}"
    flagged = [session.number for session in sessions if session.is_in_doubt]
    if flagged:
        text += f" There is a flag on {wording.sessions(flagged)}."
    return Paragraph(text, tone="warning" if flagged or signal.signal == "absent" else "plain", label="Signal")


def session_section(session: SessionStatus) -> Section:
    quality = session.quality
    split = (
        f"{quality.training_trials:,} training, {quality.validation_trials:,} validation, {quality.test_trials:,} test"
    )
    rows = [
        ["Scanned", str(session.scan_date or "not recorded")],
        ["State", wording.STATE_NAMES[session.state]],
        ["Trials", f"{session.trials:,}, of which {session.used_trials:,} are used: {split}"],
    ]
    if session.notes:
        rows.append(["Notes", session.notes])
    rows += [["Decision", wording.decision(decision)] for decision in session.decisions]
    blocks: list[Block] = [Table("", header=[], rows=rows)]
    files = counted(len(session.imported.sources), "input file")
    notes = [*session.imported.notes, f"The SHA-256 checksums of the {files} are in checksums.csv, beside this report."]
    return Section("Session", [*blocks, Paragraph("\n".join(notes), tone="note")])


def checksum_rows(session: SessionStatus) -> list[list[Cell]]:
    rows: list[list[Cell]] = [[name, digest] for name, digest in session.imported.sources]
    return [["file", "sha256"], *rows]


def run_rows(session: SessionStatus) -> list[list[Cell]]:
    """Lists each run's quality, head motion and, for time series, fit, for a CSV file."""
    fitting = session.imported.fitting
    quality_columns = [name for name in RunQuality.model_fields if name != "spread"]
    fit_columns = list(RunFit.model_fields) if fitting else []
    rows: list[list[Cell]] = [[*quality_columns, "mean_motion_mm", "largest_motion_mm", "spread", *fit_columns]]
    for run in session.quality.runs:
        motion = session.imported.motion.get(run.run, (None, None))
        fit = fitting.runs[run.run].model_dump().values() if fitting else ()
        rows.append([*run.model_dump(exclude={"spread"}).values(), *motion, run.spread, *fit])
    return rows


def _run_table(session: SessionStatus) -> Table:
    """Tabulates a session's quality by run. Columns that are empty in every run are only named in the caption."""
    header, rows = session.run_table()
    filled = [index for index in range(len(header)) if any(row[index] not in ("0", wording.NONE) for row in rows)]
    shown = [header[index] for index in filled]

    sentences = ["Quality by run.", *(RUN_COLUMN_NOTES[name] for name in shown if name in RUN_COLUMN_NOTES)]
    if empty := [name for name in header if name not in shown]:
        sentences.append(f"These columns are empty or zero in every run: {', '.join(empty)}.")
    return Table(" ".join(sentences), shown, [[row[index] for index in filled] for row in rows])


def quality_section(session: SessionStatus, scan_figures: Sequence[ScanFigure]) -> Section:
    """Shows a session's quality in images, and then its non-blocking flags, its checks and its runs."""
    blocks = figures(*scan_figures)
    blocks += [Paragraph(flag.message) for flag in session.flags if not flag.holds]
    blocks.append(Table("", header=[], rows=[list(check) for check in session.checks()]))
    blocks.append(_run_table(session))
    return Section("Scan quality", blocks)


def _weight_source(session: SessionStatus) -> str:
    """Explains which quantity serves as r in the session's DCL weight."""
    quality = session.quality
    if quality.behaviour.accuracy is not None:
        return f"Here r is the response accuracy, {percent(quality.behaviour.accuracy)}."
    text = (
        f"No responses were recorded, so r is voxel activation: {percent(quality.activation)} of the "
        "betas are above zero."
    )
    if quality.arrived_z_scored:
        text += " These betas arrived z-scored, so that share is near 50% in every session and carries no information."
    return text


def behaviour_section(session: SessionStatus, so_far: Sequence[SessionStatus]) -> Section:
    """Shows a session's weight and responses and, after the first session, how the participant has done so far."""
    weight = f"This session's DCL weight is exp(1 − r) = {session.weight:.4f}. {_weight_source(session)}"
    blocks: list[Block] = [Paragraph(weight)]
    behaviour = session.quality.behaviour
    if behaviour.accuracy is not None:
        header = ["Accuracy", "Response rate", "Hit rate", "False alarms", "Repeats", "Consistency"]
        shares = [percent(value) for value in behaviour.model_dump().values()]
        blocks.append(Table("", header, [shares]))
    if len(so_far) > 1:
        responses, hits, activation, _ = participant_charts(so_far)
        blocks += figures(responses, hits) or figures(activation)
    return Section("Behaviour and weight", blocks)


def sessions_section(sessions: Sequence[SessionStatus]) -> Section:
    """Tabulates the sessions for a subject's summary, one row each."""
    header = ["Session", "Scanned", "State", "Signal", "Verdict", "Used trials", "Correct", "Weight"]
    rows = []
    for session in sessions:
        scanned = str(session.scan_date or wording.NONE)
        numbers = [f"{session.used_trials:,}", percent(session.response_accuracy), decimal(session.weight, 3)]
        rows.append(
            [session.title, scanned, wording.STATE_NAMES[session.state], session.signal, session.verdict, *numbers]
        )
    return Section("Sessions", [Table("", header, rows)])


def session_rows(sessions: Sequence[SessionStatus]) -> list[list[Cell]]:
    """Lists the sessions for a CSV file, unrounded."""
    rows: list[list[Cell]] = [[*_SESSION_COLUMNS, "scan_date", "signal", "label"]]
    for session in sessions:
        values = [getattr(session, column) for column in _SESSION_COLUMNS]
        rows.append([*values, str(session.scan_date or ""), session.signal, session.label])
    return rows


def outlook_section(outlook: Outlook) -> Section:
    """Tabulates the evidence and the forecast, and charts the learning curve.

    It contains no other subject's name or score, because a summary is kept when another subject is erased.
    """
    rows = [
        [f"{TOPIC_NAMES[finding.topic]}: {GRADE_NAMES[finding.grade]}", finding.text] for finding in outlook.findings
    ]
    rows.append(["Forecast", outlook.forecast.text])
    blocks: list[Block] = [Table("", header=[], rows=rows)]
    if outlook.curve:
        blocks += figures(*(outlook_chart(outlook, False, metric) for metric in CURVE_METRICS))
        blocks.append(Paragraph(SCORE_NOTE, tone="note"))
    return Section("Outlook", blocks)
