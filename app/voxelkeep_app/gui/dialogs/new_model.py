"""A new model, in a form made from the recipe's own schema."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from PySide6.QtWidgets import QCheckBox, QFormLayout, QLineEdit, QScrollArea, QWidget

from voxelkeep import Study
from voxelkeep.parsing import parse_setting
from voxelkeep.recipes import RECIPES, named_recipe
from voxelkeep_app.gui.dialogs.dialog import RequestDialog
from voxelkeep_app.gui.widgets.basics import Choice, holding, label, row, tooltip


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
        if "enum" in alternative:
            names.extend(alternative["enum"])
        else:
            names.append(alternative.get("const"))
    return [name for name in names if name]


def _make_editor(schema: dict[str, Any], value: Any) -> _Editor:
    """Makes a drop-down, a tick box or a line of text for one setting, and fills in `value`."""
    if names := _allowed_names(schema):
        options = [(name.replace("_", " "), name) for name in names]
        choice = Choice(schema["title"], lambda: None, options)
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
    """A form that gives a subject another model, starting from a built-in recipe."""

    def __init__(self, parent: QWidget, study: Study, subject: str) -> None:
        super().__init__(parent, "New model", "Make the model")
        self._study = study
        self._subject = subject
        self.editors: dict[str, _Editor] = {}
        self.name = QLineEdit()
        self.base = Choice("Recipe to start from", self._build_form, [(name, name) for name in RECIPES])
        self._area = QScrollArea(widgetResizable=True)

        top = QFormLayout()
        top.addRow("Name", self.name)
        top.addRow("Start from", self.base)
        self.set_content(top, (self._area, 1), label("The next update gives it every session.", "muted"), width=780)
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
        self._area.setWidget(holding(form, 2))

    def request(self) -> Callable[[], None]:
        settings = {name: editor.read() for name, editor in self.editors.items()}
        recipe = named_recipe(self.base.value, "mlp", settings)
        name = self.name.text()
        return lambda: self._study.create_model(self._subject, name, recipe)
