"""Widgets that show images: captioned stimuli, alone or in a grid, and maps of the brain."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from PySide6.QtCore import QEvent, QObject, QRectF, QSize, Qt, QTimer, Signal
from PySide6.QtGui import QColor, QIcon, QImage, QPainter, QPaintEvent, QPen, QPixmap, QResizeEvent
from PySide6.QtWidgets import QAbstractButton, QDialog, QGridLayout, QLabel, QSizePolicy, QWidget

from voxelkeep import maps
from voxelkeep.maps import Maps, MapStyle
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.theme import TONES
from voxelkeep_app.gui.widgets.basics import column, tooltip

_MARGIN = 4  # pixels around an image, which leave room for its frame
_MAX_THUMBNAILS = 1500
_REDRAW_DELAY_MS = 150


@dataclass(frozen=True)
class CaptionedImage:
    """A JPEG, and the two lines of text under it."""

    jpeg: bytes | None
    name: str
    caption: str
    tone: str | None = None  # The colour of its frame, if it has one.
    share: float | None = None  # A probability, which is drawn as a bar.

    @staticmethod
    def retrieved(jpeg: bytes | None, name: str, rank: int, score: str, is_seen: bool) -> CaptionedImage:
        """Captions a retrieved image with its rank and score. The image that was seen gets a tick and a frame."""
        caption = f"{rank}: {score}"
        return (
            CaptionedImage(jpeg, name, f"✓ {caption}", tone="good") if is_seen else CaptionedImage(jpeg, name, caption)
        )


def pixmap(encoded: bytes | None) -> QPixmap:
    """Decodes a JPEG or a PNG. Without one, the pixmap is empty."""
    image = QPixmap()
    image.loadFromData(encoded or b"")
    return image


class Thumbnails(QObject):
    """The study's images at one size. Each is fetched and decoded in the background when it is first asked for."""

    arrived = Signal()

    def __init__(self, parent: QWidget, live: LiveStudy, side: int) -> None:
        super().__init__(parent)
        self._study = live.study
        self._side = round(side * parent.devicePixelRatioF())
        self._images: dict[int, QPixmap | None] = {}  # by id, the least recently fetched first
        self._wanted: set[int] = set()
        self._fetcher = Background(self, live.trouble.emit, latest_only=False)
        self._fetch_soon = QTimer(self, singleShot=True, interval=0)
        self._fetch_soon.timeout.connect(self._fetch)

    def get(self, image_id: int) -> QPixmap | None:
        """Returns an image, or None until it has arrived."""
        if image_id not in self._images:
            self._images[image_id] = None
            self._wanted.add(image_id)
            self._fetch_soon.start()
        return self._images[image_id]

    def icon(self, image_id: int) -> QIcon:
        icon = QIcon()
        if image := self.get(image_id):
            for mode in (QIcon.Mode.Normal, QIcon.Mode.Selected):  # Qt would tint it in a selected row.
                icon.addPixmap(image, mode)
        return icon

    def _fetch(self) -> None:
        image_ids = self._wanted
        self._wanted = set()
        self._fetcher.run(lambda: self._decode(image_ids), self._keep)

    def _decode(self, image_ids: set[int]) -> dict[int, QImage]:
        fit = (Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation)
        jpegs = self._study.thumbnails(image_ids)
        return {key: QImage.fromData(jpeg).scaled(self._side, self._side, *fit) for key, jpeg in jpegs.items()}

    def _keep(self, images: dict[int, QImage]) -> None:
        self._images |= {image_id: QPixmap.fromImage(image) for image_id, image in images.items()}
        for image_id in list(self._images)[:-_MAX_THUMBNAILS]:
            del self._images[image_id]
        self.arrived.emit()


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
        spare = (self.height() - 2 * line_height - 2 * _MARGIN - side) // 2
        top = spare + _MARGIN + (side - size.height()) / 2
        frame = QRectF(left, top, size.width(), size.height())

        with QPainter(self) as painter:
            painter.setRenderHints(QPainter.RenderHint.SmoothPixmapTransform | QPainter.RenderHint.Antialiasing)
            painter.drawPixmap(frame, self._pixmap, QRectF(self._pixmap.rect()))
            if self.image.tone or self.hasFocus():
                painter.setPen(QPen(QColor(TONES[self.image.tone or "muted"]), 4))
                painter.drawRoundedRect(frame.adjusted(-2, -2, 2, 2), 3, 3)

            text_top = spare + side + 2 * _MARGIN
            if self.image.share is not None:
                self._paint_bar(painter, QRectF(frame.left(), text_top + 1, frame.width(), line_height - 2))
            self._paint_line(painter, self.image.caption, self.palette().text().color(), text_top)
            self._paint_line(painter, self.image.name, self.palette().placeholderText().color(), text_top + line_height)

    def _paint_bar(self, painter: QPainter, area: QRectF) -> None:
        colour = QColor(TONES[self.image.tone or "plain"])
        colour.setAlpha(110)
        painter.fillRect(area, self.palette().window())
        area.setWidth(area.width() * (self.image.share or 0))
        painter.fillRect(area, colour)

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

    def say(self, text: str) -> None:
        """Shows a message in place of any map."""
        self._map = None
        self._drawer.run(lambda: None)  # This supersedes a drawing that is under way.
        self.setText(text)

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
