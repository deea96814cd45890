"""Four charts of the participant's performance over the sessions."""

from voxelkeep.study import SubjectStatus, participant_charts
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets.basics import as_widget, column, label, row, show_text
from voxelkeep_app.gui.widgets.chart_card import ChartCard


class BehaviourPanel(Panel):
    def build(self) -> None:
        self.cards = [ChartCard(self.live) for _ in range(4)]
        self.missing = label(role="muted")
        self._rows = [as_widget(row((first, 1), (second, 1))) for first, second in (self.cards[:2], self.cards[2:])]
        self.set_content(column(self.missing, *((each, 1) for each in self._rows)))

    def show_subject(self, subject: SubjectStatus) -> None:
        """Shows the charts that have data, and says why the others have none."""
        charts = participant_charts(subject.sessions)
        for card, chart in zip(self.cards, charts, strict=True):
            card.show_chart(chart)
            card.setVisible(not chart.is_empty)
        for widget, pair in zip(self._rows, (charts[:2], charts[2:]), strict=True):
            widget.setVisible(not all(chart.is_empty for chart in pair))
        show_text(self.missing, " ".join(dict.fromkeys(chart.when_empty for chart in charts if chart.is_empty)))
