"""A subject's sessions, and the details of the selected one."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QLineEdit

from voxelkeep import wording
from voxelkeep.scores import Score
from voxelkeep.sessions.status import SessionStatus
from voxelkeep.status import SubjectStatus
from voxelkeep_app.gui.dialogs.exclude import ExcludeDialog
from voxelkeep_app.gui.panels.answers import STATE_ICONS, Answers
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets.basics import (
    STRETCH,
    SideBySide,
    button,
    column,
    holding,
    icon,
    label,
    row,
    scrolling,
    show_text,
)
from voxelkeep_app.gui.widgets.table import Cell, Table

_HEADER = ["Session", "State", "Responses", "DCL weight", "Two-way", "Verdict and notes"]


class SessionsPanel(Panel):
    trials_wanted = Signal(int)
    replacement_wanted = Signal(int)
    report_wanted = Signal()

    def build(self) -> None:
        self._listed: tuple[str, int] | None = None
        self._noted: tuple[str, int] | None = None
        self.answers = Answers()
        self.table = Table("Sessions", _HEADER)
        self.table.selected.connect(self._show_details)
        self.heading, self.problems, self.remarks, self.checks = (
            label(role="heading"),
            label(role="problem"),
            label(),
            label(role="muted"),
        )
        self.runs = Table("Runs")
        self.notes = QLineEdit(placeholderText="Your notes on this session")
        self.notes.setAccessibleName("Notes")
        self.notes.editingFinished.connect(self._save_notes)
        self.accept_button = button("Accept", self._accept)
        self.exclude_button = button("Exclude…", self._exclude)
        self.trials_button = button("See its trials", lambda: self.trials_wanted.emit(self.table.key))
        self.report_button = button("Report…", self.report_wanted.emit)
        replace = button("Replace…", lambda: self.replacement_wanted.emit(self.table.key))
        details = scrolling(column(self.heading, self.problems, self.remarks, self.checks, self.runs, STRETCH))
        buttons = row(self.trials_button, self.report_button, STRETCH, self.accept_button, replace, self.exclude_button)
        splitter = SideBySide("sessions", self.table, holding(column((details, 1), self.notes, buttons)), [600, 460])
        self.set_content(column(self.answers, (splitter, 1)))

    @property
    def session(self) -> SessionStatus | None:
        subject = self.live.subject
        return next((s for s in subject.sessions if s.number == self.table.key), None) if subject else None

    def number(self, subject: SubjectStatus) -> int:
        """The selected session's, or else the latest's."""
        return (self.session or subject.sessions[-1]).number

    def _score(self, subject: SubjectStatus, session: SessionStatus) -> Score | None:
        best = next((model for model in self.live.curves if model.name == subject.best_model), None)
        return best.matrix[-1].get(session.number, {}).get("brain_to_image") if best else None

    def _row(self, subject: SubjectStatus, session: SessionStatus) -> list[Cell]:
        score = self._score(subject, session)
        return [
            str(session.number),
            (icon(*STATE_ICONS[session.state]), session.state),
            wording.percent(session.response_accuracy),
            f"{session.weight:.3f} ({'responses' if session.response_accuracy is not None else 'activation'})",
            wording.percent(score.two_way.value if score else None),
            ". ".join(filter(None, (session.verdict, session.notes))),
        ]

    def show_subject(self, subject: SubjectStatus) -> None:
        numbers = [session.number for session in subject.sessions]
        self.table.show_rows([self._row(subject, session) for session in subject.sessions], numbers, numbers[-1])
        if self._listed != (subject.id, len(numbers)):  # The newest session is what the operator came for.
            self._listed = subject.id, len(numbers)
            self.table.select(numbers[-1])
        self._show_details()

    def _show_details(self) -> None:
        subject, session = self.live.subject, self.session
        if subject is None or session is None:
            return
        self.answers.show_session(subject, session, self._score(subject, session))
        self.heading.setText(
            f"Session {session.number}" + (f", scanned {session.scan_date}" if session.scan_date else "")
        )
        show_text(self.problems, "\n\n".join(flag.message for flag in session.flags if flag.holds))
        remarks = [*(flag.message for flag in session.flags if not flag.holds), *session.imported.notes]
        show_text(self.remarks, "\n".join(f"• {remark}" for remark in remarks))
        self.checks.setText("\n".join(f"{what}: {found}" for what, found in session.checks()))
        header, rows = session.run_table()
        self.runs.show_rows(rows, header=header)
        self.runs.fit_height()
        if self._noted != (subject.id, session.number) or not self.notes.isModified():
            self._save_notes()
            self._noted = subject.id, session.number
            self.notes.setText(session.notes)
        self.accept_button.setVisible(session.state in ("held", "excluded"))
        self.accept_button.setText("Accept" if session.state == "held" else "Include")
        self.exclude_button.setEnabled(session.state != "excluded")
        self.trials_button.setEnabled(subject.best is not None)

    def _save_notes(self) -> None:
        if self._noted and self.notes.isModified():
            (subject, number), text = self._noted, self.notes.text()
            self.notes.setModified(False)
            self.live.act(lambda: self.live.study.set_notes(subject, number, text))

    def _accept(self) -> None:
        if (subject := self.live.subject) and (session := self.session):
            self.live.act(lambda: self.live.study.accept(subject.id, session.number))

    def _exclude(self) -> None:
        if (subject := self.live.subject) and (session := self.session):
            ExcludeDialog(self, self.live.study, subject.id, session).open()
