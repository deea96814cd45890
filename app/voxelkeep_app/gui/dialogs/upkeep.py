"""Verifying, backing up, restoring, pruning, and removing a subject."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from PySide6.QtWidgets import QLineEdit, QPlainTextEdit, QSpinBox, QWidget

from voxelkeep import Study, wording
from voxelkeep.errors import InputError
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.dialogs.dialog import RequestDialog
from voxelkeep_app.gui.widgets.basics import STRETCH, label, row
from voxelkeep_app.gui.widgets.paths import PathField


def _chosen(field: PathField) -> Path:
    if field.path is None:
        raise InputError(f"Choose the {field.line.accessibleName().lower()}.")
    return field.path


class VerifyDialog(RequestDialog):
    shows_result = True

    def __init__(self, parent: QWidget, study: Study) -> None:
        super().__init__(parent, "Verify the study", "Verify")
        self._study, self.findings = study, QPlainTextEdit(readOnly=True)
        self.findings.setAccessibleName("Findings")
        self.succeeded.connect(self.findings.setPlainText)
        self.set_content(label("Checks every file and the database, and rebuilds what can be derived."), self.findings)

    def request(self) -> Callable[[], str]:
        return lambda: "\n\n".join(damage.message for damage in self._study.verify()) or "The study is sound."


class BackupDialog(RequestDialog):
    shows_result = True

    def __init__(self, parent: QWidget, study: Study) -> None:
        super().__init__(parent, "Back up the study", "Back up")
        self._study, self.folder, self.outcome = (
            study,
            PathField("Folder for the backup", "folder", "Best on another drive"),
            label(),
        )
        self.succeeded.connect(self.outcome.setText)
        self.set_content(
            label("Saves the study in one archive. Stimuli outside it are not included."), self.folder, self.outcome
        )

    def request(self) -> Callable[[], str]:
        out = _chosen(self.folder) / f"{self._study.path.name}_{datetime.now():%Y-%m-%d_%H%M%S}.zip"

        def back_up() -> str:
            self._study.backup(out)
            return f"Wrote {out}"

        return back_up


class RestoreDialog(RequestDialog):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, "Restore a backup", "Restore")
        self.archive, self.folder = PathField("Backup", "file"), PathField("Folder to restore into", "folder")
        self.set_content(
            label("The backup"), self.archive, label("A new or empty folder to restore it into"), self.folder
        )

    def request(self) -> Callable[[], Study]:
        archive, folder = _chosen(self.archive), _chosen(self.folder)
        return lambda: Study.restore(archive, folder)


class PruneDialog(RequestDialog):
    shows_result = True

    def __init__(self, parent: QWidget, study: Study) -> None:
        super().__init__(parent, "Disk use and pruning", "Delete older weights")
        self._study, self.use, self.keep = study, label(), QSpinBox(maximum=999, value=3)
        self.keep.setAccessibleName("Newest versions to keep")
        self.ok_button.setDefault(False)
        self.succeeded.connect(self.use.setText)
        advice = "Scores, curves and reports stay. A pruned version can no longer be made active or exported."
        keep = row(label("Keep the active version of each model, and the newest", wrap=False), self.keep, STRETCH)
        self.set_content(self.use, keep, label(advice, "muted"))
        self._reader = Background(self)
        self._reader.run(self._describe, self.use.setText)

    def _describe(self) -> str:
        return "\n".join(f"{kind.capitalize()}: {wording.size(size)}" for kind, size in self._study.disk_use().items())

    def request(self) -> Callable[[], str]:
        keep = self.keep.value()
        return lambda: f"Freed {wording.size(self._study.prune(keep))}.\n\n{self._describe()}"


class RemoveSubjectDialog(RequestDialog):
    def __init__(self, parent: QWidget, study: Study) -> None:
        super().__init__(parent, "Remove a subject", "Erase for good")
        self._study, self.name = study, QLineEdit(placeholderText="Type the subject's id")
        self.name.setAccessibleName("Subject to erase")
        self.ok_button.setDefault(False)
        warning = (
            "For a participant who has withdrawn consent. Their sessions, models, reports and inbox files are erased "
            "from the study, and this cannot be undone. Backups and exports elsewhere are not touched."
        )
        self.set_content(label(warning), self.name)

    def request(self) -> Callable[[], None]:
        name = self.name.text().strip()
        return lambda: self._study.remove_subject(name)
