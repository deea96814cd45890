"""Whether a subject is worth more sessions, with the evidence, the curves and the forecast."""

from PySide6.QtCore import QMargins
from PySide6.QtWidgets import QLabel, QWidget

from voxelkeep.outlook import (
    CURVE_METRICS,
    GRADE_NAMES,
    SCORE_NOTE,
    TOPIC_NAMES,
    Grade,
    Outlook,
    Topic,
    outlook_answer,
    outlook_chart,
)
from voxelkeep.study import StudyStatus, SubjectStatus
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets.basics import (
    GOOD,
    STRETCH,
    TONE_ICONS,
    UNKNOWN,
    WARNING,
    AnswerCard,
    Card,
    StatusIcon,
    column,
    icon,
    label,
    row,
    scrolling,
    tooltip,
)
from voxelkeep_app.gui.widgets.chart_card import ChartCard

_GRADE_ICONS: dict[Grade, StatusIcon] = {
    "good": GOOD,
    "remark": TONE_ICONS["neutral"],
    "warning": WARNING,
    "missing": UNKNOWN,
}
_QUESTIONS: dict[Topic, str] = {
    "signal": "Do the betas respond to the images?",
    "attention": "Is the subject doing the task?",
    "motion": "Does the subject keep still?",
    "learning": "Does the model find the image?",
    "others": "Are the scores in line?",
}


class OutlookReader:
    """Keeps the outlooks for a panel. They are read in the background, once for each change of the study."""

    def __init__(self, panel: Panel) -> None:
        self.failure = ""  # The message of the last read, if it failed.
        self._panel = panel
        self._reader = Background(panel, self._take_failure)
        self._outlooks: dict[str, Outlook] = {}
        self._read_for: StudyStatus | None = None

    def of(self, subject: str) -> Outlook | None:
        """Returns a subject's outlook as last read. If the study has changed, the panel is refreshed with a new one."""
        live = self._panel.live
        if self._read_for is not live.status:
            self._read_for = live.status
            self._reader.run(live.study.outlook.of_all, self._take_outlooks)
        return self._outlooks.get(subject)

    def _take_outlooks(self, outlooks: list[Outlook]) -> None:
        self.failure = ""
        self._outlooks = {outlook.subject: outlook for outlook in outlooks}
        self._panel.refresh()

    def _take_failure(self, message: str) -> None:
        self.failure = message
        self._outlooks = {}
        self._panel.refresh()


class _FindingView(QWidget):
    """One finding, under its topic and the question that it answers."""

    def __init__(self, topic: Topic) -> None:
        super().__init__()
        self._topic = topic
        self.icon_label = QLabel()
        self.heading = label(role="heading", wrap=False)
        self.text = label()
        self.setToolTip(_QUESTIONS[topic])
        layout = column(row(self.icon_label, (self.heading, 1)), self.text, margins=QMargins(0, 0, 0, 6))
        layout.setSpacing(4)
        self.setLayout(layout)

    def say(self, grade: Grade, text: str) -> None:
        self.icon_label.setPixmap(icon(*_GRADE_ICONS[grade]).pixmap(18))
        self.heading.setText(f"{TOPIC_NAMES[self._topic]}: {GRADE_NAMES[grade]}")
        self.text.setText(text)


class OutlookPanel(Panel):
    def build(self) -> None:
        self._outlooks = OutlookReader(self)
        self.verdict = AnswerCard()
        self.forecast = label()
        self.forecast.setToolTip(tooltip(SCORE_NOTE))
        forecast_card = Card(label("What would more sessions bring?", "muted"), self.forecast, STRETCH)
        self.evidence = {topic: _FindingView(topic) for topic in TOPIC_NAMES}
        evidence_card = Card((scrolling(column(*self.evidence.values(), STRETCH)), 1))
        self.curves = {metric: ChartCard(self.live) for metric in CURVE_METRICS}

        top = row((self.verdict, 2), (forecast_card, 3))
        bottom = row((evidence_card, 1), *((card, 1) for card in self.curves.values()))
        self.set_content(column(top, (bottom, 1), label(SCORE_NOTE, "muted")))

    def show_subject(self, subject: SubjectStatus) -> None:
        if outlook := self._outlooks.of(subject.id):
            self._show_outlook(outlook)
        else:
            self.empty.setText(self._outlooks.failure or "Reading the study…")
            self.show_content(False)

    def _show_outlook(self, outlook: Outlook) -> None:
        self.verdict.show_answer(outlook_answer(outlook))
        self.forecast.setText(outlook.forecast.text)
        for finding in outlook.findings:
            text = finding.text
            if finding.topic == "others" and outlook.others:
                text += f" {outlook.others_sentence()}"
            self.evidence[finding.topic].say(finding.grade, text)
        for metric, card in self.curves.items():
            card.show_chart(outlook_chart(outlook, with_others=True, metric=metric))
