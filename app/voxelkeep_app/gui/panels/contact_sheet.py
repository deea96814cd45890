"""The contact sheet: every test trial as a strip of the image shown and those retrieved. A click opens the trial."""

from PySide6.QtCore import QEvent, QPoint, QRect, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QKeyEvent, QMouseEvent, QPainter, QPaintEvent, QPen, QResizeEvent
from PySide6.QtWidgets import QAbstractScrollArea, QFrame

from voxelkeep.display import wording
from voxelkeep.study import ContactSheet, SheetRow, SubjectStatus
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.dialogs.figures import ExportFigureDialog
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.theme import TONES
from voxelkeep_app.gui.widgets.basics import STRETCH, Choice, Placeholder, button, column, label, named, row
from voxelkeep_app.gui.widgets.images import Thumbnails
from voxelkeep_app.gui.widgets.trial_filters import TrialFilters

_Align = Qt.AlignmentFlag
_SMALLEST_IMAGE = 76  # pixels
_LARGEST_IMAGE = 128
_GAP = 8
_LEGEND = "Blue: the image shown. Green: the same image, retrieved. Click a trial to see why it hit or missed."


class _Strips(QAbstractScrollArea):
    """Paints only the strips that are in view, so that thousands of trials scroll smoothly."""

    opened = Signal(object)  # a `SheetRow`

    def __init__(self, live: LiveStudy) -> None:
        super().__init__()
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.viewport().setCursor(Qt.CursorShape.PointingHandCursor)
        self.viewport().setAutoFillBackground(False)
        self.rows: list[SheetRow] = []
        self._current = 0
        self._thumbnails = Thumbnails(self, live, _LARGEST_IMAGE)
        self._thumbnails.arrived.connect(self.viewport().update)
        self._lay_out()

    def show_rows(self, rows: list[SheetRow]) -> None:
        self.rows = rows
        self._current = 0
        self._lay_out()

    def _lay_out(self) -> None:
        """Fits as many strips in a line as there is room for, and enlarges their images to fill it."""
        images = 1 + max((len(row.top) for row in self.rows[:1]), default=1)
        spacing = (images + 2) * _GAP + _GAP  # around and between the images, and before the next strip
        width = self.viewport().width()
        self._columns = max(1, width // (images * _SMALLEST_IMAGE + spacing))
        self._width = width // self._columns
        self._side = min(_LARGEST_IMAGE, (self._width - spacing) // images)
        self._height = self._side + 2 * self.fontMetrics().height() + 4 * _GAP
        lines = -(-len(self.rows) // self._columns)
        bar = self.verticalScrollBar()
        bar.setRange(0, max(0, lines * self._height - self.viewport().height()))
        bar.setPageStep(self.viewport().height())
        bar.setSingleStep(self._height // 4)
        self.viewport().update()

    def place_of(self, index: int) -> QRect:
        line, place = divmod(index, self._columns)
        top = line * self._height - self.verticalScrollBar().value()
        return QRect(place * self._width, top, self._width - _GAP, self._height - _GAP)

    def _index_at(self, point: QPoint) -> int:
        line = (point.y() + self.verticalScrollBar().value()) // self._height
        return line * self._columns + min(point.x() // self._width, self._columns - 1)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._lay_out()

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.PaletteChange:
            self.viewport().update()

    def paintEvent(self, event: QPaintEvent) -> None:
        first = self._index_at(QPoint(0, 0))
        last = self._index_at(self.viewport().rect().bottomRight())
        with QPainter(self.viewport()) as painter:
            painter.setRenderHints(QPainter.RenderHint.Antialiasing | QPainter.RenderHint.SmoothPixmapTransform)
            for index in range(first, min(last + 1, len(self.rows))):
                self._paint_strip(painter, index)

    def _paint_strip(self, painter: QPainter, index: int) -> None:
        trial = self.rows[index]
        palette = self.palette()
        card = QRectF(self.place_of(index)).adjusted(0.5, 0.5, -0.5, -0.5)
        is_current = index == self._current and self.hasFocus()
        painter.setPen((palette.link() if is_current else palette.mid()).color())
        painter.setBrush(palette.base())
        painter.drawRoundedRect(card, 6, 6)

        line = self.fontMetrics().height()
        heading = QRectF(card.left() + _GAP, card.top() + _GAP / 2, card.width() - 2 * _GAP, line)
        painter.setPen(palette.placeholderText().color())
        painter.drawText(heading, _Align.AlignLeft, f"Session {trial.session}, trial {trial.trial}")
        painter.setPen(QColor(TONES["good"]) if trial.rank == 1 else palette.text().color())
        painter.drawText(heading, _Align.AlignRight, wording.outcome(trial.rank, trial.pool))

        square = QRectF(heading.left(), heading.bottom() + _GAP, self._side, self._side)
        self._paint_image(painter, square, trial.image_id, "Shown", "plain")
        for rank, (image, chance) in enumerate(zip(trial.top, trial.top_probabilities, strict=True), 1):
            place = square.translated(rank * (self._side + _GAP) + _GAP, 0)
            tone = "good" if image == trial.image_id else None
            self._paint_image(painter, place, image, wording.candidate(rank, chance), tone)

    def _paint_image(self, painter: QPainter, square: QRectF, image_id: int, text: str, tone: str | None) -> None:
        image = self._thumbnails.get(image_id)
        frame = QRectF(square)
        if image is None:
            painter.fillRect(frame, self.palette().window())
        else:
            frame.setSize(image.size().toSizeF().scaled(square.size(), Qt.AspectRatioMode.KeepAspectRatio))
            frame.moveCenter(square.center())
            painter.drawPixmap(frame, image, QRectF(image.rect()))
        if tone:
            painter.setPen(QPen(QColor(TONES[tone]), 3))
            painter.setBrush(Qt.BrushStyle.NoBrush)
            painter.drawRect(frame.adjusted(-1, -1, 1, 1))
        painter.setPen(self.palette().text().color())
        below = QRectF(square.left(), square.bottom() + _GAP / 2, square.width(), self.fontMetrics().height())
        painter.drawText(below, _Align.AlignCenter, text)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        index = self._index_at(event.position().toPoint())
        if 0 <= index < len(self.rows):
            self._current = index
            self.opened.emit(self.rows[index])

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Moves from trial to trial with the arrow keys, and opens one with Return."""
        key = Qt.Key(event.key())
        steps = {
            Qt.Key.Key_Left: -1,
            Qt.Key.Key_Right: 1,
            Qt.Key.Key_Up: -self._columns,
            Qt.Key.Key_Down: self._columns,
        }
        if key in (Qt.Key.Key_Return, Qt.Key.Key_Enter) and self.rows:
            self.opened.emit(self.rows[self._current])
        elif key in steps and 0 <= self._current + steps[key] < len(self.rows):
            self._current += steps[key]
            place = self.place_of(self._current)
            overhang = min(place.top(), 0) + max(place.bottom() - self.viewport().height(), 0)
            self.verticalScrollBar().setValue(self.verticalScrollBar().value() + overhang)
            self.viewport().update()
        else:
            super().keyPressEvent(event)


class ContactSheetPanel(Panel):
    needs_a_model = True
    trial_opened = Signal(object, int, int)  # the sheet's `TrialFilters`, a session and a trial

    def build(self) -> None:
        self.sheet: ContactSheet | None = None  # as filtered
        self._whole: ContactSheet | None = None
        self._reader = Background(self, self.live.failed.emit)
        self.filters = TrialFilters(self.refresh, self._filter)
        self.match_count = Choice(
            "How many candidates", self._recount, [(f"Top {count}", count) for count in (3, 5, 1)]
        )
        self.export_button = button("Export figure…", self._export)
        self.summary = label(role="heading", wrap=False)
        self.strips = named(_Strips(self.live), "Contact sheet")
        self.strips.opened.connect(lambda trial: self.trial_opened.emit(self.filters, trial.session, trial.trial))
        self._body = Placeholder("No test trial passes these filters.", self.strips)

        filters = self.filters
        choices = (filters.version, filters.mode, filters.session, filters.result, self.match_count)
        controls = row(*choices, STRETCH, self.export_button)
        self.set_content(column(controls, self.summary, (self._body, 1), label(_LEGEND, "muted")))
        self._body.show_content(True)

    def show_subject(self, subject: SubjectStatus) -> None:
        if ranker := self.filters.offer(subject):
            self._ranker = ranker
            self._recount()

    def _recount(self) -> None:
        subject, model, version, mode = self._ranker
        count = self.match_count.value
        self._reader.run(lambda: self.live.study.contact_sheet(subject, count, model, version, mode), self._take_sheet)

    def _take_sheet(self, sheet: ContactSheet) -> None:
        if self._whole and self._whole.subject != sheet.subject:
            self.strips.verticalScrollBar().setValue(0)
        self._whole = sheet
        self._filter()

    def _filter(self) -> None:
        if self._whole is None:
            return
        passes = self.filters.test()
        self.sheet = self._whole.where(lambda trial: passes(trial.session, trial.rank))
        self.summary.setText(self.sheet.summary)
        self.strips.show_rows(self.sheet.rows)
        self._body.show_content(bool(self.sheet.rows))
        self.export_button.setEnabled(bool(self.sheet.rows))

    def _export(self) -> None:
        if self.sheet:
            ExportFigureDialog(self, self.live, self.sheet).open()
