"""A field for a subject's id, which asks before it makes a new subject of a near miss."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QWidget

from voxelkeep.errors import InputError
from voxelkeep.status import StudyStatus
from voxelkeep_app.gui.widgets.basics import button, holding, label, row


class SubjectField(QComboBox):
    """The study's subjects to choose from, or a new id to type. Its `question` goes below it in the form."""

    answered = Signal()

    def __init__(self, status: StudyStatus | None, first: str) -> None:
        super().__init__(editable=True)
        self._status = status
        self._confirmed_new = ""
        self.setAccessibleName("Subject")
        self.setCompleter(None)  # type: ignore[arg-type]  # It would turn s1 into s10 while that is typed.
        self.addItems([subject.id for subject in status.subjects] if status else [])
        self.setCurrentText(first)

        self._question_text = label(role="problem")
        self.same_button = button("Yes, that one", lambda: self.setCurrentText(self._look_alike() or ""))
        self.new_button = button("No, a new subject", self._confirm_new)
        self.question: QWidget = holding(row((self._question_text, 1), self.same_button, self.new_button))
        self.question.hide()
        self.currentTextChanged.connect(self._ask)

    def _look_alike(self) -> str | None:
        name = self.currentText().strip()
        return self._status.look_alike(name) if self._status and name != self._confirmed_new else None

    def _ask(self) -> None:
        other = self._look_alike()
        self._question_text.setText(f"The study has a subject {other}. Do you mean them?")
        self.question.setVisible(other is not None)

    def _confirm_new(self) -> None:
        self._confirmed_new = self.currentText().strip()
        self._ask()
        self.answered.emit()

    def value(self) -> str:
        """Returns the id. Raises InputError if there is none, or the question is still open."""
        if not self.currentText().strip():
            raise InputError("Type the subject's id, or choose one.")
        if self._look_alike():
            raise InputError("Say first which subject you mean.")
        return self.currentText().strip()
