"""The queue, with each job's progress, results and log."""

from PySide6.QtCore import QEvent, QObject
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QPlainTextEdit, QWidget

from voxelkeep.display import Chart, Point, Series, wording
from voxelkeep.jobs import Job
from voxelkeep_app.gui.background import in_turn
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.widgets.basics import STRETCH, Sign, button, column, icon, row
from voxelkeep_app.gui.widgets.chart_card import ChartCard
from voxelkeep_app.gui.widgets.table import Cell, Table

_STATE_SIGNS = {
    "queued": Sign("clock-outline", "waiting"),
    "running": Sign("play-circle", "plain"),
    "done": Sign("check-circle", "good"),
    "refused": Sign("alert", "warning"),
    "failed": Sign("alert-octagon", "warning"),
    "cancelled": Sign("cancel", "muted"),
}
_NO_CURVE = "This appears while a network trains."


def time_left(job: Job) -> str:
    """Says roughly how long a job has to go, or nothing if that is not known."""
    seconds = job.seconds_left
    if seconds is None:
        return ""
    if seconds > 90:
        return f"about {round(seconds / 60)} min left"
    next_multiple_of_five = 5 * (int(seconds) // 5 + 1)
    return f"about {next_multiple_of_five} s left"


def _describe_state(job: Job) -> str:
    """Names a job's state or, while it runs, says how far it has got."""
    if job.state != "running":
        return job.state
    if remaining := time_left(job):
        return f"{job.fraction:.0%}, {remaining}"
    return f"{job.fraction:.0%}"


def _job_row(job: Job) -> list[Cell]:
    return [
        job.title,
        (icon(*_STATE_SIGNS[job.state]), _describe_state(job)),
        wording.moment(job.created),
        job.device or wording.NONE,
        job.message,
    ]


def _loss_chart(job: Job | None) -> Chart:
    curve = job.curve if job else []
    points = [Point(epoch, loss) for epoch, (loss, _) in enumerate(curve, 1)]
    return Chart(
        title="Training loss",
        caption="Of the latest step.",
        x_label="Epoch",
        y_label="Loss",
        series=[Series("loss", points)],
        is_percent=False,
        when_empty=_NO_CURVE,
    )


def _validation_chart(job: Job | None) -> Chart:
    curve = job.curve if job else []
    points = [Point(epoch, two_way) for epoch, (_, two_way) in enumerate(curve, 1) if two_way is not None]
    return Chart(
        title="Validation",
        caption="Brain to image.",
        x_label="Epoch",
        y_label="Two-way",
        series=[Series("validation", points)],
        when_empty=_NO_CURVE,
    )


class JobsPanel(QWidget):
    """The Jobs tab: the study's recent jobs, and the log and training curves of the selected one."""

    def __init__(self, live: LiveStudy) -> None:
        super().__init__()
        self.live = live
        self._last_followed_id = 0
        self._listed_ids: list[int] = []

        self.table = Table("Jobs", ["Job", "State", "Queued", "Device", "Message"])
        self.table.selected.connect(self._show_job)
        self.table.installEventFilter(self)
        self.log = QPlainTextEdit(
            readOnly=True, placeholderText="Updates, imports and reports are listed here as they run."
        )
        self.log.setAccessibleName("The job's results and log")
        self.loss = ChartCard(live, is_of_one_subject=False)
        self.validation = ChartCard(live, is_of_one_subject=False)
        self.cancel_button = button("Cancel", self._cancel)
        self.retry_button = button("Retry", self._retry)

        buttons = row(self.cancel_button, self.retry_button, STRETCH)
        log_and_buttons = column((self.log, 1), buttons)
        details = row((log_and_buttons, 4), (self.loss, 3), (self.validation, 3))
        self.setLayout(column((self.table, 1), (details, 1)))
        live.jobs_changed.connect(self.refresh)

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._listed_ids = []  # No row was under the pointer.
        self.refresh()

    def refresh(self) -> None:
        """Lists the jobs again, if the tab is visible. No row moves while the pointer is on the table."""
        if not self.isVisible():
            return
        is_pointed_at = self.table.underMouse() and self._listed_ids
        jobs = self.live.jobs
        if is_pointed_at:  # New jobs go to the end for now.
            places = {job_id: place for place, job_id in enumerate(self._listed_ids)}
            jobs = sorted(jobs, key=lambda job: places.get(job.id, len(places)))
        self._listed_ids = [job.id for job in jobs]
        self.table.show_rows([_job_row(job) for job in jobs], keys=self._listed_ids)
        if not is_pointed_at:
            self._follow_current_job()
        self._show_job()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Puts the new jobs on top once the pointer has left the table."""
        if event.type() == QEvent.Type.Leave:
            in_turn(self, self.refresh)
        return False

    def _follow_current_job(self) -> None:
        """Selects the first open job, or else the latest. It does so only once, so the user can select another."""
        jobs = self.live.open_jobs or self.live.jobs
        if jobs and jobs[0].id > self._last_followed_id:
            self._last_followed_id = jobs[0].id
            self.table.select(jobs[0].id)

    def _show_job(self) -> None:
        job = next((job for job in self.live.jobs if job.id == self.table.key), None)
        text = job.details if job else ""
        if text != self.log.toPlainText():
            self.log.setPlainText(text)
        self.loss.show_chart(_loss_chart(job))
        self.validation.show_chart(_validation_chart(job))
        self.cancel_button.setEnabled(job is not None and job.is_open and not job.cancel_requested)
        self.retry_button.setEnabled(job is not None and job.state in ("refused", "failed", "cancelled"))

    def _cancel(self) -> None:
        job_id = self.table.key
        self.live.act(lambda: self.live.study.jobs.cancel(job_id))

    def _retry(self) -> None:
        job_id = self.table.key
        self.live.act(lambda: self.live.study.jobs.retry(job_id))
