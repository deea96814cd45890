"""Who did what, and when."""

from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QTabWidget, QWidget

from voxelkeep import wording
from voxelkeep.records import Decision
from voxelkeep.upkeep.overview import Event
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.decisions.undoing import UndoDialog
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.widgets.basics import STRETCH, button, column, holding, label, row, show_problem
from voxelkeep_app.gui.widgets.table import Table


def _decision_row(decision: Decision) -> list[str]:
    state = "was undone" if decision.undone else "stands"
    return [wording.moment(decision.time), decision.user, state, wording.what_and_why(decision)]


class HistoryDialog(QDialog):
    """The operators' decisions, any of which can be undone, and all of the study's events. The newest come first."""

    def __init__(self, parent: QWidget, live: LiveStudy) -> None:
        super().__init__(parent)
        self.setWindowTitle("History")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._live = live
        self._decisions: dict[int, Decision] = {}
        self.decisions = Table("Decisions", ["When", "Who", "Decision", "What and why"])
        self.decisions.selected.connect(self._enable_undo)
        self.undo_button = button("Undo this one…", self._undo)
        self.table = Table("History", ["When", "Who", "Subject", "What"])
        self.problem = label(role="problem")
        self.problem.hide()

        tabs = QTabWidget()
        tabs.addTab(holding(column(self.decisions, row(self.undo_button, STRETCH)), 6), "Decisions")
        tabs.addTab(holding(column(self.table), 6), "Everything")
        self.setLayout(column(tabs, self.problem, row(STRETCH, button("Close", self.accept))))
        self.resize(860, 520)
        self._reader = Background(self, partial(show_problem, self.problem))
        live.changed.connect(self._read)
        self._read()

    def _read(self) -> None:
        study = self._live.study
        self._reader.run(lambda: (study.history(), study.decisions()), lambda both: self._show(*both))

    def _show(self, events: list[Event], decisions: list[Decision]) -> None:
        rows = []
        for event in reversed(events):
            rows.append([f"{event.time:%Y-%m-%d %H:%M}", event.user, event.subject or "", event.what])
        self.table.show_rows(rows)

        self._decisions = {decision.id: decision for decision in reversed(decisions)}
        decision_rows = [_decision_row(decision) for decision in self._decisions.values()]
        self.decisions.show_rows(decision_rows, keys=list(self._decisions), default=max(self._decisions, default=None))
        self._enable_undo()

    def _enable_undo(self) -> None:
        decision = self._decisions.get(self.decisions.key)
        self.undo_button.setEnabled(decision is not None and not decision.undone)

    def _undo(self) -> None:
        UndoDialog(self, self._live, self._decisions[self.decisions.key]).open()
