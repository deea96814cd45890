"""A read-only table of text, of which one row is selected."""

from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, QSignalBlocker, Qt, Signal
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QTableView

from voxelkeep_app.gui.widgets.basics import tooltip
from voxelkeep_app.gui.words import TERMS

Index = QModelIndex | QPersistentModelIndex
Cell = str | tuple[QIcon | None, str]  # a text, or an icon and a text
_ROOT = QModelIndex()
_DISPLAY = int(Qt.ItemDataRole.DisplayRole)
_DECORATION = int(Qt.ItemDataRole.DecorationRole)
_TOOLTIP = int(Qt.ItemDataRole.ToolTipRole)
_MEASURED_ROWS = 40
_WIDEST = 280  # pixels
_PADDING = 14  # pixels
_SORT_ARROW = 14  # pixels


class _Rows(QAbstractTableModel):
    """A table's header and rows, as the model that Qt reads them from."""

    def __init__(self, parent: "Table") -> None:
        super().__init__(parent)
        self.header: Sequence[str] = ()
        self.rows: Sequence[Sequence[Cell]] = ()

    def rowCount(self, parent: Index = _ROOT) -> int:
        return len(self.rows)

    def columnCount(self, parent: Index = _ROOT) -> int:
        return len(self.header)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = _DISPLAY) -> Any:
        """Gives a column's title, and as its tooltip what the term means."""
        if orientation != Qt.Orientation.Horizontal or role not in (_DISPLAY, _TOOLTIP):
            return None
        title = self.header[section]
        return title if role == _DISPLAY else tooltip(TERMS.get(title, ""))

    def data(self, index: Index, role: int = _DISPLAY) -> Any:
        """Gives a cell's text, icon or tooltip. A row that is too short ends in empty cells."""
        if role > _TOOLTIP:
            return None
        cells = self.rows[index.row()]
        cell = cells[index.column()] if index.column() < len(cells) else ""
        picture, text = cell if isinstance(cell, tuple) else (None, cell)
        if role == _TOOLTIP:
            return tooltip(text)
        if role == _DECORATION:
            return picture
        return text


class Table(QTableView):
    """A table whose rows are known by keys, so that the selection survives when the rows change."""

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
        """The key of the selected row, or None."""
        place = self.currentIndex().row()
        return self._keys[place] if 0 <= place < len(self._keys) else None

    def select(self, key: Any) -> None:
        """Selects the row that has `key`, if there is one."""
        if key in self._keys:
            self.setCurrentIndex(self._rows.index(self._keys.index(key), 0))

    def show_rows(
        self,
        rows: Sequence[Sequence[Cell]],
        keys: Sequence[Any] = (),
        default: Any = None,
        header: Sequence[str] | None = None,
    ) -> None:
        """Replaces the rows, each known by one of `keys`, and the header if one is given.

        The selection stays on its key if it can, and else goes to `default`. Neither is signalled.
        """
        header = header or self._rows.header
        if rows == self._rows.rows and keys == self._keys and header == self._rows.header:
            return
        selected_before = self.key
        scroll_position = self.verticalScrollBar().value()
        with QSignalBlocker(self):
            self._rows.beginResetModel()
            self._rows.rows = rows
            self._rows.header = header
            self._keys = keys
            self._rows.endResetModel()
            self.updateGeometries()
            self.verticalScrollBar().setValue(scroll_position)
            self.select(selected_before if selected_before in keys else default)
        self._fit_columns()

    def _fit_columns(self) -> None:
        """Fits the columns to the first rows. Qt's own way asks Python about every cell many times over."""
        header = self._rows.header
        rows = self._rows.rows
        sample = [rows[index] for index in range(min(_MEASURED_ROWS, len(rows)))]
        text_width = self.fontMetrics().horizontalAdvance
        for place, title in enumerate(header[:-1]):
            cells_width = self._width_of_cells([cells[place] for cells in sample if place < len(cells)])
            title_width = text_width(title)
            if self.horizontalHeader().isSortIndicatorShown():
                title_width += _SORT_ARROW
            self.setColumnWidth(place, min(_WIDEST, max(cells_width, title_width) + _PADDING))

        # The last column stretches, so it needs only the room for its title.
        last_title = header[-1] if header else ""
        self.setColumnWidth(len(header) - 1, text_width(last_title) + _PADDING)

    def _width_of_cells(self, cells: Sequence[Cell]) -> int:
        """Measures the widest text in pixels, and adds room for an icon if any cell has one."""
        texts = {cell[1] if isinstance(cell, tuple) else cell for cell in cells}
        text_width = self.fontMetrics().horizontalAdvance
        width = max((text_width(str(text)) for text in texts), default=0)
        if any(isinstance(cell, tuple) for cell in cells):
            width += max(self.iconSize().width(), 16) + 8
        return width

    def fit_height(self) -> None:
        """Makes the table as tall as its rows. This is for a short table inside a page that scrolls."""
        rows_height = len(self._rows.rows) * self.verticalHeader().defaultSectionSize()
        header_height = self.horizontalHeader().sizeHint().height()
        scroll_bar_height = self.horizontalScrollBar().sizeHint().height()
        self.setFixedHeight(rows_height + header_height + scroll_bar_height + 4)
