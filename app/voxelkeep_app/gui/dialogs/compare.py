"""Setting up a comparison."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QFormLayout, QLineEdit, QListWidget, QListWidgetItem, QSpinBox, QWidget

from voxelkeep import Study, wording
from voxelkeep.errors import InputError
from voxelkeep.experiments import EXPERIMENTS, METHOD_DESCRIPTIONS
from voxelkeep.parsing import comma_separated, parse_changes
from voxelkeep.states import USABLE_STATES
from voxelkeep.status import SubjectStatus
from voxelkeep_app.gui.dialogs.dialog import RequestDialog
from voxelkeep_app.gui.widgets.basics import STRETCH, Choice, holding, label, row
from voxelkeep_app.gui.widgets.paths import PathField

_NAME = Qt.ItemDataRole.UserRole


class CompareDialog(RequestDialog):
    def __init__(self, parent: QWidget, study: Study, subject: SubjectStatus) -> None:
        super().__init__(parent, "Compare methods", "Compare")
        self._study, self._subject = study, subject
        self._sessions = max(1, sum(session.state in USABLE_STATES for session in subject.sessions))
        self.experiment = Choice("Experiment", self._offer, [(each.title, name) for name, each in EXPERIMENTS.items()])
        self.experiment.setMaximumWidth(400)
        self.first, self.later = (QSpinBox(minimum=1, maximum=self._sessions) for _ in range(2))
        self.first.setAccessibleName("Sessions in the first step")
        self.later.setAccessibleName("Sessions in each later step")
        self._protocol = holding(
            row(self.first, label("sessions first, then", wrap=False), self.later, label("a step"), STRETCH)
        )
        self.methods = QListWidget()
        self.methods.setMinimumHeight(220)
        self.methods.setStyleSheet("QListWidget::item { padding: 1px 2px; }")
        self.seeds = QSpinBox(minimum=1, maximum=100, value=3)
        self.seeds.setMaximumWidth(80)
        self.changes = QLineEdit(placeholderText="Optional, for the papers' methods. Such as: epochs=20 width=256")
        self.published_size = QCheckBox("Use the papers' widths, which take days without a GPU")
        self.atlas = PathField("Atlas", "files", "Labelled regions, in the subject's grid")
        self.labels = QLineEdit(placeholderText="All; or some, with commas between. V1v+V1d is one region")
        self._form = QFormLayout()
        fields: dict[str, QWidget] = {
            "Experiment": self.experiment,
            "Protocol": self._protocol,
            "Methods": self.methods,
            "Atlas": self.atlas,
            "Regions": self.labels,
            "Seeds": self.seeds,
            "Settings": self.changes,
            "": self.published_size,
        }
        for name, field in fields.items():
            self._form.addRow(name, field)
        advice = (
            f"Learns {subject.id}'s {wording.counted(self._sessions, 'session')} again with each method. No model "
            "changes, and other work goes first. Differences are from the first method ticked."
        )
        self.set_content(label(advice, "muted"), self._form, width=760)
        self._offer()

    def _offer(self) -> None:
        experiment = EXPERIMENTS[self.experiment.value]
        own = {model.name: "The recipe of this subject's model." for model in self._subject.models}
        known = own | METHOD_DESCRIPTIONS
        self.methods.clear()
        for name in dict.fromkeys([*experiment.methods, *METHOD_DESCRIPTIONS, *own]):
            item = QListWidgetItem(f"{name}: {known[name]}" if name in known else name, self.methods)
            item.setData(_NAME, name)
            item.setCheckState(Qt.CheckState.Checked if name in experiment.methods else Qt.CheckState.Unchecked)
        if experiment.protocol:
            first, later = experiment.protocol
            fits = first < self._sessions
            self.first.setValue(first if fits else max(1, self._sessions // 2))
            self.later.setValue(later if fits else self.first.value() if first == later else 1)
        self._form.setRowVisible(self._protocol, experiment.protocol is not None)
        for field in (self.atlas, self.labels):
            self._form.setRowVisible(field, self.experiment.value == "region")

    def request(self) -> Callable[[], int]:
        items = map(self.methods.item, range(self.methods.count()))
        if not (methods := [item.data(_NAME) for item in items if item.checkState() == Qt.CheckState.Checked]):
            raise InputError("Tick at least one method.")
        name = self.experiment.value
        options = {
            "experiment": name,
            "protocol": EXPERIMENTS[name].protocol and (self.first.value(), self.later.value()),
            "methods": methods,
            "seeds": self.seeds.value(),
            "changes": parse_changes(self.changes.text()),
            "published_size": self.published_size.isChecked(),
        }
        if name == "region":
            options |= {"atlas": self.atlas.paths, "labels": comma_separated(self.labels.text())}
        return lambda: self._study.start_compare(self._subject.id, **options)
