"""The base classes of the dialogs, and the fields that several of them use."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from PySide6.QtCore import QEvent, Qt, Signal
from PySide6.QtWidgets import (
    QComboBox,
    QDialog,
    QFormLayout,
    QListWidget,
    QListWidgetItem,
    QProgressBar,
    QPushButton,
    QWidget,
)

from voxelkeep.errors import Fix, InputError
from voxelkeep.study import StudyStatus
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.widgets.basics import STRETCH, Part, as_widget, button, column, label, row, show_text

_Field = TypeVar("_Field", bound=QWidget)


class Form(QFormLayout):
    def add(self, caption: str, field: _Field) -> _Field:
        """Adds a row, and returns its field."""
        self.addRow(caption, field)
        return field


class Dialog(QDialog):
    """A dialog that is deleted when it closes."""

    def __init__(self, parent: QWidget, title: str) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)


class RequestDialog(Dialog):
    """A form that makes one call to the study in the background. After an error it stays open, with all that was typed.

    A subclass creates its fields, passes them to `set_content`, and implements `request`.
    """

    succeeded = Signal(object)  # The value that the call returned.
    shows_result = False  # Whether the dialog stays open after the call has succeeded.

    def __init__(self, parent: QWidget, title: str, verb: str) -> None:
        super().__init__(parent, title)
        self.form = Form()
        self.problem = label(role="problem")
        self._busy = QProgressBar(maximum=0)
        self.problem.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.ok_button = button(verb, self._submit, "primary")
        self.ok_button.setDefault(True)
        self._worker = Background(self, self._end_request)
        self._worker.fixes_offered.connect(self._show_fixes)
        self.fix_buttons: dict[str, QPushButton] = {}  # by the fix's name
        self._fixes_row = row()
        self._other_buttons: Sequence[QPushButton] = ()

    def offer_fix(self, text: str, action: Callable[[], Any], *names: str) -> None:
        """Adds a button that is shown beside any error that has a fix with one of `names`."""
        fix_button = button(text, action)
        self._fixes_row.addWidget(fix_button)
        fix_button.hide()
        self.fix_buttons |= dict.fromkeys(names, fix_button)

    def show_problem(self, message: str, fixes: Sequence[Fix] = ()) -> None:
        """Shows an error with the buttons for its fixes, or hides them all if the message is empty."""
        show_text(self.problem, message)
        self._show_fixes(fixes)

    def _show_fixes(self, fixes: Sequence[Fix]) -> None:
        wanted = [self.fix_buttons.get(fix.name) for fix in fixes]
        for fix_button in self.fix_buttons.values():
            fix_button.setVisible(fix_button in wanted)

    def set_content(self, *parts: Part, width: int = 560, other_buttons: Sequence[QPushButton] = ()) -> None:
        """Lays out `parts` from top to bottom, above the line for a problem and the buttons."""
        close_button = button("Close" if self.shows_result else "Cancel", self.reject)
        buttons = row(self._fixes_row, self._busy, STRETCH, close_button, *other_buttons, self.ok_button)
        self._other_buttons = other_buttons
        self.allow(self.ok_button.isEnabled())
        self.setLayout(column(*parts, self.problem, buttons))
        self.problem.hide()
        self._busy.hide()
        self.setMinimumWidth(width)

    def allow(self, is_allowed: bool) -> None:
        """Enables or disables every button that confirms the form."""
        for each in (self.ok_button, *self._other_buttons):
            each.setEnabled(is_allowed)

    def event(self, event: QEvent) -> bool:
        """Grows the dialog with its text. Qt would cut off wrapped lines that are added after it is shown."""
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
        self.allow(False)
        self._busy.show()
        self._worker.run(work, self._succeeded)

    def _end_request(self, message: str) -> None:
        """Shows the message, if it is not empty, and lets the form be confirmed again."""
        self.show_problem(message)
        self.allow(True)
        self._busy.hide()

    def _succeeded(self, result: object) -> None:
        if self.shows_result:
            self._end_request("")
        else:
            self.accept()
        self.succeeded.emit(result)


class TickList(QListWidget):
    """A list of values, each with a tick box."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.setAccessibleName(name)

    def add(self, text: str, value: object, is_ticked: bool = False) -> None:
        item = QListWidgetItem(text)
        item.setData(Qt.ItemDataRole.UserRole, value)
        item.setCheckState(Qt.CheckState.Checked if is_ticked else Qt.CheckState.Unchecked)
        self.addItem(item)

    def ticked(self) -> list[Any]:
        """Returns the ticked values, in the order of the list."""
        items = [self.item(index) for index in range(self.count())]
        return [item.data(Qt.ItemDataRole.UserRole) for item in items if item.checkState() == Qt.CheckState.Checked]


class SubjectField(QComboBox):
    """A drop-down of the study's subjects, in which a new id can be typed.

    If that id resembles an existing one, `question` asks which is meant. Put it below the field in the form.
    """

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
        self.same_button = button("Yes, the same", lambda: self.setCurrentText(self._similar_id() or ""))
        self.new_button = button("No, a new subject", self._confirm_new)
        self.question: QWidget = as_widget(row((self._question_text, 1), self.same_button, self.new_button))
        self.question.hide()
        self.currentTextChanged.connect(self._ask)

    def _similar_id(self) -> str | None:
        name = self.currentText().strip()
        return self._status.look_alike(name) if self._status and name != self._confirmed_new else None

    def _ask(self) -> None:
        other = self._similar_id()
        self._question_text.setText(f"The study already has a subject {other}. Is this the same person?")
        self.question.setVisible(other is not None)

    def _confirm_new(self) -> None:
        self._confirmed_new = self.currentText().strip()
        self._ask()
        self.answered.emit()

    def value(self) -> str:
        """Returns the id. Raises InputError if there is none, or the question is still open."""
        if not self.currentText().strip():
            raise InputError("missing_option", "Type the subject's id, or choose one.")
        if self._similar_id():
            raise InputError("similar_subject", "First answer the question about the subject.")
        return self.currentText().strip()
