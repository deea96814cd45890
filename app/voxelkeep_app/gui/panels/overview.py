"""The start page: what needs attention, and each subject's sessions, accuracy and outlook."""

from functools import partial
from typing import NamedTuple

from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QLabel, QSizePolicy, QWidget

from voxelkeep.display import wording
from voxelkeep.outlook import Outlook, outlook_answer
from voxelkeep.study import (
    Need,
    Proposal,
    SubjectStatus,
    Tone,
    headline_trend,
    session_tone,
    subject_state,
    trends_chart,
)
from voxelkeep.text import counted
from voxelkeep_app.gui.panels.outlook import OutlookReader
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.theme import TONES
from voxelkeep_app.gui.widgets.basics import (
    NO_MARGINS,
    STRETCH,
    TONE_ICONS,
    Card,
    as_widget,
    button,
    column,
    icon,
    label,
    row,
    scrolling,
    tooltip,
)
from voxelkeep_app.gui.widgets.chart_card import ChartCard

_CHART_HEIGHT = 230  # pixels, below which the page scrolls
_MAX_BLOCK = 16  # pixels


class _Sparkline(QWidget):
    """A small curve without axes. Its lower edge is fixed, so that noise does not look like a trend."""

    def __init__(self) -> None:
        super().__init__()
        self.values: list[float] = []
        self.floor = 0.0
        self.setFixedSize(96, 40)

    def paintEvent(self, event: QPaintEvent) -> None:
        if not self.values:
            return
        area = QRectF(self.rect()).adjusted(4, 4, -4, -4)
        low = min(self.floor, *self.values)
        span = max(max(self.values) - low, 0.01)
        step = area.width() / max(len(self.values) - 1, 1)
        heights = [area.bottom() - area.height() * (value - low) / span for value in self.values]
        points = [QPointF(area.left() + index * step, y) for index, y in enumerate(heights)]
        colour = self.palette().link().color()
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(self.palette().mid().color())
            painter.drawLine(area.bottomLeft(), area.bottomRight())
            painter.setPen(QPen(colour, 2))
            painter.drawPolyline(points)
            painter.setBrush(colour)
            painter.drawEllipse(points[-1], 2, 2)


class _SessionBlocks(QWidget):
    """A block for each session in the colour of its verdict, and an empty one for each that is still planned."""

    def __init__(self) -> None:
        super().__init__()
        self.tones: list[Tone | None] = []
        self.setFixedHeight(_MAX_BLOCK)

    def paintEvent(self, event: QPaintEvent) -> None:
        width = min(_MAX_BLOCK, self.width() / max(len(self.tones), 1))
        with QPainter(self) as painter:
            for index, tone in enumerate(self.tones):
                colour = QColor(TONES[TONE_ICONS[tone].tone]) if tone else self.palette().mid().color()
                painter.fillRect(QRectF(index * width, 2, max(1, 0.8 * width), _MAX_BLOCK - 4), colour)


class _Cell(QWidget):
    """A value above a line of detail, in a column whose width does not depend on them."""

    def __init__(self, below: QWidget | None = None) -> None:
        super().__init__()
        self.value = label(role="heading")
        self.detail = label(role="muted")
        self.setLayout(column(STRETCH, self.value, below or self.detail, STRETCH, margins=NO_MARGINS))
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)

    def say(self, value: str, detail: str = "", more: str = "") -> None:
        self.value.setText(value)
        self.detail.setText(detail)
        self.setToolTip(tooltip(more))


class _SubjectCard(Card):
    """One subject in a line."""

    clicked = Signal()

    def __init__(self) -> None:
        self.sign = QLabel()
        self.name = _Cell()
        self.blocks = _SessionBlocks()
        self.sessions = _Cell(self.blocks)
        self.last_scan = _Cell()
        self.trend = _Sparkline()
        self.accuracy = _Cell()
        self.outlook = _Cell()
        cells = ((self.name, 4), (self.sessions, 5), (self.last_scan, 4), self.trend, (self.accuracy, 7))
        super().__init__(row(self.sign, *cells, (self.outlook, 5)))
        self.setCursor(Qt.CursorShape.PointingHandCursor)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self.clicked.emit()

    def show_subject(self, subject: SubjectStatus, proposal: Proposal | None, planned: int | None) -> None:
        state, tone = subject_state(subject, proposal)
        self.sign.setPixmap(icon(*TONE_ICONS[tone]).pixmap(24))
        self.name.say(subject.id, state, f"Signal: {subject.signal}. {subject.signal_reason}")

        count = len(subject.sessions)
        self.sessions.say(f"{count} of {planned} sessions" if planned else counted(count, "session"))
        self.blocks.tones = [*map(session_tone, subject.sessions), *[None] * ((planned or 0) - count)]
        latest = subject.sessions[-1]
        self.last_scan.say(
            str(latest.scan_date or latest.imported_on), "last scan" if latest.scan_date else "last import"
        )

        trend = headline_trend(subject)
        self.trend.values = [point.y for point in trend.points] if trend else []
        self.trend.floor = 0.5 if trend and trend.metric == "two_way" else 0.0
        if trend and subject.best and (version := subject.best.active):
            score = version.record.test["brain_to_image"]
            more = f"{trend.model} v{version.version}. {wording.score_sentence(score)}"
            self.accuracy.say(
                trend.in_words, trend.scale_in_words, f"{more}\n{wording.verdict_sentence(version.record)}"
            )
        else:
            self.accuracy.say("No score yet", "No test trial has been scored.")
        self.update()

    def show_outlook(self, outlook: Outlook | None) -> None:
        if outlook:
            answer = outlook_answer(outlook)
            self.outlook.say(answer.headline, "outlook", answer.detail)


class _Task(NamedTuple):
    subject: str
    need: Need


class OverviewPanel(Panel):
    subject_opened = Signal()  # The selected subject was clicked.
    need_chosen = Signal(object)  # a `Need` of the selected subject

    def build(self) -> None:
        self._outlooks = OutlookReader(self)
        self._listed_tasks: list[_Task] | None = None
        self._shown_status: object = None
        self.cards: dict[str, _SubjectCard] = {}
        self.task_buttons: list[QWidget] = []
        self._tasks = column()
        self._subjects = column()
        self.chart = ChartCard(self.live, is_of_one_subject=False, is_of_everyone=True)
        self.chart.setMinimumHeight(_CHART_HEIGHT)
        to_do = Card(label("To do", "heading"), self._tasks)
        self.set_content(column(scrolling(column(to_do, self._subjects, (self.chart, 1)))))
        self.live.jobs_changed.connect(self._show_tasks)

    def show_subject(self, subject: SubjectStatus) -> None:
        """Shows every subject."""
        status = self.live.status
        assert status
        if status is not self._shown_status:
            self._shown_status = status
            self._make_cards([each.id for each in status.subjects])
            self.chart.show_chart(trends_chart(status.subjects))
        for each in status.subjects:  # Proposals and outlooks arrive after the status.
            card = self.cards[each.id]
            card.show_subject(each, self.live.proposals.get(each.id), status.planned_sessions)
            card.show_outlook(self._outlooks.of(each.id))
        self._show_tasks()

    def _make_cards(self, names: list[str]) -> None:
        if names == list(self.cards):
            return
        for card in self.cards.values():
            card.hide()
            card.deleteLater()
        self.cards = {name: _SubjectCard() for name in names}
        for name, card in self.cards.items():
            card.clicked.connect(partial(self._open, name))
            self._subjects.addWidget(card)

    def _open(self, name: str) -> None:
        self.live.select_subject(name)
        self.subject_opened.emit()

    def _choose(self, task: _Task) -> None:
        self.live.select_subject(task.subject)
        self.need_chosen.emit(task.need)

    def _show_tasks(self) -> None:
        subjects = self.live.status.subjects if self.live.status else []
        tasks = [_Task(subject.id, need) for subject in subjects for need in self.live.needs(subject)]
        tasks.sort(key=lambda task: task.need.kind != "review")
        if tasks == self._listed_tasks:
            return
        self._listed_tasks = tasks
        while (item := self._tasks.takeAt(0)) and (old := item.widget()):
            old.hide()
            old.deleteLater()

        self.task_buttons = [button(task.need.action, partial(self._choose, task)) for task in tasks]
        for task, action in zip(tasks, self.task_buttons, strict=True):
            sign = QLabel(pixmap=icon(*TONE_ICONS["warning" if task.need.kind == "review" else "waiting"]).pixmap(20))
            line = row(sign, label(f"{task.subject}:", "heading", wrap=False), (label(task.need.text), 1), action)
            self._tasks.addWidget(as_widget(line))
        if not tasks:
            self._tasks.addWidget(label("Nothing is waiting for you.", "muted"))
