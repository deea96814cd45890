"""Pictures with a caption, alone and in a strip. A click enlarges one."""

from collections.abc import Sequence
from dataclasses import dataclass

from PySide6.QtCore import QRectF, QSize, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen, QPixmap
from PySide6.QtWidgets import QAbstractButton, QDialog, QGridLayout, QSizePolicy, QWidget

from voxelkeep_app.gui.theme import TONES
from voxelkeep_app.gui.widgets.basics import column, tooltip


@dataclass(frozen=True)
class Shown:
    jpeg: bytes | None
    name: str
    caption: str
    tone: str | None = None  # of the frame

    @staticmethod
    def retrieved(jpeg: bytes | None, name: str, place: int, score: float, is_right: bool) -> "Shown":
        return Shown(jpeg, name, f"{'✓ ' * is_right}#{place}  {score:.2f}", "good" if is_right else None)


def pixmap(jpeg: bytes | None) -> QPixmap:
    picture = QPixmap()
    picture.loadFromData(jpeg or b"")
    return picture


class Picture(QAbstractButton):
    def __init__(self, largest: int = 220) -> None:
        super().__init__()
        self.shown = Shown(None, "", "")
        self._pixmap = QPixmap()
        self.setMinimumSize(70, 120)
        self.setMaximumSize(largest, largest + 2 * self.fontMetrics().height())
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.clicked.connect(self._enlarge)

    def sizeHint(self) -> QSize:
        return QSize(110, 140)

    def show_picture(self, shown: Shown) -> None:
        self.shown, self._pixmap = shown, pixmap(shown.jpeg)
        self.setToolTip(tooltip(shown.name))
        self.setAccessibleName(f"{shown.caption}: {shown.name}")
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        line = self.fontMetrics().height()
        side = min(self.width(), self.height() - 2 * line) - 8
        size = self._pixmap.size().scaled(side, side, Qt.AspectRatioMode.KeepAspectRatio)
        frame = QRectF((self.width() - size.width()) / 2, 4 + (side - size.height()) / 2, size.width(), size.height())
        with QPainter(self) as painter:
            painter.setRenderHints(QPainter.RenderHint.SmoothPixmapTransform | QPainter.RenderHint.Antialiasing)
            painter.drawPixmap(frame, self._pixmap, QRectF(self._pixmap.rect()))
            if self.shown.tone or self.hasFocus():
                painter.setPen(QPen(QColor(TONES[self.shown.tone or "muted"]), 4))
                painter.drawRoundedRect(frame.adjusted(-2, -2, 2, 2), 3, 3)
            lines = ((self.shown.caption, self.palette().text()), (self.shown.name, self.palette().placeholderText()))
            for place, (text, brush) in enumerate(lines):
                painter.setPen(brush.color())
                short = self.fontMetrics().elidedText(text, Qt.TextElideMode.ElideMiddle, self.width())
                painter.drawText(
                    QRectF(0, side + 8 + place * line, self.width(), line), Qt.AlignmentFlag.AlignCenter, short
                )

    def _enlarge(self) -> None:
        dialog, large = QDialog(self), Picture(1200)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.setWindowTitle(self.shown.name)
        large.clicked.disconnect()
        large.clicked.connect(dialog.accept)
        large.show_picture(self.shown)
        dialog.setLayout(column(large))
        dialog.resize(540, 580)
        dialog.open()


class Strip(QWidget):
    def __init__(self, columns: int, largest: int = 300) -> None:
        super().__init__()
        self.pictures: list[Picture] = []
        self._columns, self._largest = columns, largest
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(0, 0, 0, 0)
        for place in range(columns):
            self._grid.setColumnStretch(place, 1)

    def show_pictures(self, pictures: Sequence[Shown]) -> None:
        while len(self.pictures) > len(pictures):
            spare = self.pictures.pop()
            spare.hide()
            spare.deleteLater()
        while len(self.pictures) < len(pictures):
            self._grid.addWidget(picture := Picture(self._largest), *divmod(len(self.pictures), self._columns))
            self.pictures.append(picture)
        for picture, shown in zip(self.pictures, pictures, strict=True):
            picture.show_picture(shown)
