"""The Curves tab: the accuracy of every model, and the forgetting and training of the chosen one."""

from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import QGridLayout

from voxelkeep.display import wording
from voxelkeep.metrics import Metric
from voxelkeep.study import (
    ModelCurves,
    SubjectStatus,
    accuracy_chart,
    angle_chart,
    default_metric,
    forgetting_chart,
    loss_chart,
    matrix_chart,
    networks_first,
    training_summary,
)
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets.basics import STRETCH, Card, Choice, column, label, row, scrolling
from voxelkeep_app.gui.widgets.chart_card import ChartCard

_CARD_HEIGHT = 270  # pixels, below which the page scrolls


class CurvesPanel(Panel):
    needs_a_model = True

    def build(self) -> None:
        directions = [(name, direction) for direction, name in wording.DIRECTION_NAMES.items()]
        self.direction = Choice("Direction", self.refresh, directions)
        metrics = [(name, metric) for metric, name in wording.METRIC_NAMES.items()]
        self.score = Choice("Score", self.refresh, [("Most telling score", None), *metrics])
        self.model = Choice("Model whose forgetting and training are shown", self._choose_model)
        self.version = Choice("Version whose training is shown", self.refresh)
        self._chosen_name: str | None = None  # None until the operator chooses one

        self.accuracy = ChartCard(self.live)
        self.forgetting = ChartCard(self.live)
        self.losses = ChartCard(self.live)
        self.angles = ChartCard(self.live)
        self.matrix = ChartCard(self.live)
        self.training = label()
        self.summary = label()
        summary_card = Card(label("Forgetting", "heading"), self.summary, STRETCH)

        grid = QGridLayout()
        cards = (self.accuracy, self.forgetting, self.losses, self.angles, summary_card, self.matrix)
        for index, card in enumerate(cards):
            card.setMinimumHeight(_CARD_HEIGHT)
            grid.addWidget(card, *divmod(index, 2))
            grid.setColumnStretch(index % 2, 1)
        controls = row(self.direction, self.score, STRETCH, label("Model", wrap=False), self.model, self.version)
        self.set_content(column(controls, self.training, (scrolling(grid), 1)))

    def _choose_model(self) -> None:
        self._chosen_name = self.model.value
        self.refresh()

    def _offer_models(self, models: list[ModelCurves]) -> ModelCurves:
        """Lists the models, and returns the one to show: the operator's choice, or else the network."""
        ordered = networks_first(models)
        chosen = next((model for model in ordered if model.name == self._chosen_name), ordered[0])
        self.model.offer([(model.name, model.name) for model in ordered])
        with QSignalBlocker(self.model):
            self.model.select(chosen.name)
        return chosen

    def show_subject(self, subject: SubjectStatus) -> None:
        models = self.live.curves
        if not models:
            self.empty.setText("Reading the curves…")
            self.setCurrentWidget(self.empty)
            return
        model = self._offer_models(models)
        direction = self.direction.value
        accuracy_metric = self.score.value or default_metric(models, direction)
        forgetting_metric: Metric = self.score.value or "two_way"
        self.accuracy.show_chart(accuracy_chart(models, direction, accuracy_metric))
        self.forgetting.show_chart(forgetting_chart(model, direction, forgetting_metric))
        self.matrix.show_chart(matrix_chart(model, direction, forgetting_metric))
        sentences = [
            f"{each.name}. {wording.forgetting_sentence(each.forgetting[direction])}" for each in networks_first(models)
        ]
        self.summary.setText("\n\n".join(sentences))
        self._show_training(subject, model)

    def _show_training(self, subject: SubjectStatus, model: ModelCurves) -> None:
        earlier = {version.version: version for version in model.versions[-2::-1]}
        self.version.offer([("Active version", None), *((f"Version {number}", number) for number in earlier)])
        version = earlier.get(self.version.value, model.versions[-1])
        self.training.setText(training_summary(model, version, subject.sessions))
        self.losses.show_chart(loss_chart(model, version))
        self.angles.show_chart(angle_chart(model))
