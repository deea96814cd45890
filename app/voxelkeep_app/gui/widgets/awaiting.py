"""Asks the study for something that a job may first have to compute."""

from collections.abc import Callable
from typing import Any

from PySide6.QtCore import QObject, Signal

from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.live_study import LiveStudy


class Awaiting(QObject):
    answered = Signal(object)
    unanswered = Signal(str)

    def __init__(self, parent: QObject, live: LiveStudy, meanwhile: str) -> None:
        super().__init__(parent)
        self._live, self._meanwhile = live, meanwhile
        self._attempt: Callable[[], Any] = lambda: None
        self._job: int | None = None
        self._reader = Background(self, self.unanswered.emit)
        live.jobs_changed.connect(self._look_at_job)

    def ask(self, attempt: Callable[[], Any]) -> None:
        """`attempt` returns the answer, or the id of the job after which it will."""
        self._attempt, self._job = attempt, None
        self._reader.run(attempt, self._heard)

    def _heard(self, answer: Any) -> None:
        if isinstance(answer, int):
            self._job = answer
            self.unanswered.emit(self._meanwhile)
            self._look_at_job()
        else:
            self.answered.emit(answer)

    def _look_at_job(self) -> None:
        for job in self._live.jobs:
            if job.id == self._job and job.state == "done":
                self.ask(self._attempt)
            elif job.id == self._job and not job.is_open:
                self._job = None
                self.unanswered.emit(job.message)
