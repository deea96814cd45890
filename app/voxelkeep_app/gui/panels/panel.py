"""What the panels share: they are built when first seen, refresh only while visible, and say what to do while empty."""

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QLayout

from voxelkeep.status import SubjectStatus
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.widgets.basics import Placeholder, holding
from voxelkeep_app.gui.widgets.turns import in_turn


class Panel(Placeholder):
    needs_a_model = False

    def __init__(self, live: LiveStudy) -> None:
        super().__init__("Opening the study…")
        self.live, self._is_built = live, False
        live.changed.connect(self._refresh_in_turn)
        live.jobs_changed.connect(self._refresh_if_empty)

    def build(self) -> None:
        raise NotImplementedError

    def set_content(self, layout: QLayout) -> None:
        self.addWidget(holding(layout, 8))

    def show_subject(self, subject: SubjectStatus) -> None:
        raise NotImplementedError

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        if not self._is_built:
            self.build()
            self._is_built = True
        self.refresh()

    def _refresh_in_turn(self) -> None:
        in_turn(self, self.refresh)

    def _refresh_if_empty(self) -> None:
        if self.currentWidget() is self.empty:
            self.refresh()

    def refresh(self) -> None:
        subject = self.live.subject
        if not (self._is_built and self.isVisible()) or self.live.status is None:
            return
        if subject and (subject.best or not self.needs_a_model):
            self.show_content(True)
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
        self.show_content(False)
