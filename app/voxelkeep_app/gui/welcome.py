"""The first screen: recent studies, a new one, or the demo."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from PySide6.QtCore import QSettings, Signal
from PySide6.QtWidgets import QApplication, QLabel, QListWidget, QProgressBar, QWidget

from voxelkeep_app.gui.widgets.basics import STRETCH, button, column, holding, label, row

_MOST_RECENT = 8


def recent_studies() -> list[str]:
    return [line for line in str(QSettings().value("recent", "")).split("\n") if line]


def remember_study(path: Path) -> None:
    QSettings().setValue("recent", "\n".join(list(dict.fromkeys([str(path), *recent_studies()]))[:_MOST_RECENT]))


class Welcome(QWidget):
    study_chosen = Signal(Path)

    def __init__(self, new: Callable[[], Any], open_other: Callable[[], Any], demo: Callable[[], Any]) -> None:
        super().__init__()
        self.new_button = button("New study…", new, "primary")
        self.demo_button = button("Open the demo", demo)
        self.recent, self.recent_title = QListWidget(), label("Recent studies", "heading")
        self.recent.setAccessibleName("Recent studies")
        self.recent.itemActivated.connect(lambda item: self.study_chosen.emit(Path(item.text())))
        self.message, self.bar = label(role="muted"), QProgressBar(maximum=0)
        logo = QLabel(pixmap=QApplication.windowIcon().pixmap(64))
        about = label("Keeps each participant's brain-to-image model up to date, scan after scan.", "muted")
        content = holding(
            column(
                row(logo, (column(label("Voxelkeep", "title"), about), 1)),
                label(),
                row(self.new_button, button("Open a study…", open_other), self.demo_button, STRETCH),
                self.message,
                self.bar,
                self.recent_title,
                self.recent,
            )
        )
        content.setFixedWidth(600)
        self.setLayout(column(STRETCH, row(STRETCH, content, STRETCH), STRETCH))
        self.refresh()

    def refresh(self, working_on: str = "") -> None:
        self.recent.clear()
        self.recent.addItems(recent_studies())
        for widget in (self.recent, self.recent_title):
            widget.setVisible(self.recent.count() > 0)
        self.bar.setVisible(bool(working_on))
        self.message.setText(
            working_on or "New here? The demo has a simulated participant, with one session left to learn."
        )
