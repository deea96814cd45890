"""Who did what, and when."""

from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QWidget

from voxelkeep import Study
from voxelkeep.upkeep.overview import Event
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.widgets.basics import STRETCH, button, column, label, row, show_text
from voxelkeep_app.gui.widgets.table import Table


class HistoryDialog(QDialog):
    """A table of the study's events, newest first."""

    def __init__(self, parent: QWidget, study: Study) -> None:
        super().__init__(parent)
        self.setWindowTitle("History")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.table = Table("History", ["When", "Who", "Subject", "What"])
        self.problem = label(role="problem")
        self.problem.hide()
        self.setLayout(column(self.table, self.problem, row(STRETCH, button("Close", self.accept))))
        self.resize(820, 520)
        self._reader = Background(self, partial(show_text, self.problem))
        self._reader.run(study.history, self._show)

    def _show(self, events: list[Event]) -> None:
        rows = []
        for event in reversed(events):
            rows.append([f"{event.time:%Y-%m-%d %H:%M}", event.user, event.subject or "", event.what])
        self.table.show_rows(rows)
