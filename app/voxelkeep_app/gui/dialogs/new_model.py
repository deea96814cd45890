"""A new model, in a form made from the recipe's own schema."""

import json
from collections.abc import Callable
from typing import Any

from PySide6.QtWidgets import QCheckBox, QFormLayout, QLineEdit, QScrollArea, QWidget

from voxelkeep import Study
from voxelkeep.parsing import parse_setting
from voxelkeep.recipes import RECIPES, named_recipe
from voxelkeep_app.gui.dialogs.dialog import RequestDialog
from voxelkeep_app.gui.widgets.basics import Choice, holding, label, row, tooltip


def _editor(schema: dict[str, Any], value: Any) -> tuple[QWidget, Callable[[], Any]]:
    """A widget for one setting, and how to read it."""
    if choices := schema.get("enum") or [
        c for part in schema.get("anyOf", ()) for c in part.get("enum", [part.get("const")]) if c
    ]:
        choice = Choice(schema["title"], lambda: None, [(name.replace("_", " "), name) for name in choices])
        choice.select(value)
        return choice, lambda: choice.value
    if schema.get("type") == "boolean":
        box = QCheckBox()
        box.setChecked(value)
        return box, box.isChecked
    line = QLineEdit(
        "" if value is None else json.dumps(value), placeholderText="automatic" * (schema["default"] is None)
    )
    return line, lambda: parse_setting(line.text())


class NewModelDialog(RequestDialog):
    def __init__(self, parent: QWidget, study: Study, subject: str) -> None:
        super().__init__(parent, "New model", "Make the model")
        self._study, self._subject = study, subject
        self.editors: dict[str, tuple[QWidget, Callable[[], Any]]] = {}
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
        recipe, form = RECIPES[self.base.value], QFormLayout()
        self.editors = {}
        for name, schema in recipe.model_json_schema()["properties"].items():
            if name != "encoder" and schema.get("only_for", recipe.encoder) == recipe.encoder:
                widget, _ = self.editors[name] = _editor(schema, getattr(recipe, name))
                widget.setFixedWidth(170)
                widget.setAccessibleName(schema["title"])
                widget.setToolTip(tooltip(schema["description"]))
                form.addRow(schema["title"], row(widget, (label(schema["description"], "muted"), 1)))
        self._area.setWidget(holding(form, 2))

    def request(self) -> Callable[[], None]:
        recipe = named_recipe(self.base.value, "mlp", {name: read() for name, (_, read) in self.editors.items()})
        name = self.name.text()
        return lambda: self._study.create_model(self._subject, name, recipe)
