"""The Behaviour tab: four charts of the participant's performance over the sessions."""

from voxelkeep.study import SubjectStatus, participant_charts
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets.basics import column, row
from voxelkeep_app.gui.widgets.chart_card import ChartCard


class BehaviourPanel(Panel):
    def build(self) -> None:
        self.cards = [ChartCard(self.live) for _ in range(4)]
        top = row((self.cards[0], 1), (self.cards[1], 1))
        bottom = row((self.cards[2], 1), (self.cards[3], 1))
        self.set_content(column((top, 1), (bottom, 1)))

    def show_subject(self, subject: SubjectStatus) -> None:
        for card, chart in zip(self.cards, participant_charts(subject.sessions), strict=True):
            card.show_chart(chart)
