"""The tabs of the import dialogs: the trial table's columns and rows, the mask and axes, and the time series."""

from __future__ import annotations

from typing import Any, get_args

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QCheckBox, QDoubleSpinBox, QGridLayout, QLabel, QLineEdit, QWidget

from voxelkeep import study
from voxelkeep.handover import ROLES, Columns, Layout, SeriesChoice, SeriesOffer
from voxelkeep.text import counted
from voxelkeep_app.gui.dialogs.dialog import Form, TickList
from voxelkeep_app.gui.widgets.basics import STRETCH, Choice, as_widget, button, column, label, named, row
from voxelkeep_app.gui.widgets.images import pixmap
from voxelkeep_app.gui.widgets.table import TableView

_LIST_HEIGHT = 76
_Rules = dict[str, tuple[str, ...]]  # values by column
_ROLES_IN_A_ROW = 3
_MASK_IMAGE_HEIGHT = 170
_MAX_REGIONS = 1000
AUTO_MASKS = [
    ("The mask, or else the whole brain", None),
    ("Visual cortex, from FreeSurfer's parcellation", "visual"),
    ("Voxels that respond in the first session", "responsive"),
]
_IDS = [("names, or default", None), ("positions, from 0", 0), ("positions, from 1", 1)]


def _find_column(names: list[str], wanted: str) -> str | None:
    """Returns the first of the columns' names that equals `wanted`, whatever its case."""
    return next((name for name in names if name.casefold() == wanted.casefold()), None)


class ColumnMapper(QWidget):
    """A drop-down for each role that a column of the trial table can have, above the table's first rows."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._edited = False
        self.table = TableView("The first rows of the trial table")
        self.choices = {}
        titled = []
        for role in ROLES:
            field = Columns.model_fields[role]
            self.choices[role] = Choice(f"{field.title}. {field.description}", self._edit)
            titled.append((field.title or role, self.choices[role]))
        self.other_image = Choice("The image column to use where the first is empty", self._edit)
        self.ids_from = Choice("How the image ids are numbered", self._edit, _IDS)
        self._more_images: tuple[str, ...] = ()  # as previewed
        titled += [("Or image", self.other_image), ("Ids", self.ids_from)]

        grid = QGridLayout()
        for index, (title, choice) in enumerate(titled):
            grid_row, title_column = divmod(2 * index, 2 * _ROLES_IN_A_ROW)
            grid.addWidget(label(title, wrap=False), grid_row, title_column)
            grid.addWidget(choice, grid_row, title_column + 1)
            grid.setColumnStretch(title_column + 1, 1)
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

    def show_preview(self, preview: study.Preview) -> None:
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
        self.regions = TickList("Regions of the mask")
        self._listed_regions: object = None
        self.mask_image = named(QLabel(), "The mask's outline over the betas")
        self.mask_image.hide()

        form = Form()
        self.auto_mask = form.add("Voxels", Choice("A new subject's voxels", self.changed.emit, AUTO_MASKS))
        hint = "For a non-binary mask: keep voxels above this value"
        self.threshold = form.add("Threshold", QLineEdit(placeholderText=hint))
        self.resample = form.add("", QCheckBox("Resample the mask to the data's grid (same space only)"))
        self.array = form.add("Array", QLineEdit(placeholderText="Only needed if the file has several arrays"))
        layouts = [("Automatic", None), *((name, name) for name in get_args(Layout))]
        self.axes = form.add("Axes", Choice("Order of the axes", self.changed.emit, layouts))
        for signal in (
            self.regions.itemChanged,
            self.array.textChanged,
            self.threshold.textChanged,
            self.resample.toggled,
        ):
            signal.connect(lambda _: self.changed.emit())
        advice = "Regions of the mask. With none ticked, every voxel above zero is used."
        self.setLayout(column(label(advice, "muted"), row((self.regions, 1), self.mask_image), form))

    def forget(self) -> None:
        """Empties the list of regions, as for a new mask."""
        self._listed_regions = None
        self.regions.clear()

    def values(self) -> dict[str, Any]:
        """Returns the handover's fields about the mask and the array."""
        return {
            "auto_mask": self.auto_mask.value,
            "labels": self.regions.ticked(),
            "threshold": self.threshold.text().strip().replace(",", ".") or None,
            "resample_mask": self.resample.isChecked(),
            "array": self.array.text().strip() or None,
            "layout": self.axes.value,
        }

    def show_preview(self, preview: study.Preview) -> None:
        """Shows the mask and lists its regions. If they are those listed already, their ticks stay."""
        self.mask_image.setVisible(bool(preview.mask_outline))
        if preview.mask_outline:
            image = pixmap(preview.mask_outline)
            self.mask_image.setPixmap(
                image.scaledToHeight(_MASK_IMAGE_HEIGHT, Qt.TransformationMode.SmoothTransformation)
            )
        if preview.regions == self._listed_regions:
            return
        self.forget()
        self._listed_regions = preview.regions
        for region in preview.regions[:_MAX_REGIONS]:
            self.regions.add(f"{region.label}  {region.name}  ({region.voxels:,} voxels)", region.key)


def _describe_rules(action: str, rules: _Rules) -> list[str]:
    phrases = []
    for name, values in rules.items():
        listed = " or ".join(value or "empty" for value in values)
        phrases.append(f"{action} rows where {name} is {listed}.")
    return phrases


class RowChooser(QWidget):
    """Chooses which rows of the table are trials. If it has more rows than there are betas, filters that fit are
    offered.
    """

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._edited = False
        self._keep: _Rules = {}
        self._drop: _Rules = {}
        self._values: dict[str, dict[str, int]] = {}
        self.offers = Choice("Row selections that match the number of betas", max_width=520)
        self.offer_button = button("Use this choice", self._take_offer)
        self._offer_row = as_widget(row(label("To match the betas:", wrap=False), (self.offers, 1), self.offer_button))
        self._offer_row.hide()
        self.column = Choice("The column by which to choose rows", self._list_values)
        self.ticks = TickList("The values whose rows are trials")
        self.ticks.itemChanged.connect(self._drop_unticked)
        self.rules = label(role="muted")
        self.reset_button = button("Use all rows", self._reset)

        choosing = row(label("Trials are the rows with a ticked value in", wrap=False), (self.column, 1), STRETCH)
        self.setLayout(column(self._offer_row, choosing, (self.ticks, 1), row((self.rules, 1), self.reset_button)))

    def forget(self) -> None:
        """Lets the next preview choose the rows again, as for a new table."""
        self._edited = False

    def values(self, is_needed: bool) -> dict[str, Any]:
        """Returns the fields of `Columns` that choose rows, if the user has made a choice or it `is_needed` anyway."""
        return {"keep": self._keep, "drop": self._drop} if self._edited or is_needed else {}

    def _edit(self) -> None:
        self._edited = True
        self.changed.emit()

    def _take_offer(self) -> None:
        offer = self.offers.value
        rules = self._keep if offer.action == "keep" else self._drop
        earlier = rules.get(offer.column, ()) if offer.action == "drop" else ()
        rules[offer.column] = (*earlier, offer.value)
        self._edit()

    def _reset(self) -> None:
        self._keep = {}
        self._drop = {}
        self._edit()

    def _drop_unticked(self) -> None:
        name = self.column.value
        ticked = self.ticks.ticked()
        self._keep.pop(name, None)
        self._drop.pop(name, None)
        if unticked := tuple(value for value in self._values[name] if value not in ticked):
            self._drop[name] = unticked
        self._edit()

    def _list_values(self) -> None:
        name = self.column.value
        with QSignalBlocker(self.ticks):
            self.ticks.clear()
            for value, rows in self._values.get(name, {}).items():
                is_chosen = value in self._keep.get(name, (value,)) and value not in self._drop.get(name, ())
                self.ticks.add(f"{value or '(empty)'}  ({counted(rows, 'row')})", value, is_chosen)

    def show_preview(self, preview: study.Preview) -> None:
        """Lists the table's values. Until the user has made a choice, the one that the study remembers is shown."""
        if not self._edited:
            self._keep = dict(preview.columns.keep) if preview.columns else {}
            self._drop = dict(preview.columns.drop) if preview.columns else {}
        self._values = {name: counts for name, counts in preview.values.items() if len(counts) > 1}
        self.column.offer([(name, name) for name in self._values])
        self._list_values()
        self.offers.offer([(str(offer), offer) for offer in preview.offers])
        self._offer_row.setVisible(bool(preview.offers))
        phrases = _describe_rules("Only", self._keep) + _describe_rules("No", self._drop)
        self.rules.setText(" ".join([*(phrases or ["All rows are used."]), "The study remembers what you choose."]))


class SeriesOptions(QWidget):
    """Which time series to take, what to do about incomplete runs, the repetition time, and a shift of the events."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._offer = SeriesOffer([], [], [])
        self._form = Form()
        advice = label(
            "The study remembers these choices for later sessions, except for the shift of the events.", "muted"
        )
        self.setLayout(column(self._form, advice, STRETCH))
        self.tasks = self._form.add("Tasks with images", TickList("Tasks"))
        self.tasks.setMaximumHeight(_LIST_HEIGHT)
        self.space = self._form.add("Space", Choice("The space that the mask is in", self.changed.emit))
        self.prefer = self._form.add("Version", Choice("The version to use when a run has several", self.changed.emit))
        self.skip_incomplete = self._form.add(
            "", QCheckBox("Leave out runs that lack their events or their time series")
        )
        self.trim_events = self._form.add("", QCheckBox("Leave out trials that fall outside their run's scan"))
        self.repetition_time = named(QDoubleSpinBox(decimals=4, maximum=30, suffix=" s"), "Repetition time")
        self.repetition_time.setSpecialValueText("From the files")
        self._form.addRow(
            "Repetition time", row(self.repetition_time, (label("The time between volumes (TR).", "muted"), 1))
        )
        self.shift = named(QDoubleSpinBox(decimals=2, minimum=-600, maximum=600, suffix=" s"), "Shift the events by")
        self._form.addRow(
            "Shift the events by", row(self.shift, (label("Negative values shift them earlier.", "muted"), 1))
        )
        switches = (self.skip_incomplete.toggled, self.trim_events.toggled)
        for signal in (self.tasks.itemChanged, self.repetition_time.valueChanged, self.shift.valueChanged, *switches):
            signal.connect(lambda _: self.changed.emit())
        self._show_only_real_choices()

    def _show_only_real_choices(self) -> None:
        self._form.setRowVisible(self.tasks, bool(self._offer.tasks))
        self._form.setRowVisible(self.space, len(self._offer.spaces) > 1 or self._offer.spaces == ["native"])
        self._form.setRowVisible(self.prefer, bool(self._offer.versions))

    @property
    def needs_choice(self) -> bool:
        """Whether there are several tasks or spaces, and none is chosen."""
        lacks_task = len(self._offer.tasks) > 1 and not self.tasks.ticked()
        return lacks_task or (len(self._offer.spaces) > 1 and not self.space.value)

    def values(self) -> dict[str, Any]:
        """Returns the handover's fields about time series."""
        return {
            "tasks": self.tasks.ticked(),
            "space": self.space.value,
            "prefer": [self.prefer.value] if self.prefer.value else [],
            "skip_incomplete_runs": self.skip_incomplete.isChecked(),
            "trim_events": self.trim_events.isChecked(),
            "repetition_time": self.repetition_time.value() or None,
            "shift_events": self.shift.value(),
        }

    def forget(self) -> None:
        """Drops the tasks and the spaces, as for other files."""
        self.show_offer(SeriesOffer([], [], []), SeriesChoice())

    def show_offer(self, offer: SeriesOffer, remembered: SeriesChoice) -> None:
        """Lists the tasks and spaces, and selects the remembered ones. If they are unchanged, the user's choice is
        kept.
        """
        if offer == self._offer:
            return
        self._offer = offer
        with QSignalBlocker(self):
            self.tasks.clear()
            for task in offer.tasks:
                self.tasks.add(task, task, is_ticked=task in remembered.tasks)
            self.space.offer([("Choose one", None), *((space, space) for space in offer.spaces)])
            self.space.select(remembered.space if remembered.space in offer.spaces else None)
            versions = [(f"Without {each[:-1]}" if each.endswith("-") else each, each) for each in offer.versions]
            self.prefer.offer([("Default", None), *versions])
            self.prefer.select(next((each for each in remembered.prefer if each in offer.versions), None))
        self._show_only_real_choices()
