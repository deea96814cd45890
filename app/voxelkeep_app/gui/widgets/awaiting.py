"""Asks the study for something that a job may first have to compute."""

from collections.abc import Callable
from typing import Any

from PySide6.QtCore import QObject, Signal

from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.live_study import LiveStudy


class Awaiting(QObject):
    """A question to the study, which is asked again once the job that it waits for is done."""

    answered = Signal(object)
    unanswered = Signal(str)  # why there is no answer: `meanwhile`, or the message of a failure

    def __init__(self, parent: QObject, live: LiveStudy, meanwhile: str) -> None:
        super().__init__(parent)
        self._live = live
        self._meanwhile = meanwhile
        self._attempt: Callable[[], Any] = lambda: None
        self._job_id: int | None = None
        self._reader = Background(self, self.unanswered.emit)
        live.jobs_changed.connect(self._look_at_job)

    def ask(self, attempt: Callable[[], Any]) -> None:
        """Runs `attempt` in the background. It returns the answer, or the id of the job after which it will."""
        self._attempt = attempt
        self._job_id = None
        self._reader.run(attempt, self._take_answer)

    def _take_answer(self, answer: Any) -> None:
        if isinstance(answer, int):
            self._job_id = answer
            self.unanswered.emit(self._meanwhile)
            self._look_at_job()
        else:
            self.answered.emit(answer)

    def _look_at_job(self) -> None:
        """Asks again if the awaited job is done, and gives up if it ended in any other way."""
        for job in self._live.jobs:
            if job.id != self._job_id:
                continue
            if job.state == "done":
                self.ask(self._attempt)
            elif not job.is_open:
                self._job_id = None
                self.unanswered.emit(job.message)
