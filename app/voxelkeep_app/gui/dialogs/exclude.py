"""Excluding a session, or some of its runs or trials."""

import re
from collections.abc import Callable

from PySide6.QtWidgets import QFormLayout, QLineEdit, QWidget

from voxelkeep import Study
from voxelkeep.errors import InputError
from voxelkeep.sessions.status import SessionStatus
from voxelkeep_app.gui.dialogs.dialog import RequestDialog
from voxelkeep_app.gui.widgets.basics import Choice, label

# One number, or the first and the last of a range.
_SPAN = re.compile(r"\s*(\d{1,6})\s*(?:[-–]\s*(\d{1,6})\s*)?")
_HOW_TO_TYPE = "Give the numbers like this: 3, 7-9."


def _parse_numbers(text: str) -> list[int]:
    """Reads "3, 7-9" as [3, 7, 8, 9]."""
    spans = []
    for entry in re.split("[,;]", text):
        match = _SPAN.fullmatch(entry)
        if not match:
            raise InputError(_HOW_TO_TYPE)
        first = int(match[1])
        last = int(match[2]) if match[2] else first
        if last < first:
            raise InputError(_HOW_TO_TYPE)
        spans.append(range(first, last + 1))
    return [number for span in spans for number in span]


class ExcludeDialog(RequestDialog):
    """A form for what to leave out, and why. If the session was learned, an update follows."""

    def __init__(self, parent: QWidget, study: Study, subject: str, session: SessionStatus) -> None:
        super().__init__(parent, f"Exclude from session {session.number}", "Exclude")
        self._study = study
        self._subject = subject
        self._session = session
        self.numbers = QLineEdit(placeholderText="3, 7-9")
        self.reason = QLineEdit(placeholderText="Such as head motion")
        options = [("Some runs", "runs"), ("Some trials", "trials"), ("The whole session", None)]
        self.what = Choice("What to exclude", lambda: self.numbers.setEnabled(self.what.value is not None), options)

        form = QFormLayout()
        form.addRow("Leave out", self.what)
        form.addRow("Numbers", self.numbers)
        form.addRow("Reason", self.reason)
        advice = "Nothing is deleted."
        if session.state == "learned":
            advice += " The models go back to before this session and learn the later ones again; old versions remain."
        self.set_content(form, label(advice, "muted"), width=440)

    def request(self) -> Callable[[], None]:
        runs = _parse_numbers(self.numbers.text()) if self.what.value == "runs" else ()
        trials = _parse_numbers(self.numbers.text()) if self.what.value == "trials" else ()
        reason = self.reason.text().strip()
        if not reason:
            raise InputError("Give a reason, so that others can tell later why this was left out.")

        def exclude() -> None:
            self._study.exclude(self._subject, self._session.number, reason, runs=runs, trials=trials)
            if self._session.state == "learned":
                self._study.start_update(self._subject)

        return exclude
