"""An open study: its subjects, the one next action, and the tabs."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QProgressBar, QSizePolicy, QTabWidget, QWidget

from voxelkeep import Study
from voxelkeep.display import wording
from voxelkeep.errors import WouldOverwrite
from voxelkeep.jobs import Job
from voxelkeep.study import SubjectStatus
from voxelkeep_app.gui.dialogs.importing import AddSessionDialog
from voxelkeep_app.gui.dialogs.maintenance import RemoveSubjectDialog
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.panels.brain import BrainPanel
from voxelkeep_app.gui.panels.compare import ComparePanel
from voxelkeep_app.gui.panels.curves import CurvesPanel
from voxelkeep_app.gui.panels.gallery import GalleryPanel
from voxelkeep_app.gui.panels.inside import InsidePanel
from voxelkeep_app.gui.panels.jobs import JobsPanel, time_left
from voxelkeep_app.gui.panels.models import ModelsPanel
from voxelkeep_app.gui.panels.outlook import OutlookPanel
from voxelkeep_app.gui.panels.overview import OverviewPanel, needs
from voxelkeep_app.gui.panels.participant import ParticipantPanel
from voxelkeep_app.gui.panels.retrieval import RetrievalPanel
from voxelkeep_app.gui.panels.sessions import SessionsPanel
from voxelkeep_app.gui.widgets import paths
from voxelkeep_app.gui.widgets.basics import button, column, label, row, show_message, show_text, tooltip
from voxelkeep_app.gui.widgets.paths import OpenSavedButton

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


_MOST_INBOX_PROBLEMS = 2
_LONGEST_BUTTON_TEXT = 35


def _update_button_text(pending: list[int]) -> str:
    """Names the sessions that an update would learn, or only counts them if the text would be too long."""
    text = f"Update: learn {wording.sessions(pending)}"
    if len(text) > _LONGEST_BUTTON_TEXT:
        return f"Update: learn {len(pending)} sessions"
    return text


class StudyView(QWidget):
    """The list of subjects beside the tabs, with the next action above them and the job bar below."""

    TABS = (
        "Sessions",
        "Outlook",
        "Curves",
        "Retrieval",
        "Gallery",
        "Behaviour",
        "Brain",
        "Inside the model",
        "Models",
        "Compare",
        "All subjects",
        "Jobs",
    )

    def __init__(self, study: Study) -> None:
        super().__init__()
        self.live = LiveStudy(study, self)
        self._next_action: Callable[[], Any] = self.add_session
        self._build_subject_list()
        self._build_header()
        self._build_panels()
        self._lay_out()
        self._connect_signals()
        self._refresh()

    def _build_subject_list(self) -> None:
        live = self.live
        self.subjects = QListWidget()
        self.subjects.setAccessibleName("Subjects")
        self.subjects.setFixedWidth(150)
        self.subjects.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.subjects.currentItemChanged.connect(
            lambda item, _: live.select_subject(item.data(Qt.ItemDataRole.UserRole))
        )

    def _build_header(self) -> None:
        self.title = label(role="title", wrap=False)
        self.banner = label(role="banner", wrap=False)
        self.inbox = label(role="problem")
        self.inbox_button = button("Look at it…", self._open_inbox_problem)
        self.title.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.add_button = button("Add session…", self.add_session)
        self.next_button = button("Add session…", lambda: self._next_action(), "primary")

    def _build_panels(self) -> None:
        self.sessions = SessionsPanel(self.live)
        self.outlook = OutlookPanel(self.live)
        self.brain = BrainPanel(self.live)
        self.curves = CurvesPanel(self.live)
        self.participant = ParticipantPanel(self.live)
        self.retrieval = RetrievalPanel(self.live)
        self.inside = InsidePanel(self.live)
        self.models = ModelsPanel(self.live)
        self.overview = OverviewPanel(self.live)
        self.jobs = JobsPanel(self.live)
        self.job_bar = JobBar(self.live)
        self.tabs = QTabWidget()
        self.gallery = GalleryPanel(self.live)
        self.compare = ComparePanel(self.live)

        panels = (
            self.sessions,
            self.outlook,
            self.curves,
            self.retrieval,
            self.gallery,
            self.participant,
            self.brain,
            self.inside,
            self.models,
            self.compare,
            self.overview,
            self.jobs,
        )
        for name, panel in zip(self.TABS, panels, strict=True):
            self.tabs.addTab(panel, name)

    def _lay_out(self) -> None:
        header = row((self.title, 1), self.banner, self.add_button, self.next_button)
        sidebar = column(label("Subjects", "muted"), self.subjects)
        content = column(header, row((self.inbox, 1), self.inbox_button), (self.tabs, 1))
        body = row(sidebar, (content, 1))
        self.setLayout(column((body, 1), self.job_bar))

    def _connect_signals(self) -> None:
        self.live.changed.connect(self._refresh)
        self.live.jobs_changed.connect(self._offer_next_action)
        self.live.job_ended.connect(self._job_ended)
        self.live.session_chosen.connect(self.show_session)
        self.live.would_overwrite.connect(self._ask_to_overwrite)
        self.live.failed.connect(lambda message: show_message(self, "Voxelkeep", message))
        self.sessions.trials_wanted.connect(self._show_trials)
        self.sessions.replacement_wanted.connect(lambda number: self.add_session(replacing=number))
        self.sessions.report_wanted.connect(self.export_report)
        self.overview.opened.connect(lambda: self.tabs.setCurrentWidget(self.sessions))
        self.job_bar.details_wanted.connect(lambda: self.tabs.setCurrentWidget(self.jobs))

    def _refresh(self) -> None:
        status = self.live.status
        selected = self.live.subject
        self.title.setText(selected.id if selected else self.live.study.path.name)
        show_text(self.banner, wording.SIMULATED if status and status.simulated else "")
        self._show_inbox_problems()
        self._list_subjects(status.subjects if status else [], selected)
        self._offer_next_action()

    def _show_inbox_problems(self) -> None:
        problems = self.live.status.inbox_problems if self.live.status else []
        lines = []
        for problem in problems[:_MOST_INBOX_PROBLEMS]:
            lines.append(f"In the inbox, {problem.folder} waits for you. {problem.reason}")
        if len(problems) > _MOST_INBOX_PROBLEMS:
            lines.append(f"Jobs lists {len(problems) - _MOST_INBOX_PROBLEMS} more.")
        show_text(self.inbox, "\n".join(lines))
        self.inbox_button.setVisible(bool(problems))

    def _open_inbox_problem(self) -> None:
        """Opens the first folder that waits in the form, where each refusal has its cure."""
        if self.live.status and self.live.status.inbox_problems:
            study = self.live.study
            folder = study.path / study.settings.inbox / self.live.status.inbox_problems[0].folder
            shared = (
                [path for path in folder.parent.iterdir() if path.is_file()] if folder.name.startswith("ses") else []
            )
            self.add_session([folder, *shared])

    def _list_subjects(self, subjects: list[SubjectStatus], selected: SubjectStatus | None) -> None:
        with QSignalBlocker(self.subjects):
            self.subjects.clear()
            for subject in subjects:
                icon, need = needs(subject)
                item = QListWidgetItem(icon, f"{subject.id}\n{need}")
                self.subjects.addItem(item)
                item.setData(Qt.ItemDataRole.UserRole, subject.id)
                if subject is selected:
                    self.subjects.setCurrentItem(item)

    def _offer_next_action(self) -> None:
        """Makes the main button do what the subject needs next: an update, a review, or else another session."""
        subject = self.live.subject
        is_updating = self.live.is_updating
        text = "Add session…"
        self._next_action = self.add_session
        if is_updating:
            text = "Updating…"
        elif subject and subject.pending:
            text = _update_button_text(subject.pending)
            self._next_action = self.update_subject
        elif subject and subject.borrows_withdrawn_data:
            text = "Update without withdrawn data"
            self._next_action = self.update_subject
        elif subject and subject.awaits_new_decoder:
            text = "Update to the new decoder"
            self._next_action = self.update_subject
        elif subject and subject.undecided:
            text = f"Review session {subject.undecided[0]}"
            self._next_action = lambda: self.show_session(subject.undecided[0])
        elif subject and subject.unchecked:
            text = "Check the sessions"
            self._next_action = self.update_subject

        self.next_button.setText(text)
        self.next_button.setEnabled(not is_updating)
        self.add_button.setVisible(text != self.add_button.text())

    def _job_ended(self, job: Job) -> None:
        """Selects the subject of a finished import, or says why a job failed, if a person asked for the job."""
        if job.unattended:
            return
        if job.kind == "import" and job.state == "done" and job.subject:
            self.live.select_subject(job.subject)
        elif job.state in ("refused", "failed") and job.kind not in ("rank", "inspect", "measure"):
            show_message(self, job.title, job.message, job.log)

    def show_session(self, number: int) -> None:
        """Goes to the Sessions tab, and selects a session there."""
        self.tabs.setCurrentWidget(self.sessions)
        self.sessions.table.select(number)

    def _show_trials(self, number: int) -> None:
        self.tabs.setCurrentWidget(self.retrieval)
        self.retrieval.trials.session.select(number)
        self.retrieval.trials.table.setFocus()

    def add_session(self, files: Sequence[Path] = (), replacing: int | None = None) -> None:
        """Opens the dialog that adds a session, or replaces session `replacing`. Any `files` are filled in."""
        dialog = AddSessionDialog(self, self.live, replacing)
        if files:
            dialog.take_files(files)
        dialog.open()

    def update_subject(self) -> None:
        """Queues an update of the selected subject."""
        if subject := self.live.subject:
            self.live.act(lambda: self.live.study.start_update(subject.id))

    def update_every_subject(self) -> None:
        """Queues one update for the whole study."""
        self.live.act(self.live.study.start_update)

    def remove_subject(self) -> None:
        """Opens the dialog that erases the selected subject."""
        if subject := self.live.subject:
            RemoveSubjectDialog(self, self.live.study, subject).open()

    def export_report(self, summary: bool = False) -> None:
        """Asks for a file, and queues the selected session's report or the subject's `summary`."""
        subject = self.live.subject
        if subject is None:
            return
        number = None if summary else self.sessions.number(subject)
        name = Study.report_name(subject.id, number)
        if out := paths.ask_to_save(self, "Export the report", name, (".pdf", ".html")):
            self.live.save(partial(self.live.study.start_report, subject.id, number, out))

    def _ask_to_overwrite(self, refusal: WouldOverwrite, replace: Callable[[], None]) -> None:
        paths.ask_to_replace(self, f"{refusal.problem}\n\nReplace what is there? That cannot be undone.", replace)

    def export_study_report(self) -> None:
        """Asks for a file, and queues the report on the whole study."""
        if out := paths.ask_to_save(self, "Export the study's report", "study", (".pdf", ".html")):
            self.live.save(partial(self.live.study.start_report_study, out))

    def export_all_reports(self, suffix: Literal[".html", ".pdf"]) -> None:
        """Asks for a folder, and queues every report of the selected subject."""
        subject = self.live.subject
        if subject is None:
            return
        if folder := paths.ask_for_output_folder(self, "Folder for the reports"):
            self.live.save(partial(self.live.study.start_all_reports, subject.id, folder, suffix))

    def export_betas(self) -> None:
        """Asks for a file, and writes the selected session's used trials to it."""
        subject = self.live.subject
        if subject is None:
            return
        number = self.sessions.number(subject)
        if out := paths.ask_to_save(self, "Export the session", f"session_{number}", (".npz",)):
            self.live.save(partial(self.live.study.export, subject.id, number, out))
