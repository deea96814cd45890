"""How a session's files are read: the table's columns, the atlas's regions, and the array's axes."""

from typing import Any, get_args

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtGui import QPixmap
from PySide6.QtWidgets import (
    QCheckBox,
    QFormLayout,
    QGridLayout,
    QLabel,
    QLineEdit,
    QListWidget,
    QListWidgetItem,
    QWidget,
)

from voxelkeep.handover import ROLES, Columns, Layout
from voxelkeep.sessions.preview import Preview
from voxelkeep_app.gui.dialogs.tick_lists import ticked_values
from voxelkeep_app.gui.widgets.basics import Choice, column, label, row
from voxelkeep_app.gui.widgets.table import Table

_ROLES_IN_A_ROW = 3
_PICTURE_HEIGHT = 170
_MOST_REGIONS = 1000
_IDS = [("names, or as usual", None), ("places, from 0", 0), ("places, from 1", 1)]


def _find_column(names: list[str], wanted: str) -> str | None:
    """Returns the first of the columns' names that equals `wanted`, whatever its case."""
    for name in names:
        if name.casefold() == wanted.casefold():
            return name
    return None


class ColumnMapper(QWidget):
    """A drop-down for each role that a column of the trial table can have, above the table's first rows."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._edited = False
        self.table = Table("The first rows of the trial table")
        self.choices = {}
        titles = []
        for role in ROLES:
            field = Columns.model_fields[role]
            self.choices[role] = Choice(f"{field.title}. {field.description}", self._edit)
            titles.append(field.title or role)
        self.other_image = Choice("The column that has the image where the first is empty", self._edit)
        self.ids_from = Choice("What the images' ids count from", self._edit, _IDS)
        self._more_images: tuple[str, ...] = ()  # as previewed
        titled = [
            *zip(titles, self.choices.values(), strict=True),
            ("Or image", self.other_image),
            ("Ids", self.ids_from),
        ]

        grid = QGridLayout()
        for index, (title, choice) in enumerate(titled):
            grid_row, place_in_row = divmod(index, _ROLES_IN_A_ROW)
            title_column = 2 * place_in_row
            choice_column = title_column + 1
            grid.addWidget(label(title, wrap=False), grid_row, title_column)
            grid.addWidget(choice, grid_row, choice_column)
            grid.setColumnStretch(choice_column, 1)
        self.setLayout(column(grid, (self.table, 1), label("The study remembers what you choose here.", "muted")))

    def _edit(self) -> None:
        self._edited = True
        self.changed.emit()

    def forget(self) -> None:
        """Lets the next preview choose the columns again, as for a new table."""
        self._edited = False

    def values(self) -> dict[str, Any]:
        """Returns fields of `Columns`, if the user has made a choice and the image has a column."""
        columns = {role: choice.value for role, choice in self.choices.items()}
        if not self._edited or not columns["image"]:
            return {}
        other = self.other_image.value
        more_images = [other] if other else []
        if other in self._more_images[:1]:
            more_images = list(self._more_images)
        if columns["answer"] and not columns["press"]:
            del columns["press"]
        return columns | {"more_images": more_images, "ids_from": self.ids_from.value}

    def show_preview(self, preview: Preview) -> None:
        """Shows the table and offers its columns. Until the user has made a choice, the preview's is selected."""
        self.table.show_rows(preview.rows, header=preview.header)
        names = [name for name in preview.header if name]
        options = [(name, name) for name in names]
        for role, choice in self.choices.items():
            choice.offer([("none", None), *options])
            if not self._edited:
                previewed_name = getattr(preview.columns, role, None) or ""
                with QSignalBlocker(choice):
                    choice.select(_find_column(names, previewed_name))
        self.other_image.offer([("none", None), *options])
        if not self._edited and preview.columns:
            self._more_images = preview.columns.more_images
            with QSignalBlocker(self.other_image), QSignalBlocker(self.ids_from):
                self.other_image.select(_find_column(names, next(iter(self._more_images), "")))
                self.ids_from.select(preview.columns.ids_from)


class VoxelOptions(QWidget):
    """The mask's regions to tick, and the name and axes of the array of betas."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.regions = QListWidget()
        self.regions.setAccessibleName("Regions of the mask")
        self.regions.itemChanged.connect(lambda _: self.changed.emit())
        self._listed_regions: object = None
        self.array = QLineEdit(placeholderText="Only if you are asked which")
        self.array.textChanged.connect(lambda _: self.changed.emit())
        self.threshold = QLineEdit(placeholderText="For a mask that is not binary: it is what lies above this")
        self.threshold.textChanged.connect(lambda _: self.changed.emit())
        self.resample = QCheckBox("Put the mask onto the data's grid. It must be in the same space")
        self.resample.toggled.connect(lambda _: self.changed.emit())
        self.picture = QLabel()
        self.picture.setAccessibleName("The mask's outline over the betas")
        self.picture.hide()
        layouts = [(name, name) for name in get_args(Layout)]
        self.axes = Choice("Order of the axes", self.changed.emit, [("As the file shows", None), *layouts])

        form = QFormLayout()
        form.addRow("Threshold", self.threshold)
        form.addRow("", self.resample)
        form.addRow("Array", self.array)
        form.addRow("Axes", self.axes)
        advice = "Regions of the mask. With none ticked, every voxel above zero is used."
        self.setLayout(column(label(advice, "muted"), row((self.regions, 1), self.picture), form))

    def forget(self) -> None:
        """Empties the list of regions, as for a new mask."""
        self._listed_regions = None
        self.regions.clear()

    def values(self) -> dict[str, Any]:
        """Returns the handover's fields about the mask and the array."""
        return {
            "labels": ticked_values(self.regions),
            "threshold": self.threshold.text().strip().replace(",", ".") or None,
            "resample_mask": self.resample.isChecked(),
            "array": self.array.text().strip() or None,
            "layout": self.axes.value,
        }

    def show_preview(self, preview: Preview) -> None:
        """Shows the mask and lists its regions. If they are those listed already, their ticks stay."""
        self.picture.setVisible(bool(preview.mask_picture))
        if preview.mask_picture:
            pixmap = QPixmap()
            pixmap.loadFromData(preview.mask_picture)
            self.picture.setPixmap(pixmap.scaledToHeight(_PICTURE_HEIGHT, Qt.TransformationMode.SmoothTransformation))
        if preview.regions == self._listed_regions:
            return
        self.forget()
        self._listed_regions = preview.regions
        for region in preview.regions[:_MOST_REGIONS]:
            item = QListWidgetItem(f"{region.label}  {region.name}  ({region.voxels:,} voxels)")
            item.setData(Qt.ItemDataRole.UserRole, region.key)
            item.setCheckState(Qt.CheckState.Unchecked)
            self.regions.addItem(item)
