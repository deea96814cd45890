"""A dialog that stays open, with everything typed, until the study has taken its request."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from PySide6.QtCore import QEvent, Qt, Signal
from PySide6.QtWidgets import QComboBox, QDialog, QListWidget, QProgressBar, QPushButton, QWidget

from voxelkeep.errors import Fix, InputError
from voxelkeep.study import StudyStatus
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.widgets.basics import STRETCH, Part, button, column, holding, label, row, show_text


class Cure(NamedTuple):
    """A button that applies one of a refusal's fixes, or leads to the field for it."""

    text: str
    action: Callable[[], Any]


class RequestDialog(QDialog):
    """A form that makes one call to the study in the background, and shows a refusal below its fields.

    A subclass builds its fields, gives them to `set_content`, and implements `request`.
    """

    succeeded = Signal(object)  # With what the call returned.
    shows_result = False  # Whether the dialog stays open after the call has succeeded.

    def __init__(self, parent: QWidget, title: str, verb: str) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.problem = label(role="problem")
        self._busy = QProgressBar(maximum=0)
        self.problem.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.ok_button = button(verb, self._submit, "primary")
        self.ok_button.setDefault(True)
        self._worker = Background(self, self._refused)
        self._worker.fixes_offered.connect(self._show_cures)
        self.cure_buttons: dict[str, QPushButton] = {}  # by the fix's name
        self._cures_row = row()

    def offer_cures(self, cures: dict[str, Cure]) -> None:
        """Makes a button for each name of a fix. It is shown beside any refusal that has such a fix."""
        by_text: dict[str, QPushButton] = {}
        for name, cure in cures.items():
            if cure.text not in by_text:
                by_text[cure.text] = button(cure.text, cure.action)
                self._cures_row.addWidget(by_text[cure.text])
                by_text[cure.text].hide()
            self.cure_buttons[name] = by_text[cure.text]

    def show_problem(self, message: str, fixes: Sequence[Fix] = ()) -> None:
        """Shows a refusal with the buttons for its fixes, or hides them all if the message is empty."""
        show_text(self.problem, message)
        self._show_cures(fixes)

    def _show_cures(self, fixes: Sequence[Fix]) -> None:
        wanted = [self.cure_buttons.get(fix.name) for fix in fixes]
        for cure_button in self.cure_buttons.values():
            cure_button.setVisible(cure_button in wanted)

    def set_content(self, *parts: Part, width: int = 560) -> None:
        """Lays out `parts` from top to bottom, above the line for a problem and the buttons."""
        close_button = button("Close" if self.shows_result else "Cancel", self.reject)
        buttons = row(self._cures_row, self._busy, STRETCH, close_button, self.ok_button)
        self.setLayout(column(*parts, self.problem, buttons))
        self.problem.hide()
        self._busy.hide()
        self.setMinimumWidth(width)

    def event(self, event: QEvent) -> bool:
        """Grows with its text, since Qt would cut off wrapped lines that came after it was shown."""
        layout = self.layout()
        if event.type() == QEvent.Type.LayoutRequest and layout is not None:
            needed = layout.totalMinimumHeightForWidth(self.width())
            self.resize(self.width(), max(self.height(), needed))
        return super().event(event)

    def request(self) -> Callable[[], Any]:
        """Reads the fields, and returns the call to make. That call runs in a thread."""
        raise NotImplementedError

    def _submit(self) -> None:
        try:
            work = self.request()
        except InputError as error:
            self.show_problem(error.message, error.fixes)
            return
        self.ok_button.setEnabled(False)
        self._busy.show()
        self._worker.run(work, self._succeeded)

    def _refused(self, message: str) -> None:
        """Shows the message, if it is not empty, and lets the form be confirmed again."""
        self.show_problem(message)
        self.ok_button.setEnabled(True)
        self._busy.hide()

    def _succeeded(self, result: object) -> None:
        if self.shows_result:
            self._refused("")
        else:
            self.accept()
        self.succeeded.emit(result)


def ticked_values(tick_list: QListWidget) -> list[str]:
    """Returns the value that each ticked item holds under Qt's user role, in the order of the list."""
    values = []
    for index in range(tick_list.count()):
        item = tick_list.item(index)
        if item.checkState() == Qt.CheckState.Checked:
            values.append(item.data(Qt.ItemDataRole.UserRole))
    return values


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
            raise InputError("missing_option", "Type the subject's id, or choose one.")
        if self._look_alike():
            raise InputError("similar_subject", "Say first which subject you mean.")
        return self.currentText().strip()
