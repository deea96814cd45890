"""An open study: its subjects, the one next action, and the tabs."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QSizePolicy, QTabWidget, QWidget

from voxelkeep import Study, wording
from voxelkeep.jobs.status import Job
from voxelkeep_app.gui.dialogs.add_session import AddSessionDialog
from voxelkeep_app.gui.dialogs.upkeep import RemoveSubjectDialog
from voxelkeep_app.gui.job_bar import JobBar
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.panels.compare import ComparePanel
from voxelkeep_app.gui.panels.curves import CurvesPanel
from voxelkeep_app.gui.panels.gallery import GalleryPanel
from voxelkeep_app.gui.panels.inside import InsidePanel
from voxelkeep_app.gui.panels.jobs import JobsPanel
from voxelkeep_app.gui.panels.models import ModelsPanel
from voxelkeep_app.gui.panels.overview import OverviewPanel, needs
from voxelkeep_app.gui.panels.participant import ParticipantPanel
from voxelkeep_app.gui.panels.retrieval import RetrievalPanel
from voxelkeep_app.gui.panels.sessions import SessionsPanel
from voxelkeep_app.gui.widgets import paths
from voxelkeep_app.gui.widgets.basics import button, column, label, row, show_message, show_text


class StudyView(QWidget):
    TABS = (
        "Sessions",
        "Curves",
        "Retrieval",
        "Gallery",
        "Participant",
        "Inside the model",
        "Models",
        "Compare",
        "All subjects",
        "Jobs",
    )

    def __init__(self, study: Study) -> None:
        super().__init__()
        self.live = live = LiveStudy(study, self)
        self._next: Callable[[], Any] = self.add_session
        self.subjects = QListWidget()
        self.subjects.setAccessibleName("Subjects")
        self.subjects.setFixedWidth(150)
        self.subjects.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.subjects.currentItemChanged.connect(
            lambda item, _: live.select_subject(item.data(Qt.ItemDataRole.UserRole))
        )
        self.title, self.banner, self.inbox = (
            label(role="title", wrap=False),
            label(role="banner", wrap=False),
            label(role="problem"),
        )
        self.title.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.add_button = button("Add session…", self.add_session)
        self.next_button = button("Add session…", lambda: self._next(), "primary")

        self.sessions, self.curves, self.participant = SessionsPanel(live), CurvesPanel(live), ParticipantPanel(live)
        self.retrieval, self.inside, self.models = RetrievalPanel(live), InsidePanel(live), ModelsPanel(live)
        self.overview, self.jobs, self.job_bar = OverviewPanel(live), JobsPanel(live), JobBar(live)
        self.tabs = QTabWidget()
        self.gallery, self.compare = GalleryPanel(live), ComparePanel(live)
        panels = (
            self.sessions,
            self.curves,
            self.retrieval,
            self.gallery,
            self.participant,
            self.inside,
            self.models,
            self.compare,
            self.overview,
            self.jobs,
        )
        for name, panel in zip(self.TABS, panels, strict=True):
            self.tabs.addTab(panel, name)
        header = row((self.title, 1), self.banner, self.add_button, self.next_button)
        body = row(column(label("Subjects", "muted"), self.subjects), (column(header, self.inbox, (self.tabs, 1)), 1))
        self.setLayout(column((body, 1), self.job_bar))

        live.changed.connect(self._refresh)
        live.jobs_changed.connect(self._offer_next_action)
        live.job_ended.connect(self._job_ended)
        live.session_chosen.connect(self.show_session)
        live.failed.connect(lambda message: show_message(self, "Voxelkeep", message))
        self.sessions.trials_wanted.connect(self._show_trials)
        self.sessions.replacement_wanted.connect(lambda number: self.add_session(replacing=number))
        self.sessions.report_wanted.connect(self.export_report)
        self.overview.opened.connect(lambda: self.tabs.setCurrentWidget(self.sessions))
        self.job_bar.details_wanted.connect(lambda: self.tabs.setCurrentWidget(self.jobs))
        self._refresh()

    def _refresh(self) -> None:
        status, current = self.live.status, self.live.subject
        self.title.setText(current.id if current else self.live.study.path.name)
        show_text(self.banner, wording.SIMULATED if status and status.simulated else "")
        problems = [
            f"In the inbox, {p.folder} waits for you. {p.reason}" for p in (status.inbox_problems if status else ())
        ]
        show_text(self.inbox, "\n".join(problems[:2]) + f"\nJobs lists {len(problems) - 2} more." * (len(problems) > 2))
        with QSignalBlocker(self.subjects):
            self.subjects.clear()
            for subject in status.subjects if status else ():
                sign, text = needs(subject)
                self.subjects.addItem(item := QListWidgetItem(sign, f"{subject.id}\n{text}"))
                item.setData(Qt.ItemDataRole.UserRole, subject.id)
                if subject is current:
                    self.subjects.setCurrentItem(item)
        self._offer_next_action()

    def _offer_next_action(self) -> None:
        subject = self.live.subject
        busy = [
            job
            for job in self.live.open_jobs
            if job.kind in ("update", "demo") and job.subject in (None, subject and subject.id)
        ]
        text, self._next = "Add session…", self.add_session
        if busy:
            text = "Updating…"
        elif subject and subject.pending:
            text, self._next = f"Update: learn {wording.sessions(subject.pending)}", self.update_subject
            text = text if len(text) < 36 else f"Update: learn {len(subject.pending)} sessions"
        elif subject and subject.held:
            text, self._next = f"Review session {subject.held[0]}", lambda: self.show_session(subject.held[0])
        self.next_button.setText(text)
        self.next_button.setEnabled(not busy)
        self.add_button.setVisible(text != self.add_button.text())

    def _job_ended(self, job: Job) -> None:
        if job.kind == "import" and job.state == "done" and job.subject and not job.unattended:
            self.live.select_subject(job.subject)
        elif job.state in ("refused", "failed") and job.kind not in ("rank", "inspect") and not job.unattended:
            show_message(self, job.title, job.message, job.log)

    def show_session(self, number: int) -> None:
        self.tabs.setCurrentWidget(self.sessions)
        self.sessions.table.select(number)

    def _show_trials(self, number: int) -> None:
        self.tabs.setCurrentWidget(self.retrieval)
        self.retrieval.trials.session.select(number)
        self.retrieval.trials.table.setFocus()

    def add_session(self, files: Sequence[Path] = (), replacing: int | None = None) -> None:
        dialog = AddSessionDialog(self, self.live, replacing)
        if files:
            dialog.take_files(files)
        dialog.open()

    def update_subject(self) -> None:
        if subject := self.live.subject:
            self.live.act(lambda: self.live.study.start_update(subject.id))

    def remove_subject(self) -> None:
        if subject := self.live.subject:
            RemoveSubjectDialog(self, self.live.study, subject).open()

    def export_report(self, summary: bool = False) -> None:
        if subject := self.live.subject:
            number = None if summary else self.sessions.number(subject)
            if out := paths.ask_to_save(
                self, "Export the report", Study.report_name(subject.id, number), (".pdf", ".html")
            ):
                self.live.act(lambda: self.live.study.start_report(subject.id, number, out))

    def export_all_reports(self, suffix: str) -> None:
        if (subject := self.live.subject) and (folders := paths.ask_to_open(self, "Folder for the reports", "folder")):
            self.live.act(lambda: self.live.study.start_all_reports(subject.id, folders[0], suffix))

    def export_betas(self) -> None:
        if subject := self.live.subject:
            number = self.sessions.number(subject)
            if out := paths.ask_to_save(self, "Export the session", f"session_{number}", (".npz",)):
                self.live.act(lambda: self.live.study.export(subject.id, number, out))
