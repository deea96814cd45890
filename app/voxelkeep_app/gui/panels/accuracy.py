"""Whether a subject's models are getting better, and whether they forget: the answers above their curves."""

from PySide6.QtCore import QSignalBlocker

from voxelkeep.display import wording
from voxelkeep.metrics import Metric
from voxelkeep.study import (
    ModelCurves,
    SubjectStatus,
    accuracy_chart,
    default_metric,
    forgetting_answer,
    forgetting_chart,
    matrix_chart,
    networks_first,
    trend_answer,
)
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets.basics import STRETCH, AnswerCard, Choice, column, label, row, tooltip
from voxelkeep_app.gui.widgets.chart_card import ChartCard


class CurvesPanel(Panel):
    """A page about one of the subject's models, which is the network until the user chooses another."""

    needs_a_model = True

    def model_choice(self) -> Choice:
        self._chosen_name: str | None = None
        self.model = Choice("Model", self._choose_model)
        return self.model

    def _choose_model(self) -> None:
        self._chosen_name = self.model.value
        self.refresh()

    def show_subject(self, subject: SubjectStatus) -> None:
        if not self.live.curves:
            self.empty.setText("Reading the curves…")
            self.show_content(False)
            return
        ordered = networks_first(self.live.curves)
        chosen = next((model for model in ordered if model.name == self._chosen_name), ordered[0])
        self.model.offer([(model.name, model.name) for model in ordered])
        with QSignalBlocker(self.model):
            self.model.select(chosen.name)
        self.show_model(subject, chosen)

    def show_model(self, subject: SubjectStatus, model: ModelCurves) -> None:
        raise NotImplementedError


class AccuracyPanel(CurvesPanel):
    def build(self) -> None:
        directions = [(name, direction) for direction, name in wording.DIRECTION_NAMES.items()]
        self.direction = Choice("Direction", self.refresh, directions)
        metrics = [(f"{name} accuracy", metric) for metric, name in wording.METRIC_NAMES.items()]
        self.score = Choice("Score", self.refresh, [("Default scores", None), *metrics])
        self.style_choice = Choice("How forgetting is shown", self.refresh, [("Curves", False), ("Heat map", True)])
        self.trend = AnswerCard()
        self.forgot = AnswerCard()
        self.accuracy = ChartCard(self.live)
        self.forgetting = ChartCard(self.live)

        model = (label("Forgetting of", wrap=False), self.model_choice(), self.style_choice)
        controls = row(self.direction, self.score, STRETCH, *model)
        charts = row((self.accuracy, 1), (self.forgetting, 1))
        self.set_content(column(controls, row((self.trend, 1), (self.forgot, 1)), (charts, 1)))

    def show_model(self, subject: SubjectStatus, model: ModelCurves) -> None:
        models = self.live.curves
        direction = self.direction.value
        if subject.best and subject.best.active:
            self.trend.show_answer(trend_answer(subject.best, subject.best.active))
        self.forgot.show_answer(forgetting_answer(model, direction))
        sentences = [f"{each.name}: {wording.forgetting_sentence(each.forgetting[direction])}" for each in models]
        self.forgot.setToolTip(tooltip("\n\n".join(sentences)))

        self.accuracy.show_chart(
            accuracy_chart(models, direction, self.score.value or default_metric(models, direction))
        )
        metric: Metric = self.score.value or "two_way"
        make_chart = matrix_chart if self.style_choice.value else forgetting_chart
        self.forgetting.show_chart(make_chart(model, direction, metric))
