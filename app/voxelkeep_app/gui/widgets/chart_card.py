"""A chart with its title, legend, caption and export button."""

import html
import re
from functools import cached_property
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QLabel, QToolButton

from voxelkeep.charts import Chart
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.widgets import paths
from voxelkeep_app.gui.widgets.basics import Card, column, icon, label, row, show_text
from voxelkeep_app.gui.widgets.turns import in_turn

if TYPE_CHECKING:
    from voxelkeep_app.gui.widgets.plot import Plot

_SHORT_LEGEND = 36  # characters that fit beside the title


class ChartCard(Card):
    def __init__(self, live: LiveStudy) -> None:
        self.title, self.caption, self.legend = label(role="heading"), label(role="muted"), QLabel()
        self.long_legend = QLabel(wordWrap=True)
        self.long_legend.hide()
        self.export_button, self._slot = QToolButton(autoRaise=True), column()
        super().__init__(
            row((self.title, 1), self.legend, self.export_button), (self._slot, 1), self.long_legend, self.caption
        )
        self._live = live
        self.chart: Chart | None = None
        self.export_button.setIcon(icon("tray-arrow-down"))
        self.export_button.setToolTip("Export as PNG, SVG or CSV")
        self.export_button.clicked.connect(self._export)

    @cached_property
    def plot(self) -> "Plot":
        """Made when first needed, so that the window opens without waiting for pyqtgraph."""
        from voxelkeep_app.gui.widgets.plot import Plot

        self._slot.addWidget(plot := Plot())
        plot.recoloured.connect(self._draw_in_turn)
        plot.session_clicked.connect(self._live.session_chosen)
        return plot

    def show_chart(self, chart: Chart) -> None:
        if chart != self.chart:
            self.chart = chart
            self.title.setText(chart.title)
            self.caption.setText(chart.when_empty if chart.is_empty else chart.caption)
            self.export_button.setAccessibleName(f"Export {chart.title}")
            self.export_button.setEnabled(not chart.is_empty)
            self._draw_in_turn()

    def _draw_in_turn(self) -> None:
        in_turn(self, self._draw)

    def _draw(self) -> None:
        if self.chart:
            self.plot.setAccessibleName(self.chart.title)
            entries = self.plot.draw(self.chart)
            legend = " &nbsp; ".join(
                f"<span style='color:{colour}'>{html.escape(text[:32]).replace(' ', '&nbsp;')}</span>"
                for colour, text in entries
            )
            is_long = sum(len(text) for _, text in entries) > _SHORT_LEGEND
            self.legend.setText("" if is_long else legend)
            show_text(self.long_legend, legend if is_long else "")

    def _export(self) -> None:
        chart, study = self.chart, self._live.study
        stem = re.sub(r"\W+", "_", chart.title.lower()) if chart else ""
        if chart and (out := paths.ask_to_save(self, "Export the chart", stem, (".png", ".svg", ".csv"))):
            self._live.act(lambda: study.export_chart(chart, out))
