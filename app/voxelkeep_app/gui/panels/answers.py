"""The operator's three questions about a session, each answered in a card."""

from PySide6.QtWidgets import QLabel, QWidget

from voxelkeep import wording
from voxelkeep.scores import Score
from voxelkeep.sessions.status import SessionStatus
from voxelkeep.status import SubjectStatus
from voxelkeep_app.gui.widgets.basics import STRETCH, Card, icon, label, row

STATE_ICONS = {
    "learned": ("check-circle", "good"),
    "waiting": ("clock-outline", "waiting"),
    "held": ("alert", "warning"),
    "excluded": ("cancel", "muted"),
}
_VERDICT_ICONS = {"better": ("trending-up", "good"), "worse": ("trending-down", "warning")}


class Answer(Card):
    def __init__(self, question: str) -> None:
        self.sign, self.answer, self.detail = QLabel(), label(role="answer"), label(role="muted")
        super().__init__(label(question, "muted"), row(self.sign, (self.answer, 1)), self.detail, STRETCH)

    def say(self, sign: tuple[str, str], answer: str, detail: str) -> None:
        self.sign.setPixmap(icon(*sign).pixmap(24))
        self.answer.setText(answer[:1].upper() + answer[1:])
        self.detail.setText(detail)


class Answers(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.session = Answer("Was this session good?")
        self.model = Answer("Did the model get better?")
        self.score = Answer("How often does it find the image?")
        layout = row((self.session, 1), (self.model, 1), (self.score, 1))
        layout.setContentsMargins(0, 0, 0, 0)
        self.setLayout(layout)

    def show_session(self, subject: SubjectStatus, session: SessionStatus, score: Score | None) -> None:
        detail = f"Session {session.number}: {session.used_trials:,} of {session.trials:,} trials used"
        if session.response_accuracy is not None:
            detail += f", {wording.percent(session.response_accuracy)} answered correctly"
        sign = STATE_ICONS["learned" if session.state == "waiting" else session.state]
        self.session.say(sign, session.verdict.partition(":")[0], f"{detail}.")

        best = subject.best
        takers = [v for v in (best.versions if best else ()) if session.number in v.new_sessions and not v.outdated]
        if best and takers:
            version = takers[-1]
            change = wording.verdict_detail(version.facts)
            sign = _VERDICT_ICONS.get(version.verdict, ("trending-neutral", "plain"))
            self.model.say(sign, wording.VERDICT_NAMES[version.verdict], f"{best.name} v{version.version}: {change}.")
        else:
            advice = {"held": "Accept, replace or exclude it first.", "excluded": "It is left out."}
            self.model.say(
                ("clock-outline", "muted"), "Not learned", advice.get(session.state, "Press Update to learn it.")
            )

        if score:
            self.score.say(
                ("image-search", "plain"),
                f"{wording.percent(score.top1.value)} of the time, among {score.pool}",
                f"{wording.interval(score.top1)} on {wording.counted(score.trials, 'test trial')}; "
                f"chance is {wording.percent(score.chance('top1'))}.",
            )
        elif best and best.active and session.number in best.active.sessions and session.quality.test_trials:
            self.score.say(("image-search", "muted"), "…", "Reading the scores.")
        else:
            self.score.say(
                ("image-search", "muted"), "No score yet", "A session is scored on its test trials, once learned."
            )
