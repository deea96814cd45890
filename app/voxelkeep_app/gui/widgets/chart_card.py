"""A chart with its title, legend, caption and export button."""

import html
import re
from functools import cached_property, partial
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QLabel, QSizePolicy, QToolButton

from voxelkeep.display import Chart
from voxelkeep_app.gui.background import defer
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.widgets import paths
from voxelkeep_app.gui.widgets.basics import Card, column, icon, label, row, show_text

if TYPE_CHECKING:
    from voxelkeep_app.gui.widgets.plot import LegendEntry, Plot

_SHORT_LEGEND = 30  # characters that fit beside the title
_LONGEST_ENTRY = 32  # characters


def _entry_markup(entry: "LegendEntry") -> str:
    """Formats an entry of the legend as coloured HTML that cannot break across lines."""
    text = html.escape(entry.text[:_LONGEST_ENTRY]).replace(" ", "&nbsp;")
    return f"<span style='color:{entry.colour}'>{text}</span>"


class ChartCard(Card):
    """A card for one chart. A short legend goes beside the title, and a long one under the plot."""

    def __init__(self, live: LiveStudy, is_of_one_subject: bool = True, is_of_everyone: bool = False) -> None:
        self._is_of_one_subject = is_of_one_subject
        self._is_of_everyone = is_of_everyone
        self.title = label(role="heading")
        self.caption = label(role="muted")
        self.legend = QLabel()
        self.long_legend = QLabel(wordWrap=True)
        self.long_legend.hide()
        self.export_button = QToolButton(autoRaise=True)
        self._plot_slot = column()
        header = row((self.title, 1), self.legend, self.export_button)
        super().__init__(header, (self._plot_slot, 1), self.long_legend, self.caption)

        self._live = live
        self.chart: Chart | None = None
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.export_button.setIcon(icon("tray-arrow-down"))
        self.export_button.setToolTip("Export as PNG, PDF, SVG or CSV")
        self.export_button.clicked.connect(self._export)

    @cached_property
    def plot(self) -> "Plot":
        """The plot, which is created at first use so that the window opens without waiting for pyqtgraph."""
        from voxelkeep_app.gui.widgets.plot import Plot

        plot = Plot()
        self._plot_slot.addWidget(plot)
        plot.recoloured.connect(self._draw_later)
        plot.session_clicked.connect(self._live.session_chosen)
        return plot

    def show_chart(self, chart: Chart) -> None:
        """Shows a chart's title and caption at once, and defers the drawing."""
        if chart == self.chart:
            return
        self.chart = chart
        self.title.setText(chart.title)
        self.caption.setText(chart.when_empty if chart.is_empty else chart.caption)
        self.export_button.setAccessibleName(f"Export {chart.title}")
        self.export_button.setEnabled(not chart.is_empty)
        self._draw_later()

    def _draw_later(self) -> None:
        self._live.when_plots_are_loaded(lambda: defer(self, self._draw))

    def _draw(self) -> None:
        if self.chart is None:
            return
        self.plot.setAccessibleName(self.chart.title)
        entries = self.plot.draw(self.chart)
        legend = " &nbsp; ".join(_entry_markup(entry) for entry in entries)
        is_long = sum(len(entry.text) for entry in entries) > _SHORT_LEGEND
        self.legend.setText("" if is_long else legend)
        show_text(self.long_legend, legend if is_long else "")

    def _export(self) -> None:
        chart = self.chart
        if chart is None:
            return
        subjects = [self._live.subject.id] if self._live.subject and self._is_of_one_subject else []
        if self._live.status and self._is_of_everyone:
            subjects = [subject.id for subject in self._live.status.subjects]
        stem = re.sub(r"\W+", "_", chart.title.lower())
        if out := paths.ask_to_save(self, "Export the chart", stem, (".png", ".pdf", ".svg", ".csv")):
            self._live.save(partial(self._live.study.export_chart, chart, out, subjects))
