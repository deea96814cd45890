"""A dialog that stays open, with everything typed, until the study has taken its request."""

from collections.abc import Callable
from typing import Any

from PySide6.QtCore import QEvent, Qt, Signal
from PySide6.QtWidgets import QDialog, QProgressBar, QWidget

from voxelkeep.errors import InputError
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.widgets.basics import STRETCH, Part, button, column, label, row, show_text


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

    def set_content(self, *parts: Part, width: int = 560) -> None:
        """Lays out `parts` from top to bottom, above the line for a problem and the buttons."""
        close_button = button("Close" if self.shows_result else "Cancel", self.reject)
        buttons = row(self._busy, STRETCH, close_button, self.ok_button)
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
            self._refused(str(error))
            return
        self.ok_button.setEnabled(False)
        self._busy.show()
        self._worker.run(work, self._succeeded)

    def _refused(self, message: str) -> None:
        """Shows the message, if it is not empty, and lets the form be confirmed again."""
        show_text(self.problem, message)
        self.ok_button.setEnabled(True)
        self._busy.hide()

    def _succeeded(self, result: object) -> None:
        if self.shows_result:
            self._refused("")
        else:
            self.accept()
        self.succeeded.emit(result)
