"""The first screen: recent studies, a new one, or the demo."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from PySide6.QtCore import QSettings, Signal
from PySide6.QtWidgets import QApplication, QLabel, QListWidget, QProgressBar, QWidget

from voxelkeep_app.gui.widgets.basics import STRETCH, button, column, holding, label, row

_MOST_RECENT = 8


def recent_studies() -> list[str]:
    """Returns the folders of the studies that were opened last, newest first."""
    lines = str(QSettings().value("recent", "")).split("\n")
    return [line for line in lines if line]


def remember_study(path: Path) -> None:
    """Puts a study's folder first among the recent ones."""
    folders = [str(path), *recent_studies()]
    distinct_folders = list(dict.fromkeys(folders))
    QSettings().setValue("recent", "\n".join(distinct_folders[:_MOST_RECENT]))


class Welcome(QWidget):
    """What the window shows while no study is open."""

    study_chosen = Signal(Path)

    def __init__(self, new: Callable[[], Any], open_other: Callable[[], Any], demo: Callable[[], Any]) -> None:
        super().__init__()
        self.new_button = button("New study…", new, "primary")
        self.demo_button = button("Open the demo", demo)
        self.recent = QListWidget()
        self.recent_title = label("Recent studies", "heading")
        self.recent.setAccessibleName("Recent studies")
        self.recent.itemActivated.connect(lambda item: self.study_chosen.emit(Path(item.text())))
        self.message = label(role="muted")
        self.bar = QProgressBar(maximum=0)

        logo = QLabel(pixmap=QApplication.windowIcon().pixmap(64))
        about = label("Keeps each subject's brain-to-image model up to date, scan after scan.", "muted")
        heading = row(logo, (column(label("Voxelkeep", "title"), about), 1))
        gap = label()
        buttons = row(self.new_button, button("Open a study…", open_other), self.demo_button, STRETCH)
        content = holding(column(heading, gap, buttons, self.message, self.bar, self.recent_title, self.recent))
        content.setFixedWidth(600)
        self.setLayout(column(STRETCH, row(STRETCH, content, STRETCH), STRETCH))
        self.refresh()

    def refresh(self, working_on: str = "") -> None:
        """Lists the recent studies anew. A `working_on` message is shown with a busy bar."""
        self.recent.clear()
        self.recent.addItems(recent_studies())
        for widget in (self.recent, self.recent_title):
            widget.setVisible(self.recent.count() > 0)
        self.bar.setVisible(bool(working_on))
        self.message.setText(
            working_on or "New here? The demo has a simulated subject, with one session left to learn."
        )
