"""How a session's files are read: the table's columns, the atlas's regions, and the array's axes."""

from typing import Any, get_args

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QFormLayout, QGridLayout, QLineEdit, QListWidget, QListWidgetItem, QWidget

from voxelkeep.handover import Columns, Layout
from voxelkeep.sessions.preview import Preview
from voxelkeep_app.gui.widgets.basics import Choice, column, label
from voxelkeep_app.gui.widgets.table import Table


class ColumnMapper(QWidget):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._edited = False
        self.table = Table("The first rows of the trial table")
        self.choices = {
            role: Choice(f"{field.title}. {field.description}", self._edit)
            for role, field in Columns.model_fields.items()
        }
        grid = QGridLayout()
        for place, (role, choice) in enumerate(self.choices.items()):
            line, pair = divmod(place, 3)
            grid.addWidget(label(Columns.model_fields[role].title or role, wrap=False), line, 2 * pair)
            grid.addWidget(choice, line, 2 * pair + 1)
            grid.setColumnStretch(2 * pair + 1, 1)
        self.setLayout(column(grid, (self.table, 1), label("The study remembers what you choose here.", "muted")))

    def _edit(self) -> None:
        self._edited = True
        self.changed.emit()

    def forget(self) -> None:
        self._edited = False

    def values(self) -> dict[str, Any]:
        roles = {role: choice.value for role, choice in self.choices.items()}
        return {"columns": roles} if self._edited and roles["image"] else {}

    def show_preview(self, preview: Preview) -> None:
        self.table.show_rows(preview.rows, header=preview.header)
        for role, choice in self.choices.items():
            choice.offer([("none", None), *((name, name) for name in preview.header if name)])
            if not self._edited:
                found = (getattr(preview.columns, role, None) or "").casefold()
                with QSignalBlocker(choice):
                    choice.select(next((name for name in preview.header if name and name.casefold() == found), None))


class VoxelOptions(QWidget):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.regions = QListWidget()
        self.regions.setAccessibleName("Regions of the mask")
        self.regions.itemChanged.connect(lambda _: self.changed.emit())
        self._listed: object = None
        self.array = QLineEdit(placeholderText="Only if you are asked which")
        self.array.textChanged.connect(lambda _: self.changed.emit())
        self.axes = Choice(
            "Order of the axes",
            self.changed.emit,
            [("As the file shows", None), *((name, name) for name in get_args(Layout))],
        )
        form = QFormLayout()
        form.addRow("Array", self.array)
        form.addRow("Axes", self.axes)
        advice = "Regions of the mask. With none ticked, every voxel above zero is used."
        self.setLayout(column(label(advice, "muted"), (self.regions, 1), form))

    def forget(self) -> None:
        self._listed = None
        self.regions.clear()

    def values(self) -> dict[str, Any]:
        items = (self.regions.item(place) for place in range(self.regions.count()))
        labels = [item.data(Qt.ItemDataRole.UserRole) for item in items if item.checkState() == Qt.CheckState.Checked]
        return {"labels": labels, "array": self.array.text().strip() or None, "layout": self.axes.value}

    def show_preview(self, preview: Preview) -> None:
        if preview.regions != self._listed:
            self.forget()
            self._listed = preview.regions
            for region in preview.regions[:1000]:
                item = QListWidgetItem(f"{region.label}  {region.name}  ({region.voxels:,} voxels)")
                item.setData(Qt.ItemDataRole.UserRole, str(region.label))
                item.setCheckState(Qt.CheckState.Unchecked)
                self.regions.addItem(item)
