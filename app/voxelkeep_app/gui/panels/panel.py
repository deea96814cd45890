"""The base class of the pages. A panel is built when it is first seen, and refreshes only while it is visible."""

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QLayout

from voxelkeep.study import SubjectStatus
from voxelkeep_app.gui.background import defer
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.widgets.basics import Placeholder, as_widget


class Panel(Placeholder):
    """A page about the selected subject. A subclass provides `build` and `show_subject`."""

    needs_a_model = False  # If true, the page stays empty until a model has been trained.

    def __init__(self, live: LiveStudy) -> None:
        super().__init__("Opening the study…")
        self.live = live
        self._is_built = False
        live.changed.connect(self._refresh_later)
        live.jobs_changed.connect(self._refresh_if_empty)

    def build(self) -> None:
        """Creates the widgets and passes their layout to `set_content`. It runs once, when the page is first seen."""
        raise NotImplementedError

    def set_content(self, layout: QLayout) -> None:
        """Adds the layout that is shown whenever the panel is not empty."""
        self.addWidget(as_widget(layout, 6))

    def show_subject(self, subject: SubjectStatus) -> None:
        """Fills the widgets from a subject's latest status. It runs at every refresh."""
        raise NotImplementedError

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        if not self._is_built:
            self.build()
            self._is_built = True
        self.refresh()

    def _refresh_later(self) -> None:
        defer(self, self.refresh)

    def _refresh_if_empty(self) -> None:
        if self.currentIndex() == 0:
            self.refresh()

    def refresh(self) -> None:
        """Shows the selected subject, or says why there is nothing to show. A hidden panel is left as it is."""
        if not self._is_built or not self.isVisible() or self.live.status is None:
            return
        subject = self.live.subject
        if subject and (subject.best or not self.needs_a_model):
            self.show_content(True)
            self.show_subject(subject)
        else:
            self.empty.setText(self._why_empty(subject))
            self.show_content(False)

    def _why_empty(self, subject: SubjectStatus | None) -> str:
        if jobs := self.live.open_jobs:
            return f"{jobs[0].title}\n{jobs[0].message}\n\nThe results appear here as soon as they are ready."
        if subject:
            return "No model has been trained for this subject yet.\nThe blue button at the top right is the next step."
        return "This study has no sessions yet.\nPress Import session, or drop a session's files on this window."
