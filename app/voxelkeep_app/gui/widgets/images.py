"""A map of the brain, drawn in the background to fit its place and the theme."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from PySide6.QtCore import QEvent, QRectF, QSize, Qt, QTimer
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen, QPixmap, QResizeEvent
from PySide6.QtWidgets import QAbstractButton, QDialog, QGridLayout, QLabel, QSizePolicy, QWidget

from voxelkeep import maps
from voxelkeep.maps import Maps, MapStyle
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.theme import TONES
from voxelkeep_app.gui.widgets.basics import column, tooltip

_MARGIN = 4  # pixels around a picture, which leave room for its frame


@dataclass(frozen=True)
class Shown:
    """A picture to show, and the two lines of text under it."""

    jpeg: bytes | None
    name: str
    caption: str
    tone: str | None = None  # of the frame

    @staticmethod
    def retrieved(jpeg: bytes | None, name: str, place: int, figure: str, is_right: bool) -> Shown:
        """Captions an image with its place, and its score or probability. The right one gets a tick and a frame."""
        caption = f"#{place}  {figure}"
        if is_right:
            return Shown(jpeg, name, f"✓ {caption}", tone="good")
        return Shown(jpeg, name, caption)


def pixmap(jpeg: bytes | None) -> QPixmap:
    """Decodes a JPEG. Without one, the pixmap is empty."""
    picture = QPixmap()
    picture.loadFromData(jpeg or b"")
    return picture


class Picture(QAbstractButton):
    """A picture above its caption and name, at most `largest` pixels wide."""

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
        self.shown = shown
        self._pixmap = pixmap(shown.jpeg)
        self.setToolTip(tooltip(shown.name))
        self.setAccessibleName(f"{shown.caption}: {shown.name}")
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        """Paints the picture in the middle of the largest square that leaves room for two lines of text."""
        line_height = self.fontMetrics().height()
        side = min(self.width(), self.height() - 2 * line_height) - 2 * _MARGIN
        size = self._pixmap.size().scaled(side, side, Qt.AspectRatioMode.KeepAspectRatio)
        left = (self.width() - size.width()) / 2
        top = _MARGIN + (side - size.height()) / 2
        frame = QRectF(left, top, size.width(), size.height())

        with QPainter(self) as painter:
            painter.setRenderHints(QPainter.RenderHint.SmoothPixmapTransform | QPainter.RenderHint.Antialiasing)
            painter.drawPixmap(frame, self._pixmap, QRectF(self._pixmap.rect()))
            if self.shown.tone or self.hasFocus():
                frame_colour = QColor(TONES[self.shown.tone or "muted"])
                painter.setPen(QPen(frame_colour, 4))
                painter.drawRoundedRect(frame.adjusted(-2, -2, 2, 2), 3, 3)

            text_top = side + 2 * _MARGIN
            self._paint_line(painter, self.shown.caption, self.palette().text().color(), text_top)
            self._paint_line(painter, self.shown.name, self.palette().placeholderText().color(), text_top + line_height)

    def _paint_line(self, painter: QPainter, text: str, colour: QColor, top: int) -> None:
        """Paints a centred line of text, with its middle left out if it is too long."""
        painter.setPen(colour)
        shortened = self.fontMetrics().elidedText(text, Qt.TextElideMode.ElideMiddle, self.width())
        area = QRectF(0, top, self.width(), self.fontMetrics().height())
        painter.drawText(area, Qt.AlignmentFlag.AlignCenter, shortened)

    def _enlarge(self) -> None:
        dialog = QDialog(self)
        large = Picture(largest=1200)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.setWindowTitle(self.shown.name)
        large.clicked.disconnect()  # A click on the large picture closes it instead.
        large.clicked.connect(dialog.accept)
        large.show_picture(self.shown)
        dialog.setLayout(column(large))
        dialog.resize(540, 580)
        dialog.open()


class Strip(QWidget):
    """Pictures in rows of `columns`, each at most `largest` pixels wide."""

    def __init__(self, columns: int, largest: int = 300) -> None:
        super().__init__()
        self.pictures: list[Picture] = []
        self._columns = columns
        self._largest = largest
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(0, 0, 0, 0)
        for grid_column in range(columns):
            self._grid.setColumnStretch(grid_column, 1)

    def show_pictures(self, pictures: Sequence[Shown]) -> None:
        """Replaces the pictures, reusing the widgets that are already there."""
        while len(self.pictures) > len(pictures):
            spare = self.pictures.pop()
            spare.hide()
            spare.deleteLater()
        while len(self.pictures) < len(pictures):
            picture = Picture(self._largest)
            grid_row, grid_column = divmod(len(self.pictures), self._columns)
            self._grid.addWidget(picture, grid_row, grid_column)
            self.pictures.append(picture)
        for picture, shown in zip(self.pictures, pictures, strict=True):
            picture.show_picture(shown)


_SETTLING_MS = 150


class MapPicture(QLabel):
    """Shows one map, or says why it cannot."""

    def __init__(self) -> None:
        super().__init__(textFormat=Qt.TextFormat.PlainText, wordWrap=True)
        self.setProperty("role", "muted")
        self.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.setMinimumSize(320, 180)
        self._shown: tuple[maps.BrainMaps, str] | None = None
        self._drawer = Background(self, self.setText)
        # Dragging the window's edge would otherwise start a drawing at every step.
        self._settling = QTimer(self, singleShot=True, interval=_SETTLING_MS)
        self._settling.timeout.connect(self._draw)

    def show_map(self, found: maps.BrainMaps, name: str) -> None:
        """Shows the map `name`. The earlier picture goes at once, lest it be taken for this one."""
        self._shown = (found, name)
        self.setAccessibleName(found.drawable[name].kind.title)
        self.setText("Drawing…")
        self._draw()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._settling.start()

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.PaletteChange and self.isVisible():
            self._settling.start()

    def _draw(self) -> None:
        if self._shown is None:
            return
        found, name = self._shown
        palette = self.window().palette()
        style = MapStyle(
            width=self.width(),
            height=self.height(),
            pixel_ratio=self.devicePixelRatioF(),
            background=palette.base().color().name(),
            text=palette.text().color().name(),
        )
        self._drawer.run(lambda: Maps.draw(found, name, style), self._show_png)

    def _show_png(self, png: bytes) -> None:
        picture = QPixmap()
        picture.loadFromData(png)
        picture.setDevicePixelRatio(self.devicePixelRatioF())
        self.setPixmap(picture)
