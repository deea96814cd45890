"""The parts of a subject's summary on whether more sessions are worth it.

They hold no other subject's name or score, since the summary stays when another subject is erased.
"""

from voxelkeep.outlook.charts import outlook_chart
from voxelkeep.outlook.results import GRADE_NAMES, SCORE_NOTE, TOPIC_NAMES, Outlook
from voxelkeep.report.document import Block, Paragraph, Section, Table, Tone, figures


def outlook_tone(outlook: Outlook) -> Tone:
    """Colours an outlook: green if that was earned, and as a warning if the subject needs attention."""
    if outlook.is_good:
        return "good"
    return "warning" if outlook.is_troubled else "neutral"


def outlook_verdict(outlook: Outlook) -> Paragraph:
    """Gives the verdict on more sessions, with its reason."""
    return Paragraph(outlook.reason, tone=outlook_tone(outlook), label=outlook.verdict_name)


def outlook_section(outlook: Outlook) -> Section:
    """Tabulates the evidence and the forecast, and charts the learning curve."""
    rows = []
    for finding in outlook.findings:
        rows.append([f"{TOPIC_NAMES[finding.topic]}: {GRADE_NAMES[finding.grade]}", finding.text])
    rows.append(["Forecast", outlook.forecast.text])
    blocks: list[Block] = [Table("", header=[], rows=rows)]
    if outlook.curve:
        blocks += figures(outlook_chart(outlook, with_others=False))
        blocks.append(Paragraph(SCORE_NOTE, tone="note"))
    return Section("Outlook", blocks, ends_front_page=bool(outlook.curve))
