"""The Retrieval tab: a list of trials, and the image seen in one beside the images that the models retrieve."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from PySide6.QtCore import QSize, Qt, QTimer, Signal
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QGridLayout, QWidget

from voxelkeep import Study
from voxelkeep.display import wording
from voxelkeep.learning import Mode
from voxelkeep.study import Match, Retrieval, SubjectStatus, TrialEntry
from voxelkeep.text import counted
from voxelkeep.views import Views
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.live_study import JobQuery, LiveStudy
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets.basics import (
    NO_MARGINS,
    STRETCH,
    Card,
    Choice,
    Splitter,
    VersionChoice,
    as_widget,
    column,
    label,
    row,
    scrolling,
    show_text,
)
from voxelkeep_app.gui.widgets.images import CaptionedImage, ImageButton, ImageGrid, pixmap
from voxelkeep_app.gui.widgets.table import TableCell, TableView

_RANKING = "Running the model on this session's trials. This takes a few seconds, once."
_ABOUT_PROBABILITIES = "Under each image: its place, and its probability of being the right one. The right one has {}."
_ABOUT_SCORES = "Under each picture: its place, and the model's score for the match. Only the scores' order counts."
_MODES = [
    ("Brain to image", "brain_to_image"),
    ("Repeats averaged", "repeats_averaged"),
    ("Image to brain", "image_to_brain"),
]
_ICON_SIDE = 40  # pixels
_MAX_ICONS = 2000
_RESPONSES = {True: "correct", False: "incorrect", None: wording.NONE}
# The table's columns, each with what it sorts by.
_SORT_KEYS: dict[str, Callable[[TrialEntry], Any]] = {
    "Trial": lambda entry: entry.trial,
    "Session": lambda entry: entry.session,
    "Rank": lambda entry: (entry.rank is None, entry.rank),
    "Button": lambda entry: _RESPONSES[entry.correct],
    "Kind": lambda entry: entry.role,
}
_Filters = list[tuple[str, Callable[[TrialEntry], bool]]]
_KINDS: _Filters = [
    ("Test trials", lambda entry: entry.split == "test"),
    ("Validation trials", lambda entry: entry.split == "validation"),
    ("Training trials", lambda entry: entry.split == "train"),
    ("All trials", lambda entry: True),
]
_RESULTS: _Filters = [
    ("Hits and misses", lambda entry: True),
    ("Hits", lambda entry: entry.rank == 1),
    ("In the top 5", lambda entry: entry.rank is not None and entry.rank <= 5),
    ("Misses", lambda entry: entry.rank is not None and entry.rank > 1),
]
_ANSWERS: _Filters = [
    ("Any button press", lambda entry: True),
    ("Correct button", lambda entry: entry.correct is True),
    ("Incorrect button", lambda entry: entry.correct is False),
]


class _Listing(NamedTuple):
    """The trials that pass the filters, in the order in which they are listed."""

    entries: list[TrialEntry]
    keys: list[tuple[int, int]]  # the session and trial of each


class _TrialRows(Sequence[Sequence[TableCell]]):
    """The table's rows. Each is created only when the table draws it."""

    def __init__(self, entries: list[TrialEntry], thumbnail: Callable[[int], QIcon | None]) -> None:
        self._entries = entries
        self._thumbnail = thumbnail

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: Any) -> Any:
        entry = self._entries[index]
        rank = "1 ✓" if entry.rank == 1 else str(entry.rank or wording.NONE)
        trial = (self._thumbnail(entry.image_id), str(entry.trial))
        return [trial, str(entry.session), rank, _RESPONSES[entry.correct], entry.role]


class _TrialList(QWidget):
    """A sortable table of trials under four filters, which fetches thumbnails as they scroll into view.

    The key of a row is its session and trial.
    """

    selected = Signal()

    def __init__(self, live: LiveStudy) -> None:
        super().__init__()
        self._study = live.study
        self._entries: list[TrialEntry] = []
        self._icons: dict[int, QIcon] = {}  # by image id
        self._images_to_fetch: set[int] = set()
        self._sorter = Background(self, live.failed.emit)
        self._fetcher = Background(self, live.trouble.emit, latest_only=False)
        self._fetch_soon = QTimer(self, singleShot=True, interval=10)
        self._fetch_soon.timeout.connect(self._fetch_thumbnails)

        self.session = Choice("Session", self._filter_and_sort, [("All sessions", None)])
        self.kind = Choice("Kind of trial", self._filter_and_sort, _KINDS)
        self.result = Choice("Result", self._filter_and_sort, _RESULTS)
        self.answer = Choice("The button that the subject pressed", self._filter_and_sort, _ANSWERS)
        self.count = label(role="muted")

        self.table = TableView("Trials", list(_SORT_KEYS))
        self.table.setIconSize(QSize(_ICON_SIDE, _ICON_SIDE))
        self.table.verticalHeader().setDefaultSectionSize(_ICON_SIDE + 4)
        self.table.selected.connect(self.selected)
        header = self.table.horizontalHeader()
        header.setSortIndicatorShown(True)
        header.setSortIndicator(1, Qt.SortOrder.DescendingOrder)  # The latest session comes first.
        header.sortIndicatorChanged.connect(lambda *_: self._filter_and_sort())

        filters = QGridLayout()
        for index, choice in enumerate((self.session, self.kind, self.result, self.answer)):
            filters.addWidget(choice, *divmod(index, 2))
        self.setLayout(column(filters, (self.table, 1), self.count, margins=NO_MARGINS))

    def offer_sessions(self, numbers: Sequence[int]) -> None:
        sessions = [(f"Session {number}", number) for number in numbers]
        self.session.offer([("All sessions", None), *sessions])

    def show_entries(self, entries: list[TrialEntry]) -> None:
        """Replaces the trials, keeping the filters and the order."""
        self._entries = entries
        self._filter_and_sort()

    def _filter_and_sort(self) -> None:
        # The widgets are read here, because `arrange` runs in another thread.
        entries = self._entries
        session = self.session.value
        has_kind = self.kind.value
        has_result = self.result.value
        has_answer = self.answer.value
        header = self.table.horizontalHeader()
        sort_key = list(_SORT_KEYS.values())[header.sortIndicatorSection()]
        descending = header.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder

        def arrange() -> _Listing:
            in_session = (entry for entry in entries if session is None or entry.session == session)
            passing = [entry for entry in in_session if has_kind(entry) and has_result(entry) and has_answer(entry)]
            passing.sort(key=sort_key, reverse=descending)
            return _Listing(passing, keys=[(entry.session, entry.trial) for entry in passing])

        self._sorter.run(arrange, self._show_listing)

    def _show_listing(self, listing: _Listing) -> None:
        first_key = listing.keys[0] if listing.keys else None
        self.table.show_rows(_TrialRows(listing.entries, self._thumbnail), keys=listing.keys, default=first_key)
        all_trials = counted(len(self._entries), "trial")
        self.count.setText(f"{len(listing.entries):,} of {all_trials}. Arrow keys step through them.")
        self.selected.emit()

    def _thumbnail(self, image_id: int) -> QIcon | None:
        """Returns an image's icon, which is blank until the next batch of thumbnails has been fetched."""
        if image_id not in self._icons:
            self._icons[image_id] = QIcon()
            self._images_to_fetch.add(image_id)
            self._fetch_soon.start()
        return self._icons[image_id]

    def _fetch_thumbnails(self) -> None:
        image_ids = self._images_to_fetch
        self._images_to_fetch = set()
        self._fetcher.run(lambda: self._study.thumbnails(image_ids), self._keep_thumbnails)

    def _keep_thumbnails(self, jpegs: dict[int, bytes]) -> None:
        if len(self._icons) > _MAX_ICONS:
            self._icons.clear()
        side = round(_ICON_SIDE * self.devicePixelRatioF())
        for image_id, jpeg in jpegs.items():
            small = pixmap(jpeg).scaled(
                side, side, Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation
            )
            self._icons[image_id] = QIcon(small)
            self._icons[image_id].addPixmap(small, QIcon.Mode.Selected)  # Qt would tint it in the selected row.
        self.table.viewport().update()


class _Query(NamedTuple):
    """The arguments of `Views.try_retrieve`."""

    subject: str
    session: int
    trial: int
    k: int  # how many matches to give
    model: str
    version: int | None
    mode: Mode


class _QueryResult(NamedTuple):
    retrieval: Retrieval
    jpegs: dict[int, bytes]  # of the image seen and the matches, by image id


def _try_answer(study: Study, query: _Query) -> _QueryResult | int:
    """Reads a retrieval and its images, or returns the id of the job that must run first."""
    retrieval = Views(study).try_retrieve(**query._asdict())
    if isinstance(retrieval, int):
        return retrieval
    match_ids = [match.image_id for match in retrieval.top]
    return _QueryResult(retrieval, study.thumbnails([retrieval.image_id, *match_ids]))


def _headline(retrieval: Retrieval) -> str:
    outcome = "Hit: first" if retrieval.rank == 1 else f"Rank {retrieval.rank}"
    candidates = "trials" if retrieval.mode == "image_to_brain" else "images"
    return f"{outcome} of {retrieval.pool} {candidates}, under {retrieval.model} v{retrieval.version}"


def _match_image(match: Match, rank: int, jpegs: dict[int, bytes]) -> CaptionedImage:
    """Captions a match. In image-to-brain retrieval, it is named after its trial."""
    name = f"ses. {match.session}, trial {match.trial}" if match.trial else match.image
    score = f"{match.score:.2f}" if match.probability is None else wording.probability(match.probability)
    return CaptionedImage.retrieved(jpegs.get(match.image_id), name, rank, score, is_seen=match.is_shown)


class _RetrievalCard(Card):
    """One version's retrieval for the selected trial."""

    shown = Signal(object, object)  # the retrieval, or None, and the JPEG of the image seen

    def __init__(self, live: LiveStudy) -> None:
        self.headline = label(role="answer")
        self.note = label(role="muted")
        self.matches = ImageGrid(columns=5)
        super().__init__(self.headline, self.note, (self.matches, 1))

        self.retrieval: Retrieval | None = None
        self._study = live.study
        self._query = JobQuery(self, live, _RANKING, self._show_answer, self.say)

    def say(self, text: str) -> None:
        """Shows a message in place of the answer."""
        self.retrieval = None
        self.headline.hide()
        show_text(self.note, text)
        self.matches.show_images([])
        self.shown.emit(None, None)

    def ask(self, query: _Query) -> None:
        self._query.ask(lambda: _try_answer(self._study, query))

    def _show_answer(self, answer: _QueryResult) -> None:
        retrieval, jpegs = answer
        self.retrieval = retrieval
        show_text(self.headline, _headline(retrieval))
        if retrieval.probability is None:
            show_text(self.note, _ABOUT_SCORES)
        else:
            show_text(self.note, _ABOUT_PROBABILITIES.format(wording.probability(retrieval.probability)))
        self.shown.emit(retrieval, jpegs.get(retrieval.image_id))
        self.matches.show_images([_match_image(match, rank, jpegs) for rank, match in enumerate(retrieval.top, 1)])


class RetrievalPanel(Panel):
    needs_a_model = True

    def build(self) -> None:
        self._lister = Background(self, self.live.failed.emit)
        self._listed_for: object = None
        self.trials = _TrialList(self.live)
        self.trials.selected.connect(self._ask)

        self.version = VersionChoice("Model and version", self.refresh)
        self.other = VersionChoice("A second one to compare", self._ask, nothing="Compare with…")
        self.mode = Choice("What is retrieved", self.refresh, _MODES)
        self.match_count = Choice("How many to show", self._ask, [(f"Top {count}", count) for count in (5, 10, 20)])

        self.first = _RetrievalCard(self.live)
        self.second = _RetrievalCard(self.live)
        self.first.shown.connect(self._show_seen)

        self.seen = ImageButton(largest=380)
        self.trial = label(role="answer")
        self.role = label(role="muted")
        about_trial = column(STRETCH, self.trial, self.role, STRETCH)
        self.seen_card = Card(row((self.seen, 2), (about_trial, 4)))
        self.seen_card.hide()

        cards = scrolling(column((self.seen_card, 1), (self.first, 1), (self.second, 1)))
        controls = row(self.version, self.other, STRETCH, self.mode, self.match_count)
        right = as_widget(column(controls, (cards, 1)))
        splitter = Splitter("retrieval", left=self.trials, right=right, widths=[385, 700])
        splitter.setStretchFactor(1, 1)
        self.set_content(column(splitter))

    def show_subject(self, subject: SubjectStatus) -> None:
        self.version.offer_versions(subject)
        self.other.offer_versions(subject)
        self.trials.offer_sessions([session.number for session in subject.sessions])
        self._list_trials(subject)

    def _list_trials(self, subject: SubjectStatus) -> None:
        """Reads the trials again, if anything that decides them or their ranks has changed."""
        model_name, version = self.version.value
        mode = self.mode.value
        active_versions = [model.active_version for model in subject.models]
        trial_counts = [session.used_trials for session in subject.sessions]
        state = (subject.id, model_name, version, mode, active_versions, trial_counts)
        if state == self._listed_for:
            return
        self._listed_for = state
        study = self.live.study
        self._lister.run(lambda: study.trials(subject.id, model_name, version, mode), self.trials.show_entries)

    def _show_seen(self, retrieval: Retrieval | None, jpeg: bytes | None) -> None:
        self.seen_card.setVisible(retrieval is not None)
        if retrieval:
            self.seen.show_image(CaptionedImage(jpeg, retrieval.shown, caption="Seen", tone="plain"))
            self.trial.setText(f"Session {retrieval.session}, trial {retrieval.trial}")
            self.role.setText(wording.ROLE_NOTES[retrieval.role])

    def _ask(self) -> None:
        """Asks each chosen version about the selected trial."""
        subject = self.live.subject
        trial_key = self.trials.table.key
        self.second.setVisible(self.other.value is not None and trial_key is not None)
        if subject is None or trial_key is None:
            self.first.say("No trial passes these filters.")
            return

        session, trial = trial_key
        for card, choice in ((self.first, self.version), (self.second, self.other)):
            if choice.value:
                model, version = choice.value
                card.ask(_Query(subject.id, session, trial, self.match_count.value, model, version, self.mode.value))
