"""Undoing a decision."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QWidget

from voxelkeep import wording
from voxelkeep.records import Decision
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.decisions.dialog import DecisionDialog
from voxelkeep_app.gui.live_study import LiveStudy

if TYPE_CHECKING:
    from voxelkeep.decisions.undoing import Undone


class UndoDialog(DecisionDialog):
    """Names a decision, and can be confirmed once it is known what undoing it would cost."""

    def __init__(self, parent: QWidget, live: LiveStudy, decision: Decision) -> None:
        super().__init__(parent, live, "Undo", "Undo")
        self._id = decision.id
        self.finish(f"Undo this decision?\n{wording.decision(decision)}", can_be_undone=False)
        self.ok_button.setEnabled(False)
        self._previewer = Background(self, self.show_problem)
        self._previewer.run(lambda: self.study.preview_undo(decision.id), self._show_preview)

    def _show_preview(self, undone: "Undone") -> None:
        self.will_learn(undone.to_learn)
        self.ok_button.setEnabled(True)

    def decision(self, reason: str) -> Callable[[], "Undone"]:
        return lambda: self.study.undo(self._id, reason)
