"""An open study, as the panels see it: its latest status, its jobs, and what is selected."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

from PySide6.QtCore import QObject, Qt, QTimer, Signal

from voxelkeep import Study
from voxelkeep.errors import InputError, WouldOverwrite
from voxelkeep.jobs import Job
from voxelkeep.study import ModelCurves, Need, Proposal, StudyStatus, SubjectStatus, needs_of
from voxelkeep_app.gui.background import Background

_POLL_MS = 400
_INBOX_MS = 20_000
_PROPOSALS_MS = 5000
_LOAD_PLOTS_MS = 50
# The jobs after which a subject needs something else, by what the main button says meanwhile.
_WORK_NAMES = {"import": "Importing…", "check": "Checking…", "update": "Training…"}
_Callback = Callable[[Any], None]


def _active_versions(subject: SubjectStatus | None) -> object:
    """Returns a value that differs whenever the subject's curves may differ."""
    if subject is None:
        return None
    active = [model.active for model in subject.models]
    return subject.id, [version and (version.created, version.sessions) for version in active]


class LiveStudy(QObject):
    """A study that is polled in the background, and signals what has changed."""

    changed = Signal()
    jobs_changed = Signal()
    job_ended = Signal(object)
    session_chosen = Signal(int)
    imported = Signal()  # An import that this window started is done.
    failed = Signal(str)
    would_overwrite = Signal(object, object)  # The error, and a function that overwrites the files anyway.
    trouble = Signal(str)  # A problem that needs no answer, such as a disconnected drive.

    def __init__(self, study: Study, parent: QObject) -> None:
        super().__init__(parent)
        self.study = study
        self.status: StudyStatus | None = None
        self.curves: list[ModelCurves] = []
        self.jobs: list[Job] = []
        self.proposals: dict[str, Proposal] = {}  # by subject
        self.wanted_session: tuple[str, int] | None = None  # a subject and a number, until that session is selected
        # Each job's kind and subject, until the status shows its result.
        self._work: dict[int, tuple[str, str | None]] = {}
        self._own_imports: dict[int, tuple[str, int]] = {}  # the subject and session of those that this window started
        self._waiting_for_plots: list[Callable[[], None]] | None = []  # None once pyqtgraph is loaded
        self._subject_id: str | None = None
        self._awaited_subject: str | None = None
        self._status_stamp: object = None  # The study's state when its status was last read, if it has been.

        self._poller = Background(self, self.trouble.emit)
        self._inbox = Background(self, self.trouble.emit)
        self._status_reader = Background(self, self._read_again_later)
        self._proposer = Background(self, self.trouble.emit)
        self._plot_loader = Background(self, self.failed.emit)
        self._curve_reader = Background(self, self.failed.emit)
        self._writer = Background(self, self.failed.emit, latest_only=False)

        # pyqtgraph loads in the background, once the subjects are on screen.
        self.changed.connect(self._load_plots, Qt.ConnectionType.SingleShotConnection)
        for interval, slot in ((_POLL_MS, self._poll), (_INBOX_MS, self.poll_inbox), (_PROPOSALS_MS, self._propose)):
            timer = QTimer(self, interval=interval)
            timer.timeout.connect(slot)
            timer.start()
        QTimer.singleShot(0, self, self._poll)  # Reading while the panels are built would slow both.

    @property
    def subject(self) -> SubjectStatus | None:
        return self.status.subject(self._subject_id) if self.status else None

    @property
    def open_jobs(self) -> list[Job]:
        """The running and queued jobs, in the order in which they run."""
        jobs = [job for job in self.jobs if job.is_open]
        return sorted(jobs, key=lambda job: (job.state != "running", job.id))

    def work_on(self, subject: SubjectStatus | None) -> str:
        """Says what is being done to a subject, or is about to be. The text is empty if nothing is."""
        name = subject.id if subject else None
        for kind, whose in self._work.values():
            if kind == "demo" and (subject is None or subject.pending):
                return "Preparing the demo…"
            if kind != "demo" and (subject is None or whose in (None, name)):
                return _WORK_NAMES[kind]
        return ""

    def needs(self, subject: SubjectStatus) -> list[Need]:
        """Lists what the operator has to do for a subject, without what a job is already seeing to."""
        needs = needs_of(subject, self.proposals.get(subject.id))
        return [need for need in needs if need.kind == "review" or not self.work_on(subject)]

    def follow_import(self, job: int, subject: str, number: int) -> None:
        """Counts an import as work from now on, and selects its session when it is done."""
        self._work[job] = ("import", subject)
        self._own_imports[job] = (subject, number)
        self.jobs_changed.emit()
        self._poll()

    def when_plots_are_loaded(self, then: Callable[[], None]) -> None:
        if self._waiting_for_plots is None:
            then()
        else:
            self._waiting_for_plots.append(then)

    def select_subject(self, name: str) -> None:
        if self.status and self.status.subject(name) is None:
            self._awaited_subject = name  # The subject is new or renamed, so the next status will list them.
        elif name != self._subject_id:
            self._subject_id = name
            self.curves = []
            self._read_curves()
            self.changed.emit()

    def follow_session(self, subject: str, number: int) -> None:
        """Selects a session, as soon as the status shows it."""
        self.wanted_session = subject, number
        self.select_subject(subject)
        self.changed.emit()

    def act(self, action: Callable[[], Any]) -> None:
        """Changes the study in the background. An error is reported through `failed`."""
        self._writer.run(action, lambda _: self._poll())

    def save(self, write: Callable[..., Any]) -> None:
        """Writes files in the background, and asks before overwriting any. `write` takes the keyword `overwrite`."""

        def try_to_write() -> WouldOverwrite | None:
            try:
                write(overwrite=False)
            except WouldOverwrite as error:
                return error
            return None

        def ask_if_refused(error: WouldOverwrite | None) -> None:
            self._poll()
            if error:
                self.would_overwrite.emit(error, lambda: self.act(lambda: write(overwrite=True)))

        self._writer.run(try_to_write, ask_if_refused)

    def poll_inbox(self) -> None:
        if not self._inbox.is_busy:
            self._inbox.run(self.study.poll_inbox)

    def _poll(self) -> None:
        if not self._poller.is_busy:
            self._poller.run(self._read_jobs, self._take_poll)

    def _read_jobs(self) -> tuple[int, list[Job]]:
        """Reads the study's revision and its jobs, and ensures that open jobs have a worker. It runs in a thread."""
        jobs = self.study.jobs.recent()
        if any(job.is_open for job in jobs):
            self.study.jobs.resume()
        return self.study.revision(), jobs

    def _take_poll(self, poll: tuple[int, list[Job]]) -> None:
        revision, jobs = poll
        self._take_jobs(jobs)

        # A refused inbox session changes the status without changing the study.
        unsuccessful_jobs = [job.id for job in jobs if job.is_unsuccessful]
        ended_work = [job.id for job in jobs if job.id in self._work and not job.is_open]
        stamp = (revision, unsuccessful_jobs)
        if (ended_work or stamp != self._status_stamp) and not self._status_reader.is_busy:
            self._status_stamp = stamp
            self._status_reader.run(self.study.status, partial(self._show_status, ended_work))

    def _take_jobs(self, jobs: list[Job]) -> None:
        """Keeps the latest jobs, and signals each that has ended since the last poll, oldest first."""
        finished_before = {job.id: job.finished for job in self.jobs}
        newly_ended = [job for job in jobs if not job.is_open and finished_before.get(job.id) != job.finished]
        for job in reversed(jobs):
            if job.is_open and job.kind in (*_WORK_NAMES, "demo"):
                self._work[job.id] = (job.kind, job.subject)
        if jobs != self.jobs:
            self.jobs = jobs
            self.jobs_changed.emit()
        is_first_poll = self._status_stamp is None
        if not is_first_poll:
            for job in reversed(newly_ended):
                self.job_ended.emit(job)
                if (place := self._own_imports.pop(job.id, None)) and job.state == "done":
                    self.follow_session(*place)
                    self.imported.emit()

    def _load_plots(self) -> None:
        load = partial(import_module, "voxelkeep_app.gui.widgets.plot")
        QTimer.singleShot(_LOAD_PLOTS_MS, self, lambda: self._plot_loader.run(load, self._draw_waiting_plots))

    def _draw_waiting_plots(self, _: object) -> None:
        waiting = self._waiting_for_plots or []
        self._waiting_for_plots = None
        for draw in waiting:
            draw()

    def _propose(self) -> None:
        """Looks for each subject's next session."""
        if self.status and not self._proposer.is_busy and not self.study.is_read_only:
            names = [subject.id for subject in self.status.subjects]
            self._proposer.run(lambda: [self._find_next(name) for name in names], self._take_proposals)

    def _find_next(self, subject: str) -> Proposal | None:
        with suppress(InputError, OSError):  # The subject may have been renamed, or their scans' drive may be away.
            return self.study.next_session(subject)
        return None

    def _take_proposals(self, found: list[Proposal | None]) -> None:
        proposals = {proposal.subject: proposal for proposal in found if proposal}
        if proposals != self.proposals:
            self.proposals = proposals
            self.changed.emit()

    def _read_again_later(self, message: str) -> None:
        self.trouble.emit(message)
        self._status_stamp = ()  # It equals no stamp, so the next poll reads the status.

    def _show_status(self, ended_work: list[int], status: StudyStatus) -> None:
        """Keeps a new status. If the selected subject is not in it, the first one is selected."""
        subject_before = self.subject
        self.status = status
        self._work = {job: work for job, work in self._work.items() if job not in ended_work}
        if status.subject(self._awaited_subject):
            self._subject_id = self._awaited_subject
            self._awaited_subject = None
            self.curves = []
        if self.subject is None:
            self._subject_id = status.subjects[0].id if status.subjects else None
            self.curves = []
        if self.subject and _active_versions(subject_before) != _active_versions(self.subject):
            self._read_curves()
        self.changed.emit()
        self._propose()

    def _read_curves(self) -> None:
        if subject := self._subject_id:
            self._curve_reader.run(lambda: self.study.curves(subject), self._show_curves)

    def _show_curves(self, curves: list[ModelCurves]) -> None:
        self.curves = curves
        self.changed.emit()


class JobQuery(QObject):
    """A query to the study that may have to wait for a job, and is repeated once that job is done.

    While there is no answer, `on_message` receives the reason: `waiting_text`, or the message of a failure.
    """

    def __init__(
        self, parent: QObject, live: LiveStudy, waiting_text: str, on_answer: _Callback, on_message: _Callback
    ) -> None:
        super().__init__(parent)
        self._live = live
        self._waiting_text = waiting_text
        self._on_answer = on_answer
        self._on_message = on_message
        self._attempt: Callable[[], Any] = lambda: None
        self._job_id: int | None = None
        self._reader = Background(self, on_message)
        live.jobs_changed.connect(self._check_job)

    def ask(self, attempt: Callable[[], Any]) -> None:
        """Runs `attempt` in the background. It must return the answer, or the id of the job to wait for."""
        self._attempt = attempt
        self._job_id = None
        self._reader.run(attempt, self._take_answer)

    def _take_answer(self, answer: Any) -> None:
        if isinstance(answer, int):
            self._job_id = answer
            self._on_message(self._waiting_text)
            self._check_job()
        else:
            self._on_answer(answer)

    def _check_job(self) -> None:
        """Asks again if the awaited job is done, and gives up if it ended in any other way."""
        job = next((job for job in self._live.jobs if job.id == self._job_id), None)
        if job and job.state == "done":
            self.ask(self._attempt)
        elif job and not job.is_open:
            self._job_id = None
            self._on_message(job.message)
