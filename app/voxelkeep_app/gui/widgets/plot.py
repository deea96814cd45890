"""Draws a chart with pyqtgraph. Hovering gives values, and a click names the session."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QEvent, QPointF, QSize, Qt, Signal
from PySide6.QtGui import QColor, QMouseEvent
from PySide6.QtWidgets import QToolTip

from voxelkeep.charts import PALETTE, Chart, Point, Series
from voxelkeep_app.gui.widgets.basics import tooltip

_SYMBOLS = "ostdp"
_REACH = 18  # pixels
_MARKER = 7  # pixels


class _Axis(pg.AxisItem):  # type: ignore[misc]
    is_percent = False
    is_whole = False

    def tickValues(self, low: float, high: float, size: float) -> Any:
        levels = super().tickValues(low, high, size)[:2]
        return [
            (spacing, [v for v in values if not self.is_whole or abs(v - round(v)) < 1e-6])
            for spacing, values in levels
        ]

    def tickStrings(self, values: Sequence[float], scale: float, spacing: float) -> list[str]:
        return [f"{round(100 * value, 4):g}%" if self.is_percent else f"{round(value, 6):g}" for value in values]


class Plot(pg.PlotWidget):  # type: ignore[misc]
    session_clicked = Signal(int)
    recoloured = Signal()
    chart: Chart | None = None

    def __init__(self) -> None:
        super().__init__(axisItems={side: _Axis(side) for side in ("left", "bottom")}, enableMenu=False)
        self._points: list[tuple[Series, Point]] = []
        self._places = np.zeros((0, 2))
        self._bar: Any = None
        self._colours = pg.colormap.get("viridis")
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

    def draw(self, chart: Chart) -> list[tuple[str, str]]:
        """Returns the legend: colours and labels."""
        self.chart, item, is_heat_map = chart, self.plotItem, chart.kind == "heat_map"
        item.clear()
        item.invertY(is_heat_map)
        self.setBackground(self.palette().base().color())
        for side, text in (("bottom", chart.x_label), ("left", chart.row_label if is_heat_map else chart.y_label)):
            axis = item.getAxis(side)
            axis.is_percent = side == "left" and chart.is_percent and not is_heat_map
            axis.is_whole = is_heat_map or (side == "bottom" and chart.kind == "lines")
            axis.setTicks(None)
            self._style(axis, text)
        self._points = [(series, point) for series in chart.series for point in series.points]
        if self._bar:
            self._bar.hide()
        if is_heat_map:
            self._heat_map(chart)
            return []
        return self._lines(chart)

    def _style(self, axis: Any, text: str) -> None:
        axis.setPen(self.palette().mid().color())
        axis.setTextPen(self.palette().placeholderText().color())
        axis.setLabel(html.escape(text))

    def show_scale(self, low: float, high: float, text: str, is_percent: bool = False) -> None:
        if self._bar is None:
            self._bar = pg.ColorBarItem(colorMap=self._colours, interactive=False, width=10, colorMapMenu=False)
            self.plotItem.layout.addItem(self._bar, 2, 5)
            self.plotItem.layout.setColumnFixedWidth(4, 10)
        factor = 100 if is_percent else 1
        self._bar.setLevels((factor * low, factor * max(high, low + 1e-6)))
        self._bar.axis.enableAutoSIPrefix(False)
        self._style(self._bar.axis, f"{text} (%)" if is_percent else text)
        self._bar.show()

    def show_image(self, values: Any, low: float, high: float) -> None:
        """Cell (row, column) is centred on x = column, y = row."""
        image = pg.ImageItem(values, axisOrder="row-major", levels=(low, max(high, low + 1e-6)), colorMap=self._colours)
        image.setPos(-0.5, -0.5)
        self.plotItem.addItem(image)
        self.plotItem.setRange(xRange=(-0.5, values.shape[1] - 0.5), yRange=(-0.5, values.shape[0] - 0.5), padding=0)

    def _heat_map(self, chart: Chart) -> None:
        columns, rows, cells = chart.grid()
        x_of, y_of = ({value: place for place, value in enumerate(labels)} for labels in (columns, rows))
        self._places = np.array([(x_of[point.x], y_of[series.session or 0]) for series, point in self._points])
        if not self._points:
            return
        values = np.array(cells, float)
        low, high = float(np.nanmin(values)), float(np.nanmax(values))
        self.show_image(values, low, high)
        self.show_scale(low, high, chart.y_label, chart.is_percent)
        for side, labels in (("bottom", columns), ("left", rows)):
            ticks = [(place, f"{value:g}") for place, value in enumerate(labels)]
            self.plotItem.getAxis(side).setTicks([ticks[:: 1 + len(ticks) // 9]])

    def _lines(self, chart: Chart) -> list[tuple[str, str]]:
        self._places = np.array([(point.x, point.y) for _, point in self._points])
        sessions = [series.session for series in chart.series if series.session]
        legend, heights, muted = [], [point.y for _, point in self._points], self.palette().placeholderText().color()
        if links := chart.links:
            ends = np.array([(point.x, point.y) for link in links for point in link])
            self.plotItem.addItem(
                pg.PlotCurveItem(*ends.T, connect="pairs", pen=self.palette().mid().color(), antialias=True)
            )
        for index, series in enumerate(series for series in chart.series if series.points):
            x, y = np.array([(point.x, point.y) for point in series.points]).T
            if series.session:
                shade = self._colours.map(
                    (series.session - min(sessions)) / max(1, max(sessions) - min(sessions)), "qcolor"
                )
                shade.setAlpha(200 if len(sessions) < 12 else 110)
                if len(x) == 1:
                    x, y = x + np.array([-0.08, 0.08]), y.repeat(2)
                self.plotItem.addItem(
                    pg.PlotCurveItem(x, y, pen=pg.mkPen(shade, width=1), antialias=len(sessions) < 12)
                )
                continue
            colour = self.palette().text().color() if sessions else QColor(PALETTE[index % len(PALETTE)])
            colour = colour.lighter(135) if self.palette().base().color().lightness() < 128 else colour
            heights += self._band(x, series, colour) if chart.has_bands else []
            if chart.kind == "lines":
                pen = pg.mkPen(colour, width=2, dash=[3, 3] if chart.is_dashed(index) else None)
                self.plotItem.addItem(pg.PlotCurveItem(x, y, pen=pen, antialias=True))
            size = _MARKER if len(x) < 20 or links else 5
            self.plotItem.addItem(
                pg.ScatterPlotItem(x, y, symbol=_SYMBOLS[index % 5], size=size, pen=None, brush=colour)
            )
            legend.append((colour.name(), f"{'●■▼◆⬟'[index % 5]} {series.label}"))
        if chart.chance is not None:
            self.plotItem.addItem(pg.InfiniteLine(chart.chance, 0, pg.mkPen(muted, style=Qt.PenStyle.DashLine)))
            legend.append((muted.name(), "╌ chance"))
            heights.append(chart.chance)
        if len(sessions) > 1:
            self.show_scale(min(sessions), max(sessions), "Session")
        if self._points:
            left, right = self._places[:, 0].min(), self._places[:, 0].max()
            room = 0.07 * max(max(heights) - min(heights), 0.05)
            self.plotItem.setRange(
                xRange=(left - 0.3, right + 0.3), yRange=(min(heights) - room, max(heights) + room), padding=0
            )
        return legend if len(legend) > 1 else []

    def _band(self, x: Any, series: Series, colour: QColor) -> list[float]:
        intervals = [point.interval for point in series.points if point.interval]
        if not intervals:
            return []
        low, high = np.array(intervals).T
        if len(x) == 1:
            x, low, high = x + np.array([-0.03, 0.03]), low.repeat(2), high.repeat(2)
        pale = QColor(colour)
        pale.setAlpha(38)
        self.plotItem.addItem(pg.FillBetweenItem(pg.PlotCurveItem(x, low), pg.PlotCurveItem(x, high), brush=pale))
        return [low.min(), high.max()]

    def _under_pointer(self, position: QPointF) -> list[tuple[Series, Point]]:
        """Finds the point nearest to the pointer, and then those of other curves that lie under its marker."""
        if not self._points:
            return []
        box = self.plotItem.getViewBox()
        at = box.mapSceneToView(self.mapToScene(position.toPoint()))
        offsets = abs(self._places - (at.x(), at.y()))
        distances = np.hypot(*(offsets / box.viewPixelSize()).T)
        best = int(distances.argmin())
        if self.chart is not None and self.chart.kind == "heat_map":
            return [self._points[best]] if offsets[best].max() <= 0.5 or distances[best] < _REACH else []
        if distances[best] >= _REACH:
            return []
        from_best = np.hypot(*((self._places - self._places[best]) / box.viewPixelSize()).T)
        by_curve: dict[int, tuple[Series, Point]] = {}
        for index in distances.argsort():
            series, point = self._points[index]
            if from_best[index] <= _MARKER:
                by_curve.setdefault(id(series), (series, point))
        return list(by_curve.values())

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        super().mouseMoveEvent(event)
        found = self._under_pointer(event.position())
        leads_somewhere = found and found[0][1].session
        self.setCursor(Qt.CursorShape.PointingHandCursor if leads_somewhere else Qt.CursorShape.ArrowCursor)
        text = "\n\n".join(self.chart.describe(series, point) for series, point in found) if self.chart else ""
        QToolTip.showText(event.globalPosition().toPoint(), tooltip(text), self)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        if (found := self._under_pointer(event.position())) and found[0][1].session:
            self.session_clicked.emit(found[0][1].session)
