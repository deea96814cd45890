"""The sections of a report about the data: a session, its quality, the participant's behaviour, and the outlook."""

from collections.abc import Sequence

from voxelkeep.display import wording
from voxelkeep.display.charts import Cell
from voxelkeep.display.wording import decimal, percent
from voxelkeep.io.provenance import RunFit
from voxelkeep.outlook.results import GRADE_NAMES, SCORE_NOTE, TOPIC_NAMES, Outlook, outlook_chart
from voxelkeep.qc.results import RunQuality
from voxelkeep.report.document import Block, Paragraph, Section, Table, Tone, figures
from voxelkeep.study.sessions import SessionStatus, SignalStatus, participant_charts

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
_RUN_COLUMN_NOTES = {
    "Spread": "Spread is a multiple of the typical run's.",
    "Motion (mm)": "Motion is framewise displacement: mean, and largest.",
    "tSNR": "tSNR is the typical voxel's mean over its spread in time.",
    "Explained": (
        "Explained is the share of the variance that the fitted responses account for, in the tenth of the voxels "
        "that are fitted best."
    ),
}


def _tone(is_good: bool, is_troubled: bool) -> Tone:
    if is_good:
        return "good"
    return "warning" if is_troubled else "plain"


def session_verdict(session: SessionStatus) -> list[Block]:
    """Gives the verdict on a session and its signal, and a warning for each blocking flag."""
    tone = _tone(session.is_good, is_troubled=session.is_in_doubt or session.state == "excluded")
    text = f"{session.verdict}. Signal: {session.signal}. {session.signal_reason}"
    warnings = [Paragraph(flag.message, tone="warning") for flag in session.flags if flag.holds]
    return [Paragraph(text, tone=tone, label="The session"), *warnings]


def subject_verdict(outlook: Outlook, signal: SignalStatus, sessions: Sequence[SessionStatus]) -> list[Block]:
    """Gives the verdict on more sessions and the subject's signal, and names the sessions that have a blocking flag."""
    text = f"Signal: {signal.signal}. {signal.reason}"
    flagged = [session.number for session in sessions if session.is_in_doubt]
    if flagged:
        text += f" In doubt: {wording.sessions(flagged)}."
    is_troubled = bool(flagged) or signal.signal == "absent"
    tone = _tone(signal.signal == "present" and not is_troubled, is_troubled)
    more_sessions = Paragraph(outlook.reason, tone=outlook_tone(outlook), label=outlook.verdict_name)
    return [more_sessions, Paragraph(text, tone=tone, label="The subject")]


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
    if session.notes:
        rows.append(["Notes", session.notes])
    rows += [["Decision", wording.decision(decision)] for decision in session.decisions]
    blocks: list[Block] = [Table("", header=[], rows=rows)]
    if session.imported.notes:
        blocks.append(Paragraph("\n".join(session.imported.notes), tone="note"))
    return Section("Session", blocks)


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

    sentences = ["By run.", *(_RUN_COLUMN_NOTES[name] for name in shown if name in _RUN_COLUMN_NOTES)]
    if empty := [name for name in header if name not in shown]:
        sentences.append(f"No run has anything under: {', '.join(empty)}.")
    return Table(" ".join(sentences), shown, [[row[index] for index in filled] for row in rows])


def quality_section(session: SessionStatus) -> Section:
    """Shows a session's non-blocking flags, the results of its checks, and its quality by run."""
    blocks: list[Block] = [Paragraph(flag.message) for flag in session.flags if not flag.holds]
    blocks.append(Table("", header=[], rows=[list(check) for check in session.checks()]))
    blocks.append(_run_table(session))
    return Section("Quality", blocks)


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


def sessions_section(sessions: Sequence[SessionStatus]) -> Section:
    """Tabulates the sessions for a subject's summary, one row each."""
    header = ["Session", "Scanned", "State", "Signal", "Verdict", "Used trials", "Responses", "Weight"]
    rows = []
    for session in sessions:
        scanned = str(session.scan_date or wording.NONE)
        numbers = [f"{session.used_trials:,}", percent(session.response_accuracy), decimal(session.weight, 3)]
        rows.append([session.title, scanned, session.state, session.signal, session.verdict, *numbers])
    return Section("Sessions", [Table("", header, rows)])


def session_rows(sessions: Sequence[SessionStatus]) -> list[list[Cell]]:
    """Lists the sessions for a CSV file, unrounded."""
    rows: list[list[Cell]] = [[*_SESSION_COLUMNS, "scan_date", "signal", "label"]]
    for session in sessions:
        values = [getattr(session, column) for column in _SESSION_COLUMNS]
        rows.append([*values, str(session.scan_date or ""), session.signal, session.label])
    return rows


def outlook_tone(outlook: Outlook) -> Tone:
    """Returns "good" only for a good outlook, and "warning" if the subject needs attention."""
    if outlook.is_good:
        return "good"
    return "warning" if outlook.is_troubled else "neutral"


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
        blocks += figures(outlook_chart(outlook, with_others=False))
        blocks.append(Paragraph(SCORE_NOTE, tone="note"))
    return Section("Outlook", blocks, ends_front_page=bool(outlook.curve))
