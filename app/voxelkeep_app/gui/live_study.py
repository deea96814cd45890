"""An open study, as the panels see it: its latest status, its jobs, and what is selected."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from PySide6.QtCore import QObject, Qt, QTimer, Signal

from voxelkeep import Study
from voxelkeep.jobs.status import Job
from voxelkeep.models.curves import ModelCurves
from voxelkeep.status import StudyStatus, SubjectStatus
from voxelkeep_app.gui.background import Background

_POLL_MS = 400
_INBOX_MS = 20_000


def _active_versions(subject: SubjectStatus | None) -> object:
    return subject and (subject.id, [(model.name, model.active_version) for model in subject.models])


class LiveStudy(QObject):
    changed = Signal()
    jobs_changed = Signal()
    job_ended = Signal(object)
    session_chosen = Signal(int)
    failed = Signal(str)
    trouble = Signal(str)  # Something that needs no answer, such as a drive that is away.

    def __init__(self, study: Study, parent: QObject) -> None:
        super().__init__(parent)
        self.study = study
        self.status: StudyStatus | None = None
        self.curves: list[ModelCurves] = []
        self.jobs: list[Job] = []
        self._subject: str | None = None
        self._revision: object = None
        self._poller = Background(self, self.trouble.emit)
        self._inbox = Background(self, self.trouble.emit)
        self._reader = Background(self, self._read_again_later)
        self._charter = Background(self, self.failed.emit)
        self._actor = Background(self, self.failed.emit, latest_only=False)
        # The plots' library loads once the sessions are on screen, before anyone asks for a plot.
        self.changed.connect(self._load_plots, Qt.ConnectionType.SingleShotConnection)
        for interval, slot in ((_POLL_MS, self._poll), (_INBOX_MS, self.poll_inbox)):
            timer = QTimer(self, interval=interval)
            timer.timeout.connect(slot)
            timer.start()
        QTimer.singleShot(0, self, self._poll)  # Reading while the panels are built would slow both.

    @property
    def subject(self) -> SubjectStatus | None:
        return self.status.subject(self._subject) if self.status else None

    @property
    def open_jobs(self) -> list[Job]:
        """In the order in which they run."""
        return sorted((job for job in self.jobs if job.is_open), key=lambda job: (job.state != "running", job.id))

    def select_subject(self, name: str) -> None:
        if name != self._subject:
            self._subject, self.curves = name, []
            self._read_curves()
            self.changed.emit()

    def act(self, action: Callable[[], Any]) -> None:
        """Changes the study. A refusal comes back through `failed`."""
        self._actor.run(action, lambda _: self._poll())

    def poll_inbox(self) -> None:
        if not self._inbox.is_busy:
            self._inbox.run(self.study.poll_inbox)

    def _poll(self) -> None:
        def look() -> tuple[int, list[Job]]:
            jobs = self.study.jobs.recent()
            if any(job.is_open for job in jobs):
                self.study.jobs.resume()
            return self.study.revision(), jobs

        if not self._poller.is_busy:
            self._poller.run(look, self._polled)

    def _polled(self, found: tuple[int, list[Job]]) -> None:
        revision, jobs = found
        finished_before = {job.id: job.finished for job in self.jobs}
        ended = [job for job in jobs if not job.is_open and finished_before.get(job.id) != job.finished]
        if jobs != self.jobs:
            self.jobs = jobs
            self.jobs_changed.emit()
        if self._revision is not None:
            for job in reversed(ended):
                self.job_ended.emit(job)
        # A refused inbox session changes the status without changing the study.
        stamp = revision, [job.id for job in jobs if job.state in ("refused", "failed", "cancelled")]
        if stamp != self._revision and not self._reader.is_busy:
            self._revision = stamp
            self._reader.run(self.study.status, self._show_status)

    def _load_plots(self) -> None:
        QTimer.singleShot(200, self, lambda: self._inbox.run(lambda: import_module("voxelkeep_app.gui.widgets.plot")))

    def _read_again_later(self, message: str) -> None:
        self.trouble.emit(message)
        self._revision = ()

    def _show_status(self, status: StudyStatus) -> None:
        before, self.status = self.subject, status
        if self.subject is None:
            self._subject, self.curves = status.subjects[0].id if status.subjects else None, []
        if self.subject and _active_versions(before) != _active_versions(self.subject):
            self._read_curves()
        self.changed.emit()

    def _read_curves(self) -> None:
        if subject := self._subject:
            self._charter.run(lambda: self.study.curves(subject), self._show_curves)

    def _show_curves(self, curves: list[ModelCurves]) -> None:
        self.curves = curves
        self.changed.emit()
