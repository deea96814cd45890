"""Draws charts with pyqtgraph. Hovering shows values, and a click selects a session.

Importing pyqtgraph is slow, so other modules import this one only when they first draw.
"""

import html
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PySide6.QtCore import QEvent, QPointF, QSize, Qt, Signal
from PySide6.QtGui import QColor, QMouseEvent
from PySide6.QtWidgets import QGraphicsPixmapItem, QToolTip

from voxelkeep.display import PALETTE, Chart, Point, Series, wording
from voxelkeep_app.gui.widgets.basics import tooltip
from voxelkeep_app.gui.widgets.images import pixmap

_SYMBOLS = "ostdp"  # pyqtgraph's letters for the markers
_LEGEND_SYMBOLS = "●■▼◆⬟"  # the same markers, as text
_HOVER_RADIUS = 18  # pixels from the pointer within which a point is found
_MARKER = 7  # pixels
_SMALL_MARKER = 5  # pixels
_FAINT_MARKER = 3  # pixels
_POINT_IMAGE = 40  # pixels, at least
_MANY_POINTS = 20
_MAX_TICKS = 9  # on a side of a heat map
_PlottedPoint = tuple[Series, Point]


class LegendEntry(NamedTuple):
    """A marker and a label, in the colour of their series."""

    colour: str  # as #rrggbb
    text: str


def _coordinates(points: Sequence[Point]) -> NDArray[np.float64]:
    """Returns the x and y of each point, as (points, 2)."""
    return np.array([(point.x, point.y) for point in points])


def _session_of(nearest_first: Sequence[_PlottedPoint]) -> int | None:
    return next((point.session for _, point in nearest_first), None)


class _Axis(pg.AxisItem):  # type: ignore[misc]
    """An axis that can show fractions as percentages, and restrict its ticks to whole numbers."""

    is_percent = False
    is_whole = False

    def tickValues(self, low: float, high: float, size: float) -> Any:
        """Returns the spacing and the values of the two coarsest levels of ticks."""
        levels = []
        for spacing, values in super().tickValues(low, high, size)[:2]:
            if self.is_whole:
                values = [value for value in values if abs(value - round(value)) < 1e-6]
            levels.append((spacing, values))
        return levels

    def tickStrings(self, values: Sequence[float], scale: float, spacing: float) -> list[str]:
        if self.is_percent:
            return [wording.percent_tick(value) for value in values]
        return [f"{round(value, 6):g}" for value in values]


class Plot(pg.PlotWidget):  # type: ignore[misc]
    """The axes and data of a chart, without its title, legend or caption."""

    session_clicked = Signal(int)
    recoloured = Signal()  # The theme has changed, so the chart needs drawing again.
    chart: Chart | None = None

    def __init__(self) -> None:
        super().__init__(axisItems={side: _Axis(side) for side in ("left", "bottom")}, enableMenu=False)
        self._points: list[_PlottedPoint] = []
        self._positions = np.zeros((0, 2))  # (points, 2): where each of `_points` is drawn, in the axes' units
        self._colour_bar: Any = None
        self._colour_map = pg.colormap.get("viridis")
        self.setMinimumSize(200, 130)
        self.setMouseEnabled(False, False)
        self.plotItem.hideButtons()
        self.plotItem.setContentsMargins(2, 6, 8, 2)
        self.plotItem.getAxis("left").enableAutoSIPrefix(False)
        self.plotItem.getAxis("bottom").enableAutoSIPrefix(False)

    def sizeHint(self) -> QSize:
        return QSize(260, 140)

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.PaletteChange and self.chart:
            self.recoloured.emit()

    def draw(self, chart: Chart) -> list[LegendEntry]:
        """Draws a chart in place of the last one, and returns its legend."""
        self.chart = chart
        is_heat_map = chart.kind == "heat_map"
        self.plotItem.clear()
        self.plotItem.invertY(is_heat_map)
        self.plotItem.setVisible(not chart.is_empty)  # An empty chart would keep the previous axes.
        self.setBackground(self.palette().base().color())
        if is_heat_map:
            self._reset_axis("bottom", chart.x_label, is_whole=True)
            self._reset_axis("left", chart.row_label, is_whole=True)
        else:
            self._reset_axis("bottom", chart.x_label, is_whole=chart.kind == "lines")
            self._reset_axis("left", chart.y_label, is_percent=chart.is_percent)

        self._points = [(series, point) for series in chart.series for point in series.points]
        if self._colour_bar:
            self._colour_bar.hide()
        if is_heat_map:
            self._draw_heat_map(chart)
            return []
        return self._draw_lines_or_scatter(chart)

    def _reset_axis(self, side: str, text: str, is_percent: bool = False, is_whole: bool = False) -> None:
        axis = self.plotItem.getAxis(side)
        axis.is_percent = is_percent
        axis.is_whole = is_whole
        axis.setTicks(None)
        self._style_axis(axis, text)

    def _style_axis(self, axis: Any, text: str) -> None:
        axis.setPen(self.palette().mid().color())
        axis.setTextPen(self.palette().placeholderText().color())
        axis.setLabel(html.escape(text))

    def _show_scale(self, low: float, high: float, text: str, is_percent: bool = False) -> None:
        """Shows a colour bar from `low` to `high`, on the right of the plot."""
        if self._colour_bar is None:
            self._colour_bar = pg.ColorBarItem(
                colorMap=self._colour_map, interactive=False, width=10, colorMapMenu=False
            )
            self.plotItem.layout.addItem(self._colour_bar, 2, 5)
            self.plotItem.layout.setColumnFixedWidth(4, 10)
        factor = 100 if is_percent else 1
        self._colour_bar.setLevels((factor * low, factor * max(high, low + 1e-6)))
        self._colour_bar.axis.enableAutoSIPrefix(False)
        self._style_axis(self._colour_bar.axis, f"{text} (%)" if is_percent else text)
        self._colour_bar.show()

    def _show_image(self, values: Any, low: float, high: float) -> None:
        """Shows `values` (rows, columns) as colours. Cell (row, column) is centred on x = column, y = row."""
        levels = (low, max(high, low + 1e-6))
        image = pg.ImageItem(values, axisOrder="row-major", levels=levels, colorMap=self._colour_map)
        image.setPos(-0.5, -0.5)
        self.plotItem.addItem(image)
        rows, columns = values.shape
        self.plotItem.setRange(xRange=(-0.5, columns - 0.5), yRange=(-0.5, rows - 0.5), padding=0)

    def _draw_heat_map(self, chart: Chart) -> None:
        columns, rows, cells = chart.grid()
        x_of = {value: index for index, value in enumerate(columns)}
        y_of = {value: index for index, value in enumerate(rows)}
        self._positions = np.array([(x_of[point.x], y_of[series.session or 0]) for series, point in self._points])
        if not self._points:
            return

        values = np.array(cells, float)
        low = float(np.nanmin(values))
        high = float(np.nanmax(values))
        self._show_image(values, low, high)
        self._show_scale(low, high, chart.y_label, chart.is_percent)
        self._number_cells("bottom", columns)
        self._number_cells("left", rows)

    def _number_cells(self, side: str, numbers: Sequence[float]) -> None:
        """Labels a heat map's columns or rows with their numbers, skipping some if there are many."""
        ticks = [(index, f"{number:g}") for index, number in enumerate(numbers)]
        step = 1 + len(ticks) // _MAX_TICKS
        self.plotItem.getAxis(side).setTicks([ticks[::step]])

    def _draw_lines_or_scatter(self, chart: Chart) -> list[LegendEntry]:
        """Draws every series and the level of chance. Returns the legend, unless it has only one entry."""
        points = [point for _, point in self._points]
        self._positions = _coordinates(points)
        heights = [point.y for point in points]  # every y that must be in view
        legend = []

        if chart.links:
            x, y = _coordinates([point for link in chart.links for point in link]).T
            pen = self.palette().mid().color()
            self.plotItem.addItem(pg.PlotCurveItem(x, y, connect="pairs", pen=pen, antialias=True))
        is_dark = self.palette().base().color().lightness() < 128
        for index, series in enumerate(chart.drawn_series):
            colour = QColor(PALETTE[index % len(PALETTE)])
            if is_dark:
                colour = colour.lighter(135)
            if chart.has_band(index):
                heights += self._draw_band(series, chart.dodge(index), colour)
            legend.append(self._draw_series(chart, series, index, colour))
        if chart.chance is not None:
            legend.append(self._draw_reference(chart.chance, is_vertical=False, text=chart.chance_label))
            heights.append(chart.chance)
        legend += [self._draw_reference(mark.x, is_vertical=True, text=mark.label) for mark in chart.marks]

        if points:
            self._fit_view(heights)
        return legend if len(legend) > 1 else []

    def _draw_band(self, series: Series, dodge: float, colour: QColor) -> list[float]:
        """Shades a series' intervals. Returns the band's lowest and highest y."""
        intervals = [point.interval for point in series.points if point.interval]
        x = _coordinates(series.points)[:, 0] + dodge
        low, high = np.array(intervals).T
        if len(x) == 1:  # A band at one point would have no width.
            x = x + np.array([-0.03, 0.03])
            low = low.repeat(2)
            high = high.repeat(2)
        pale = QColor(colour)
        pale.setAlpha(34)
        self.plotItem.addItem(pg.FillBetweenItem(pg.PlotCurveItem(x, low), pg.PlotCurveItem(x, high), brush=pale))
        return [low.min(), high.max()]

    def _draw_series(self, chart: Chart, series: Series, index: int, colour: QColor) -> LegendEntry:
        """Draws a series' markers, over a line unless the chart is a scatter."""
        x, y = (_coordinates(series.points) + np.array([chart.dodge(index), 0])).T
        if chart.kind == "lines":
            width = 2 if chart.has_markers(series) else 1
            pen = pg.mkPen(colour, width=width, dash=[3, 3] if chart.is_dashed(index) else None)
            if series.is_faint:
                pen = pg.mkPen(colour, width=1, style=Qt.PenStyle.DotLine)
            self.plotItem.addItem(pg.PlotCurveItem(x, y, pen=pen, antialias=True))
        size = _MARKER if len(x) < _MANY_POINTS or chart.links else _SMALL_MARKER
        if series.is_faint:
            size = _FAINT_MARKER
        shape = index % len(_SYMBOLS)
        if series.points[0].image:
            self._draw_images(series)
            return LegendEntry(self.palette().text().color().name(), f"▣ {series.label}")
        if chart.has_markers(series):
            self.plotItem.addItem(pg.ScatterPlotItem(x, y, symbol=_SYMBOLS[shape], size=size, pen=None, brush=colour))
        return LegendEntry(colour.name(), f"{_LEGEND_SYMBOLS[shape]} {series.label}")

    def _draw_images(self, series: Series) -> None:
        """Shows each point as its image, at a size that does not depend on the axes."""
        side = max(_POINT_IMAGE, min(self.width(), self.height()) // 11)
        for point in series.points:
            small = pixmap(point.image).scaled(
                side, side, Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation
            )
            item = QGraphicsPixmapItem(small)
            item.setFlag(QGraphicsPixmapItem.GraphicsItemFlag.ItemIgnoresTransformations)
            item.setOffset(-small.width() / 2, -small.height() / 2)
            item.setPos(point.x, point.y)
            self.plotItem.addItem(item, ignoreBounds=True)

    def _draw_reference(self, position: float, is_vertical: bool, text: str) -> LegendEntry:
        """Draws a dashed horizontal line, as for chance, or a dotted vertical one, as for a mark."""
        muted = self.palette().placeholderText().color()
        if is_vertical:
            pen = pg.mkPen(muted, width=2, style=Qt.PenStyle.DotLine)
        else:
            pen = pg.mkPen(muted, style=Qt.PenStyle.DashLine)
        self.plotItem.addItem(pg.InfiniteLine(position, angle=90 if is_vertical else 0, pen=pen))
        return LegendEntry(muted.name(), f"┊ {text}" if is_vertical else f"╌ {text}")

    def _fit_view(self, heights: list[float]) -> None:
        """Sets the axes' ranges to include every point and all `heights`, with a small margin."""
        left = self._positions[:, 0].min()
        right = self._positions[:, 0].max()
        bottom = min(heights)
        top = max(heights)
        beside = 0.05 * (right - left) or 0.5
        margin = 0.07 * max(top - bottom, 0.05)
        self.plotItem.setRange(
            xRange=(left - beside, right + beside), yRange=(bottom - margin, top + margin), padding=0
        )

    def _in_pixels(self, offsets: NDArray[np.float64]) -> NDArray[np.float64]:
        """Turns offsets (points, 2) in the axes' units into distances (points,) on the screen."""
        across, up = (offsets / self.plotItem.getViewBox().viewPixelSize()).T
        distances: NDArray[np.float64] = np.hypot(across, up)
        return distances

    def _under_pointer(self, position: QPointF) -> list[_PlottedPoint]:
        """Finds the point nearest to the pointer, and then those of other curves that lie under its marker."""
        if not self._points:
            return []
        pointer = self.plotItem.getViewBox().mapSceneToView(self.mapToScene(position.toPoint()))
        offsets = abs(self._positions - (pointer.x(), pointer.y()))
        distances = self._in_pixels(offsets)
        nearest = int(distances.argmin())
        if self.chart is not None and self.chart.kind == "heat_map":
            is_in_cell = offsets[nearest].max() <= 0.5
            return [self._points[nearest]] if is_in_cell or distances[nearest] < _HOVER_RADIUS else []
        if distances[nearest] >= _HOVER_RADIUS:
            return []

        from_nearest = self._in_pixels(self._positions - self._positions[nearest])
        by_curve: dict[int, _PlottedPoint] = {}
        for index in distances.argsort():
            if from_nearest[index] <= _MARKER:
                series, point = self._points[index]
                by_curve.setdefault(id(series), (series, point))
        return list(by_curve.values())

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        """Describes the points under the pointer in a tooltip."""
        super().mouseMoveEvent(event)
        hovered = self._under_pointer(event.position())
        self.setCursor(Qt.CursorShape.PointingHandCursor if _session_of(hovered) else Qt.CursorShape.ArrowCursor)
        text = "\n\n".join(self.chart.describe(series, point) for series, point in hovered) if self.chart else ""
        QToolTip.showText(event.globalPosition().toPoint(), tooltip(text), self)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        """Signals the session of the point that was clicked, if it has one."""
        super().mouseReleaseEvent(event)
        if session := _session_of(self._under_pointer(event.position())):
            self.session_clicked.emit(session)
