"""Accuracy over versions, and what was forgotten."""

from voxelkeep import wording
from voxelkeep.models import charts
from voxelkeep.status import SubjectStatus
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets.basics import STRETCH, Card, Choice, column, label, row, scrolling
from voxelkeep_app.gui.widgets.chart_card import ChartCard


class CurvesPanel(Panel):
    needs_a_model = True

    def build(self) -> None:
        self.direction = Choice(
            "Direction", self.refresh, [(name, key) for key, name in wording.DIRECTION_NAMES.items()]
        )
        metrics = [(name, key) for key, name in wording.METRIC_NAMES.items()]
        self.score = Choice("Score", self.refresh, [("Most telling score", None), *metrics])
        self.model = Choice("Model for the forgetting charts", self.refresh)
        self.accuracy, self.forgetting, self.matrix = (ChartCard(self.live) for _ in range(3))
        self.summary = label()
        summary = Card(label("Forgetting", "heading"), (scrolling(column(self.summary, STRETCH)), 1))
        self.set_content(
            column(
                row(self.direction, self.score, STRETCH, label("Forgetting of", wrap=False), self.model),
                (row((self.accuracy, 1), (self.forgetting, 1)), 1),
                (row((summary, 1), (self.matrix, 1)), 1),
            )
        )

    def show_subject(self, subject: SubjectStatus) -> None:
        models, direction = self.live.curves, self.direction.value
        self.model.offer([(model.name, model.name) for model in models])
        chosen = next((model for model in models if model.name == self.model.value), None)
        if chosen is None:
            self.empty.setText("Reading the curves…")
            self.setCurrentWidget(self.empty)
            return
        metric = self.score.value
        self.accuracy.show_chart(
            charts.accuracy_chart(models, direction, metric or charts.default_metric(models, direction))
        )
        self.forgetting.show_chart(charts.forgetting_chart(chosen, direction, metric or "two_way"))
        self.matrix.show_chart(charts.matrix_chart(chosen, direction, metric or "two_way"))
        self.summary.setText(
            "\n\n".join(f"{m.name}. {wording.forgetting_sentence(m.forgetting[direction])}" for m in models)
        )
