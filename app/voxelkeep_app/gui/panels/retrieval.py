"""The image seen beside what one or two versions retrieve."""

from dataclasses import dataclass

from PySide6.QtCore import Signal

from voxelkeep import wording
from voxelkeep.models.retrieval import Retrieval
from voxelkeep.status import SubjectStatus
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.panels.trial_list import TrialList
from voxelkeep_app.gui.widgets.awaiting import Awaiting
from voxelkeep_app.gui.widgets.basics import (
    STRETCH,
    Card,
    Choice,
    SideBySide,
    column,
    holding,
    label,
    row,
    scrolling,
    show_text,
)
from voxelkeep_app.gui.widgets.pictures import Picture, Shown, Strip
from voxelkeep_app.gui.widgets.version_choice import VersionChoice

_MODES = [
    ("Brain to image", "brain_to_image"),
    ("Repeats averaged", "repeats_averaged"),
    ("Image to brain", "image_to_brain"),
]


@dataclass(frozen=True)
class _Question:
    subject: str
    session: int
    trial: int
    k: int
    model: str
    version: int | None
    mode: str


class Result(Card):
    """One version's answer for the selected trial."""

    shown = Signal(object, object)  # the retrieval, or None, and the JPEG of the image seen

    def __init__(self, live: LiveStudy) -> None:
        self.headline, self.note, self.matches = label(role="answer"), label(role="muted"), Strip(5)
        super().__init__(self.headline, self.note, (self.matches, 1))
        self.retrieval: Retrieval | None = None
        self._study = live.study
        self._asker = Awaiting(
            self, live, "Running the model on this session's trials. This takes a few seconds, once."
        )
        self._asker.answered.connect(self._show)
        self._asker.unanswered.connect(self.say)

    def say(self, text: str) -> None:
        self.retrieval = None
        self.headline.hide()
        show_text(self.note, text)
        self.matches.show_pictures([])
        self.shown.emit(None, None)

    def ask(self, question: _Question) -> None:
        study = self._study

        def read() -> tuple[Retrieval, dict[int, bytes]] | int:
            found = study.try_retrieve(**vars(question))
            if isinstance(found, int):
                return found
            return found, study.thumbnails([found.image_id, *(match.image_id for match in found.top)])

        self._asker.ask(read)

    def _show(self, answer: tuple[Retrieval, dict[int, bytes]]) -> None:
        found, jpegs = answer
        self.retrieval = found
        what = "trials" if found.mode == "image_to_brain" else "images"
        outcome = "Hit: first" if found.rank == 1 else f"Rank {found.rank}"
        show_text(self.headline, f"{outcome} of {found.pool} {what}, under {found.model} v{found.version}")
        self.note.hide()
        self.shown.emit(found, jpegs.get(found.image_id))
        self.matches.show_pictures(
            [
                Shown.retrieved(
                    jpegs.get(match.image_id),
                    f"ses. {match.session}, trial {match.trial}" if match.trial else match.image,
                    place,
                    match.score,
                    match.is_shown,
                )
                for place, match in enumerate(found.top, 1)
            ]
        )


class RetrievalPanel(Panel):
    needs_a_model = True

    def build(self) -> None:
        self._lister = Background(self, self.live.failed.emit)
        self._listed: object = None
        self.trials = TrialList(self.live)
        self.trials.selected.connect(self._ask)
        self.version = VersionChoice("Model and version", self.refresh)
        self.other = VersionChoice("A second one to compare", self._ask, "Compare with…")
        self.mode = Choice("What is retrieved", self.refresh, _MODES)
        self.k = Choice("How many to show", self._ask, [(f"Top {k}", k) for k in (5, 10, 20)])
        self.first, self.second = Result(self.live), Result(self.live)
        self.first.shown.connect(self._show_seen)
        self.seen, self.trial, self.role = Picture(380), label(role="answer"), label(role="muted")
        self.seen_card = Card(row((self.seen, 2), (column(STRETCH, self.trial, self.role, STRETCH), 4)))
        self.seen_card.hide()
        results = scrolling(column((self.seen_card, 1), (self.first, 1), (self.second, 1)))
        right = holding(column(row(self.version, self.other, STRETCH, self.mode, self.k), (results, 1)))
        splitter = SideBySide("retrieval", self.trials, right, [385, 700])
        splitter.setStretchFactor(1, 1)
        self.set_content(column(splitter))

    def show_subject(self, subject: SubjectStatus) -> None:
        self.version.offer_versions(subject)
        self.other.offer_versions(subject)
        self.trials.offer_sessions([session.number for session in subject.sessions])
        (model, version), mode = self.version.value, self.mode.value
        state = (
            subject.id,
            model,
            version,
            mode,
            [m.active_version for m in subject.models],
            [s.used_trials for s in subject.sessions],
        )
        if state != self._listed:
            self._listed = state
            self._lister.run(lambda: self.live.study.trials(subject.id, model, version, mode), self.trials.show_entries)

    def _show_seen(self, found: Retrieval | None, jpeg: bytes | None) -> None:
        self.seen_card.setVisible(found is not None)
        if found:
            self.seen.show_picture(Shown(jpeg, found.shown, "Seen", "plain"))
            self.trial.setText(f"Session {found.session}, trial {found.trial}")
            self.role.setText(wording.ROLE_NOTES[found.role])

    def _ask(self) -> None:
        subject, key = self.live.subject, self.trials.table.key
        self.second.setVisible(self.other.value is not None and key is not None)
        if subject is None or key is None:
            self.first.say("No trial passes these filters.")
            return
        for result, choice in ((self.first, self.version), (self.second, self.other)):
            if choice.value:
                (session, trial), (model, version) = key, choice.value
                result.ask(_Question(subject.id, session, trial, self.k.value, model, version, self.mode.value))
