"""The line at the bottom of the window: what is running, or how the last job ended."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QProgressBar, QSizePolicy, QWidget

from voxelkeep.jobs.status import Job
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.panels.jobs import time_left
from voxelkeep_app.gui.widgets.basics import button, label, row, tooltip
from voxelkeep_app.gui.widgets.open_saved import OpenSavedButton
from voxelkeep_app.gui.words import for_the_window

_BAR_STEPS = 1000


def _running_message(job: Job) -> str:
    if job.cancel_requested:
        return "Cancelling…"
    if job.kind in ("update", "compare") and job.message:
        return job.message
    return f"{job.title}. {job.message}"


def _ended_message(job: Job) -> str:
    if job.state == "done" and job.kind in ("report", "embed", "import", "index") and job.results:
        return job.results[-1]
    return f"{job.title}. {job.message}"


def _outlook(job: Job, jobs_behind: int) -> str:
    """Says where a job runs, how long it still needs, and how many jobs wait behind it, as far as each is known."""
    remarks = [job.device, time_left(job)]
    if jobs_behind:
        remarks.append(f"{jobs_behind} more queued")
    return " · ".join(remark for remark in remarks if remark)


class JobBar(QWidget):
    """The running job's message and progress, with buttons to cancel it and to see every job."""

    details_wanted = Signal()

    def __init__(self, live: LiveStudy) -> None:
        super().__init__()
        self._live = live
        self.message = label(wrap=False)
        self.left = label(role="muted", wrap=False)
        self.message.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.bar = QProgressBar(maximum=_BAR_STEPS)
        self.bar.setAccessibleName("Progress of the running job")
        self.bar.setFixedWidth(200)
        self.cancel_button = button("Cancel", self._cancel)
        details = button("Jobs", self.details_wanted.emit)
        self.open_button = OpenSavedButton()
        layout = row((self.message, 1), self.open_button, self.left, self.bar, self.cancel_button, details)
        layout.setContentsMargins(4, 0, 0, 0)
        self.setLayout(layout)

        live.jobs_changed.connect(self._refresh)
        live.job_ended.connect(self._show_ending)
        live.trouble.connect(self._say)
        self._refresh()

    def _say(self, text: str) -> None:
        text = for_the_window(text)
        self.message.setText(text)
        self.message.setToolTip(tooltip(text))

    def _refresh(self) -> None:
        jobs = self._live.open_jobs
        for widget in (self.left, self.bar, self.cancel_button):
            widget.setVisible(bool(jobs))
        if jobs:
            job = jobs[0]
            self._say(_running_message(job))
            self.left.setText(_outlook(job, jobs_behind=len(jobs) - 1))
            self.bar.setValue(round(_BAR_STEPS * job.fraction))

    def _show_ending(self, job: Job) -> None:
        if not self._live.open_jobs:
            self._say(_ended_message(job))

    def _cancel(self) -> None:
        if jobs := self._live.open_jobs:
            self._live.act(lambda: self._live.study.jobs.cancel(jobs[0].id))
