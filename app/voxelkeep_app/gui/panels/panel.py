"""What the panels share: they are built when first seen, refresh only while visible, and say what to do while empty."""

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QLabel, QLayout, QWidget

from voxelkeep.display import wording
from voxelkeep.study import SessionStatus, SubjectStatus, VersionStatus
from voxelkeep.text import counted
from voxelkeep_app.gui.background import in_turn
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.widgets.basics import STRETCH, Card, Placeholder, Sign, holding, icon, label, row


class Panel(Placeholder):
    """A tab about the selected subject. A subclass provides `build` and `show_subject`."""

    needs_a_model = False  # whether the tab stays empty until a model has learned a session

    def __init__(self, live: LiveStudy) -> None:
        super().__init__("Opening the study…")
        self.live = live
        self._is_built = False
        live.changed.connect(self._refresh_in_turn)
        live.jobs_changed.connect(self._refresh_if_empty)

    def build(self) -> None:
        """Makes the widgets and hands their layout to `set_content`. It runs once, when the tab is first seen."""
        raise NotImplementedError

    def set_content(self, layout: QLayout) -> None:
        """Adds the layout that is shown whenever the panel is not empty."""
        self.addWidget(holding(layout, 8))

    def show_subject(self, subject: SubjectStatus) -> None:
        """Fills the widgets from a subject's latest status. It runs at every refresh."""
        raise NotImplementedError

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        if not self._is_built:
            self.build()
            self._is_built = True
        self.refresh()

    def _refresh_in_turn(self) -> None:
        in_turn(self, self.refresh)

    def _refresh_if_empty(self) -> None:
        if self.currentWidget() is self.empty:
            self.refresh()

    def refresh(self) -> None:
        """Shows the selected subject, or says why there is nothing to show. A hidden panel is left as it is."""
        if not self._is_built or not self.isVisible() or self.live.status is None:
            return
        subject = self.live.subject
        if subject and (subject.best or not self.needs_a_model):
            self.show_content(True)
            self.show_subject(subject)
        else:
            self.empty.setText(self._why_empty(subject))
            self.show_content(False)

    def _why_empty(self, subject: SubjectStatus | None) -> str:
        if self.live.open_jobs:
            return f"{self.live.open_jobs[0].title}…\nResults appear here as they come."
        if subject:
            return "No model has learned a session yet.\nPress Update, at the top right."
        return "This study has no session yet.\nPress Add session, or drop a session's files on this window."


GOOD = Sign("check-circle", "good")
IN_DOUBT = Sign("alert", "warning")
UNKNOWN = Sign("help-circle-outline", "muted")
_VERDICT_SIGNS = {"better": Sign("trending-up", "good"), "worse": Sign("trending-down", "warning")}
_NO_CHANGE = Sign("trending-neutral", "plain")
_NOT_LEARNED = Sign("clock-outline", "muted")
_SCORED = Sign("image-search", "plain")
_NOT_SCORED = Sign("image-search", "muted")
_WHY_NOT_LEARNED = {"held": "Accept, replace or exclude it first.", "excluded": "It is left out."}


def session_sign(session: SessionStatus) -> Sign:
    """Gives the sign that stands for a session. It is green only if the session was shown to be good."""
    if session.is_good:
        return GOOD
    if session.state == "excluded":
        return Sign("cancel", "muted")
    return IN_DOUBT if session.is_in_doubt else UNKNOWN


class Answer(Card):
    """A card with a question, a short answer beside an icon, and a line of detail."""

    def __init__(self, question: str) -> None:
        self.sign = QLabel()
        self.answer = label(role="answer")
        self.detail = label(role="muted")
        super().__init__(label(question, "muted"), row(self.sign, (self.answer, 1)), self.detail, STRETCH)

    def say(self, sign: Sign, answer: str, detail: str) -> None:
        """Shows an answer, starting it with a capital."""
        self.sign.setPixmap(icon(*sign).pixmap(24))
        self.answer.setText(answer[:1].upper() + answer[1:])
        self.detail.setText(detail)


class Answers(QWidget):
    """The three cards, side by side."""

    def __init__(self) -> None:
        super().__init__()
        self.session = Answer("Was this session good?")
        self.model = Answer("Did the model get better?")
        self.score = Answer("How often does it find the image?")
        layout = row((self.session, 1), (self.model, 1), (self.score, 1))
        layout.setContentsMargins(0, 0, 0, 0)
        self.setLayout(layout)

    def show_session(self, subject: SubjectStatus, session: SessionStatus, is_updating: bool) -> None:
        """Answers the questions, for the model as it stood when it had learned the session."""
        self._say_if_session_was_good(session)
        headline = subject.headlines.get(session.number)
        if headline is None:
            next_step = "An update is under way." if is_updating else "Press Update to learn it."
            self.model.say(_NOT_LEARNED, "Not learned", _WHY_NOT_LEARNED.get(session.state, next_step))
            self.score.say(_NOT_SCORED, "No score yet", "The model is scored once it has learned the session.")
            return
        version = subject.version(headline)
        name = f"{headline.model} v{headline.version}"
        sign = _VERDICT_SIGNS.get(version.verdict, _NO_CHANGE)
        change = wording.verdict_detail(version.record)
        self.model.say(sign, wording.VERDICT_NAMES[version.verdict], f"{name}: {change}.")
        self._say_score(name, version)

    def _say_if_session_was_good(self, session: SessionStatus) -> None:
        detail = f"Session {session.number}: {session.used_trials:,} of {session.trials:,} trials used"
        if session.response_accuracy is not None:
            detail += f", {wording.percent(session.response_accuracy)} answered correctly"
        detail += f". Signal: {session.signal}."
        if session.signal == "unknown":
            detail += f" {session.signal_reason}"
        short_verdict, _, _ = session.verdict.partition(":")
        self.session.say(session_sign(session), short_verdict, detail)

    def _say_score(self, name: str, version: VersionStatus) -> None:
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
