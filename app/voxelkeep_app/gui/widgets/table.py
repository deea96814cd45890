"""A read-only table of text, of which one row is selected."""

from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, QSignalBlocker, Qt, Signal
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QTableView

from voxelkeep_app.gui.widgets.basics import tooltip

Index = QModelIndex | QPersistentModelIndex
Cell = str | tuple[QIcon | None, str]
_ROOT = QModelIndex()
_WIDEST = 280


class _Rows(QAbstractTableModel):
    def __init__(self, parent: "Table") -> None:
        super().__init__(parent)
        self.header: Sequence[str] = ()
        self.rows: Sequence[Sequence[Cell]] = ()

    def rowCount(self, parent: Index = _ROOT) -> int:
        return len(self.rows)

    def columnCount(self, parent: Index = _ROOT) -> int:
        return len(self.header)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:
        return self.header[section] if role == 0 and orientation == Qt.Orientation.Horizontal else None

    def data(self, index: Index, role: int = 0) -> Any:
        if role > _TOOLTIP:
            return None
        cells = self.rows[index.row()]
        cell = cells[index.column()] if index.column() < len(cells) else ""
        picture, text = cell if isinstance(cell, tuple) else (None, cell)
        return tooltip(text) if role == _TOOLTIP else picture if role == _DECORATION else text


_DECORATION, _TOOLTIP = int(Qt.ItemDataRole.DecorationRole), int(Qt.ItemDataRole.ToolTipRole)


class Table(QTableView):
    selected = Signal()

    def __init__(self, name: str, header: Sequence[str] = ()) -> None:
        super().__init__(showGrid=False, wordWrap=False)
        self.setAccessibleName(name)
        self.setAlternatingRowColors(True)
        self.setTabKeyNavigation(False)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 11)
        self.horizontalHeader().setStretchLastSection(True)
        self.horizontalHeader().setHighlightSections(False)
        self.horizontalHeader().setDefaultAlignment(Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter)
        self._rows = _Rows(self)
        self._rows.header = header
        self._keys: Sequence[Any] = ()
        self.setModel(self._rows)
        self.selectionModel().currentRowChanged.connect(lambda *_: self.selected.emit())

    @property
    def key(self) -> Any:
        """That of the selected row."""
        place = self.currentIndex().row()
        return self._keys[place] if 0 <= place < len(self._keys) else None

    def select(self, key: Any) -> None:
        if key in self._keys:
            self.setCurrentIndex(self._rows.index(self._keys.index(key), 0))

    def show_rows(
        self,
        rows: Sequence[Sequence[Cell]],
        keys: Sequence[Any] = (),
        default: Any = None,
        header: Sequence[str] | None = None,
    ) -> None:
        """The selection stays on its key if it can, and else goes to `default`. Neither is signalled."""
        if (rows, keys, header or self._rows.header) == (self._rows.rows, self._keys, self._rows.header):
            return
        before, scrolled = self.key, self.verticalScrollBar().value()
        with QSignalBlocker(self):
            self._rows.beginResetModel()
            self._rows.rows, self._rows.header, self._keys = rows, header or self._rows.header, keys
            self._rows.endResetModel()
            self.updateGeometries()
            self.verticalScrollBar().setValue(scrolled)
            self.select(before if before in keys else default)
        self._fit_columns()

    def _fit_columns(self) -> None:
        """Qt's own way asks Python about every cell many times over."""
        sample = [self._rows.rows[place] for place in range(min(40, len(self._rows.rows)))]
        measure = self.fontMetrics().horizontalAdvance
        for place, title in enumerate(self._rows.header[:-1]):
            cells = {
                cells[place][1] if isinstance(cells[place], tuple) else cells[place]
                for cells in sample
                if place < len(cells)
            }
            has_icon = any(isinstance(cells[place], tuple) for cells in sample if place < len(cells))
            widest = max((measure(str(cell)) for cell in cells), default=0) + has_icon * (
                max(self.iconSize().width(), 16) + 8
            )
            room = measure(title) + 14 * self.horizontalHeader().isSortIndicatorShown()
            self.setColumnWidth(place, min(_WIDEST, max(widest, room) + 14))
        self.setColumnWidth(len(self._rows.header) - 1, measure("".join(self._rows.header[-1:])) + 14)

    def fit_height(self) -> None:
        """For a short table inside a page that scrolls."""
        rows = len(self._rows.rows) * self.verticalHeader().defaultSectionSize()
        self.setFixedHeight(
            rows + self.horizontalHeader().sizeHint().height() + self.horizontalScrollBar().sizeHint().height() + 4
        )
