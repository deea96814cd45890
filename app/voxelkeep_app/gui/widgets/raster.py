"""Widgets that show rasters, such as a carpet plot, and the slices of a map that one can move through."""

from __future__ import annotations

from functools import partial

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSignalBlocker, QSize, Qt, Signal
from PySide6.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent, QPen, QWheelEvent
from PySide6.QtWidgets import QGridLayout, QSizePolicy, QSlider, QWidget

from voxelkeep.display import PALETTE, ColourScale, Raster
from voxelkeep.maps import SlicedMap
from voxelkeep_app.gui.widgets.basics import NO_MARGINS, STRETCH, Card, as_widget, column, label, named, row

_Align = Qt.AlignmentFlag
_BAR_WIDTH = 10  # pixels
_CROSSHAIR = QColor(255, 255, 255, 110)
_BEHIND_LETTERS = QColor(0, 0, 0, 170)  # A bright brain may reach the edge of its slice.


def _as_image(pixels: np.ndarray) -> QImage:
    rows, columns, _ = pixels.shape
    return QImage(pixels.tobytes(), columns, rows, 4 * columns, QImage.Format.Format_RGBA8888).copy()


def _paint_upright_text(painter: QPainter, area: QRectF, text: str) -> None:
    """Paints text that reads from the bottom up."""
    painter.save()
    painter.translate(area.bottomLeft())
    painter.rotate(-90)
    painter.drawText(QRectF(0, 0, area.height(), area.width()), _Align.AlignCenter, text)
    painter.restore()


class ColourBar(QWidget):
    """An upright colour bar, with its ends and its unit."""

    def __init__(self) -> None:
        super().__init__()
        self._scale: ColourScale | None = None
        self.hide()

    def show_scale(self, scale: ColourScale | None) -> None:
        self._scale = scale
        self.setVisible(scale is not None)
        if scale:
            self._image = _as_image(scale.paint(np.linspace(scale.high, scale.low, 128)[:, None]))
            numbers = max(self.fontMetrics().horizontalAdvance(scale.label(end)) for end in (scale.low, scale.high))
            self.setFixedWidth(_BAR_WIDTH + 6 + max(numbers, self.fontMetrics().height()))
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        if self._scale is None:
            return
        height = min(self.height(), 260)
        bar = QRectF(0, (self.height() - height) / 2, _BAR_WIDTH, height)
        beside = QRectF(bar.right() + 4, bar.top(), self.width() - bar.right() - 4, height)
        line = self.fontMetrics().height()
        with QPainter(self) as painter:
            painter.drawImage(bar, self._image)
            painter.setPen(self.palette().placeholderText().color())
            painter.drawText(beside, _Align.AlignTop, self._scale.label(self._scale.high))
            painter.drawText(beside, _Align.AlignBottom, self._scale.label(self._scale.low))
            if self.fontMetrics().horizontalAdvance(self._scale.unit) < height - 2 * line:
                _paint_upright_text(painter, QRectF(beside.left(), bar.top(), line, height), self._scale.unit)


class RasterView(QWidget):
    """A raster's image, with its axes or the names of its sides. Positions in it run from 0 to 1, from the top left."""

    clicked = Signal(float, float)
    scrolled = Signal(int)

    def __init__(self, is_interactive: bool = False) -> None:
        super().__init__()
        self.raster: Raster | None = None
        self._is_interactive = is_interactive
        self._crosshair: QPointF | None = None
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setMinimumSize(90, 90)

    def sizeHint(self) -> QSize:
        return QSize(240, 120)

    def show_raster(self, raster: Raster, crosshair: QPointF | None = None) -> None:
        self.raster = raster
        self._image = _as_image(raster.pixels)
        self._crosshair = crosshair
        self.setAccessibleName(raster.title)
        self.update()

    def _frame(self, raster: Raster) -> QRectF:
        """Finds where the image lies in the widget."""
        if not raster.keeps_proportions:
            line = self.fontMetrics().height()
            return QRectF(self.rect()).adjusted(line + 4, 0, 0, -line - 4)
        frame = QRectF(QPointF(), self._image.size().scaled(self.size(), Qt.AspectRatioMode.KeepAspectRatio))
        frame.moveCenter(QRectF(self.rect()).center())
        return frame

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.raster is None:
            return
        frame = self._frame(self.raster)
        with QPainter(self) as painter:
            # Smoothing keeps a narrow stripe from being skipped, but would blur enlarged voxels.
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, self._image.width() > frame.width())
            painter.drawImage(frame, self._image)
            if self.raster.keeps_proportions:
                self._paint_sides(painter, self.raster, frame)
            else:
                self._paint_axes(painter, self.raster, frame)

    def _paint_sides(self, painter: QPainter, raster: Raster, frame: QRectF) -> None:
        painter.setPen(QColor("white"))
        painter.setBackground(_BEHIND_LETTERS)
        painter.setBackgroundMode(Qt.BGMode.OpaqueMode)
        for left, right, left_name, right_name in raster.sides:
            area = frame.adjusted(left * frame.width() + 3, 1, (right - 1) * frame.width() - 3, 0)
            area.setTop(frame.center().y() - self.fontMetrics().height())
            painter.drawText(area, _Align.AlignLeft, left_name)
            painter.drawText(area, _Align.AlignRight, right_name)
        if self._crosshair is not None:
            x = frame.left() + self._crosshair.x() * frame.width()
            y = frame.top() + self._crosshair.y() * frame.height()
            painter.setPen(_CROSSHAIR)
            painter.drawLine(QPointF(x, frame.top()), QPointF(x, frame.bottom()))
            painter.drawLine(QPointF(frame.left(), y), QPointF(frame.right(), y))

    def _paint_axes(self, painter: QPainter, raster: Raster, frame: QRectF) -> None:
        painter.setPen(QPen(QColor(PALETTE[1]), 1))
        for section in raster.sections[1:]:
            x = frame.left() + section.x * frame.width()
            painter.drawLine(QPointF(x, frame.top()), QPointF(x, frame.bottom() + 4))
        painter.setPen(self.palette().placeholderText().color())
        _paint_upright_text(painter, QRectF(0, 0, frame.left() - 4, frame.height()), raster.y_label)

        room = frame.width() / len(raster.sections)
        names_fit = room > self.fontMetrics().horizontalAdvance(f"{raster.x_label} 00 ")
        step = 1 + int(self.fontMetrics().horizontalAdvance("00") // room)
        for mark in raster.section_centres()[::step]:
            area = QRectF(frame.left() + mark.x * frame.width() - 50, frame.bottom() + 3, 100, frame.left())
            painter.drawText(area, _Align.AlignHCenter, f"{raster.x_label} {mark.label}" if names_fit else mark.label)
        if not names_fit:
            painter.drawText(QRectF(0, frame.bottom() + 3, 100, frame.left()), _Align.AlignLeft, raster.x_label)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if self.raster and self._is_interactive:
            frame = self._frame(self.raster)
            offset = event.position() - frame.topLeft()
            self.clicked.emit(offset.x() / frame.width(), offset.y() / frame.height())

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self.mousePressEvent(event)

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.setAccepted(self._is_interactive)
        self.scrolled.emit(int(np.sign(event.angleDelta().y())))


class RasterCard(Card):
    """A card for one raster, with its title, colour bar and caption."""

    def __init__(self) -> None:
        self.title = label(role="heading")
        self.view = RasterView()
        self.bar = ColourBar()
        self.caption = label(role="muted")
        super().__init__(self.title, (row((self.view, 1), self.bar), 1), self.caption)

    def show_raster(self, raster: Raster) -> None:
        self.title.setText(raster.title)
        self.view.show_raster(raster)
        self.bar.show_scale(raster.scale)
        self.caption.setText(raster.caption)


class SliceViewer(QWidget):
    """Three slices through one voxel of a map. A click, the wheel or a slider moves to another."""

    def __init__(self) -> None:
        super().__init__()
        self._map: SlicedMap | None = None
        self.views = [RasterView(is_interactive=True) for _ in range(3)]
        self.sliders = [named(QSlider(Qt.Orientation.Horizontal), f"Slice across axis {axis}") for axis in "xyz"]
        self.titles = [label(role="muted", wrap=False) for _ in range(3)]
        self.value = label(role="heading")
        self.bar = ColourBar()

        self._planes = []
        grid = QGridLayout()
        for axis, view in enumerate(self.views):
            view.clicked.connect(partial(self._move_within, axis))
            view.scrolled.connect(partial(self._step, axis))
            self.sliders[axis].valueChanged.connect(lambda _: self._draw())
            controls = row(self.titles[axis], (self.sliders[axis], 1))
            self._planes.append(as_widget(column((view, 1), controls)))
            grid.addWidget(self._planes[axis], *((0, 1), (0, 0), (1, 0))[axis])
        hint = label("Click or drag in a slice, or turn the wheel, to move through the map.", "muted")
        grid.addLayout(column(STRETCH, self.value, hint, STRETCH), 1, 1)
        self._grid = grid
        self.setLayout(row((grid, 1), self.bar, margins=NO_MARGINS))

    @property
    def position(self) -> tuple[int, int, int]:
        x, y, z = (slider.value() for slider in self.sliders)
        return x, y, z

    def show_map(self, sliced: SlicedMap) -> None:
        """Shows a map. Another map on the same grid is shown at the same voxel."""
        is_same_grid = self._map is not None and self._map.slicer.shape == sliced.slicer.shape
        self._map = sliced
        if not is_same_grid:
            for slider, size, start in zip(self.sliders, sliced.slicer.shape, sliced.start, strict=True):
                with QSignalBlocker(slider):
                    slider.setMaximum(size - 1)
                    slider.setValue(start)
        for axis, plane in enumerate(self._planes):
            plane.setVisible(axis in sliced.slicer.axes)
        # An axial slice that is alone takes the room of the other two.
        is_axial_alone = sliced.slicer.axes == [2]
        for index, stretch in enumerate((0, 1) if is_axial_alone else (1, 1)):
            self._grid.setRowStretch(index, stretch)
            self._grid.setColumnStretch(1 - index, stretch)
        self.bar.show_scale(sliced.scale)
        self._draw()

    def _in_plane(self, axis: int) -> list[QSlider]:
        """Gives the sliders that move across a slice, and up it."""
        return [slider for other, slider in enumerate(self.sliders) if other != axis]

    def _step(self, axis: int, slices: int) -> None:
        self.sliders[axis].setValue(self.sliders[axis].value() + slices)

    def _move_within(self, axis: int, x: float, y: float) -> None:
        for slider, fraction in zip(self._in_plane(axis), (x, 1 - y), strict=True):
            slider.setValue(int(fraction * (slider.maximum() + 1)))

    def _draw(self) -> None:
        if self._map is None:
            return
        for axis, view in enumerate(self.views):
            across, up = ((slider.value() + 0.5) / (slider.maximum() + 1) for slider in self._in_plane(axis))
            raster = self._map.cut(axis, self.position)
            view.show_raster(raster, QPointF(across, 1 - up))
            self.titles[axis].setText(raster.title)
        self.value.setText(self._map.value_at(self.position))
