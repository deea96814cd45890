"""The view of an open study: the sidebar, the pages, the button for the next step, and the actions of the menus."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from PySide6.QtCore import QMargins
from PySide6.QtWidgets import QSizePolicy, QWidget

from voxelkeep import Study
from voxelkeep.display import wording
from voxelkeep.errors import WouldOverwrite
from voxelkeep.jobs import Job
from voxelkeep.store import report_name
from voxelkeep.study import Need
from voxelkeep_app.gui.dialogs.importing import AddSessionDialog
from voxelkeep_app.gui.dialogs.maintenance import RemoveSubjectDialog
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.navigation import Pages, Sidebar
from voxelkeep_app.gui.panels.compare import ComparePanel
from voxelkeep_app.gui.panels.contact_sheet import ContactSheetPanel
from voxelkeep_app.gui.panels.jobs import PAGE_JOBS, JobBar, JobsPanel
from voxelkeep_app.gui.panels.overview import OverviewPanel
from voxelkeep_app.gui.panels.sessions import SessionsPanel
from voxelkeep_app.gui.panels.training import TrainingPanel
from voxelkeep_app.gui.panels.trial import TrialPanel
from voxelkeep_app.gui.widgets import paths
from voxelkeep_app.gui.widgets.basics import NO_MARGINS, button, column, label, row, show_message, show_text
from voxelkeep_app.gui.widgets.trial_filters import TrialFilters

_MAX_INBOX_PROBLEMS = 2
_IMPORT = Need("import", "", "Import session…")


class StudyView(QWidget):
    """The sidebar beside the pages, with the next step above them and the job bar below."""

    def __init__(self, study: Study) -> None:
        super().__init__()
        self.live = LiveStudy(study, self)
        self._next_step = _IMPORT
        self.pages = Pages(self.live)
        self.sidebar = Sidebar(self.live, self.pages)
        self.sessions = self.pages.panel(SessionsPanel)

        self.title = label(role="title", wrap=False)
        self.title.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.banner = label(role="banner", wrap=False)
        self.inbox = label(role="problem")
        self.inbox_button = button("Review it…", self._open_inbox_problem)
        self.study_report_button = button("Study report…", self.export_study_report)
        self.add_button = button(_IMPORT.action, self.add_session)
        self.next_button = button(_IMPORT.action, lambda: self.see_to(self._next_step), "primary")
        self.job_bar = JobBar(self.live)

        buttons = (self.study_report_button, self.add_button, self.next_button)
        header = row((self.title, 1), self.banner, *buttons, margins=QMargins(8, 0, 8, 0))
        inbox = row((self.inbox, 1), self.inbox_button)
        content = column(header, inbox, (self.pages, 1), self.job_bar, margins=QMargins(0, 10, 6, 4))
        content.setSpacing(4)
        self.setLayout(row(self.sidebar, (content, 1), margins=NO_MARGINS))
        self._connect_signals()
        self._refresh()

    def _connect_signals(self) -> None:
        pages = self.pages
        pages.currentChanged.connect(lambda _: self._refresh())
        self.live.changed.connect(self._refresh)
        self.live.jobs_changed.connect(self._offer_next_step)
        self.live.job_ended.connect(self._explain_failure)
        self.live.imported.connect(lambda: pages.show_panel(SessionsPanel))
        self.live.session_chosen.connect(self.show_session)
        self.live.would_overwrite.connect(self._ask_to_overwrite)
        self.live.failed.connect(lambda message: show_message(self, "Voxelkeep", message))
        self.sessions.selection_changed.connect(self._offer_next_step)
        self.sessions.trials_wanted.connect(self._show_trials)
        self.sessions.replacement_wanted.connect(lambda number: self.add_session(replacing=number))
        self.sessions.report_wanted.connect(self.export_report)
        pages.panel(OverviewPanel).subject_opened.connect(lambda: pages.show_panel(SessionsPanel))
        pages.panel(OverviewPanel).need_chosen.connect(self.see_to)
        pages.panel(ContactSheetPanel).trial_opened.connect(self._show_trial)
        pages.panel(TrainingPanel).ablation_wanted.connect(lambda: pages.show_panel(ComparePanel).start_ablation())
        self.job_bar.details_wanted.connect(lambda: pages.show_panel(JobsPanel))

    def _refresh(self) -> None:
        status = self.live.status
        subject = self.live.subject if self.pages.view.is_of_one_subject else None
        self.title.setText(subject.id if subject else self.live.study.path.name)
        self.study_report_button.setVisible(self.pages.currentIndex() == 0 and bool(self.live.subject))
        show_text(self.banner, wording.SIMULATED if status and status.simulated else "")
        self._show_inbox_problems()
        self._offer_next_step()

    def _show_inbox_problems(self) -> None:
        problems = self.live.status.inbox_problems if self.live.status else []
        listed = problems[:_MAX_INBOX_PROBLEMS]
        lines = [f"{problem.folder} in the inbox was not imported. {problem.reason}" for problem in listed]
        if len(problems) > _MAX_INBOX_PROBLEMS:
            lines.append(f"There are {len(problems) - _MAX_INBOX_PROBLEMS} more under Jobs.")
        show_text(self.inbox, "\n".join(lines))
        self.inbox_button.setVisible(bool(problems))

    def _open_inbox_problem(self) -> None:
        """Opens the first refused inbox folder in the import dialog, which offers the fixes."""
        if self.live.status and self.live.status.inbox_problems:
            study = self.live.study
            folder = study.path / study.settings.inbox / self.live.status.inbox_problems[0].folder
            siblings = folder.parent.iterdir() if folder.name.startswith("ses") else []
            self.add_session([folder, *(path for path in siblings if path.is_file())])

    def _offer_next_step(self) -> None:
        """Makes the main button do what the selected subject needs next, unless that is the review on screen."""
        subject = self.live.subject
        on_screen = self.sessions.table.key if self.sessions.isVisible() else None
        needs = self.live.needs(subject) if subject else []
        steps = [need for need in needs if (need.kind, need.session) != ("review", on_screen)]
        self._next_step = next(iter(steps), _IMPORT)
        work = "" if steps else self.live.work_on(subject)
        text = work or self._next_step.action
        if subject and steps and not self.pages.view.is_of_one_subject:
            action, dots, _ = text.partition("…")
            text = f"{action} for {subject.id}{dots}".replace("&", "&&")
        self.next_button.setText(text)
        self.next_button.setEnabled(not work)
        self.add_button.setVisible(bool(work) or self._next_step.kind != "import")

    def see_to(self, need: Need) -> None:
        """Does what the selected subject needs."""
        if need.kind == "review" and need.session:
            self.show_session(need.session)
        elif need.kind == "update":
            self.update_subject()
        else:
            self.add_session()

    def _explain_failure(self, job: Job) -> None:
        """Says why a job failed. The inbox's jobs, and those that a page waits for, are explained where they show."""
        is_shown_elsewhere = job.unattended or job.kind in PAGE_JOBS
        if job.state in ("refused", "failed") and not is_shown_elsewhere:
            show_message(self, job.title, job.message, job.log)

    def show_session(self, number: int) -> None:
        self.pages.show_panel(SessionsPanel).table.select(number)

    def _show_trials(self, number: int) -> None:
        self.pages.show_panel(ContactSheetPanel).filters.session.select(number)

    def _show_trial(self, filters: TrialFilters, session: int, trial: int) -> None:
        trials = self.pages.show_panel(TrialPanel).trials
        trials.go_to(filters, session, trial)
        trials.table.setFocus()

    def add_session(self, files: Sequence[Path] = (), replacing: int | None = None) -> None:
        """Opens the dialog that imports a session, or replaces session `replacing`. Any `files` are filled in."""
        self.live.act(self.live.study.jobs.keep_warm)  # It starts up while the operator checks the preview.
        AddSessionDialog(self, self.live, replacing, files).open()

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
        paths.ask_to_replace(self, f"{error.problem}\n\nReplace the existing file? This cannot be undone.", replace)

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
