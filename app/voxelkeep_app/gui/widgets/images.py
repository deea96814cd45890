"""Widgets that show images: captioned stimuli, alone or in a grid, and maps of the brain."""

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

_MARGIN = 4  # pixels around an image, which leave room for its frame
_REDRAW_DELAY_MS = 150


@dataclass(frozen=True)
class CaptionedImage:
    """A JPEG, and the two lines of text under it."""

    jpeg: bytes | None
    name: str
    caption: str
    tone: str | None = None  # The colour of its frame, if it has one.

    @staticmethod
    def retrieved(jpeg: bytes | None, name: str, rank: int, score: str, is_seen: bool) -> CaptionedImage:
        """Captions a retrieved image with its rank and score. The image that was seen gets a tick and a frame."""
        caption = f"#{rank}  {score}"
        return (
            CaptionedImage(jpeg, name, f"✓ {caption}", tone="good") if is_seen else CaptionedImage(jpeg, name, caption)
        )


def pixmap(encoded: bytes | None) -> QPixmap:
    """Decodes a JPEG or a PNG. Without one, the pixmap is empty."""
    image = QPixmap()
    image.loadFromData(encoded or b"")
    return image


class ImageButton(QAbstractButton):
    """An image above its caption and name, at most `largest` pixels wide. A click enlarges it."""

    def __init__(self, largest: int = 220) -> None:
        super().__init__()
        self.image = CaptionedImage(None, "", "")
        self._pixmap = QPixmap()
        self.setMinimumSize(70, 120)
        self.setMaximumSize(largest, largest + 2 * self.fontMetrics().height())
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.clicked.connect(self._enlarge)

    def sizeHint(self) -> QSize:
        return QSize(110, 140)

    def show_image(self, image: CaptionedImage) -> None:
        self.image = image
        self._pixmap = pixmap(image.jpeg)
        self.setToolTip(tooltip(image.name))
        self.setAccessibleName(f"{image.caption}: {image.name}")
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        """Centres the image in the largest square that leaves room for two lines of text."""
        line_height = self.fontMetrics().height()
        side = min(self.width(), self.height() - 2 * line_height) - 2 * _MARGIN
        size = self._pixmap.size().scaled(side, side, Qt.AspectRatioMode.KeepAspectRatio)
        left = (self.width() - size.width()) / 2
        top = _MARGIN + (side - size.height()) / 2
        frame = QRectF(left, top, size.width(), size.height())

        with QPainter(self) as painter:
            painter.setRenderHints(QPainter.RenderHint.SmoothPixmapTransform | QPainter.RenderHint.Antialiasing)
            painter.drawPixmap(frame, self._pixmap, QRectF(self._pixmap.rect()))
            if self.image.tone or self.hasFocus():
                painter.setPen(QPen(QColor(TONES[self.image.tone or "muted"]), 4))
                painter.drawRoundedRect(frame.adjusted(-2, -2, 2, 2), 3, 3)

            text_top = side + 2 * _MARGIN
            self._paint_line(painter, self.image.caption, self.palette().text().color(), text_top)
            self._paint_line(painter, self.image.name, self.palette().placeholderText().color(), text_top + line_height)

    def _paint_line(self, painter: QPainter, text: str, colour: QColor, top: int) -> None:
        """Paints a centred line of text, with its middle left out if it is too long."""
        painter.setPen(colour)
        shortened = self.fontMetrics().elidedText(text, Qt.TextElideMode.ElideMiddle, self.width())
        area = QRectF(0, top, self.width(), self.fontMetrics().height())
        painter.drawText(area, Qt.AlignmentFlag.AlignCenter, shortened)

    def _enlarge(self) -> None:
        dialog = QDialog(self)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        large = ImageButton(largest=1200)
        dialog.setWindowTitle(self.image.name)
        large.clicked.disconnect()  # A click on the large image closes it instead.
        large.clicked.connect(dialog.accept)
        large.show_image(self.image)
        dialog.setLayout(column(large))
        dialog.resize(540, 580)
        dialog.open()


class ImageGrid(QWidget):
    """Images in rows of `columns`, each at most `largest` pixels wide."""

    def __init__(self, columns: int, largest: int = 300) -> None:
        super().__init__()
        self.buttons: list[ImageButton] = []
        self._columns = columns
        self._largest = largest
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(0, 0, 0, 0)
        for grid_column in range(columns):
            self._grid.setColumnStretch(grid_column, 1)

    def show_images(self, images: Sequence[CaptionedImage]) -> None:
        """Replaces the images, reusing the buttons that are already there."""
        while len(self.buttons) > len(images):
            spare = self.buttons.pop()
            spare.hide()
            spare.deleteLater()
        for index in range(len(self.buttons), len(images)):
            self.buttons.append(ImageButton(self._largest))
            self._grid.addWidget(self.buttons[index], *divmod(index, self._columns))
        for button, image in zip(self.buttons, images, strict=True):
            button.show_image(image)


class MapView(QLabel):
    """A map of the brain, drawn in the background to fit the widget and the theme, or the reason why there is none."""

    def __init__(self) -> None:
        super().__init__(textFormat=Qt.TextFormat.PlainText, wordWrap=True)
        self.setProperty("role", "muted")
        self.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.setMinimumSize(320, 180)
        self._map: tuple[maps.BrainMaps, str] | None = None
        self._drawer = Background(self, self.setText)
        # Dragging the window's edge would otherwise start a drawing at every step.
        self._redraw_timer = QTimer(self, singleShot=True, interval=_REDRAW_DELAY_MS)
        self._redraw_timer.timeout.connect(self._draw)

    def show_map(self, brain_maps: maps.BrainMaps, name: str) -> None:
        """Shows the map `name`. The previous map is removed at once, so that it cannot be mistaken for this one."""
        self._map = (brain_maps, name)
        self.setAccessibleName(brain_maps.drawable[name].kind.title)
        self.setText("Drawing…")
        self._draw()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._redraw_timer.start()

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.PaletteChange and self.isVisible():
            self._redraw_timer.start()

    def _draw(self) -> None:
        if self._map is None:
            return
        brain_maps, name = self._map
        palette = self.window().palette()
        style = MapStyle(
            width=self.width(),
            height=self.height(),
            pixel_ratio=self.devicePixelRatioF(),
            background=palette.base().color().name(),
            text=palette.text().color().name(),
        )
        self._drawer.run(lambda: Maps.draw(brain_maps, name, style), self._show_png)

    def _show_png(self, png: bytes) -> None:
        image = pixmap(png)
        image.setDevicePixelRatio(self.devicePixelRatioF())
        self.setPixmap(image)
