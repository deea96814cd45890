"""A single trial: the image shown beside those retrieved, with the evidence and what could explain a miss."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from PySide6.QtCore import QSize, Qt, QTimer, Signal
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QCheckBox, QGridLayout, QLabel, QWidget

from voxelkeep.display import EVIDENCE_NOTE, wording
from voxelkeep.study import Explanation, Match, Retrieval, SubjectStatus, TrialEntry
from voxelkeep.text import counted
from voxelkeep.views import Views
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.dialogs.figures import ExportFigureDialog
from voxelkeep_app.gui.live_study import JobQuery, LiveStudy
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets.basics import (
    NO_MARGINS,
    STRETCH,
    WARNING,
    Card,
    Choice,
    Splitter,
    VersionChoice,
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
from voxelkeep_app.gui.widgets.images import CaptionedImage, ImageButton, ImageGrid, Thumbnails
from voxelkeep_app.gui.widgets.table import TableCell, TableView
from voxelkeep_app.gui.widgets.trial_filters import Ranker, TrialFilters

_RANKING = "Running the model on this session's trials. This takes a few seconds the first time."
_ICON_SIDE = 36  # pixels
_DETAILS_DELAY_MS = 80  # Whoever holds an arrow key down does not wait for each trial's details.
_RESPONSES = {True: "correct", False: "wrong", None: wording.NONE}
# The table's columns, each with what it sorts by.
_SORT_KEYS: dict[str, Callable[[TrialEntry], Any]] = {
    "Trial": lambda entry: entry.trial,
    "Session": lambda entry: entry.session,
    "Rank": lambda entry: (entry.rank is None, entry.rank),
    "Response": lambda entry: _RESPONSES[entry.correct],
}
_KINDS = [
    ("Test trials", "test"),
    ("Validation trials", "validation"),
    ("Training trials", "train"),
    ("All trials", None),
]
_ANSWERS = [("Any response", None), ("Correct response", True), ("Wrong response", False)]


class _TrialRows(Sequence[Sequence[TableCell]]):
    """The table's rows. Each is created only when the table draws it."""

    def __init__(self, entries: list[TrialEntry], thumbnail: Callable[[int], QIcon]) -> None:
        self._entries = entries
        self._thumbnail = thumbnail

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: Any) -> Any:
        entry = self._entries[index]
        rank = "1 ✓" if entry.rank == 1 else str(entry.rank or wording.NONE)
        return [
            (self._thumbnail(entry.image_id), str(entry.trial)),
            str(entry.session),
            rank,
            _RESPONSES[entry.correct],
        ]


class _TrialList(QWidget):
    """A sortable table of trials under four filters. The key of a row is its session and trial."""

    selected = Signal()

    def __init__(self, live: LiveStudy, ranker_changed: Callable[[], Any]) -> None:
        super().__init__()
        self._entries: list[TrialEntry] = []
        self._wanted: tuple[int, int] | None = None  # the trial to select once it is listed
        self._sorter = Background(self, live.failed.emit)
        self.filters = TrialFilters(ranker_changed, self._filter_and_sort)
        self.kind = Choice("Kind of trial", self._filter_and_sort, _KINDS)
        self.answer = Choice("The subject's response", self._filter_and_sort, _ANSWERS)
        self.count = label(role="muted")

        self.table = TableView("Trials", list(_SORT_KEYS))
        self.table.setIconSize(QSize(_ICON_SIDE, _ICON_SIDE))
        self.table.verticalHeader().setDefaultSectionSize(_ICON_SIDE + 4)
        self.table.selected.connect(self.selected)
        self._thumbnails = Thumbnails(self, live, _ICON_SIDE)
        self._thumbnails.arrived.connect(self.table.viewport().update)
        header = self.table.horizontalHeader()
        header.setSortIndicatorShown(True)
        header.setSortIndicator(1, Qt.SortOrder.DescendingOrder)  # The latest session comes first.
        header.sortIndicatorChanged.connect(lambda *_: self._filter_and_sort())

        grid = QGridLayout()
        for index, choice in enumerate((self.filters.session, self.kind, self.filters.result, self.answer)):
            grid.addWidget(choice, *divmod(index, 2))
        self.setLayout(column(grid, (self.table, 1), self.count, margins=NO_MARGINS))

    def show_entries(self, entries: list[TrialEntry]) -> None:
        """Replaces the trials, keeping the filters and the order."""
        self._entries = entries
        self._filter_and_sort()

    def go_to(self, filters: TrialFilters, session: int, trial: int) -> None:
        """Takes over another page's filters, and selects one of the test trials that pass them."""
        self._wanted = session, trial
        for name in ("version", "mode", "session", "result"):
            getattr(self.filters, name).select(getattr(filters, name).value)
        self.kind.select("test")
        self.answer.select(None)
        self._filter_and_sort()

    def _filter_and_sort(self) -> None:
        # The widgets are read here, because `arrange` runs in another thread.
        entries = self._entries
        passes = self.filters.test()
        split = self.kind.value
        answer = self.answer.value
        header = self.table.horizontalHeader()
        sort_key = list(_SORT_KEYS.values())[header.sortIndicatorSection()]
        descending = header.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder

        def arrange() -> tuple[list[TrialEntry], list[tuple[int, int]]]:
            of_kind = (entry for entry in entries if split in (None, entry.split) and answer in (None, entry.correct))
            passing = sorted((e for e in of_kind if passes(e.session, e.rank)), key=sort_key, reverse=descending)
            return passing, [(entry.session, entry.trial) for entry in passing]

        self._sorter.run(arrange, lambda listing: self._show_listing(*listing))

    def _show_listing(self, entries: list[TrialEntry], keys: list[tuple[int, int]]) -> None:
        self.table.show_rows(_TrialRows(entries, self._thumbnails.icon), keys=keys, default=next(iter(keys), None))
        if self._wanted in keys:
            self.table.select(self._wanted)
            self._wanted = None
        self.count.setText(f"{counted(len(entries), 'trial')} listed. Step with the arrow keys.")
        self.selected.emit()


def _match_image(match: Match, rank: int, jpeg: bytes) -> CaptionedImage:
    """Captions a match. In image-to-brain retrieval, it is named after its trial."""
    name = f"session {match.session}, trial {match.trial}" if match.trial else match.image
    score = f"score {match.score:.2f}" if match.probability is None else wording.probability(match.probability)
    return replace(CaptionedImage.retrieved(jpeg, name, rank, score, match.is_shown), share=match.probability)


class _CandidatesCard(Card):
    """One version's best candidates for the selected trial, with their probabilities."""

    shown = Signal()

    def __init__(self, live: LiveStudy, *controls: QWidget) -> None:
        self.headline = label(role="heading")
        self.matches = ImageGrid(columns=5)
        super().__init__(row((self.headline, 1), *controls), (self.matches, 1))
        self.retrieval: Retrieval | None = None
        self._views = Views(live.study)
        self._query = JobQuery(self, live, _RANKING, self._show_retrieval, self.say)

    def say(self, text: str) -> None:
        """Shows a message in place of the answer."""
        self.retrieval = None
        self.headline.setText(text)
        self.matches.show_images([])
        self.shown.emit()

    def ask(self, ranker: Ranker, session: int, trial: int, count: int) -> None:
        subject, model, version, mode = ranker
        self._query.ask(lambda: self._views.try_retrieve(subject, session, trial, count, model, version, mode))

    def _show_retrieval(self, retrieval: Retrieval) -> None:
        self.retrieval = retrieval
        self.headline.setText(f"Best candidates of {retrieval.model} v{retrieval.version}, with their probabilities")
        self.show_images([])
        self.shown.emit()

    def show_images(self, overlays: Sequence[bytes | None]) -> None:
        """Shows the candidates. `overlays` take the place of their images, where there are any."""
        if retrieval := self.retrieval:
            jpegs = dict(enumerate(retrieval.jpegs()[1:])) | {n: jpeg for n, jpeg in enumerate(overlays) if jpeg}
            self.matches.show_images([_match_image(match, n + 1, jpegs[n]) for n, match in enumerate(retrieval.top)])


class _CluesCard(Card):
    """What could explain the trial's result. A clue that stands out gets a warning sign."""

    def __init__(self) -> None:
        self.heading = label(role="heading")
        self.summary = label()
        self.lines = [(QLabel(), label(role="muted")) for _ in range(4)]
        clues = (row(sign, (text, 1)) for sign, text in self.lines)
        super().__init__(self.heading, self.summary, *clues, STRETCH)

    def show_explanation(self, explanation: Explanation, is_hit: bool) -> None:
        self.heading.setText("About this trial" if is_hit else "Why did it miss?")
        self.summary.setText(explanation.summary)
        for (sign, text), clue in zip(self.lines, explanation.clues, strict=True):
            sign.setPixmap((icon(*WARNING) if clue.suspicion else icon("circle-small")).pixmap(18))
            text.setText(f"{clue.topic}: {clue.text}")


class _Details(NamedTuple):
    retrieval: Retrieval
    explanation: Explanation
    evidence: list[bytes | None]  # for the image shown, and then for each candidate


class TrialPanel(Panel):
    needs_a_model = True

    def build(self) -> None:
        self._lister = Background(self, self.live.failed.emit)
        self._detailer = Background(self, self.live.trouble.emit)
        self._details_soon = QTimer(self, singleShot=True, interval=_DETAILS_DELAY_MS)
        self._details_soon.timeout.connect(self._read_details)
        self.details: _Details | None = None
        self._ranker: Ranker | None = None
        self.trials = _TrialList(self.live, self.refresh)
        self.trials.selected.connect(self._ask)

        self.other = VersionChoice("A second model or version", self._ask, nothing="Compare with…")
        self.match_count = Choice("How many to show", self._ask, [(f"Top {count}", count) for count in (5, 10, 20)])
        self.export_button = button("Export figure…", self._export)
        self.overlay = QCheckBox("Overlay the evidence")
        self.overlay.toggled.connect(lambda _: self._show_overlays())
        self.first = _CandidatesCard(self.live, self.overlay)
        self.second = _CandidatesCard(self.live)
        self.first.shown.connect(self._show_trial)
        self.second.shown.connect(self._show_second_outcome)

        self.outcome = label(role="answer")
        self.role = label(role="muted")
        self.seen = named(ImageButton(largest=380), "Image shown")
        self.evidence = named(ImageButton(largest=380), "Evidence")
        self.evidence_note = label(EVIDENCE_NOTE, "muted")
        self.clues = _CluesCard()
        seen_card = Card((row((self.seen, 1), (self.evidence, 1)), 1), self.evidence_note)
        self._about = as_widget(column(self.outcome, self.role, (row((seen_card, 4), (self.clues, 5)), 1)))

        cards = scrolling(column((self._about, 4), (self.first, 3), (self.second, 3)))
        filters = self.trials.filters
        controls = row(filters.version, self.other, filters.mode, self.match_count, STRETCH, self.export_button)
        splitter = Splitter("trial", left=self.trials, right=cards, widths=[335, 800])
        splitter.setStretchFactor(1, 1)
        self.set_content(column(controls, (splitter, 1)))

    def show_subject(self, subject: SubjectStatus) -> None:
        self.other.offer_versions(subject)
        if ranker := self.trials.filters.offer(subject):
            self._ranker = ranker
            self._lister.run(lambda: self.live.study.trials(*ranker), self.trials.show_entries)

    def _ask(self) -> None:
        """Asks each chosen version about the selected trial."""
        key = self.trials.table.key
        self.second.setVisible(self.other.value is not None and key is not None)
        if self._ranker is None or key is None:
            self.first.say("No trial passes these filters.")
            return
        session, trial = key
        self.first.ask(self._ranker, session, trial, self.match_count.value)
        if self.other.value:
            model, version = self.other.value
            self.second.ask(self._ranker._replace(model=model, version=version), session, trial, self.match_count.value)

    def _show_trial(self) -> None:
        retrieval = self.first.retrieval
        self._about.setVisible(retrieval is not None)
        self.export_button.setEnabled(retrieval is not None)
        self.overlay.setVisible(bool(retrieval and retrieval.evidence))
        if retrieval is None:
            return
        self.outcome.setText(retrieval.outcome)
        self.role.setText(f"Session {retrieval.session}, trial {retrieval.trial}. {wording.ROLE_NOTES[retrieval.role]}")
        self.seen.show_image(CaptionedImage(retrieval.jpegs()[0], retrieval.shown, "Image shown", tone="plain"))
        self.evidence.setVisible(bool(retrieval.evidence))
        show_text(self.evidence_note, EVIDENCE_NOTE if retrieval.evidence else "")
        self._details_soon.start()

    def _show_second_outcome(self) -> None:
        if retrieval := self.second.retrieval:
            self.second.headline.setText(f"{retrieval.model} v{retrieval.version}. {retrieval.outcome}")

    def _read_details(self) -> None:
        if found := self.first.retrieval:
            explain = self.live.study.explain
            self._detailer.run(lambda: _Details(found, explain(found), found.evidence_jpegs()), self._show_details)

    def _show_details(self, details: _Details) -> None:
        self.details = details
        self.clues.show_explanation(details.explanation, is_hit=details.retrieval.rank == 1)
        self.evidence.show_image(CaptionedImage(details.evidence[0], "", "Evidence"))
        self._show_overlays()

    def _show_overlays(self) -> None:
        if self.details and self.details.retrieval is self.first.retrieval:
            self.first.show_images(self.details.evidence[1:] if self.overlay.isChecked() else [])

    def _export(self) -> None:
        if self.first.retrieval:
            ExportFigureDialog(self, self.live, self.first.retrieval).open()
