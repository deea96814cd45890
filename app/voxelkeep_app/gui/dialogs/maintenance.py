"""Dialogs that verify, back up, restore and prune a study, erase a subject, check the computer and show the history."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QLineEdit, QPlainTextEdit, QSpinBox, QTabWidget, QWidget

from voxelkeep import Study, maintenance
from voxelkeep.display import wording
from voxelkeep.errors import InputError
from voxelkeep.store import Decision
from voxelkeep.study import Event, SubjectStatus
from voxelkeep.text import counted
from voxelkeep.views import Views
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.dialogs.decisions import UndoDialog
from voxelkeep_app.gui.dialogs.dialog import Dialog, RequestDialog
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.widgets.basics import STRETCH, as_widget, button, column, label, named, row, show_text
from voxelkeep_app.gui.widgets.paths import PathField
from voxelkeep_app.gui.widgets.table import TableView
from voxelkeep_app.window_checks import window_finding


def _required_path(field: PathField) -> Path:
    if field.path is None:
        raise InputError("missing_option", f"Choose the {field.name.lower()}.")
    return field.path


class VerifyDialog(RequestDialog):
    shows_result = True

    def __init__(self, parent: QWidget, study: Study) -> None:
        super().__init__(parent, "Verify the study", "Verify")
        self._study = study
        self.findings = named(QPlainTextEdit(readOnly=True), "Findings")
        self.findings.setPlaceholderText("Press Verify. What it finds is listed here.")
        self.succeeded.connect(self.findings.setPlainText)
        self.set_content(
            label("Checks every file and the database, and rebuilds damaged files where possible."), self.findings
        )

    def request(self) -> Callable[[], str]:
        return lambda: "\n\n".join(Views(self._study).describe_findings(self._study.verify()))


class BackupDialog(RequestDialog):
    """A form that saves the study in a chosen folder, as an archive named after the study and the time."""

    shows_result = True

    def __init__(self, parent: QWidget, study: Study) -> None:
        super().__init__(parent, "Back up the study", "Back up")
        self._study = study
        self.folder = PathField("Folder for the backup", "folder", "Preferably on another drive")
        self.outcome = label()
        self.succeeded.connect(self._show)
        self.set_content(
            label("Saves the study in one archive. Images outside the study's folder are not included."),
            row(label("Save it in", wrap=False), (self.folder, 1)),
            self.outcome,
        )

    def _show(self, saved: maintenance.Backup) -> None:
        self.outcome.setText(saved.summary if saved.is_whole else "")
        self.show_problem("" if saved.is_whole else saved.summary)

    def request(self) -> Callable[[], maintenance.Backup]:
        folder = _required_path(self.folder)
        out = folder / f"{self._study.path.name}_{datetime.now():%Y-%m-%d_%H%M%S}.zip"
        return lambda: self._study.backup(out)


class RestoreDialog(RequestDialog):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, "Restore a backup", "Restore")
        self.archive = PathField("Backup", "file")
        self.folder = PathField("Folder to restore into", "folder")
        self.set_content(
            label("The backup"), self.archive, label("A new or empty folder to restore it into"), self.folder
        )

    def request(self) -> Callable[[], Study]:
        archive = _required_path(self.archive)
        folder = _required_path(self.folder)
        return lambda: Study.restore(archive, folder)


class PruneDialog(RequestDialog):
    """The study's use of the disk, and a form that deletes the weights of old versions."""

    shows_result = True

    def __init__(self, parent: QWidget, study: Study) -> None:
        super().__init__(parent, "Disk use and pruning", "Delete older weights")
        self._study = study
        self.use = label(wrap=False)
        self.keep = named(QSpinBox(maximum=999, value=3), "Newest versions to keep")
        self.ok_button.setDefault(False)
        self.succeeded.connect(self.use.setText)

        advice = "Scores, curves and reports are kept. A pruned version can no longer be made active or exported."
        keep_row = row(label("Keep the active version of each model, and the newest", wrap=False), self.keep, STRETCH)
        self.set_content(self.use, keep_row, label(advice, "muted"))
        self._reader = Background(self, self._end_request)
        self._reader.run(self._describe_disk_use, self.use.setText)

    def _describe_disk_use(self) -> str:
        sizes = self._study.disk_use()
        return "\n".join(f"{kind.capitalize()}: {wording.size(size)}" for kind, size in sizes.items())

    def request(self) -> Callable[[], str]:
        keep = self.keep.value()

        def prune() -> str:
            freed_bytes = self._study.prune(keep)
            return f"Freed {wording.size(freed_bytes)}.\n\n{self._describe_disk_use()}"

        return prune


class RemoveSubjectDialog(RequestDialog):
    """Erases the subject that is selected in the window. Typing their id only confirms it."""

    shows_result = True

    def __init__(self, parent: QWidget, study: Study, subject: SubjectStatus) -> None:
        super().__init__(parent, f"Erase {subject.id}", "Erase permanently")
        self._study = study
        self._subject = subject.id
        versions = sum(len(model.versions) for model in subject.models)
        self.heading = label(f"Erase {subject.id}?", "heading")
        self.warning = label(
            "Use this when a subject has withdrawn consent. It cannot be undone. It erases the "
            f"{counted(len(subject.sessions), 'session')} and {counted(versions, 'model version')} of {subject.id}, "
            "the subject's reports and inbox folders, and the images that only this subject saw. Models that "
            "borrowed from the subject are trained again. Backups and exports elsewhere are not touched."
        )
        self.name = named(QLineEdit(placeholderText=f"To confirm, type {subject.id}"), "The subject's id, to confirm")
        self.ok_button.setDefault(False)
        self.succeeded.connect(self._show_outcome)
        self.set_content(self.heading, self.warning, self.name)

    def request(self) -> Callable[[], list[str]]:
        if self.name.text().strip() != self._subject:
            raise InputError(
                "confirmation_needed",
                f"Nothing was erased. To erase {self._subject}, type {self._subject}. To erase someone else, select "
                "them in the list of subjects first.",
            )
        return lambda: self._study.remove_subject(self._subject, wait=False)

    def _show_outcome(self, remarks: list[str]) -> None:
        self.heading.setText(f"{self._subject} was erased")
        self.warning.setText(wording.removed(self._subject, remarks))
        self.name.hide()
        self.ok_button.hide()


def _check_computer(study: Study | None) -> str:
    findings = [*Study.doctor(study), window_finding()]
    return "\n\n".join(finding.message for finding in findings)


class DoctorDialog(Dialog):
    """What `voxelkeep doctor` finds about this computer and, if one is open, about the study."""

    def __init__(self, parent: QWidget, study: Study | None) -> None:
        super().__init__(parent, "Check this computer")
        self.findings = named(QPlainTextEdit(readOnly=True), "Findings")
        self.findings.setPlaceholderText("Checking. This takes a few seconds.")
        self.setLayout(column(self.findings, row(STRETCH, button("Close", self.reject))))
        self.resize(720, 440)
        self._checker = Background(self, self.findings.setPlainText)
        self._checker.run(lambda: _check_computer(study), self.findings.setPlainText)


def _decision_row(decision: Decision) -> list[str]:
    state = "undone" if decision.undone else "in effect"
    return [wording.moment(decision.time), decision.user, state, wording.what_and_why(decision)]


class HistoryDialog(Dialog):
    """The operators' decisions, any of which can be undone, and all of the study's events. The newest come first."""

    def __init__(self, parent: QWidget, live: LiveStudy) -> None:
        super().__init__(parent, "History")
        self._live = live
        self._decisions: dict[int, Decision] = {}
        self.decisions = TableView("Decisions", ["When", "Who", "Decision", "What and why"])
        self.decisions.selected.connect(self._enable_undo)
        self.undo_button = button("Undo this decision…", self._undo)
        self.table = TableView("History", ["When", "Who", "Subject", "Event"])
        self.problem = label(role="problem")
        self.problem.hide()

        about = label("Each acceptance, exclusion and correction is listed here, and can be undone.", "muted")
        tabs = QTabWidget()
        tabs.addTab(as_widget(column(about, self.decisions, row(self.undo_button, STRETCH)), 6), "Decisions")
        tabs.addTab(as_widget(column(self.table), 6), "All events")
        self.setLayout(column(tabs, self.problem, row(STRETCH, button("Close", self.accept))))
        self.resize(860, 520)
        self._reader = Background(self, partial(show_text, self.problem))
        live.changed.connect(self._read)
        self._read()

    def _read(self) -> None:
        study = self._live.study
        self._reader.run(lambda: (study.history(), study.decisions()), lambda both: self._show(*both))

    def _show(self, events: list[Event], decisions: list[Decision]) -> None:
        rows = [[f"{event.time:%Y-%m-%d %H:%M}", event.user, event.subject or "", event.what] for event in events]
        self.table.show_rows(rows[::-1])

        self._decisions = {decision.id: decision for decision in reversed(decisions)}
        decision_rows = [_decision_row(decision) for decision in self._decisions.values()]
        self.decisions.show_rows(decision_rows, keys=list(self._decisions), default=max(self._decisions, default=None))
        self._enable_undo()

    def _enable_undo(self) -> None:
        decision = self._decisions.get(self.decisions.key)
        self.undo_button.setEnabled(decision is not None and not decision.undone)

    def _undo(self) -> None:
        UndoDialog(self, self._live, self._decisions[self.decisions.key]).open()
