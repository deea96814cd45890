"""Handing over a session, with a preview of its first trials before anything is stored."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QCheckBox, QComboBox, QFormLayout, QLineEdit, QSpinBox, QTabWidget, QWidget

from voxelkeep import Study
from voxelkeep.errors import InputError
from voxelkeep.fields import validated
from voxelkeep.handover import Handover
from voxelkeep.sessions.preview import Preview
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.dialogs.dialog import RequestDialog
from voxelkeep_app.gui.dialogs.reading_options import ColumnMapper, VoxelOptions
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.widgets.basics import STRETCH, Choice, column, holding, label, row, show_text
from voxelkeep_app.gui.widgets.paths import PathField
from voxelkeep_app.gui.widgets.pictures import Shown, Strip

_ANSWERS = {True: ", right", False: ", wrong", None: ""}
_EXCLUSION_CHOICES = [
    ("Keep them if they fit the new files", None),
    ("Keep: exclude the same run and trial numbers", "keep"),
    ("Drop: exclude nothing", "drop"),
]
_NO_FILES = "Choose the betas and the trial table. The first trials then appear here, beside their pictures."


class AddSessionDialog(RequestDialog):
    def __init__(self, parent: QWidget, live: LiveStudy, replacing: int | None = None) -> None:
        super().__init__(
            parent, f"Replace session {replacing}" if replacing else "Add session", "Replace" if replacing else "Add"
        )
        self._study, self._status, self._replacing = live.study, live.status, replacing
        self._previewer = Background(self, self._show_problem)
        self._sorter = Background(self, self._show_problem)
        self._preview_soon = QTimer(self, singleShot=True, interval=250)
        self._preview_soon.timeout.connect(self._preview)

        self.subject = QComboBox(editable=True)
        self.subject.setAccessibleName("Subject")
        self.subject.addItems([subject.id for subject in live.status.subjects] if live.status else [])
        self.subject.setCurrentText(live.subject.id if live.subject else "")
        self.number = QSpinBox(minimum=1, maximum=1_000_000)
        self.number.setAccessibleName("Session")
        self.date, self.notes = QLineEdit(placeholderText="YYYY-MM-DD"), QLineEdit()
        self.date.setAccessibleName("Scan date")
        self.fields = {
            "betas": PathField("Betas", "files", "One file, or one a run"),
            "trials": PathField("Trial table", "files", "One file, or one a run"),
            "mask": PathField("Mask", "files", "For volumes, with a subject's first session"),
            "confounds": PathField("Confounds", "files", "Optional: fMRIPrep's, to show head motion"),
        }
        self.skip_missing = QCheckBox("Skip trials whose image is not found")
        self.exclusions = Choice("Earlier exclusions", self._changed, _EXCLUSION_CHOICES)
        self.exclusions.setMaximumWidth(420)
        self._excluded = label(role="muted", wrap=False)
        self._exclusions_row = row(self.exclusions, self._excluded, STRETCH)
        self.summary, self.pictures = label(_NO_FILES), Strip(8, 150)
        self.columns, self.voxels = ColumnMapper(), VoxelOptions()
        self.tabs = QTabWidget()
        self.tabs.addTab(holding(column(self.summary, (self.pictures, 1)), 8), "First trials")
        self.tabs.addTab(self.columns, "Columns")
        self.tabs.addTab(self.voxels, "Regions and axes")

        self._form = form = QFormLayout()
        form.addRow(
            "Subject",
            row(
                (self.subject, 2),
                label("Session", wrap=False),
                self.number,
                label("Scanned", wrap=False),
                (self.date, 1),
            ),
        )
        for field in self.fields.values():
            form.addRow(field.line.accessibleName(), field)
        form.addRow("Notes", self.notes)
        form.addRow("", self.skip_missing)
        form.addRow("Earlier exclusions", self._exclusions_row)
        form.setRowVisible(self._exclusions_row, False)
        self.set_content(form, (self.tabs, 1), width=860)
        self.resize(900, 620)

        self.subject.currentTextChanged.connect(self._suggest_number)
        self.fields["trials"].changed.connect(self.columns.forget)
        self.fields["mask"].changed.connect(self.voxels.forget)
        changes = [
            self.subject.currentTextChanged,
            self.number.valueChanged,
            self.date.textChanged,
            self.skip_missing.toggled,
        ]
        for signal in [
            *changes,
            self.columns.changed,
            self.voxels.changed,
            *(field.changed for field in self.fields.values()),
        ]:
            signal.connect(self._changed)
        self._suggest_number()
        self.subject.setEnabled(not replacing)
        self.number.setEnabled(not replacing)
        self.ok_button.setEnabled(False)

    def take_files(self, paths: Sequence[Path]) -> None:
        self._sorter.run(lambda: Study.sort_files(paths), self._fill)

    def _fill(self, guess: dict[str, Any]) -> None:
        for name, field in self.fields.items():
            field.set_paths(guess[name])
        if not self._replacing:
            self.subject.setCurrentText(guess.get("subject", self.subject.currentText()))
            self.number.setValue(guess.get("number", self.number.value()))

    def _suggest_number(self) -> None:
        subject = self._status.subject(self.subject.currentText()) if self._status else None
        self.number.setValue(self._replacing or (subject.sessions[-1].number + 1 if subject else 1))

    def _handover(self) -> Handover:
        if not self.subject.currentText().strip():
            raise InputError("Type the subject's id, or choose one.")
        return validated(
            Handover,
            subject=self.subject.currentText(),
            number=self.number.value(),
            scan_date=self.date.text().strip() or None,
            notes=self.notes.text(),
            skip_missing_images=self.skip_missing.isChecked(),
            replace=bool(self._replacing),
            exclusions=self.exclusions.value,
            **{name: field.paths for name, field in self.fields.items()},
            **self.columns.values(),
            **self.voxels.values(),
        )

    def _changed(self, *_: object) -> None:
        self.ok_button.setEnabled(False)
        self._preview_soon.start()

    def _preview(self) -> None:
        if not (self.fields["betas"].paths and self.fields["trials"].paths):
            self._previewer.run(lambda: Preview(summary=_NO_FILES), self._show)
            return
        try:
            handover = self._handover()
        except InputError as error:
            self._show_problem(str(error))
            return
        self.summary.setText("Reading the files…")
        self._previewer.run(lambda: self._study.preview(handover), self._show)

    def _show_problem(self, message: str) -> None:
        self._show(Preview(problem=message))

    def _show(self, preview: Preview) -> None:
        self._excluded.setText(f"Excluded so far: {preview.exclusions}")
        self._form.setRowVisible(self._exclusions_row, bool(preview.exclusions))
        self.summary.setText(preview.summary)
        show_text(self.problem, preview.problem)
        self.pictures.show_pictures(
            [Shown(t.jpeg, t.name, f"Trial {t.number}{_ANSWERS[t.correct]}") for t in preview.trials]
        )
        if preview.header:
            self.columns.show_preview(preview)
            self.voxels.show_preview(preview)
        if preview.header and preview.columns is None:
            self.tabs.setCurrentWidget(self.columns)
        self.ok_button.setEnabled(bool(preview.trials) and not preview.problem and not self._preview_soon.isActive())

    def request(self) -> Callable[[], int]:
        handover = self._handover()
        subject = self._status.subject(handover.subject) if self._status else None
        sessions = subject.sessions if subject else []
        was_learned = any(session.number == self._replacing and session.state == "learned" for session in sessions)
        return lambda: self._study.start_add(handover, then_update=was_learned)
