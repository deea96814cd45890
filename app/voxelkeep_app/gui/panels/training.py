"""What DCL and AFM did in a network's updates: the sessions' weights, the loss terms and the layers' movement."""

from PySide6.QtCore import Signal

from voxelkeep.study import ModelCurves, SubjectStatus, angle_chart, loss_chart, training_summary, weight_chart
from voxelkeep_app.gui.panels.accuracy import CurvesPanel
from voxelkeep_app.gui.widgets.basics import STRETCH, Card, Choice, button, column, label, row
from voxelkeep_app.gui.widgets.chart_card import ChartCard

_DCL = "De-bias contrastive learning (DCL) gives more weight to sessions in which the subject made more errors."
_AFM = "Angular-based forgetting mitigation (AFM) holds the network's layers close to those of its previous version."


class TrainingPanel(CurvesPanel):
    ablation_wanted = Signal()

    def build(self) -> None:
        self.version = Choice("Version whose training is shown", self.refresh)
        self.summary = label()
        self.ablation_button = button("Test DCL and AFM", self.ablation_wanted.emit)
        self.ablation_button.setToolTip("Retrains the network with neither, each and both. No model is changed.")
        self.losses = ChartCard(self.live)
        self.weights = ChartCard(self.live)
        self.angles = ChartCard(self.live)

        explanation = (label(_DCL, "muted"), label(_AFM, "muted"))
        about = Card(label("This update", "heading"), self.summary, *explanation)
        controls = row(self.model_choice(), self.version, STRETCH, self.ablation_button)
        charts = row((self.losses, 1), (self.weights, 1), (self.angles, 1))
        self.set_content(column(controls, about, (charts, 1)))

    def show_model(self, subject: SubjectStatus, model: ModelCurves) -> None:
        earlier = {version.version: version for version in model.versions[-2::-1]}
        self.version.offer([("Active version", None), *((f"Version {number}", number) for number in earlier)])
        version = earlier.get(self.version.value, model.versions[-1])
        self.summary.setText(training_summary(model, version, subject.sessions))
        self.losses.show_chart(loss_chart(model, version))
        self.weights.show_chart(weight_chart(subject.sessions))
        angles = angle_chart(model)
        self.angles.show_chart(angles)
        self.angles.setVisible(not angles.is_empty)
