"""Correcting a subject's id or mask, and the study's test images."""

from collections.abc import Callable

from PySide6.QtWidgets import QCheckBox, QLineEdit, QWidget

from voxelkeep.errors import InputError
from voxelkeep.parsing import comma_separated
from voxelkeep.status import SubjectStatus
from voxelkeep_app.gui.decisions.dialog import DecisionDialog
from voxelkeep_app.gui.dialogs.dialog import Cure
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.widgets.paths import PathField


class RenameDialog(DecisionDialog):
    """A form for a subject's id."""

    def __init__(self, parent: QWidget, live: LiveStudy, subject: SubjectStatus) -> None:
        super().__init__(parent, live, f"Rename {subject.id}", "Rename")
        self._subject = subject.id
        self.name = QLineEdit(subject.id)
        self.form.addRow("New id", self.name)
        self.succeeded.connect(lambda _: live.select_subject(self.name.text().strip()))
        self.will_learn({})
        self.finish("Their sessions and models stay as they are. Name their future folders in the inbox by the new id.")

    def decision(self, reason: str) -> Callable[[], None]:
        name = self.name.text()
        return lambda: self.study.rename_subject(self._subject, name, reason)


class MaskDialog(DecisionDialog):
    """A form that gives a subject another mask."""

    def __init__(self, parent: QWidget, live: LiveStudy, subject: SubjectStatus) -> None:
        super().__init__(parent, live, f"Change the mask of {subject.id}", "Change")
        self._subject = subject.id
        self.mask_files = PathField("Mask", "files", "One file, or one a hemisphere")
        self.labels = QLineEdit(placeholderText="All; or some numbers or names, with commas between")
        self.threshold = QLineEdit(placeholderText="Only for a mask that is not binary")
        self.resample = QCheckBox("Put the mask onto the data's grid. It must be in the same space")
        self.form.addRow("Mask", self.mask_files)
        self.form.addRow("Regions", self.labels)
        self.form.addRow("Threshold", self.threshold)
        self.form.addRow("", self.resample)
        self.offer_cures(
            {
                "resample-mask": Cure("Put it onto the data's grid", lambda: self.resample.setChecked(True)),
                "threshold": Cure("Give a threshold", self.threshold.setFocus),
            }
        )
        self.will_learn({subject.id: subject.learned_since([session.number for session in subject.sessions])})
        self.finish(
            f"They now have {subject.sessions[0].voxels:,} voxels. Any others are read from the files that their "
            "sessions came from, which must still be in place. That takes as long as adding them did."
        )

    def decision(self, reason: str) -> Callable[[], None]:
        mask = self.mask_files.paths
        if not mask:
            raise InputError("Choose the mask.")
        labels = comma_separated(self.labels.text()) or None
        threshold = self.threshold.text().strip().replace(",", ".") or None
        resample = self.resample.isChecked()
        return lambda: self.study.set_mask(
            self._subject, mask, reason, labels=labels, threshold=threshold, resample_mask=resample
        )


class ChangeTestImagesDialog(DecisionDialog):
    """A form for the study's test images, before anything has been learned."""

    def __init__(self, parent: QWidget, live: LiveStudy) -> None:
        super().__init__(parent, live, "Change the test images", "Change")
        self.listing = PathField("Test images", "file", "A list of names. Without one, 10% are set aside")
        self.form.addRow("List", self.listing)
        self.will_learn({})
        advice = "No model ever learns the test images. They can be changed, and changed back, until the first update."
        self.finish(advice, can_be_undone=False)

    def decision(self, reason: str) -> Callable[[], None]:
        listing = self.listing.path
        return lambda: self.study.set_test_images(listing, reason)
