"""The list of trials, which sorts and filters, and fetches thumbnails as they scroll into view."""

from collections.abc import Callable, Sequence
from typing import Any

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

_ICON = 40
_MOST_ICONS = 2000
_RESPONSES = {True: "right", False: "wrong", None: wording.NONE}
_SORT_KEYS: dict[str, Callable[[TrialEntry], Any]] = {
    "Trial": lambda entry: entry.trial,
    "Session": lambda entry: entry.session,
    "Rank": lambda entry: (entry.rank is None, entry.rank),
    "Answer": lambda entry: _RESPONSES[entry.correct],
    "Kind": lambda entry: entry.role,
}
_Filters = list[tuple[str, Callable[[TrialEntry], bool]]]
_KINDS: _Filters = [
    ("Test trials", lambda entry: entry.role == "test"),
    ("Validation trials", lambda entry: entry.role == "validation"),
    ("Training trials", lambda entry: entry.role not in ("test", "validation")),
    ("All trials", lambda entry: True),
]
_RESULTS: _Filters = [
    ("Hits and misses", lambda entry: True),
    ("Hits", lambda entry: entry.rank == 1),
    ("In the top 5", lambda entry: entry.rank is not None and entry.rank <= 5),
    ("Misses", lambda entry: entry.rank is not None and entry.rank > 1),
]
_ANSWERS: _Filters = [
    ("Any answer", lambda entry: True),
    ("Answered right", lambda entry: entry.correct is True),
    ("Answered wrong", lambda entry: entry.correct is False),
]


class _Rows(Sequence[Sequence[Cell]]):
    """A row is made only when the table draws it."""

    def __init__(self, entries: list[TrialEntry], thumbnail: Callable[[int], QIcon | None]) -> None:
        self._entries, self._thumbnail = entries, thumbnail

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
    selected = Signal()

    def __init__(self, live: LiveStudy) -> None:
        super().__init__()
        self._study = live.study
        self._entries: list[TrialEntry] = []
        self._icons: dict[int, QIcon] = {}
        self._wanted: set[int] = set()
        self._sorter = Background(self, live.failed.emit)
        self._fetcher = Background(self, live.trouble.emit, latest_only=False)
        self._fetch_soon = QTimer(self, singleShot=True, interval=10)
        self._fetch_soon.timeout.connect(self._fetch)
        self.session = Choice("Session", self._filter, [("All sessions", None)])
        self.kind, self.result, self.answer = (
            Choice(name, self._filter, options)
            for name, options in (("Kind of trial", _KINDS), ("Result", _RESULTS), ("Participant's answer", _ANSWERS))
        )
        self.count = label(role="muted")
        self.table = Table("Trials", list(_SORT_KEYS))
        self.table.setIconSize(QSize(_ICON, _ICON))
        self.table.verticalHeader().setDefaultSectionSize(_ICON + 4)
        self.table.selected.connect(self.selected)
        header = self.table.horizontalHeader()
        header.setSortIndicatorShown(True)
        header.setSortIndicator(1, Qt.SortOrder.DescendingOrder)
        header.sortIndicatorChanged.connect(lambda *_: self._filter())
        filters = QGridLayout()
        for place, choice in enumerate((self.session, self.kind, self.result, self.answer)):
            filters.addWidget(choice, *divmod(place, 2))
        layout = column(filters, (self.table, 1), self.count)
        layout.setContentsMargins(0, 0, 0, 0)
        self.setLayout(layout)

    def offer_sessions(self, numbers: Sequence[int]) -> None:
        self.session.offer([("All sessions", None), *((f"Session {number}", number) for number in numbers)])

    def show_entries(self, entries: list[TrialEntry]) -> None:
        self._entries = entries
        self._filter()

    def _filter(self) -> None:
        entries, session, header = self._entries, self.session.value, self.table.horizontalHeader()
        kind, result, answer = self.kind.value, self.result.value, self.answer.value
        key = list(_SORT_KEYS.values())[header.sortIndicatorSection()]
        descending = header.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder

        def arrange() -> tuple[list[TrialEntry], list[tuple[int, int]]]:
            kept = [e for e in entries if session in (None, e.session) and kind(e) and result(e) and answer(e)]
            kept.sort(key=key, reverse=descending)
            return kept, [(entry.session, entry.trial) for entry in kept]

        self._sorter.run(arrange, self._show)

    def _show(self, arranged: tuple[list[TrialEntry], list[tuple[int, int]]]) -> None:
        kept, keys = arranged
        self.table.show_rows(_Rows(kept, self._thumbnail), keys, next(iter(keys), None))
        self.count.setText(
            f"{len(kept):,} of {wording.counted(len(self._entries), 'trial')}. Arrow keys step through them."
        )
        self.selected.emit()

    def _thumbnail(self, image: int) -> QIcon | None:
        if image not in self._icons:
            self._icons[image] = QIcon()
            self._wanted.add(image)
            self._fetch_soon.start()
        return self._icons[image]

    def _fetch(self) -> None:
        wanted, self._wanted = self._wanted, set()
        self._fetcher.run(lambda: self._study.thumbnails(wanted), self._keep)

    def _keep(self, jpegs: dict[int, bytes]) -> None:
        if len(self._icons) > _MOST_ICONS:
            self._icons.clear()
        side, smooth = round(_ICON * self.devicePixelRatioF()), Qt.TransformationMode.SmoothTransformation
        for image, jpeg in jpegs.items():
            small = pixmap(jpeg).scaled(side, side, Qt.AspectRatioMode.KeepAspectRatio, smooth)
            self._icons[image] = QIcon(small)
            self._icons[image].addPixmap(small, QIcon.Mode.Selected)
        self.table.viewport().update()
