"""A subject's models: their versions, which one is active, and their export."""

from voxelkeep import wording
from voxelkeep.models.status import ModelStatus, VersionStatus
from voxelkeep.status import SubjectStatus
from voxelkeep_app.gui.dialogs.new_model import NewModelDialog
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets import paths
from voxelkeep_app.gui.widgets.basics import STRETCH, Choice, button, column, icon, label, row
from voxelkeep_app.gui.widgets.table import Cell, Table

_HEADER = [
    "Version",
    "From",
    "New sessions",
    "On validation",
    "Top-1 on test",
    "Two-way on test",
    "Test trials",
    "Ran on",
]


def _row(model: ModelStatus, version: VersionStatus) -> list[Cell]:
    is_active, score = version.version == model.active_version, version.facts.test["brain_to_image"]
    state = " (active)" if is_active else " (outdated)" if version.outdated else " (pruned)" if version.pruned else ""
    return [
        (icon("check-circle", "good") if is_active else icon("circle-small"), f"{version.version}{state}"),
        str(version.parent or wording.NONE),
        wording.ranges(version.new_sessions),
        f"{wording.percent(version.validation.two_way)}, {wording.VERDICT_NAMES[version.verdict]}",
        f"{wording.with_interval(score.top1)} of {score.pool}" if score else wording.NONE,
        wording.with_interval(score.two_way if score else None),
        f"{version.test_trials:,}",
        f"{version.device}, {version.facts.seconds:.0f} s",
    ]


class ModelsPanel(Panel):
    def build(self) -> None:
        self.model = Choice("Model", self.refresh)
        self.summary = label(role="muted")
        self.table = Table("Versions", _HEADER)
        self.table.selected.connect(self._enable_buttons)
        self.new_button = button("New model…", self._new_model)
        self.remove_button = button("Remove this model", self._remove)
        self.activate_button = button("Make active", self._activate)
        self.again_button = button("Retake left-out sessions", self._retake)
        self.weights_button = button("Export weights…", self._export_weights)
        self.embeddings_button = button("Export embeddings…", self._export_embeddings)
        self.set_content(
            column(
                row(self.model, (self.summary, 1), self.remove_button, self.new_button),
                (self.table, 1),
                row(self.activate_button, self.again_button, STRETCH, self.weights_button, self.embeddings_button),
            )
        )

    def _selection(self) -> tuple[str, ModelStatus]:
        subject = self.live.subject
        assert subject
        return subject.id, next((m for m in subject.models if m.name == self.model.value), subject.models[0])

    def show_subject(self, subject: SubjectStatus) -> None:
        self.model.offer([(model.name, model.name) for model in subject.models])
        model = self._selection()[1]
        versions = model.versions[::-1]
        keys = [(subject.id, model.name, version.version) for version in versions]
        self.table.show_rows(
            [_row(model, version) for version in versions], keys, (subject.id, model.name, model.active_version)
        )
        text = (
            f"It has learned {wording.sessions(model.active.sessions)}."
            if model.active
            else "It has learned nothing yet."
        )
        text += " Retrieval and reports use it." * (model.name == subject.best_model)
        self.summary.setText(
            text + (f" Update gives it {wording.sessions(model.pending_sessions)}." if model.pending_sessions else "")
        )
        self.remove_button.setVisible(not model.versions and model is not subject.models[0])
        self.again_button.setEnabled(bool(subject.left_out_by(model)))
        self._enable_buttons()

    def _enable_buttons(self) -> None:
        model = self._selection()[1]
        version = next((v for v in model.versions if self.table.key and v.version == self.table.key[2]), None)
        has_weights = version is not None and not version.pruned
        self.weights_button.setEnabled(has_weights)
        self.embeddings_button.setEnabled(has_weights)
        self.activate_button.setEnabled(
            bool(has_weights and version and not version.outdated and version is not model.active)
        )

    def _new_model(self) -> None:
        NewModelDialog(self, self.live.study, self._selection()[0]).open()

    def _remove(self) -> None:
        subject, model = self._selection()
        self.live.act(lambda: self.live.study.remove_model(subject, model.name))

    def _activate(self) -> None:
        subject, model, version = self.table.key
        self.live.act(lambda: self.live.study.activate(subject, model, version))

    def _retake(self) -> None:
        subject, model = self._selection()
        self.live.act(lambda: self.live.study.start_update(subject, model.name, again=True))

    def _export_weights(self) -> None:
        subject, model, version = self.table.key
        if out := paths.ask_to_save(self, "Export the weights", f"weights_v{version}", (".safetensors",)):
            self.live.act(lambda: self.live.study.export_weights(subject, out, model, version))

    def _export_embeddings(self) -> None:
        subject, model, version = self.table.key
        if out := paths.ask_to_save(self, "Export the embeddings", f"embeddings_v{version}", (".npz",)):
            self.live.act(lambda: self.live.study.start_export_embeddings(subject, out, model, version))
