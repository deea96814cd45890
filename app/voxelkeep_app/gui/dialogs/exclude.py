"""Excluding a session, or some of its runs or trials."""

import re
from collections.abc import Callable

from PySide6.QtWidgets import QFormLayout, QLineEdit, QWidget

from voxelkeep import Study
from voxelkeep.errors import InputError
from voxelkeep.sessions.status import SessionStatus
from voxelkeep_app.gui.dialogs.dialog import RequestDialog
from voxelkeep_app.gui.widgets.basics import Choice, label


def _numbers(text: str) -> list[int]:
    """3, 7-9"""
    spans = [re.fullmatch(r"\s*(\d{1,6})\s*(?:[-–]\s*(\d{1,6})\s*)?", part) for part in re.split("[,;]", text)]
    ranges = [range(int(span[1]), int(span[2] or span[1]) + 1) if span else () for span in spans]
    if not all(ranges):
        raise InputError("Give the numbers like this: 3, 7-9.")
    return [number for numbers in ranges for number in numbers]


class ExcludeDialog(RequestDialog):
    def __init__(self, parent: QWidget, study: Study, subject: str, session: SessionStatus) -> None:
        super().__init__(parent, f"Exclude from session {session.number}", "Exclude")
        self._study, self._subject, self._session = study, subject, session
        self.numbers, self.reason = (
            QLineEdit(placeholderText="3, 7-9"),
            QLineEdit(placeholderText="Such as head motion"),
        )
        options = [("Some runs", "runs"), ("Some trials", "trials"), ("The whole session", None)]
        self.what = Choice("What to exclude", lambda: self.numbers.setEnabled(self.what.value is not None), options)
        form = QFormLayout()
        for name, field in {"Leave out": self.what, "Numbers": self.numbers, "Reason": self.reason}.items():
            form.addRow(name, field)
        advice = "Nothing is deleted."
        if session.state == "learned":
            advice += " The models go back to before this session and learn the later ones again; old versions remain."
        self.set_content(form, label(advice, "muted"), width=440)

    def request(self) -> Callable[[], None]:
        what, reason = self.what.value, self.reason.text().strip()
        part = {what: _numbers(self.numbers.text())} if what else {}
        if not reason:
            raise InputError("Give a reason, so that others can tell later why this was left out.")

        def exclude() -> None:
            self._study.exclude(self._subject, self._session.number, reason, **part)
            if self._session.state == "learned":
                self._study.start_update(self._subject)

        return exclude
