"""A read-only table of text, of which one row is selected."""

from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, QSignalBlocker, Qt, Signal
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QTableView

from voxelkeep.display import wording
from voxelkeep_app.gui.widgets.basics import tooltip

_Index = QModelIndex | QPersistentModelIndex
TableCell = str | tuple[QIcon | None, str] | tuple[QIcon | None, str, str]  # a text, with any icon and tooltip
_ROOT = QModelIndex()
_DISPLAY = int(Qt.ItemDataRole.DisplayRole)
_DECORATION = int(Qt.ItemDataRole.DecorationRole)
_TOOLTIP = int(Qt.ItemDataRole.ToolTipRole)
_MEASURED_ROWS = 40
_WIDEST = 280  # pixels
_PADDING = 14  # pixels
_SORT_ARROW = 14  # pixels
# The tooltip of a column, in any table, by its title.
_COLUMN_TOOLTIPS = {
    **wording.RUN_COLUMN_NOTES,
    "State": "A session awaits training until the next update. One that needs review waits until you decide.",
    "Correct": "The share of trials with a correct response. Missed responses count as errors.",
    "Pairwise": "How often the image shown beats one other image, on test trials. Chance is 50%.",
    "Top-1": "How often the image shown ranks first among all the candidates, on test trials.",
    "On validation": "Pairwise accuracy on the validation images, and whether it beats the version before.",
    "From": "The version that this one was built on.",
    "Left out": "Trials that are empty or extreme, or that someone excluded.",
    "Empty voxels": "Voxels without data in this run.",
    "Rank": "Where the model ranked the image shown among the candidates. Rank 1 is a hit.",
    "Response": "Whether the subject's own response was correct. It says nothing about the model.",
    "Kind": "Only test trials prove anything, because no model is trained on their images.",
}


class _TableModel(QAbstractTableModel):
    def __init__(self, parent: QTableView, header: Sequence[str]) -> None:
        super().__init__(parent)
        self.header = header
        self.rows: Sequence[Sequence[TableCell]] = ()

    def rowCount(self, parent: _Index = _ROOT) -> int:
        return len(self.rows)

    def columnCount(self, parent: _Index = _ROOT) -> int:
        return len(self.header)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = _DISPLAY) -> Any:
        """Returns a column's title, or the tooltip that explains it."""
        if orientation != Qt.Orientation.Horizontal or role not in (_DISPLAY, _TOOLTIP):
            return None
        title = self.header[section]
        return title if role == _DISPLAY else tooltip(_COLUMN_TOOLTIPS.get(title, ""))

    def data(self, index: _Index, role: int = _DISPLAY) -> Any:
        """Returns a cell's text, icon or tooltip. A row that is too short ends in empty cells."""
        if role > _TOOLTIP:
            return None
        cells = self.rows[index.row()]
        cell = cells[index.column()] if index.column() < len(cells) else ""
        parts = cell if isinstance(cell, tuple) else (None, cell)
        if role == _TOOLTIP:
            return tooltip(parts[-1])
        return parts[0] if role == _DECORATION else parts[1]


class TableView(QTableView):
    """A table whose rows are identified by keys, so that the selection survives when the rows change."""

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

        self._model = _TableModel(self, header)
        self._keys: Sequence[Any] = ()
        self.setModel(self._model)
        self.selectionModel().currentRowChanged.connect(lambda *_: self.selected.emit())

    @property
    def key(self) -> Any:
        """The key of the selected row, or None."""
        index = self.currentIndex().row()
        return self._keys[index] if 0 <= index < len(self._keys) else None

    def select(self, key: Any) -> None:
        """Selects the row that has `key`, if there is one."""
        if key in self._keys:
            self.setCurrentIndex(self._model.index(self._keys.index(key), 0))

    def show_rows(
        self,
        rows: Sequence[Sequence[TableCell]],
        keys: Sequence[Any] = (),
        default: Any = None,
        header: Sequence[str] | None = None,
    ) -> None:
        """Replaces the rows and their `keys`, and the header if one is given.

        The selection stays on its key if that is still there, and otherwise goes to `default`. No signal is emitted.
        """
        header = header or self._model.header
        if rows == self._model.rows and keys == self._keys and header == self._model.header:
            return
        selected_before = self.key
        scroll_position = self.verticalScrollBar().value()
        with QSignalBlocker(self):
            self._model.beginResetModel()
            self._model.rows = rows
            self._model.header = header
            self._keys = keys
            self._model.endResetModel()
            self.updateGeometries()
            self.verticalScrollBar().setValue(scroll_position)
            self.select(selected_before if selected_before in keys else default)
        self._fit_columns()

    def _fit_columns(self) -> None:
        """Fits the columns to the first rows. Qt's own method is slow, as it calls Python many times for every cell."""
        header = self._model.header
        rows = self._model.rows
        sample = [rows[index] for index in range(min(_MEASURED_ROWS, len(rows)))]
        text_width = self.fontMetrics().horizontalAdvance
        for index, title in enumerate(header[:-1]):
            cells_width = self._width_of_cells([cells[index] for cells in sample if index < len(cells)])
            title_width = text_width(title)
            if self.horizontalHeader().isSortIndicatorShown():
                title_width += _SORT_ARROW
            self.setColumnWidth(index, min(_WIDEST, max(cells_width, title_width) + _PADDING))

        # The last column stretches, so it needs only the room for its title.
        last_title = header[-1] if header else ""
        self.setColumnWidth(len(header) - 1, text_width(last_title) + _PADDING)

    def _width_of_cells(self, cells: Sequence[TableCell]) -> int:
        """Measures the widest text in pixels, and adds room for an icon if any cell has one."""
        texts = {cell[1] if isinstance(cell, tuple) else cell for cell in cells}
        text_width = self.fontMetrics().horizontalAdvance
        width = max((text_width(str(text)) for text in texts), default=0)
        if any(isinstance(cell, tuple) for cell in cells):
            width += max(self.iconSize().width(), 16) + 8
        return width

    def fit_height(self, most_rows: int | None = None) -> None:
        """Makes the table as tall as its rows, or as `most_rows` of them."""
        rows = min(len(self._model.rows), most_rows or len(self._model.rows))
        needed_width = sum(self.columnWidth(index) for index in range(len(self._model.header) - 1))
        scroll_bar = self.horizontalScrollBar().sizeHint().height() if needed_width > self.width() else 0
        header = self.horizontalHeader().sizeHint().height()
        self.setFixedHeight(rows * self.verticalHeader().defaultSectionSize() + header + scroll_bar + 4)
