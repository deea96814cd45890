"""The view of an open study: its subjects, the button for the next step, the tabs, and the actions of the menus."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QSizePolicy, QTabWidget, QWidget

from voxelkeep import Study
from voxelkeep.display import wording
from voxelkeep.errors import WouldOverwrite
from voxelkeep.jobs import Job
from voxelkeep.store import report_name
from voxelkeep.study import SubjectStatus
from voxelkeep_app.gui.dialogs.importing import AddSessionDialog
from voxelkeep_app.gui.dialogs.maintenance import RemoveSubjectDialog
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.panels import TABS
from voxelkeep_app.gui.panels.all_subjects import AllSubjectsPanel, subject_state
from voxelkeep_app.gui.panels.jobs import JobBar, JobsPanel
from voxelkeep_app.gui.panels.retrieval import RetrievalPanel
from voxelkeep_app.gui.panels.sessions import SessionsPanel
from voxelkeep_app.gui.widgets import paths
from voxelkeep_app.gui.widgets.basics import button, column, label, named, row, show_message, show_text

_MAX_INBOX_PROBLEMS = 2
_LONGEST_BUTTON_TEXT = 35
_Panel = TypeVar("_Panel", bound=QWidget)


def _update_button_text(pending: list[int]) -> str:
    """Names the sessions that an update would learn, or only counts them if the text would be too long."""
    text = f"Update: learn {wording.sessions(pending)}"
    return text if len(text) <= _LONGEST_BUTTON_TEXT else f"Update: learn {len(pending)} sessions"


class StudyView(QWidget):
    """The list of subjects beside the tabs, with the next action above them and the job bar below."""

    def __init__(self, study: Study) -> None:
        super().__init__()
        self.live = LiveStudy(study, self)
        self._next_action: Callable[[], Any] = self.add_session

        self.subjects = named(QListWidget(), "Subjects")
        self.subjects.setFixedWidth(150)
        self.subjects.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.title = label(role="title", wrap=False)
        self.title.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.banner = label(role="banner", wrap=False)
        self.inbox = label(role="problem")
        self.inbox_button = button("Look at it…", self._open_inbox_problem)
        self.add_button = button("Add session…", self.add_session)
        self.next_button = button("Add session…", lambda: self._next_action(), "primary")
        self.job_bar = JobBar(self.live)

        self._panels = [make_panel(self.live) for make_panel in TABS.values()]
        self.tabs = QTabWidget()
        for title, panel in zip(TABS, self._panels, strict=True):
            self.tabs.addTab(panel, title)
        self.sessions = self.panel(SessionsPanel)

        header = row((self.title, 1), self.banner, self.add_button, self.next_button)
        sidebar = column(label("Subjects", "muted"), self.subjects)
        content = column(header, row((self.inbox, 1), self.inbox_button), (self.tabs, 1))
        self.setLayout(column((row(sidebar, (content, 1)), 1), self.job_bar))
        self._connect_signals()
        self._refresh()

    def panel(self, kind: type[_Panel]) -> _Panel:
        return next(panel for panel in self._panels if isinstance(panel, kind))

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
        self.panel(AllSubjectsPanel).opened.connect(lambda: self.tabs.setCurrentWidget(self.sessions))
        self.job_bar.details_wanted.connect(lambda: self.tabs.setCurrentWidget(self.panel(JobsPanel)))
        self.subjects.currentItemChanged.connect(
            lambda item, _: self.live.select_subject(item.data(Qt.ItemDataRole.UserRole))
        )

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
        listed = problems[:_MAX_INBOX_PROBLEMS]
        lines = [f"In the inbox, {problem.folder} waits for you. {problem.reason}" for problem in listed]
        if len(problems) > _MAX_INBOX_PROBLEMS:
            lines.append(f"Jobs lists {len(problems) - _MAX_INBOX_PROBLEMS} more.")
        show_text(self.inbox, "\n".join(lines))
        self.inbox_button.setVisible(bool(problems))

    def _open_inbox_problem(self) -> None:
        """Opens the first refused inbox folder in the import dialog, which offers the fixes."""
        if self.live.status and self.live.status.inbox_problems:
            study = self.live.study
            folder = study.path / study.settings.inbox / self.live.status.inbox_problems[0].folder
            siblings = folder.parent.iterdir() if folder.name.startswith("ses") else []
            self.add_session([folder, *(path for path in siblings if path.is_file())])

    def _list_subjects(self, subjects: list[SubjectStatus], selected: SubjectStatus | None) -> None:
        with QSignalBlocker(self.subjects):
            self.subjects.clear()
            for subject in subjects:
                icon, need = subject_state(subject)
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
        self.add_button.setVisible(is_updating or self._next_action != self.add_session)

    def _job_ended(self, job: Job) -> None:
        """Selects the subject of a finished import, or explains a failure. Unattended jobs are ignored."""
        if job.unattended:
            return
        if job.kind == "import" and job.state == "done" and job.subject:
            self.live.select_subject(job.subject)
        elif job.state in ("refused", "failed") and job.kind not in ("rank", "inspect", "measure"):
            show_message(self, job.title, job.message, job.log)

    def show_session(self, number: int) -> None:
        self.tabs.setCurrentWidget(self.sessions)
        self.sessions.table.select(number)

    def _show_trials(self, number: int) -> None:
        retrieval = self.panel(RetrievalPanel)
        self.tabs.setCurrentWidget(retrieval)
        retrieval.trials.session.select(number)
        retrieval.trials.table.setFocus()

    def add_session(self, files: Sequence[Path] = (), replacing: int | None = None) -> None:
        """Opens the dialog that adds a session, or replaces session `replacing`. Any `files` are filled in."""
        dialog = AddSessionDialog(self, self.live, replacing)
        if files:
            dialog.take_files(files)
        dialog.open()

    def update_subject(self) -> None:
        if subject := self.live.subject:
            self.live.act(lambda: self.live.study.start_update(subject.id))

    def update_every_subject(self) -> None:
        self.live.act(self.live.study.start_update)

    def remove_subject(self) -> None:
        if subject := self.live.subject:
            RemoveSubjectDialog(self, self.live.study, subject).open()

    def export_report(self, summary: bool = False) -> None:
        """Asks for a file, and queues the selected session's report or the subject's `summary`."""
        subject = self.live.subject
        if subject is None:
            return
        number = None if summary else self.sessions.number(subject)
        name = report_name(subject.id, number, "")
        if out := paths.ask_to_save(self, "Export the report", name, (".pdf", ".html")):
            self.live.save(partial(self.live.study.start_report, subject.id, number, out))

    def _ask_to_overwrite(self, error: WouldOverwrite, replace: Callable[[], None]) -> None:
        paths.ask_to_replace(self, f"{error.problem}\n\nReplace what is there? That cannot be undone.", replace)

    def export_study_report(self) -> None:
        if out := paths.ask_to_save(self, "Export the study's report", "study", (".pdf", ".html")):
            self.live.save(partial(self.live.study.start_report_study, out))

    def export_all_reports(self, suffix: Literal[".html", ".pdf"]) -> None:
        subject = self.live.subject
        if subject and (folder := paths.ask_for_output_folder(self, "Folder for the reports")):
            self.live.save(partial(self.live.study.start_all_reports, subject.id, folder, suffix))

    def export_betas(self) -> None:
        subject = self.live.subject
        if subject is None:
            return
        number = self.sessions.number(subject)
        if out := paths.ask_to_save(self, "Export the session", f"session_{number}", (".npz",)):
            self.live.save(partial(self.live.study.export, subject.id, number, out))
