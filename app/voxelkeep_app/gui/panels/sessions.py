"""The Sessions tab: a subject's sessions, and the verdict, checks and notes of the selected one."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QLineEdit, QMenu, QPushButton, QWidget

from voxelkeep.display import wording
from voxelkeep.metrics import Score
from voxelkeep.study import SessionStatus, SubjectStatus, VersionStatus
from voxelkeep.text import counted
from voxelkeep_app.gui.dialogs.decisions import AcceptDialog, Corrections, FixDialog
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets.basics import (
    GOOD,
    NO_MARGINS,
    STRETCH,
    UNKNOWN,
    WARNING,
    AnswerCard,
    Splitter,
    StatusIcon,
    as_widget,
    button,
    column,
    icon,
    label,
    named,
    row,
    scrolling,
    show_text,
)
from voxelkeep_app.gui.widgets.table import TableCell, TableView

_HEADER = ["Session", "Scanned", "State", "Signal", "Responses", "Weight", "Two-way now", "Verdict and notes"]
_ABOUT_TERMS = (
    "Two-way is how often the model prefers the image seen to one other; chance is 50%. Point at a column's title "
    "to have it explained."
)
_VERDICT_ICONS = {"better": StatusIcon("trending-up", "good"), "worse": StatusIcon("trending-down", "warning")}
_NO_CHANGE = StatusIcon("trending-neutral", "plain")
_NOT_LEARNED = StatusIcon("clock-outline", "muted")
_SCORED = StatusIcon("image-search", "plain")
_NOT_SCORED = StatusIcon("image-search", "muted")
_WHY_NOT_LEARNED = {"held": "It needs your review first.", "excluded": "It is left out."}


def session_icon(session: SessionStatus) -> StatusIcon:
    """Chooses a session's icon. It is green only if the session was shown to be good."""
    if session.is_good:
        return GOOD
    if session.state == "excluded":
        return StatusIcon("cancel", "muted")
    return WARNING if session.is_in_doubt else UNKNOWN


class _SessionAnswers(QWidget):
    """Three cards that answer the operator's questions about a session."""

    def __init__(self) -> None:
        super().__init__()
        self.session = AnswerCard("Was this session good?")
        self.model = AnswerCard("Did the model get better?")
        self.score = AnswerCard("How often does it find the image?")
        self.setLayout(row((self.session, 1), (self.model, 1), (self.score, 1), margins=NO_MARGINS))

    def show_session(self, subject: SubjectStatus, session: SessionStatus, is_updating: bool) -> None:
        """Answers the questions, for the model as it was just after it learned the session."""
        self._show_verdict(session)
        headline = subject.headlines.get(session.number)
        if headline is None:
            next_step = "An update is under way." if is_updating else "Press Update to learn it."
            self.model.say(_NOT_LEARNED, "Not learned", _WHY_NOT_LEARNED.get(session.state, next_step))
            self.score.say(_NOT_SCORED, "No score yet", "The model is scored once it has learned the session.")
            return
        version = subject.version(headline)
        name = f"{headline.model} v{headline.version}"
        verdict_icon = _VERDICT_ICONS.get(version.verdict, _NO_CHANGE)
        change = wording.verdict_detail(version.record)
        self.model.say(verdict_icon, wording.VERDICT_NAMES[version.verdict], f"{name}: {change}.")
        self._show_score(name, version)

    def _show_verdict(self, session: SessionStatus) -> None:
        detail = f"Session {session.title}: {session.used_trials:,} of {session.trials:,} trials used"
        if session.response_accuracy is not None:
            detail += f", {wording.percent(session.response_accuracy)} answered correctly"
        detail += f". Signal: {session.signal}."
        if session.signal == "unknown":
            detail += f" {session.signal_reason}"
        verdict = "Excluded" if session.state == "excluded" else session.verdict  # The card has no room for a reason.
        self.session.say(session_icon(session), verdict, detail)

    def _show_score(self, name: str, version: VersionStatus) -> None:
        score = version.record.test["brain_to_image"]
        sessions = wording.sessions(version.sessions)
        if score is None:
            self.score.say(_NOT_SCORED, "No score yet", f"There is no test trial to score in {sessions}.")
            return
        answer = f"{wording.percent(score.top1.value)} of the time, among {score.pool}"
        trials = counted(score.trials, "test trial")
        chance = wording.percent(score.chance("top1"))
        detail = f"{name}: {wording.interval(score.top1)} on the {trials} of {sessions}; chance is {chance}."
        self.score.say(_SCORED, answer, detail)


def _session_row(session: SessionStatus, score: Score | None) -> list[TableCell]:
    return [
        (icon(*session_icon(session)), session.title),
        str(session.scan_date or wording.NONE),
        session.state,
        session.signal,
        wording.percent(session.response_accuracy),
        f"{session.weight:.3f}",
        wording.percent(score.two_way.value if score else None),
        ". ".join(text for text in (session.verdict, session.notes) if text),
    ]


class SessionsPanel(Panel):
    trials_wanted = Signal(int)
    replacement_wanted = Signal(int)
    report_wanted = Signal()

    def __init__(self, live: LiveStudy) -> None:
        super().__init__(live)
        self.table = TableView("Sessions", _HEADER)
        self.corrections = Corrections(self, live, lambda: self.session)

    def build(self) -> None:
        self._listed_for: tuple[str, int] | None = None  # the subject, and how many sessions it had
        self._notes_belong_to: tuple[str, int] | None = None  # the subject and the session
        self.answers = _SessionAnswers()
        self.table.selected.connect(self._show_details)

        self.heading = label(role="heading")
        self.problems = label(role="problem")
        self.decisions = label()
        self.remarks = label()
        self.import_notes = label(role="muted")
        self.checks = label(role="muted")
        self.runs = TableView("Runs")
        self.notes = named(QLineEdit(placeholderText="Your notes on this session"), "Notes")
        self.notes.editingFinished.connect(self._save_notes)

        self.fix_button = button("Fix…", lambda: self.corrections.open_for_session(FixDialog))
        self.accept_button = button("Accept…", lambda: self.corrections.open_for_session(AcceptDialog))
        self.exclude_button = button("Exclude…", self.corrections.exclude.trigger)
        self.include_button = button("Include…", self.corrections.include.trigger)
        self.correct_button = QPushButton("Correct")
        self.correct_button.setMenu(QMenu(self))
        self.corrections.fill(self.correct_button.menu())
        self.trials_button = button("See its trials", lambda: self.trials_wanted.emit(self.table.key))
        self.report_button = button("Report…", self.report_wanted.emit)
        self.replace_button = button("Replace…", lambda: self.replacement_wanted.emit(self.table.key))

        flags = (self.problems, row(self.fix_button, STRETCH), self.decisions, self.remarks)
        about = column(self.heading, *flags, self.checks, self.runs, self.import_notes, STRETCH)
        right = as_widget(column((scrolling(about), 1), self.notes))
        left = as_widget(column((self.table, 1), label(_ABOUT_TERMS, "muted")))
        splitter = Splitter("sessions", left=left, right=right, widths=[640, 480])
        deciding = (self.accept_button, self.include_button, self.exclude_button, self.replace_button)
        buttons = row(self.trials_button, self.report_button, STRETCH, *deciding, self.correct_button)
        self.set_content(column(self.answers, (splitter, 1), buttons))
        self.live.jobs_changed.connect(self._show_answers)

    @property
    def session(self) -> SessionStatus | None:
        """The selected session or else the latest, if there is a subject."""
        subject = self.live.subject
        if subject is None:
            return None
        return next((session for session in subject.sessions if session.number == self.table.key), subject.sessions[-1])

    def number(self, subject: SubjectStatus) -> int:
        """Returns the number of the selected session, or else of the latest."""
        return (self.session or subject.sessions[-1]).number

    def _score(self, subject: SubjectStatus, session: SessionStatus) -> Score | None:
        """Finds the best model's latest score on a session, from brain to image, if the curves have been read."""
        best = next((model for model in self.live.curves if model.name == subject.best_model), None)
        return best.matrix[-1].get(session.number, {}).get("brain_to_image") if best else None

    def show_subject(self, subject: SubjectStatus) -> None:
        numbers = [session.number for session in subject.sessions]
        rows = [_session_row(session, self._score(subject, session)) for session in subject.sessions]
        self.table.show_rows(rows, keys=numbers, default=numbers[-1])
        state = (subject.id, len(numbers))
        if state != self._listed_for:  # Another subject or a new session selects the newest session.
            self._listed_for = state
            self.table.select(numbers[-1])
        for number in numbers:
            if self.live.moved_to == (subject.id, number):
                self.live.moved_to = None
                self.table.select(number)
        self._show_details()

    def _show_answers(self) -> None:
        subject = self.live.subject
        if subject and self.session:
            self.answers.show_session(subject, self.session, is_updating=self.live.is_updating)

    def _show_details(self) -> None:
        subject = self.live.subject
        session = self.session
        if subject is None or session is None:
            return
        self._show_answers()
        self.corrections.refresh()
        self._show_checks(session)
        self._show_notes(subject, session)
        self.fix_button.setVisible(session.can_be_fixed)
        self.accept_button.setVisible(session.needs_decision)
        self.include_button.setVisible(self.corrections.include.isEnabled())
        self.exclude_button.setEnabled(self.corrections.exclude.isEnabled())
        self.trials_button.setEnabled(subject.best is not None)

    def _show_checks(self, session: SessionStatus) -> None:
        """Shows a session's flags, decisions, import notes, checks and runs."""
        heading = f"Session {session.title}"
        if session.scan_date:
            heading += f", scanned {session.scan_date}"
        self.heading.setText(heading)

        problems = [flag.message for flag in session.flags if flag.holds]
        show_text(self.problems, "\n\n".join(problems))
        show_text(self.decisions, "\n".join(wording.decision(decision) for decision in session.decisions))
        remarks = [flag.message for flag in session.flags if not flag.holds]
        show_text(self.remarks, "\n".join(f"• {remark}" for remark in remarks))
        show_text(self.import_notes, "\n".join(f"• {note}" for note in session.imported.notes))
        checks = [*session.checks(), ("Weight in learning", session.weight_in_words)]
        show_text(self.checks, "\n".join(f"{check}: {outcome}" for check, outcome in checks))

        header, rows = session.run_table()
        self.runs.show_rows(rows, header=header)
        self.runs.fit_height()

    def _show_notes(self, subject: SubjectStatus, session: SessionStatus) -> None:
        """Shows a session's notes, unless they are being typed. What was typed for another session is saved first."""
        key = (subject.id, session.number)
        if key == self._notes_belong_to and self.notes.isModified():
            return
        self._save_notes()
        self._notes_belong_to = key
        self.notes.setText(session.notes)

    def _save_notes(self) -> None:
        key = self._notes_belong_to
        if key is None or not self.notes.isModified():
            return
        text = self.notes.text()
        self.notes.setModified(False)
        self.live.act(lambda: self.live.study.set_notes(*key, text))
