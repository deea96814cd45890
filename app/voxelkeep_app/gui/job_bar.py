"""The line at the bottom of the window: what is running, or how the last job ended."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QProgressBar, QSizePolicy, QWidget

from voxelkeep.jobs.status import Job
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.panels.jobs import time_left
from voxelkeep_app.gui.widgets.basics import button, label, row, tooltip


class JobBar(QWidget):
    details_wanted = Signal()

    def __init__(self, live: LiveStudy) -> None:
        super().__init__()
        self._live = live
        self.message, self.left = label(wrap=False), label(role="muted", wrap=False)
        self.message.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.bar = QProgressBar(maximum=1000)
        self.bar.setAccessibleName("Progress of the running job")
        self.bar.setFixedWidth(200)
        self.cancel_button = button("Cancel", self._cancel)
        details = button("Jobs", self.details_wanted.emit)
        layout = row((self.message, 1), self.left, self.bar, self.cancel_button, details)
        layout.setContentsMargins(4, 0, 0, 0)
        self.setLayout(layout)
        live.jobs_changed.connect(self._refresh)
        live.job_ended.connect(self._ended)
        live.trouble.connect(self._say)
        self._refresh()

    def _say(self, text: str) -> None:
        self.message.setText(text)
        self.message.setToolTip(tooltip(text))

    def _refresh(self) -> None:
        jobs = self._live.open_jobs
        for widget in (self.left, self.bar, self.cancel_button):
            widget.setVisible(bool(jobs))
        if jobs:
            job = jobs[0]
            self._say(
                "Cancelling…"
                if job.cancel_requested
                else job.message
                if job.kind in ("update", "compare") and job.message
                else f"{job.title}. {job.message}"
            )
            queued = f"{len(jobs) - 1} more queued" * (len(jobs) > 1)
            self.left.setText(" · ".join(filter(None, (job.device, time_left(job), queued))))
            self.bar.setValue(round(1000 * job.fraction))

    def _ended(self, job: Job) -> None:
        if not self._live.open_jobs:
            wrote = job.state == "done" and job.kind in ("report", "embed", "import", "index") and job.results
            self._say(job.results[-1] if wrote else f"{job.title}. {job.message}")

    def _cancel(self) -> None:
        if jobs := self._live.open_jobs:
            self._live.act(lambda: self._live.study.jobs.cancel(jobs[0].id))
