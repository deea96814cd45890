"""The participant over the sessions."""

from voxelkeep.sessions.charts import participant_charts
from voxelkeep.status import SubjectStatus
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets.basics import column, row
from voxelkeep_app.gui.widgets.chart_card import ChartCard


class ParticipantPanel(Panel):
    def build(self) -> None:
        self.cards = [ChartCard(self.live) for _ in range(4)]
        self.set_content(
            column(*((row(*((card, 1) for card in pair)), 1) for pair in (self.cards[:2], self.cards[2:])))
        )

    def show_subject(self, subject: SubjectStatus) -> None:
        for card, chart in zip(self.cards, participant_charts(subject.sessions), strict=True):
            card.show_chart(chart)
