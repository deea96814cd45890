"""The sidebar with the views and the subjects, and the stack of pages that it switches between."""

from functools import partial
from typing import TypeVar

from PySide6.QtCore import QMargins, QSignalBlocker, QSize, Qt
from PySide6.QtWidgets import QFrame, QListWidget, QListWidgetItem, QStackedWidget, QTabWidget, QWidget

from voxelkeep.study import subject_state
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.panels import VIEWS, View
from voxelkeep_app.gui.widgets.basics import TONE_ICONS, button, column, icon, label, named

_Panel = TypeVar("_Panel", bound=QWidget)
_SIDEBAR_WIDTH = 176


class Pages(QStackedWidget):
    """Every view, with a tab for each of its pages if it has several."""

    def __init__(self, live: LiveStudy) -> None:
        super().__init__()
        self.by_title: dict[str, QWidget] = {}
        for view in VIEWS:
            tabs = QTabWidget(tabBarAutoHide=True)
            for title, make_panel in view.pages.items():
                self.by_title[title] = make_panel(live)
                tabs.addTab(self.by_title[title], title)
            self.addWidget(tabs)

    @property
    def view(self) -> View:
        return VIEWS[self.currentIndex()]

    def panel(self, kind: type[_Panel]) -> _Panel:
        return next(panel for panel in self.by_title.values() if isinstance(panel, kind))

    def show_panel(self, kind: type[_Panel]) -> _Panel:
        """Goes to a page, and returns its panel."""
        panel = self.panel(kind)
        for tabs in self.findChildren(QTabWidget, options=Qt.FindChildOption.FindDirectChildrenOnly):
            if tabs.indexOf(panel) >= 0:
                tabs.setCurrentWidget(panel)
                self.setCurrentWidget(tabs)
        return panel


class Sidebar(QFrame):
    """The main views, the subjects, and at the foot the models and the jobs."""

    def __init__(self, live: LiveStudy, pages: Pages) -> None:
        super().__init__()
        self.setProperty("role", "sidebar")
        self.setFixedWidth(_SIDEBAR_WIDTH)
        self._live = live
        self.buttons = {}
        for index, view in enumerate(VIEWS):
            entry = button(f"  {view.title}", partial(pages.setCurrentIndex, index), "view")
            entry.setIcon(icon(view.icon, "plain"))
            entry.setIconSize(QSize(20, 20))
            entry.setCheckable(True)
            entry.setAutoExclusive(True)
            self.buttons[view.title] = entry
        self.buttons[pages.view.title].setChecked(True)
        pages.currentChanged.connect(lambda _: self.buttons[pages.view.title].setChecked(True))

        self.subjects = named(QListWidget(), "Subjects")
        self.subjects.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.subjects.currentItemChanged.connect(
            lambda item, _: live.select_subject(item.data(Qt.ItemDataRole.UserRole))
        )
        heading = label("Subjects", "muted")
        heading.setContentsMargins(8, 14, 0, 2)
        main = [self.buttons[view.title] for view in VIEWS if view.is_main]
        others = [self.buttons[view.title] for view in VIEWS if not view.is_main]
        layout = column(*main, heading, (self.subjects, 1), *others, margins=QMargins(8, 12, 8, 8))
        layout.setSpacing(2)
        self.setLayout(layout)
        live.changed.connect(self._list_subjects)

    def _list_subjects(self) -> None:
        with QSignalBlocker(self.subjects):
            self.subjects.clear()
            for subject in self._live.status.subjects if self._live.status else []:
                state, tone = subject_state(subject, self._live.proposals.get(subject.id))
                item = QListWidgetItem(icon(*TONE_ICONS[tone]), f"{subject.id}\n{state}")
                self.subjects.addItem(item)
                item.setData(Qt.ItemDataRole.UserRole, subject.id)
                if subject is self._live.subject:
                    self.subjects.setCurrentItem(item)
