"""A model's versions, newest first, with buttons to activate and export them."""

from functools import partial
from typing import NamedTuple

from voxelkeep.display import wording
from voxelkeep.study import ModelStatus, SubjectStatus, VersionStatus, validation_chart
from voxelkeep.text import ranges
from voxelkeep_app.gui.dialogs.models import NewModelDialog
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets import paths
from voxelkeep_app.gui.widgets.basics import STRETCH, Card, Choice, button, column, icon, label, row, scrolling
from voxelkeep_app.gui.widgets.chart_card import ChartCard
from voxelkeep_app.gui.widgets.table import TableCell, TableView

_MAX_LISTED = 8  # versions, beyond which their table scrolls
_HEADER = [
    "Version",
    "From",
    "New",
    "On validation",
    "Top-1",
    "Pairwise",
    "Trials",
    "Parameters",
    "On disk",
    "Training time",
]


class _VersionKey(NamedTuple):
    subject: str
    model: str
    version: int | None


def _version_cell(model: ModelStatus, version: VersionStatus) -> TableCell:
    """Shows a version's number, and whether it is active, outdated or pruned."""
    if version.version == model.active_version:
        return icon("check-circle", "good"), f"{version.version} (active)"
    text = str(version.version)
    if version.outdated:
        text += " (outdated)"
    elif version.pruned:
        text += " (pruned)"
    return icon("circle-small"), text


def _version_row(model: ModelStatus, version: VersionStatus) -> list[TableCell]:
    score = version.record.test["brain_to_image"]
    return [
        _version_cell(model, version),
        str(version.parent or wording.NONE),
        ranges(version.new_sessions) or wording.NONE,
        f"{wording.percent(version.validation.two_way)}, {wording.VERDICT_NAMES[version.verdict]}",
        f"{wording.with_interval(score.top1)} of {score.pool}" if score else wording.NONE,
        wording.with_interval(score.two_way if score else None),
        f"{version.test_trials:,}",
        f"{version.parameters:,}" if version.parameters else wording.NONE,
        wording.size(version.weights_bytes) if version.weights_bytes and not version.pruned else wording.NONE,
        f"{version.record.seconds:.1f} s, {version.device}",
    ]


def _summary(subject: SubjectStatus, model: ModelStatus) -> str:
    """Says what a model was trained on, whether it is the best, and what the next update does to it."""
    text = "This model has not been trained yet."
    if model.active:
        text = f"This model was trained on {wording.sessions(model.active.sessions)}."
    if model.name == subject.best_model:
        text += " It is the subject's best, so retrieval and reports use it."
    if model.active and model.active.donors:
        text += f" {wording.borrowed(model.active.donors)}"
    if model.borrows_withdrawn_data:
        text += f" {wording.WITHDRAWN_DATA}"
    if model.awaits_new_decoder:
        text += " The next update retrains it as the current kind of model."
    if model.paused:
        text += " It is paused, because Settings names another network."
    if model.pending_sessions:
        text += f" The next update trains it on {wording.sessions(model.pending_sessions)}."
    return text


class ModelsPanel(Panel):
    def build(self) -> None:
        self.model = Choice("Model", self.refresh)
        self.summary = label(role="muted")
        self.table = TableView("Versions", _HEADER)
        self.table.selected.connect(self._enable_version_buttons)
        self.new_button = button("New model…", self._new_model)
        self.remove_button = button("Remove this model", self._remove_model)
        self.activate_button = button("Make active", self._activate)
        self.again_button = button("Train on left-out sessions", self._retake)
        self.weights_button = button("Export weights…", self._export_weights)
        self.embeddings_button = button("Export embeddings…", self._export_embeddings)

        top = row(self.model, (self.summary, 1), self.remove_button, self.new_button)
        bottom = row(self.activate_button, self.again_button, STRETCH, self.weights_button, self.embeddings_button)
        self.chart = ChartCard(self.live)
        self.recipe = label(role="muted")
        settings = Card(label("Settings", "heading"), (scrolling(column(self.recipe, STRETCH)), 1))
        self.set_content(column(top, self.table, bottom, (row((self.chart, 3), (settings, 2)), 1)))

    def _subject(self) -> SubjectStatus:
        subject = self.live.subject
        assert subject  # Without one, the panel shows none of its controls.
        return subject

    def _chosen_model(self) -> ModelStatus:
        """Finds the model that is chosen in the drop-down, or else the subject's first."""
        models = self._subject().models
        return next((model for model in models if model.name == self.model.value), models[0])

    def _selected_version(self, model: ModelStatus) -> VersionStatus | None:
        key = self.table.key
        return next((version for version in model.versions if key and version.version == key.version), None)

    def show_subject(self, subject: SubjectStatus) -> None:
        self.model.offer([(model.name, model.name) for model in subject.models])
        model = self._chosen_model()
        newest_first = model.versions[::-1]
        self.table.show_rows(
            [_version_row(model, version) for version in newest_first],
            keys=[_VersionKey(subject.id, model.name, version.version) for version in newest_first],
            default=_VersionKey(subject.id, model.name, model.active_version),
        )
        self.table.fit_height(_MAX_LISTED)
        self.chart.show_chart(validation_chart(model))
        fields = type(model.recipe).model_fields
        settings = [
            (fields[name].title or name, "automatic" if value is None else value) for name, value in model.recipe
        ]
        self.recipe.setText("\n".join(f"{title}: {value}" for title, value in settings))
        self.summary.setText(_summary(subject, model))
        self.remove_button.setVisible(not model.versions and model is not subject.models[0])
        self.again_button.setEnabled(bool(subject.left_out_by(model)))
        self._enable_version_buttons()

    def _enable_version_buttons(self) -> None:
        model = self._chosen_model()
        version = self._selected_version(model)
        has_weights = version is not None and not version.pruned
        could_be_made_active = version is not None and not version.outdated and version is not model.active
        self.weights_button.setEnabled(has_weights)
        self.embeddings_button.setEnabled(has_weights)
        self.activate_button.setEnabled(has_weights and could_be_made_active)

    def _new_model(self) -> None:
        NewModelDialog(self, self.live.study, self._subject().id).open()

    def _remove_model(self) -> None:
        subject = self._subject()
        model = self._chosen_model()
        self.live.act(lambda: self.live.study.remove_model(subject.id, model.name))

    def _activate(self) -> None:
        subject, model, version = self.table.key
        self.live.act(lambda: self.live.study.activate(subject, model, version))

    def _retake(self) -> None:
        subject = self._subject()
        model = self._chosen_model()
        self.live.act(lambda: self.live.study.start_update(subject.id, model.name, again=True))

    def _export_weights(self) -> None:
        subject, model, version = self.table.key
        if out := paths.ask_to_save(self, "Export the weights", f"weights_v{version}", (".safetensors",)):
            self.live.save(partial(self.live.study.export_weights, subject, out, model, version))

    def _export_embeddings(self) -> None:
        subject, model, version = self.table.key
        if out := paths.ask_to_save(self, "Export the embeddings", f"embeddings_v{version}", (".npz",)):
            self.live.save(partial(self.live.study.start_export_embeddings, subject, out, model, version))
