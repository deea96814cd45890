"""A subject's sessions, and the verdict, flags, quality figures and checks of the selected one."""

from collections.abc import Sequence

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFrame, QGridLayout, QLineEdit, QMenu, QPushButton, QWidget

from voxelkeep.display import Chart, Raster, wording
from voxelkeep.metrics import Score
from voxelkeep.study import SessionStatus, SubjectStatus, session_answers, session_tone
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.dialogs.decisions import AcceptDialog, Corrections, FixDialog
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets.basics import (
    STRETCH,
    TONE_ICONS,
    AnswerCard,
    Card,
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
from voxelkeep_app.gui.widgets.chart_card import ChartCard
from voxelkeep_app.gui.widgets.raster import RasterCard
from voxelkeep_app.gui.widgets.table import TableCell, TableView

_HEADER = ["Session", "Scanned", "State", "Pairwise"]
_FIGURE_HEIGHT = 215  # pixels, below which the page scrolls
_MAX_CHECKS = 9
_MAX_LISTED = 8  # sessions, beyond which their table scrolls


def session_icon(session: SessionStatus) -> StatusIcon:
    """Chooses a session's icon. It is green only if the session was shown to be good."""
    return StatusIcon("cancel", "muted") if session.state == "excluded" else TONE_ICONS[session_tone(session)]


def _session_row(session: SessionStatus, score: Score | None) -> list[TableCell]:
    title = f"{session.title} ✎" if session.notes else session.title
    return [
        (icon(*session_icon(session)), title, f"{session.verdict}.\n{session.notes}".strip()),
        str(session.scan_date or wording.NONE),
        "Needs review" if session.needs_decision else wording.STATE_NAMES[session.state],
        wording.percent(score.two_way.value if score else None),
    ]


class _Figures(QWidget):
    """A session's quality figures, two in a row. A last one that would stand alone takes the whole row."""

    def __init__(self, live: LiveStudy) -> None:
        super().__init__()
        self._live = live
        self.cards: list[RasterCard | ChartCard] = []
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(0, 0, 0, 0)
        for index in range(2):
            self._grid.setColumnStretch(index, 1)

    def show_figures(self, figures: Sequence[Chart | Raster]) -> None:
        kinds = [RasterCard if isinstance(figure, Raster) else ChartCard for figure in figures]
        if kinds != [type(card) for card in self.cards]:
            self._make_cards([kind is RasterCard for kind in kinds])
        for card, figure in zip(self.cards, figures, strict=True):
            if isinstance(card, RasterCard) and isinstance(figure, Raster):
                card.show_raster(figure)
            elif isinstance(card, ChartCard) and not isinstance(figure, Raster):
                card.show_chart(figure)

    def _make_cards(self, are_rasters: Sequence[bool]) -> None:
        for card in self.cards:
            card.hide()
            card.deleteLater()
        self.cards = [RasterCard() if is_raster else ChartCard(self._live) for is_raster in are_rasters]
        for index, card in enumerate(self.cards):
            card.setMinimumHeight(_FIGURE_HEIGHT)
            is_alone = index == len(self.cards) - 1 and index % 2 == 0
            self._grid.addWidget(card, *divmod(index, 2), 1, 2 if is_alone else 1)
        for line in range(self._grid.rowCount()):
            self._grid.setRowStretch(line, int(2 * line < len(self.cards)))


class SessionsPanel(Panel):
    trials_wanted = Signal(int)
    replacement_wanted = Signal(int)
    report_wanted = Signal()
    selection_changed = Signal()

    def __init__(self, live: LiveStudy) -> None:
        super().__init__(live)
        self.table = TableView("Sessions", _HEADER)
        self.corrections = Corrections(self, live, lambda: self.session)

    def build(self) -> None:
        self._listed_for: tuple[str, int] | None = None  # the subject, and how many sessions it had
        self._notes_belong_to: tuple[str, int] | None = None  # the subject and the session
        self._drawn_for: object = None
        self._figure_reader = Background(self, self.live.trouble.emit)
        self.answers = [AnswerCard() for _ in range(3)]
        self.table.selected.connect(self._show_details)

        self.decisions = label()
        self.remarks = label(role="banner")
        self.import_notes = label(role="muted")
        self.checks = [(label(), label(role="muted")) for _ in range(_MAX_CHECKS)]
        self.figures = _Figures(self.live)
        self.runs = TableView("Runs")
        self.notes = named(QLineEdit(placeholderText="Your notes on this session"), "Notes")
        self.notes.editingFinished.connect(self._save_notes)

        checks = column(*(each for pair in self.checks for each in pair))
        checks.setSpacing(0)
        for _, outcome in self.checks:
            outcome.setContentsMargins(0, 0, 0, 6)
        about = column(self.decisions, self.remarks, checks, self.import_notes, STRETCH)
        left = as_widget(column(self.table, (Card(label("Checks", "heading"), (scrolling(about), 1)), 1)))
        right = scrolling(column((self.figures, 1), self.runs))
        splitter = Splitter("sessions", left=left, right=right, widths=[360, 790])
        splitter.setStretchFactor(1, 1)
        answers = row(*((card, 1) for card in self.answers))
        self.set_content(column(answers, self._build_review(), (splitter, 1), self._build_buttons()))
        self.live.jobs_changed.connect(self._show_answers)

    def _build_review(self) -> QFrame:
        self.problems = label()
        self.fix_button = button("Fix…", lambda: self.corrections.open_for_session(FixDialog), "primary")
        self.accept_button = button("Accept…", lambda: self.corrections.open_for_session(AcceptDialog))
        self.review = Card(row((self.problems, 1), self.fix_button, self.accept_button))
        self.review.setProperty("role", "problem")
        return self.review

    def _build_buttons(self) -> QWidget:
        self.exclude_button = button("Exclude…", self.corrections.exclude.trigger)
        self.include_button = button("Include…", self.corrections.include.trigger)
        self.correct_button = QPushButton("Fix a mistake")
        self.correct_button.setMenu(QMenu(self))
        self.corrections.fill_for_session(self.correct_button.menu())
        self.trials_button = button("See its trials", lambda: self.trials_wanted.emit(self.table.key))
        self.report_button = button("Report…", self.report_wanted.emit)
        self.replace_button = button("Replace…", lambda: self.replacement_wanted.emit(self.table.key))
        deciding = (self.include_button, self.exclude_button, self.replace_button, self.correct_button)
        return as_widget(row((self.notes, 1), self.trials_button, self.report_button, *deciding))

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
        self.table.fit_height(_MAX_LISTED)
        state = (subject.id, len(numbers))
        if state != self._listed_for:  # Another subject or a new session selects the newest session.
            self._listed_for = state
            self.table.select(numbers[-1])
        for number in numbers:
            if self.live.wanted_session == (subject.id, number):
                self.live.wanted_session = None
                self.table.select(number)
        self._show_details()

    def _show_answers(self) -> None:
        subject = self.live.subject
        if subject and self.session:
            answers = session_answers(subject, self.session, is_updating=bool(self.live.work_on(subject)))
            for card, answer in zip(self.answers, answers, strict=True):
                card.show_answer(answer)

    def _show_details(self) -> None:
        subject = self.live.subject
        session = self.session
        if subject is None or session is None:
            return
        self._show_answers()
        self.corrections.refresh()
        self._show_checks(session)
        self._show_notes(subject, session)
        self._read_figures(subject, session)
        self.fix_button.setVisible(session.can_be_fixed)
        self.accept_button.setVisible(session.needs_decision)
        self.include_button.setVisible(self.corrections.include.isEnabled())
        self.exclude_button.setEnabled(self.corrections.exclude.isEnabled())
        self.trials_button.setEnabled(subject.best is not None)
        self.selection_changed.emit()

    def _read_figures(self, subject: SubjectStatus, session: SessionStatus) -> None:
        state = (subject.id, session.number, session.voxels, session.imported.sources, session.quality.runs)
        if state != self._drawn_for:
            self._drawn_for = state
            self.figures.setEnabled(False)  # Those of another session are greyed until the new ones arrive.
            self._figure_reader.run(lambda: self.live.study.quality_figures(subject.id, session.number), self._draw)

    def _draw(self, figures: list[Chart | Raster]) -> None:
        self.figures.show_figures(figures)
        self.figures.setEnabled(True)

    def _show_checks(self, session: SessionStatus) -> None:
        """Shows a session's flags, decisions, import notes, checks and runs."""
        problems = [
            f"Accepted: {flag.message}" if flag.accepted else flag.message for flag in session.flags if flag.holds
        ]
        self.problems.setText("\n\n".join(problems))
        self.review.setVisible(bool(problems))
        show_text(self.decisions, "\n".join(wording.decision(decision) for decision in session.decisions))
        remarks = [flag.message for flag in session.flags if not flag.holds]
        show_text(self.remarks, "\n\n".join(remarks))
        show_text(self.import_notes, "\n".join(f"• {note}" for note in session.imported.notes))
        checks = [*session.checks(), ("DCL weight", session.weight_in_words)]
        checks += [("", "")] * (_MAX_CHECKS - len(checks))
        for (name_label, outcome_label), (name, outcome) in zip(self.checks, checks, strict=True):
            show_text(name_label, name)
            show_text(outcome_label, outcome)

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
