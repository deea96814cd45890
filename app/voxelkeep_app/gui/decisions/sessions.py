"""Accepting, moving, dating and removing a session."""

from collections.abc import Callable

from PySide6.QtWidgets import QLineEdit, QSpinBox, QWidget

from voxelkeep.handover import MOST_SESSIONS
from voxelkeep.sessions.status import SessionStatus
from voxelkeep.status import SubjectStatus
from voxelkeep_app.gui.decisions.dialog import DecisionDialog
from voxelkeep_app.gui.dialogs.subject_field import SubjectField
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.words import for_the_window


class AcceptDialog(DecisionDialog):
    """A form that lets a session be learned despite its doubts."""

    def __init__(self, parent: QWidget, live: LiveStudy, subject: SubjectStatus, session: SessionStatus) -> None:
        super().__init__(parent, live, f"Accept session {session.number} of {subject.id}", "Accept")
        self._place = subject.id, session.number
        doubts = [for_the_window(flag.message) for flag in session.flags if flag.holds and not flag.accepted]
        self.will_learn({subject.id: [] if session.state == "learned" else [session.number]})
        self.finish("\n\n".join(["These doubts stay on the session's card, and in its report:", *doubts]))

    def decision(self, reason: str) -> Callable[[], None]:
        return lambda: self.study.accept(*self._place, reason)


class MoveDialog(DecisionDialog):
    """A form that gives a session to another subject, or another number."""

    def __init__(self, parent: QWidget, live: LiveStudy, subject: SubjectStatus, session: SessionStatus) -> None:
        super().__init__(parent, live, f"Move session {session.number} of {subject.id}", "Move")
        self._from = subject
        self._session = session
        self.subject = SubjectField(live.status, subject.id)
        self.number = QSpinBox(minimum=1, maximum=MOST_SESSIONS, value=session.number)
        self.form.addRow("Subject", self.subject)
        self.form.addRow(self.subject.question)
        self.form.addRow("Session", self.number)
        self.subject.currentTextChanged.connect(self._show_consequence)
        self.number.valueChanged.connect(self._show_consequence)
        self.succeeded.connect(lambda moved: live.follow_session(self.subject.value(), moved.number))
        self._show_consequence()
        self.finish("Whose session is it, and which? Its notes and exclusions go with it.")

    def _show_consequence(self) -> None:
        to_subject = self.subject.currentText().strip()
        self.will_learn(self._from.to_learn_after_moving(self._session, to_subject, self.number.value()))

    def decision(self, reason: str) -> Callable[[], SessionStatus]:
        to_subject = self.subject.value()
        to_session = self.number.value()
        return lambda: self.study.move(self._from.id, self._session.number, to_subject, to_session, reason)


class DateDialog(DecisionDialog):
    """A form for the day of a scan."""

    def __init__(self, parent: QWidget, live: LiveStudy, subject: SubjectStatus, session: SessionStatus) -> None:
        super().__init__(parent, live, f"Date of session {session.number} of {subject.id}", "Save")
        self._place = subject.id, session.number
        self.date = QLineEdit(str(session.scan_date or ""), placeholderText="YYYY-MM-DD")
        self.form.addRow("Scanned", self.date)
        self.will_learn({})
        self.finish("On which day was it scanned?")

    def decision(self, reason: str) -> Callable[[], None]:
        day = self.date.text().strip() or None
        return lambda: self.study.set_date(*self._place, day, reason)


class RemoveSessionDialog(DecisionDialog):
    """A form that takes a session out of the study."""

    def __init__(self, parent: QWidget, live: LiveStudy, subject: SubjectStatus, session: SessionStatus) -> None:
        super().__init__(parent, live, f"Remove session {session.number} of {subject.id}", "Remove")
        self._place = subject.id, session.number
        self.will_learn({subject.id: subject.to_learn_without(session)})
        advice = "This is for a session that should not have been added. It leaves the list, and its number is free."
        if len(subject.sessions) == 1:
            advice += f" {subject.id} has no other, and leaves the list too."
        self.finish(advice)

    def decision(self, reason: str) -> Callable[[], None]:
        return lambda: self.study.remove_session(*self._place, reason)
