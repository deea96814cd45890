"""The operator's three questions about a session, each answered in a card."""

from PySide6.QtWidgets import QLabel, QWidget

from voxelkeep import wording
from voxelkeep.models.status import ModelStatus, VersionStatus
from voxelkeep.scores import Score
from voxelkeep.sessions.status import SessionStatus
from voxelkeep.status import SubjectStatus
from voxelkeep_app.gui.widgets.basics import STRETCH, Card, Sign, icon, label, row

STATE_SIGNS = {
    "learned": Sign("check-circle", "good"),
    "waiting": Sign("clock-outline", "waiting"),
    "held": Sign("alert", "warning"),
    "excluded": Sign("cancel", "muted"),
}
_VERDICT_SIGNS = {"better": Sign("trending-up", "good"), "worse": Sign("trending-down", "warning")}
_NO_CHANGE = Sign("trending-neutral", "plain")
_NOT_LEARNED = Sign("clock-outline", "muted")
_SCORED = Sign("image-search", "plain")
_NOT_SCORED = Sign("image-search", "muted")
_WHY_NOT_LEARNED = {"held": "Accept, replace or exclude it first.", "excluded": "It is left out."}


def _version_that_learned(model: ModelStatus, session: SessionStatus) -> VersionStatus | None:
    """Finds the latest version to which the session was new, passing over outdated ones."""
    for version in reversed(model.versions):
        if session.number in version.new_sessions and not version.outdated:
            return version
    return None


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

    def show_session(self, subject: SubjectStatus, session: SessionStatus, score: Score | None) -> None:
        """Answers the questions. `score` is the best model's on the session's test trials, once that has been read."""
        self._say_if_session_was_good(session)
        self._say_if_model_got_better(subject.best, session)
        self._say_score(subject.best, session, score)

    def _say_if_session_was_good(self, session: SessionStatus) -> None:
        detail = f"Session {session.number}: {session.used_trials:,} of {session.trials:,} trials used"
        if session.response_accuracy is not None:
            detail += f", {wording.percent(session.response_accuracy)} answered correctly"
        # A session that waits to be learned is as good as one that has been.
        sign = STATE_SIGNS["learned" if session.state == "waiting" else session.state]
        short_verdict, _, _ = session.verdict.partition(":")
        self.session.say(sign, short_verdict, f"{detail}.")

    def _say_if_model_got_better(self, best: ModelStatus | None, session: SessionStatus) -> None:
        version = _version_that_learned(best, session) if best else None
        if best and version:
            change = wording.verdict_detail(version.record)
            sign = _VERDICT_SIGNS.get(version.verdict, _NO_CHANGE)
            self.model.say(sign, wording.VERDICT_NAMES[version.verdict], f"{best.name} v{version.version}: {change}.")
        else:
            advice = _WHY_NOT_LEARNED.get(session.state, "Press Update to learn it.")
            self.model.say(_NOT_LEARNED, "Not learned", advice)

    def _say_score(self, best: ModelStatus | None, session: SessionStatus, score: Score | None) -> None:
        if score:
            answer = f"{wording.percent(score.top1.value)} of the time, among {score.pool}"
            trials = wording.counted(score.trials, "test trial")
            chance = wording.percent(score.chance("top1"))
            self.score.say(_SCORED, answer, f"{wording.interval(score.top1)} on {trials}; chance is {chance}.")
            return
        is_learned = best and best.active and session.number in best.active.sessions
        if is_learned and session.quality.test_trials:
            self.score.say(_NOT_SCORED, "…", "Reading the scores.")
        else:
            self.score.say(_NOT_SCORED, "No score yet", "A session is scored on its test trials, once learned.")
