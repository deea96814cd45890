"""A read-only table of text, of which one row is selected."""

from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, QSignalBlocker, Qt, Signal
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QTableView

from voxelkeep_app.gui.widgets.basics import tooltip

_Index = QModelIndex | QPersistentModelIndex
TableCell = str | tuple[QIcon | None, str]  # a text, or an icon and a text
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
    "State": "Waiting: Update will learn it. Held: it needs your decision. Learned: the models have it.",
    "Signal": "Present if the brain data were shown to respond to the pictures. Unknown is not a fault.",
    "Responses": "The share of trials on which the subject pressed the correct button.",
    "Weight": "How much the session counts when a network learns (DCL). Fewer correct responses give more weight.",
    "Two-way now": "How often today's model prefers the image seen to one other image, on this session's test trials. "
    "Chance is 50%.",
    "Two-way on test": "How often the model prefers the image seen to one other image. Chance is 50%.",
    "Top-1 on test": "How often the image seen comes first among all the candidates.",
    "On validation": "Two-way on the validation images, and whether that is better than in the version before.",
    "From": "The version that it was built on.",
    "Left out": "Trials that are empty or extreme, or that someone excluded.",
    "Spread": "How much the betas vary, as a multiple of the typical run's.",
    "Empty voxels": "Voxels without data in this run.",
    "Motion (mm)": "How far the head moved from one volume to the next: the mean, and the largest.",
    "tSNR": "Temporal signal-to-noise ratio: the typical voxel's mean over its spread in time. Higher is better.",
    "Explained": "The share of the time series that the responses account for, in the voxels that are fitted best.",
    "Rank": "Where the model put the image seen among the candidates. 1 is a hit.",
    "Button": "Whether the subject pressed the correct button. It says nothing about the model.",
    "Kind": "Only test trials prove anything: the model has never learned their images.",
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
        icon, text = cell if isinstance(cell, tuple) else (None, cell)
        if role == _TOOLTIP:
            return tooltip(text)
        return icon if role == _DECORATION else text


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

    def fit_height(self) -> None:
        """Makes the table as tall as its rows. This is for a short table inside a page that scrolls."""
        rows_height = len(self._model.rows) * self.verticalHeader().defaultSectionSize()
        header_height = self.horizontalHeader().sizeHint().height()
        scroll_bar_height = self.horizontalScrollBar().sizeHint().height()
        self.setFixedHeight(rows_height + header_height + scroll_bar_height + 4)
