"""Adding a whole existing dataset."""

from collections.abc import Callable

from PySide6.QtWidgets import QCheckBox, QFormLayout, QLineEdit, QWidget

from voxelkeep import Study
from voxelkeep.errors import InputError
from voxelkeep.parsing import comma_separated
from voxelkeep_app.gui.dialogs.dialog import RequestDialog
from voxelkeep_app.gui.widgets.basics import label
from voxelkeep_app.gui.widgets.paths import PathField


class AddDatasetDialog(RequestDialog):
    """A form that queues the import of each session of a dataset that the study lacks."""

    def __init__(self, parent: QWidget, study: Study) -> None:
        super().__init__(parent, "Add a whole dataset", "Add")
        self._study = study
        self.folder = PathField("Dataset", "folder")
        self.subjects = QLineEdit(placeholderText="All; or some, with commas between")
        self.variant = QLineEdit(placeholderText="If there are several, such as func1pt8mm/betas_fithrf")
        self.roi = QLineEdit("nsdgeneral")
        self.skip_missing = QCheckBox("Skip trials whose image is not found")

        form = QFormLayout()
        form.addRow("Folder", self.folder)
        form.addRow("Subjects", self.subjects)
        form.addRow("NSD's betas", self.variant)
        form.addRow("NSD's mask", self.roi)
        form.addRow("", self.skip_missing)
        advice = "An NSD tree, or a folder of sub-<id>/ses-<n> folders. Sessions that the study has are passed over."
        self.set_content(label(advice, "muted"), form)

    def request(self) -> Callable[[], list[int]]:
        folder = self.folder.path
        if folder is None:
            raise InputError("Choose the dataset's folder.")
        subjects = comma_separated(self.subjects.text())
        variant = self.variant.text().strip() or None
        roi = self.roi.text().strip()
        skip_missing = self.skip_missing.isChecked()
        return lambda: self._study.start_add_dataset(
            folder, subjects=subjects, variant=variant, roi=roi, skip_missing_images=skip_missing
        )
