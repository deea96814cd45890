"""Choosing which rows of a trial table are trials."""

from typing import Any

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QWidget

from voxelkeep import wording
from voxelkeep.sessions.preview import Preview
from voxelkeep_app.gui.dialogs.tick_lists import ticked_values
from voxelkeep_app.gui.widgets.basics import STRETCH, Choice, button, column, holding, label, row

_Rules = dict[str, tuple[str, ...]]  # values by column


def _in_words(action: str, rules: _Rules) -> list[str]:
    phrases = []
    for name, values in rules.items():
        listed = " or ".join(value or "empty" for value in values)
        phrases.append(f"{action} rows where {name} is {listed}.")
    return phrases


class RowChooser(QWidget):
    """A column's values, each with a tick. If the table is longer than the betas, choices that fit are on offer."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._edited = False
        self._keep: _Rules = {}
        self._drop: _Rules = {}
        self._values: dict[str, dict[str, int]] = {}
        self.offers = Choice("Choices of rows that fit the number of betas", lambda: None)
        self.offers.setMaximumWidth(520)
        self.offer_button = button("Use this choice", self._take_offer)
        self._offer_row = holding(row(label("To fit the betas:", wrap=False), (self.offers, 1), self.offer_button))
        self._offer_row.hide()
        self.column = Choice("The column by which to choose rows", self._list_values)
        self.ticks = QListWidget()
        self.ticks.setAccessibleName("The values whose rows are trials")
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
        ticked = ticked_values(self.ticks)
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
                item = QListWidgetItem(f"{value or '(empty)'}  ({wording.counted(rows, 'row')})")
                item.setData(Qt.ItemDataRole.UserRole, value)
                item.setCheckState(Qt.CheckState.Checked if is_chosen else Qt.CheckState.Unchecked)
                self.ticks.addItem(item)

    def show_preview(self, preview: Preview) -> None:
        """Offers the table's values. Until the user has made a choice, the study's earlier one is shown."""
        if not self._edited:
            self._keep = dict(preview.columns.keep) if preview.columns else {}
            self._drop = dict(preview.columns.drop) if preview.columns else {}
        self._values = {name: counts for name, counts in preview.values.items() if len(counts) > 1}
        self.column.offer([(name, name) for name in self._values])
        self._list_values()
        self.offers.offer([(str(offer), offer) for offer in preview.offers])
        self._offer_row.setVisible(bool(preview.offers))
        phrases = _in_words("Only", self._keep) + _in_words("No", self._drop)
        self.rules.setText(" ".join([*(phrases or ["All rows are used."]), "The study remembers what you choose."]))
