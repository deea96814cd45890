"""How time series are read: which tasks and space, and what to do about their timing."""

from typing import Any

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QDoubleSpinBox, QFormLayout, QListWidget, QListWidgetItem, QWidget

from voxelkeep.handover import SeriesChoice, SeriesOffer
from voxelkeep_app.gui.dialogs.tick_lists import ticked_values
from voxelkeep_app.gui.widgets.basics import STRETCH, Choice, column, label, row

_LIST_HEIGHT = 76


class SeriesOptions(QWidget):
    """The tasks to tick and the space to choose, the repetition time, and a shift of the events."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._offer = SeriesOffer([], [])
        self.tasks = QListWidget()
        self.tasks.setAccessibleName("Tasks")
        self.tasks.setMaximumHeight(_LIST_HEIGHT)
        self.tasks.itemChanged.connect(lambda _: self.changed.emit())
        self.space = Choice("The space that the mask is in", self.changed.emit)
        self.repetition_time = QDoubleSpinBox(decimals=4, maximum=30, suffix=" s")
        self.repetition_time.setSpecialValueText("As the files say")
        self.repetition_time.valueChanged.connect(lambda _: self.changed.emit())
        self.shift = QDoubleSpinBox(decimals=2, minimum=-600, maximum=600, suffix=" s")
        self.shift.valueChanged.connect(lambda _: self.changed.emit())

        self._form = QFormLayout()
        self.setLayout(column(self._form, STRETCH))
        self._form.addRow("Tasks with pictures", self.tasks)
        self._form.addRow("Space", self.space)
        self._form.addRow("Repetition time", row(self.repetition_time, (label("From volume to volume.", "muted"), 1)))
        self._form.addRow("Move the events by", row(self.shift, (label("Below zero is earlier.", "muted"), 1)))
        self.repetition_time.setAccessibleName("Repetition time")
        self.shift.setAccessibleName("Move the events by")
        self._show_only_real_choices()

    def _show_only_real_choices(self) -> None:
        self._form.setRowVisible(self.tasks, bool(self._offer.tasks))
        self._form.setRowVisible(self.space, len(self._offer.spaces) > 1)

    @property
    def needs_choice(self) -> bool:
        """Whether there are several tasks or spaces, and none is chosen."""
        lacks_task = len(self._offer.tasks) > 1 and not ticked_values(self.tasks)
        return lacks_task or (len(self._offer.spaces) > 1 and not self.space.value)

    def values(self) -> dict[str, Any]:
        """Returns the handover's fields about time series."""
        return {
            "tasks": ticked_values(self.tasks),
            "space": self.space.value if len(self._offer.spaces) > 1 else None,
            "repetition_time": self.repetition_time.value() or None,
            "shift_events": self.shift.value(),
        }

    def forget(self) -> None:
        """Drops the tasks and the spaces, as for other files."""
        self.show_offer(SeriesOffer([], []), SeriesChoice())

    def show_offer(self, offer: SeriesOffer, remembered: SeriesChoice) -> None:
        """Offers tasks and spaces, with the study's last choice made. An unchanged offer keeps the operator's."""
        if offer == self._offer:
            return
        self._offer = offer
        with QSignalBlocker(self):
            self.tasks.clear()
            for task in offer.tasks:
                item = QListWidgetItem(task)
                item.setData(Qt.ItemDataRole.UserRole, task)
                item.setCheckState(Qt.CheckState.Checked if task in remembered.tasks else Qt.CheckState.Unchecked)
                self.tasks.addItem(item)
            self.space.offer([("Choose one", None), *((space, space) for space in offer.spaces)])
            self.space.select(remembered.space)
        self._show_only_real_choices()
