"""The list of trials, which sorts and filters, and fetches thumbnails as they scroll into view."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from PySide6.QtCore import QSize, Qt, QTimer, Signal
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QGridLayout, QWidget

from voxelkeep import wording
from voxelkeep.models.retrieval import TrialEntry
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.widgets.basics import Choice, column, label
from voxelkeep_app.gui.widgets.pictures import pixmap
from voxelkeep_app.gui.widgets.table import Cell, Table

_ICON_SIDE = 40  # pixels
_MOST_ICONS = 2000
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


class _Rows(Sequence[Sequence[Cell]]):
    """The table's rows, each of which is made only when the table draws it."""

    def __init__(self, entries: list[TrialEntry], thumbnail: Callable[[int], QIcon | None]) -> None:
        self._entries = entries
        self._thumbnail = thumbnail

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, place: Any) -> Any:
        entry = self._entries[place]
        rank = "1 ✓" if entry.rank == 1 else str(entry.rank or wording.NONE)
        return [
            (self._thumbnail(entry.image_id), str(entry.trial)),
            str(entry.session),
            rank,
            _RESPONSES[entry.correct],
            entry.role,
        ]


class TrialList(QWidget):
    """A table of trials under four filters. The key of a row is its session and trial."""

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

        self.table = Table("Trials", list(_SORT_KEYS))
        self.table.setIconSize(QSize(_ICON_SIDE, _ICON_SIDE))
        self.table.verticalHeader().setDefaultSectionSize(_ICON_SIDE + 4)
        self.table.selected.connect(self.selected)
        header = self.table.horizontalHeader()
        header.setSortIndicatorShown(True)
        header.setSortIndicator(1, Qt.SortOrder.DescendingOrder)  # The latest session comes first.
        header.sortIndicatorChanged.connect(lambda *_: self._filter_and_sort())

        filters = QGridLayout()
        filters.addWidget(self.session, 0, 0)
        filters.addWidget(self.kind, 0, 1)
        filters.addWidget(self.result, 1, 0)
        filters.addWidget(self.answer, 1, 1)
        layout = column(filters, (self.table, 1), self.count)
        layout.setContentsMargins(0, 0, 0, 0)
        self.setLayout(layout)

    def offer_sessions(self, numbers: Sequence[int]) -> None:
        """Sets the sessions by which the list can be filtered."""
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
        self.table.show_rows(_Rows(listing.entries, self._thumbnail), keys=listing.keys, default=first_key)
        all_trials = wording.counted(len(self._entries), "trial")
        self.count.setText(f"{len(listing.entries):,} of {all_trials}. Arrow keys step through them.")
        self.selected.emit()

    def _thumbnail(self, image_id: int) -> QIcon | None:
        """Gives an image's icon, which is blank until it has been fetched together with others that are wanted."""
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
        if len(self._icons) > _MOST_ICONS:
            self._icons.clear()
        side = round(_ICON_SIDE * self.devicePixelRatioF())
        for image_id, jpeg in jpegs.items():
            small = pixmap(jpeg).scaled(
                side, side, Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation
            )
            self._icons[image_id] = QIcon(small)
            self._icons[image_id].addPixmap(small, QIcon.Mode.Selected)  # Qt would tint it in the selected row.
        self.table.viewport().update()
