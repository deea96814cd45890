"""The queue, with each job's progress, results and log."""

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QPlainTextEdit, QWidget

from voxelkeep import wording
from voxelkeep.charts import Chart, Point, Series
from voxelkeep.jobs.status import Job
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.widgets.basics import STRETCH, button, column, icon, row
from voxelkeep_app.gui.widgets.chart_card import ChartCard
from voxelkeep_app.gui.widgets.table import Cell, Table

_ICONS = {
    "queued": ("clock-outline", "waiting"),
    "running": ("play-circle", "plain"),
    "done": ("check-circle", "good"),
    "refused": ("alert", "warning"),
    "failed": ("alert-octagon", "warning"),
    "cancelled": ("cancel", "muted"),
}
_NO_CURVE = "This appears while a network trains."


def time_left(job: Job) -> str:
    if (seconds := job.seconds_left) is None:
        return ""
    return f"about {round(seconds / 60)} min left" if seconds > 90 else f"about {5 * (int(seconds) // 5 + 1)} s left"


def _row(job: Job) -> list[Cell]:
    state = f"{job.fraction:.0%}, {time_left(job)}".strip(", ") if job.state == "running" else job.state
    return [
        job.title,
        (icon(*_ICONS[job.state]), state),
        wording.moment(job.created),
        job.device or wording.NONE,
        job.message,
    ]


def _charts(job: Job | None) -> tuple[Chart, Chart]:
    epochs = list(enumerate(job.curve if job else (), 1))
    loss = Series("loss", [Point(epoch, value) for epoch, (value, _) in epochs])
    validation = Series("validation", [Point(epoch, value) for epoch, (_, value) in epochs if value is not None])
    return (
        Chart("Training loss", "Of the latest step.", "Epoch", "Loss", [loss], is_percent=False, when_empty=_NO_CURVE),
        Chart("Validation", "Brain to image.", "Epoch", "Two-way", [validation], when_empty=_NO_CURVE),
    )


class JobsPanel(QWidget):
    def __init__(self, live: LiveStudy) -> None:
        super().__init__()
        self.live = live
        self._newest = 0
        self.table = Table("Jobs", ["Job", "State", "Queued", "Device", "Message"])
        self.table.selected.connect(self._show_job)
        self.log = QPlainTextEdit(
            readOnly=True, placeholderText="Updates, imports and reports are listed here as they run."
        )
        self.log.setAccessibleName("The job's results and log")
        self.loss, self.validation = ChartCard(live), ChartCard(live)
        self.cancel_button = button("Cancel", lambda: self._act(cancel=True))
        self.retry_button = button("Retry", lambda: self._act(cancel=False))
        details = column((self.log, 1), row(self.cancel_button, self.retry_button, STRETCH))
        self.setLayout(column((self.table, 1), (row((details, 4), (self.loss, 3), (self.validation, 3)), 1)))
        live.jobs_changed.connect(self.refresh)

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self.refresh()

    def refresh(self) -> None:
        if not self.isVisible():
            return
        jobs = self.live.jobs
        self.table.show_rows([_row(job) for job in jobs], [job.id for job in jobs])
        followed = next(iter(self.live.open_jobs or jobs), None)
        if followed and followed.id > self._newest:
            self._newest = followed.id
            self.table.select(followed.id)
        self._show_job()

    def _show_job(self) -> None:
        job = next((job for job in self.live.jobs if job.id == self.table.key), None)
        text = job.details if job else ""
        if text != self.log.toPlainText():
            self.log.setPlainText(text)
        for card, chart in zip((self.loss, self.validation), _charts(job), strict=True):
            card.show_chart(chart)
        self.cancel_button.setEnabled(job is not None and job.is_open and not job.cancel_requested)
        self.retry_button.setEnabled(job is not None and job.state in ("refused", "failed", "cancelled"))

    def _act(self, cancel: bool) -> None:
        job, jobs = self.table.key, self.live.study.jobs
        self.live.act(lambda: jobs.cancel(job) if cancel else jobs.retry(job))
