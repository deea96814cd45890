"""The list of jobs, and the bar at the bottom of the window that shows the running job."""

from functools import partial

from PySide6.QtCore import QEvent, QMargins, QObject, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QPlainTextEdit, QProgressBar, QSizePolicy, QWidget

from voxelkeep.display import Chart, Point, Series, wording
from voxelkeep.jobs import Countdown, Job
from voxelkeep_app.gui.background import defer
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.widgets.basics import STRETCH, StatusIcon, button, column, icon, label, named, row, tooltip
from voxelkeep_app.gui.widgets.chart_card import ChartCard
from voxelkeep_app.gui.widgets.paths import OpenSavedButton
from voxelkeep_app.gui.widgets.table import TableCell, TableView

_STATE_ICONS = {
    "queued": StatusIcon("clock-outline", "waiting"),
    "running": StatusIcon("play-circle", "plain"),
    "done": StatusIcon("check-circle", "good"),
    "refused": StatusIcon("alert", "warning"),
    "failed": StatusIcon("alert-octagon", "warning"),
    "cancelled": StatusIcon("cancel", "muted"),
}
PAGE_JOBS = ("rank", "inspect", "measure")  # A page waits for these, and itself shows how they end.
_BAR_STEPS = 1000
_NO_CURVE = "This model is not validated during training."


def _time_left(seconds: float | None) -> str:
    """Words how long a job still needs. The text is empty if that is not known."""
    if seconds is None:
        return ""
    if seconds > 90:
        return f"about {round(seconds / 60)} min left"
    next_multiple_of_five = 5 * (int(seconds) // 5 + 1)
    return f"about {next_multiple_of_five} s left"


def _outcome(job: Job) -> str:
    """Gives a job's message and, once it is done, its last result."""
    return " ".join([job.message, *job.results[-1:]]) if job.state == "done" else job.message


def _job_row(job: Job) -> list[TableCell]:
    state = (icon(*_STATE_ICONS[job.state]), f"{job.fraction:.0%}" if job.state == "running" else job.state)
    return [job.title, state, wording.moment(job.created), job.device or wording.NONE, _outcome(job)]


def _training_charts(job: Job | None) -> tuple[Chart, Chart]:
    """Charts the loss and the validation accuracy of the network that a job trains."""
    curve = list(enumerate(job.curve if job else [], 1))
    losses = Series("loss", [Point(epoch, loss) for epoch, (loss, _) in curve])
    scores = Series("validation", [Point(epoch, two_way) for epoch, (_, two_way) in curve if two_way is not None])
    chart = partial(Chart, x_label="Epoch", when_empty=_NO_CURVE)
    return (
        chart(
            title="Training loss",
            caption="The network that is being trained.",
            y_label="Loss",
            series=[losses],
            is_percent=False,
        ),
        chart(title="Validation", caption="Brain to image.", y_label="Pairwise accuracy", series=[scores]),
    )


class JobsPanel(QWidget):
    """The study's recent jobs, and the log and training curves of the selected one. It needs no subject."""

    def __init__(self, live: LiveStudy) -> None:
        super().__init__()
        self.live = live
        self._last_followed_id = 0
        self._listed_ids: list[int] = []

        self.table = TableView("Jobs", ["Job", "State", "Queued", "Device", "Message"])
        self.table.selected.connect(self._show_job)
        self.table.installEventFilter(self)
        hint = "Updates, imports and reports are listed here as they run."
        self.log = named(QPlainTextEdit(readOnly=True, placeholderText=hint), "The job's results and log")
        self.loss = ChartCard(live, is_of_one_subject=False)
        self.validation = ChartCard(live, is_of_one_subject=False)
        self.cancel_button = button("Cancel", self._cancel)
        self.retry_button = button("Retry", self._retry)

        buttons = row(self.cancel_button, self.retry_button, STRETCH)
        log_and_buttons = column((self.log, 1), buttons)
        details = row((log_and_buttons, 4), (self.loss, 3), (self.validation, 3))
        self.setLayout(column((self.table, 2), (details, 1)))
        live.jobs_changed.connect(self.refresh)

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._listed_ids = []  # No row was under the pointer.
        self.refresh()

    def refresh(self) -> None:
        """Lists the jobs again, if the page is visible. No row moves while the pointer is on the table."""
        if not self.isVisible():
            return
        is_pointed_at = self.table.underMouse() and self._listed_ids
        jobs = self.live.jobs
        if is_pointed_at:  # New jobs are listed last until the pointer leaves.
            positions = {job_id: index for index, job_id in enumerate(self._listed_ids)}
            jobs = sorted(jobs, key=lambda job: positions.get(job.id, len(positions)))
        self._listed_ids = [job.id for job in jobs]
        self.table.show_rows([_job_row(job) for job in jobs], keys=self._listed_ids)
        if not is_pointed_at:
            self._follow_current_job()
        self._show_job()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Puts the new jobs on top once the pointer has left the table."""
        if event.type() == QEvent.Type.Leave:
            defer(self, self.refresh)
        return False

    def _follow_current_job(self) -> None:
        """Selects the first open job, or else the latest. Each is selected only once, so the user can pick another."""
        jobs = self.live.open_jobs or self.live.jobs
        if jobs and jobs[0].id > self._last_followed_id:
            self._last_followed_id = jobs[0].id
            self.table.select(jobs[0].id)

    def _show_job(self) -> None:
        job = next((job for job in self.live.jobs if job.id == self.table.key), None)
        text = job.details if job else ""
        if text != self.log.toPlainText():
            self.log.setPlainText(text)
        loss, validation = _training_charts(job)
        self.loss.show_chart(loss)
        self.validation.show_chart(validation)
        for card in (self.loss, self.validation):
            card.setVisible(not loss.is_empty)
        self.cancel_button.setEnabled(job is not None and job.is_open and not job.cancel_requested)
        self.retry_button.setEnabled(job is not None and job.is_unsuccessful)

    def _cancel(self) -> None:
        job_id = self.table.key
        self.live.act(lambda: self.live.study.jobs.cancel(job_id))

    def _retry(self) -> None:
        job_id = self.table.key
        self.live.act(lambda: self.live.study.jobs.retry(job_id))


class JobBar(QWidget):
    """The running job's message and progress, with buttons to cancel it and to see every job."""

    details_wanted = Signal()

    def __init__(self, live: LiveStudy) -> None:
        super().__init__()
        self._live = live
        self._countdown = Countdown()
        self.message = label(wrap=False)
        self.left = label(role="muted", wrap=False)
        self.message.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.bar = named(QProgressBar(maximum=_BAR_STEPS), "Progress of the running job")
        self.bar.setFixedWidth(200)
        self.cancel_button = button("Cancel", self._cancel)
        self.details_button = button("Details", self.details_wanted.emit)
        self.open_button = OpenSavedButton()
        controls = (self.open_button, self.left, self.bar, self.cancel_button, self.details_button)
        self.setLayout(row((self.message, 1), *controls, margins=QMargins(8, 0, 8, 0)))
        self.setMinimumHeight(self.cancel_button.sizeHint().height())

        live.jobs_changed.connect(self._refresh)
        live.job_ended.connect(self._show_ending)
        live.trouble.connect(self._say)
        self._refresh()

    def _say(self, text: str) -> None:
        self.message.setText(text)
        self.message.setToolTip(tooltip(text))

    def _refresh(self) -> None:
        jobs = self._live.open_jobs
        for widget in (self.left, self.bar, self.cancel_button, self.details_button):
            widget.setVisible(bool(jobs))
        if not jobs:
            return
        job, *queued = jobs
        message = job.message if job.kind in ("update", "compare") and job.message else f"{job.title}. {job.message}"
        self._say("Cancelling…" if job.cancel_requested else message)
        remarks = [
            job.device,
            _time_left(self._countdown.seconds_left(job)),
            f"{len(queued)} more queued" if queued else "",
        ]
        self.left.setText(" · ".join(remark for remark in remarks if remark))
        self.bar.setValue(round(_BAR_STEPS * job.fraction))

    def _show_ending(self, job: Job) -> None:
        if job.report and job.state == "done":
            self.open_button.offer(job.report)
        if self._live.open_jobs:
            return
        has_result = (
            job.state == "done" and job.kind in ("report", "embed", "import", "index", "prepare") and job.results
        )
        if job.kind in PAGE_JOBS:
            self._say("")
        else:
            self._say(job.results[-1] if has_result else f"{job.title}. {job.message}")

    def _cancel(self) -> None:
        if jobs := self._live.open_jobs:
            self._live.act(lambda: self._live.study.jobs.cancel(jobs[0].id))
