"""What every dialog of a decision has: a reason, and a line on what will be learned again."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from PySide6.QtWidgets import QFormLayout, QLineEdit, QWidget

from voxelkeep import wording
from voxelkeep_app.gui.dialogs.dialog import RequestDialog
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.widgets.basics import label


class DecisionDialog(RequestDialog):
    """A form for one decision. An update follows for each subject whose models lose something by it.

    A subclass adds rows to `form`, calls `finish`, and implements `decision`.
    """

    def __init__(self, parent: QWidget, live: LiveStudy, title: str, verb: str) -> None:
        super().__init__(parent, title, verb)
        self.live = live
        self.study = live.study
        self.form = QFormLayout()
        self.reason = QLineEdit(placeholderText="For whoever reads this later")
        self.consequence = label()
        self._subjects_to_update: list[str] = []

    def finish(self, advice: str, can_be_undone: bool = True) -> None:
        """Lays the dialog out, below a line of `advice`."""
        self.form.addRow("Reason", self.reason)
        recorded = "It is recorded with your name."
        if can_be_undone:
            recorded += " Edit, Undo takes it back."
        self.set_content(label(advice), self.form, self.consequence, label(recorded, "muted"), width=540)

    def will_learn(self, numbers_by_subject: Mapping[str, Sequence[int]]) -> None:
        """Says which sessions the models will have to learn."""
        self.consequence.setText(wording.to_be_learned(numbers_by_subject))
        self._subjects_to_update = [subject for subject, numbers in numbers_by_subject.items() if numbers]

    def decision(self, reason: str) -> Callable[[], Any]:
        """Reads the fields, and returns the call that decides. It runs in a thread."""
        raise NotImplementedError

    def request(self) -> Callable[[], Any]:
        decide = self.decision(self.reason.text().strip())
        subjects = self._subjects_to_update

        def decide_and_update() -> Any:
            result = decide()
            for subject in subjects:
                self.study.start_update(subject)
            return result

        return decide_and_update
