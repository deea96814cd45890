"""What the panels share: they refresh only while visible, and say what to do while empty."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QLayout, QStackedWidget

from voxelkeep.views.status import SubjectStatus
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.widgets.basics import holding, label
from voxelkeep_app.gui.widgets.turns import in_turn


class Panel(QStackedWidget):
    needs_a_model = False

    def __init__(self, live: LiveStudy) -> None:
        super().__init__()
        self.live = live
        self.empty = label("Opening the study…", "muted")
        self.empty.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.addWidget(self.empty)
        live.changed.connect(self._refresh_in_turn)
        live.jobs_changed.connect(self._refresh_if_empty)

    def set_content(self, layout: QLayout) -> None:
        self.addWidget(holding(layout, 8))

    def show_subject(self, subject: SubjectStatus) -> None:
        raise NotImplementedError

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self.refresh()

    def _refresh_in_turn(self) -> None:
        in_turn(self, self.refresh)

    def _refresh_if_empty(self) -> None:
        if self.currentWidget() is self.empty:
            self.refresh()

    def refresh(self) -> None:
        subject = self.live.subject
        if not self.isVisible() or self.live.status is None:
            return
        if subject and (subject.best or not self.needs_a_model):
            self.setCurrentIndex(1)
            self.show_subject(subject)
            return
        if self.live.open_jobs:
            self.empty.setText(f"{self.live.open_jobs[0].title}…\nResults appear here as they come.")
        elif subject:
            self.empty.setText("No model has learned a session yet.\nPress Update, at the top right.")
        else:
            self.empty.setText(
                "This study has no session yet.\nPress Add session, or drop a session's files on this window."
            )
        self.setCurrentIndex(0)
