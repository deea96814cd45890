"""Adding a whole existing dataset, with a list of its sessions before anything is stored."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QCheckBox, QFormLayout, QLineEdit, QTabWidget, QWidget

from voxelkeep import Study, wording
from voxelkeep.errors import InputError
from voxelkeep.parsing import comma_separated
from voxelkeep.sessions.preview import DatasetEntry, DatasetPreview
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.dialogs.dialog import Cure, RequestDialog
from voxelkeep_app.gui.dialogs.series_options import SeriesOptions
from voxelkeep_app.gui.widgets.basics import column, holding, label
from voxelkeep_app.gui.widgets.paths import PathField
from voxelkeep_app.gui.widgets.table import Table

_NO_FOLDER = "Choose a BIDS dataset with fMRIPrep's output, an NSD tree, or a folder of sub-<id>/ses-<n> folders."


def _session_row(session: DatasetEntry) -> list[str]:
    return [
        session.subject,
        str(session.number),
        session.place,
        "time series" if session.is_time_series else "betas",
        session.mask or wording.NONE,
        "will be added" if session.is_new else "is in the study already",
    ]


class AddDatasetDialog(RequestDialog):
    """A form that queues the import of each session of a dataset that the study lacks."""

    def __init__(self, parent: QWidget, study: Study, folder: Path | None = None) -> None:
        super().__init__(parent, "Add a whole dataset", "Add")
        self._study = study
        self._previewer = Background(self, lambda message: self._show_preview(DatasetPreview(problem=message)))
        self._preview_soon = QTimer(self, singleShot=True, interval=250)
        self._preview_soon.timeout.connect(self._preview)

        self.folder = PathField("Dataset", "folder")
        self.subjects = QLineEdit(placeholderText="All; or some, with commas between")
        self.mask_files = PathField("Mask", "files", "Optional: one for every subject")
        self.skip_missing = QCheckBox("Skip trials whose image is not found")
        self.skip_missing.setChecked(study.settings.skipped_missing_images)
        self.summary = label(_NO_FOLDER)
        self.sessions = Table("Sessions", ["Subject", "Session", "From", "Data", "Mask", "It"])
        self.series = SeriesOptions()
        self.derivatives = PathField("fMRIPrep's output", "folder", "If it is not in the dataset's derivatives")
        self.variant = QLineEdit(placeholderText="If there are several, such as func1pt8mm/betas_fithrf")
        self.roi = QLineEdit("nsdgeneral")
        self._lay_out()

        self.folder.changed.connect(self.series.forget)
        for field in (self.folder, self.mask_files, self.derivatives, self.series):
            field.changed.connect(self._changed)
        for line in (self.subjects, self.variant, self.roi):
            line.textChanged.connect(self._changed)
        self.ok_button.setEnabled(False)
        if folder:
            self.folder.set_paths([folder])

    def _lay_out(self) -> None:
        form = QFormLayout()
        form.addRow("Folder", self.folder)
        form.addRow("Subjects", self.subjects)
        form.addRow("Mask", self.mask_files)
        form.addRow("", self.skip_missing)
        places = QFormLayout()
        places.addRow("fMRIPrep's output", self.derivatives)
        places.addRow("NSD's betas", self.variant)
        places.addRow("NSD's mask", self.roi)
        self.tabs = QTabWidget()
        self.tabs.addTab(holding(column(self.summary, (self.sessions, 1)), 8), "Sessions")
        self.tabs.addTab(self.series, "Task and timing")
        places_page = holding(places, 8)
        self.tabs.addTab(places_page, "Where the data are")
        say_where = Cure("Say where the data are", lambda: self.tabs.setCurrentWidget(places_page))
        choose = Cure("Choose task and space", lambda: self.tabs.setCurrentWidget(self.series))
        self.offer_cures({"derivatives": say_where, "variant": say_where, "task": choose, "space": choose})
        self.set_content(form, (self.tabs, 1), width=760)
        self.resize(800, 560)

    def _options(self) -> dict[str, Any]:
        series = self.series.values()
        return {
            "subjects": comma_separated(self.subjects.text()) or None,
            "variant": self.variant.text().strip() or None,
            "roi": self.roi.text().strip(),
            "derivatives": self.derivatives.path,
            "mask": self.mask_files.paths,
            "skip_missing_images": self.skip_missing.isChecked(),
            **series,
            "tasks": series["tasks"] or None,
        }

    def _changed(self, *_: object) -> None:
        self.ok_button.setEnabled(False)
        self._preview_soon.start()

    def _preview(self) -> None:
        folder = self.folder.path
        options = self._options()
        if folder:
            self.summary.setText("Looking for sessions…")
            self._previewer.run(lambda: self._study.preview_dataset(folder, **options), self._show_preview)
        else:
            self._previewer.run(DatasetPreview, self._show_preview)

    def _show_preview(self, preview: DatasetPreview) -> None:
        new = sum(session.is_new for session in preview.sessions)
        found = f"Found {wording.counted(len(preview.sessions), 'session')}. New to the study: {new:,}."
        self.summary.setText(found if preview.sessions else _NO_FOLDER)
        self.sessions.show_rows([_session_row(session) for session in preview.sessions])
        self.show_problem(preview.problem)
        self.series.show_offer(preview.offer, preview.remembered)
        if preview.problem and self.series.needs_choice:
            self.tabs.setCurrentWidget(self.series)
        self.ok_button.setEnabled(new > 0 and not preview.problem and not self._preview_soon.isActive())

    def request(self) -> Callable[[], list[int]]:
        folder = self.folder.path
        if folder is None:
            raise InputError("Choose the dataset's folder.")
        options = self._options()
        return lambda: self._study.start_add_dataset(folder, **options)
