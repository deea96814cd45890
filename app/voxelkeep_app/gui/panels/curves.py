"""Accuracy over versions, and what was forgotten."""

from voxelkeep import wording
from voxelkeep.models import charts
from voxelkeep.scores import Metric
from voxelkeep.status import SubjectStatus
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets.basics import STRETCH, Card, Choice, column, label, row, scrolling
from voxelkeep_app.gui.widgets.chart_card import ChartCard


class CurvesPanel(Panel):
    """The Curves tab: the accuracy of every model, and the forgetting of the chosen one."""

    needs_a_model = True

    def build(self) -> None:
        directions = [(name, direction) for direction, name in wording.DIRECTION_NAMES.items()]
        self.direction = Choice("Direction", self.refresh, directions)
        metrics = [(name, metric) for metric, name in wording.METRIC_NAMES.items()]
        self.score = Choice("Score", self.refresh, [("Most telling score", None), *metrics])
        self.model = Choice("Model for the forgetting charts", self.refresh)

        self.accuracy = ChartCard(self.live)
        self.forgetting = ChartCard(self.live)
        self.matrix = ChartCard(self.live)
        self.summary = label()
        summary_heading = label("Forgetting", "heading")
        summary_area = scrolling(column(self.summary, STRETCH))
        summary_card = Card(summary_heading, (summary_area, 1))

        controls = row(self.direction, self.score, STRETCH, label("Forgetting of", wrap=False), self.model)
        top = row((self.accuracy, 1), (self.forgetting, 1))
        bottom = row((summary_card, 1), (self.matrix, 1))
        self.set_content(column(controls, (top, 1), (bottom, 1)))

    def show_subject(self, subject: SubjectStatus) -> None:
        models = self.live.curves
        direction = self.direction.value
        self.model.offer([(model.name, model.name) for model in models])
        chosen_model = next((model for model in models if model.name == self.model.value), None)
        if chosen_model is None:
            self.empty.setText("Reading the curves…")
            self.setCurrentWidget(self.empty)
            return

        accuracy_metric = self.score.value or charts.default_metric(models, direction)
        forgetting_metric: Metric = self.score.value or "two_way"
        self.accuracy.show_chart(charts.accuracy_chart(models, direction, accuracy_metric))
        self.forgetting.show_chart(charts.forgetting_chart(chosen_model, direction, forgetting_metric))
        self.matrix.show_chart(charts.matrix_chart(chosen_model, direction, forgetting_metric))
        sentences = [f"{model.name}. {wording.forgetting_sentence(model.forgetting[direction])}" for model in models]
        self.summary.setText("\n\n".join(sentences))
