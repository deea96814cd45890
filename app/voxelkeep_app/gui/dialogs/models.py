"""Dialogs that add a model and that compare methods."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from PySide6.QtWidgets import QCheckBox, QFormLayout, QLineEdit, QScrollArea, QSpinBox, QWidget

from voxelkeep import Study
from voxelkeep.errors import InputError
from voxelkeep.experiments import EXPERIMENTS, METHOD_DESCRIPTIONS, TAKING_A_RECIPE
from voxelkeep.learning import RECIPES, named_recipe
from voxelkeep.store import USABLE_STATES
from voxelkeep.study import SubjectStatus
from voxelkeep.text import comma_separated, counted, parse_changes, parse_setting
from voxelkeep_app.gui.dialogs.dialog import RequestDialog, TickList
from voxelkeep_app.gui.widgets.basics import STRETCH, Choice, as_widget, label, named, row, tooltip
from voxelkeep_app.gui.widgets.paths import PathField


class _Editor(NamedTuple):
    """The widget for one setting, and a function that reads its value."""

    widget: QWidget
    read: Callable[[], Any]


def _allowed_names(schema: dict[str, Any]) -> list[str]:
    """Lists the names that a setting chooses between, from its JSON schema. Other kinds of setting have none."""
    if schema.get("enum"):
        return list(schema["enum"])
    names = []
    for alternative in schema.get("anyOf", ()):
        names += alternative.get("enum", [alternative.get("const")])
    return [name for name in names if name]


def _make_editor(schema: dict[str, Any], value: Any) -> _Editor:
    """Makes a drop-down, a tick box or a line of text for one setting, and fills in `value`."""
    if names := _allowed_names(schema):
        options = [(name.replace("_", " "), name) for name in names]
        choice = Choice(schema["title"], options=options)
        choice.select(value)
        return _Editor(choice, lambda: choice.value)

    if schema.get("type") == "boolean":
        box = QCheckBox()
        box.setChecked(value)
        return _Editor(box, box.isChecked)

    text = "" if value is None else json.dumps(value)
    hint = "automatic" if schema["default"] is None else ""
    line = QLineEdit(text, placeholderText=hint)
    return _Editor(line, lambda: parse_setting(line.text()))


class NewModelDialog(RequestDialog):
    """A form for a new model, generated from the JSON schema of the built-in recipe that it starts from."""

    def __init__(self, parent: QWidget, study: Study, subject: str) -> None:
        super().__init__(parent, "New model", "Create model")
        self._study = study
        self._subject = subject
        self.editors: dict[str, _Editor] = {}
        self.name = self.form.add("Name", QLineEdit())
        recipes = [(name, name) for name in RECIPES]
        self.base = self.form.add("Start from", Choice("Recipe to start from", self._build_form, recipes))
        self._area = QScrollArea(widgetResizable=True)
        advice = label("The next update trains the new model on every session.", "muted")
        self.set_content(self.form, (self._area, 1), advice, width=780)
        self.resize(780, 600)
        self.base.select("mlp")

    def _build_form(self) -> None:
        """Makes a row for each setting of the chosen recipe that applies to its encoder."""
        recipe = RECIPES[self.base.value]
        form = QFormLayout()
        self.editors = {}
        for name, schema in recipe.model_json_schema()["properties"].items():
            is_for_another_encoder = schema.get("only_for", recipe.encoder) != recipe.encoder
            if name == "encoder" or is_for_another_encoder:
                continue
            editor = _make_editor(schema, getattr(recipe, name))
            self.editors[name] = editor
            editor.widget.setFixedWidth(170)
            editor.widget.setAccessibleName(schema["title"])
            editor.widget.setToolTip(tooltip(schema["description"]))
            description = label(schema["description"], "muted")
            form.addRow(schema["title"], row(editor.widget, (description, 1)))
        self._area.setWidget(as_widget(form, 2))

    def request(self) -> Callable[[], None]:
        settings = {name: editor.read() for name, editor in self.editors.items()}
        recipe = named_recipe(self.base.value, "mlp", settings)
        name = self.name.text()
        return lambda: self._study.create_model(self._subject, name, recipe)


class CompareDialog(RequestDialog):
    """A form that queues a comparison of methods on one subject's sessions."""

    def __init__(self, parent: QWidget, study: Study, subject: SubjectStatus) -> None:
        super().__init__(parent, "Compare methods", "Compare")
        self._study = study
        self._subject = subject
        usable_sessions = [session for session in subject.sessions if session.state in USABLE_STATES]
        self._session_count = max(1, len(usable_sessions))
        self._add_rows()
        advice = (
            f"Trains each method on {subject.id}'s {counted(self._session_count, 'session')}. The subject's models do "
            "not change, and other jobs have priority. The first ticked method is the baseline."
        )
        self.set_content(label(advice, "muted"), (self.form, 1), width=760)
        self.resize(780, 560)
        self._show_experiment()

    def _add_rows(self) -> None:
        form = self.form
        experiments = [(experiment.title, name) for name, experiment in EXPERIMENTS.items()]
        self.experiment = form.add(
            "Experiment", Choice("Experiment", self._show_experiment, experiments, max_width=400)
        )
        recipes = [("Voxelkeep's defaults", "default"), ("Published settings", "published")]
        self.recipe = form.add("Recipe", Choice("Recipe", options=recipes))
        self.recipe.select(self._study.settings.recipe)

        self.first = named(QSpinBox(minimum=1, maximum=self._session_count), "Sessions in the first step")
        self.later = named(QSpinBox(minimum=1, maximum=self._session_count), "Sessions in each later step")
        protocol = row(self.first, label("sessions first, then", wrap=False), self.later, label("per step"), STRETCH)
        self._protocol = form.add("Protocol", as_widget(protocol))

        self.methods = form.add("Methods", TickList("Methods"))
        self.methods.setMinimumHeight(140)
        self.methods.setStyleSheet("QListWidget::item { padding: 1px 2px; }")

        self.atlas = form.add("Atlas", PathField("Atlas", "files", "Labelled regions, in the subject's grid"))
        hint = "Default: all. Separate with commas. V1v+V1d is one region"
        self.labels = form.add("Regions", QLineEdit(placeholderText=hint))
        self.seeds = form.add("Seeds", QSpinBox(minimum=1, maximum=100, value=3))
        self.seeds.setMaximumWidth(80)
        self.changes = form.add("Settings", QLineEdit(placeholderText="Optional, such as: epochs=20 width=256"))
        self.published_size = form.add("", QCheckBox("Use the published network widths (takes days without a GPU)"))

    def _show_experiment(self) -> None:
        """Fills in the chosen experiment's methods and protocol, and shows only the rows that it needs."""
        experiment = EXPERIMENTS[self.experiment.value]
        self._list_methods(ticked=experiment.methods)
        if experiment.protocol:
            self._suggest_protocol(*experiment.protocol)
        self.form.setRowVisible(self._protocol, experiment.protocol is not None)
        self.form.setRowVisible(self.recipe, self.experiment.value in TAKING_A_RECIPE)
        for field in (self.atlas, self.labels):
            self.form.setRowVisible(field, self.experiment.value == "region")

    def _list_methods(self, ticked: Sequence[str]) -> None:
        """Lists the ticked methods, then the other built-in ones, then the subject's models. Each is listed once."""
        models = {model.name: "The recipe of this subject's model." for model in self._subject.models}
        descriptions = models | METHOD_DESCRIPTIONS
        self.methods.clear()
        for name in dict.fromkeys([*ticked, *METHOD_DESCRIPTIONS, *models]):
            text = f"{name}: {descriptions[name]}" if name in descriptions else name
            self.methods.add(text, name, is_ticked=name in ticked)

    def _suggest_protocol(self, first: int, later: int) -> None:
        """Fills in a protocol, or a smaller one if its first step would leave no session for a later one."""
        if first < self._session_count:
            self.first.setValue(first)
            self.later.setValue(later)
        else:
            half = max(1, self._session_count // 2)
            self.first.setValue(half)
            self.later.setValue(half if first == later else 1)

    def request(self) -> Callable[[], int]:
        methods = self.methods.ticked()
        if not methods:
            raise InputError("missing_option", "Tick at least one method.")
        experiment = self.experiment.value
        protocol = (self.first.value(), self.later.value()) if EXPERIMENTS[experiment].protocol else None
        options = {
            "experiment": experiment,
            "recipe": self.recipe.value,
            "protocol": protocol,
            "methods": methods,
            "seeds": self.seeds.value(),
            "changes": parse_changes(self.changes.text()),
            "published_size": self.published_size.isChecked(),
        }
        if experiment == "region":
            options["atlas"] = self.atlas.paths
            options["labels"] = comma_separated(self.labels.text()) or None
        return lambda: self._study.start_compare(self._subject.id, **options)
