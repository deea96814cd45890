"""Adding and removing galleries."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

from PySide6.QtWidgets import QCheckBox, QFormLayout, QLineEdit, QSpinBox, QWidget

from voxelkeep import Study
from voxelkeep.errors import InputError
from voxelkeep.handover import Layout
from voxelkeep.searches import TEST_IMAGES, GalleryEntry, Search
from voxelkeep.study import SubjectStatus
from voxelkeep.text import comma_separated, counted
from voxelkeep_app.gui.dialogs.dialog import RequestDialog
from voxelkeep_app.gui.widgets.basics import STRETCH, Choice, VersionChoice, holding, label, row
from voxelkeep_app.gui.widgets.paths import PathField


def _default_name(images: Path | None, embeddings: Path | None) -> str:
    if images:
        return images.name
    if embeddings:
        return embeddings.stem
    return "gallery"


class AddGalleryDialog(RequestDialog):
    """A form that queues the indexing of a folder of images, or of their embeddings."""

    def __init__(self, parent: QWidget, study: Study) -> None:
        super().__init__(parent, "Add a gallery", "Index it")
        self._study = study
        self.images = PathField("Images", "folder", "Any folder of images")
        self.name = QLineEdit(placeholderText="The folder's name")
        self.embeddings = PathField("Embeddings", "file", "Optional: their class tokens as .npy, from the study's CLIP")
        self.names = PathField("Names", "file", "With embeddings: a list with a line for each row")

        form = QFormLayout()
        form.addRow("Images", self.images)
        form.addRow("Name", self.name)
        form.addRow("Embeddings", self.embeddings)
        form.addRow("Names", self.names)
        advice = "A gallery is indexed once, and serves every subject. Its images stay where they are."
        self.set_content(label(advice, "muted"), form, width=640)

    def request(self) -> Callable[[], int]:
        images = self.images.path
        embeddings = self.embeddings.path
        names = self.names.path
        name = self.name.text().strip() or _default_name(images, embeddings)
        return lambda: self._study.start_add_gallery(name, images, embeddings, names)


class RemoveGalleryDialog(RequestDialog):
    """A choice of the gallery whose index is to be deleted."""

    def __init__(self, parent: QWidget, study: Study, names: list[str]) -> None:
        super().__init__(parent, "Remove a gallery", "Remove")
        self._study = study
        self.gallery = Choice("Gallery", lambda: None, [(name, name) for name in names])
        self.set_content(label("Its index is deleted. Its images are not touched."), self.gallery, width=420)

    def request(self) -> Callable[[], None]:
        name = self.gallery.value
        return lambda: self._study.remove_gallery(name)


_FILES = "files"  # As a source of trials, beside a session's number and None for all test trials.


class SearchDialog(RequestDialog):
    """A form that queues a search. It starts with the classes of the `last` search, if there was one."""

    def __init__(
        self, parent: QWidget, study: Study, subject: SubjectStatus, galleries: list[GalleryEntry], last: Search | None
    ) -> None:
        super().__init__(parent, "Search a gallery", "Search")
        self._study = study
        self._subject = subject.id
        self._build_source_fields(subject, galleries)
        self._build_retrieval_fields(subject)
        self._build_optional_fields()
        self._lay_out()

        if last:
            self.classes.setText(", ".join(last.classes))
        self.likeness.toggled.connect(lambda _: self._show_rows())
        self._show_rows()

    def _build_source_fields(self, subject: SubjectStatus, galleries: list[GalleryEntry]) -> None:
        """Makes the fields that say which gallery is searched, and with which trials."""
        gallery_options = [(f"{entry.name} ({counted(entry.size, 'image')})", entry.name) for entry in galleries]
        self.gallery = Choice("Gallery", lambda: None, [*gallery_options, (TEST_IMAGES.capitalize(), None)])
        sessions = [(f"Session {session.number}", session.number) for session in reversed(subject.sessions)]
        self.source = Choice(
            "Trials", self._show_rows, [("All test trials", None), ("Betas without images…", _FILES), *sessions]
        )
        self.betas = PathField("Betas", "files", "Such as imagery, or a blind test")
        self.array = QLineEdit(placeholderText="Which array, if asked")
        layouts = [(f"Axes: {name}", name) for name in get_args(Layout)]
        self.axes = Choice("Axes of the betas", lambda: None, [("Axes: automatic", None), *layouts])

    def _build_retrieval_fields(self, subject: SubjectStatus) -> None:
        """Makes the fields that say which model retrieves, and how many images."""
        self.version = VersionChoice("Model and version", lambda: None)
        self.version.offer_versions(subject)
        self.k = QSpinBox(minimum=1, maximum=100, value=5)
        self.k.setAccessibleName("Images to list")
        self.candidates = QSpinBox(maximum=1_000_000)
        self.candidates.setSpecialValueText("automatic")
        self.candidates.setAccessibleName("Candidates taken by class token")

    def _build_optional_fields(self) -> None:
        """Makes the fields for classes, likeness and the projector."""
        self.classes = QLineEdit(placeholderText="Optional: names with commas between, such as cat, dog, train")
        self.true_classes = PathField("True classes", "file", "Optional: a table of image or trial, and class")
        self.class_column = QLineEdit(placeholderText="Which column")
        self.class_column.setAccessibleName("Column of the true classes")
        self.class_column.setMaximumWidth(150)
        self.likeness = QCheckBox("Score how much other retrieved images look like the one seen")
        self.networks = QLineEdit(placeholderText="Optional, beside CLIP: alexnet2, inception, or NAME=FILE")
        self.projector = QCheckBox("Use the diffusion projector, which trains for some minutes first")

    def _lay_out(self) -> None:
        self._reading_row = holding(row(self.array, self.axes))
        self._form = QFormLayout()
        counts_row = holding(row(self.k, label("of candidates", wrap=False), self.candidates, STRETCH))
        true_classes_row = holding(row((self.true_classes, 1), self.class_column))

        self._form.addRow("Gallery", self.gallery)
        self._form.addRow("Trials", self.source)
        self._form.addRow("Betas", self.betas)
        self._form.addRow("", self._reading_row)
        self._form.addRow("Model", self.version)
        self._form.addRow("Images to list", counts_row)
        self._form.addRow("Classes", self.classes)
        self._form.addRow("True classes", true_classes_row)
        self._form.addRow("", self.likeness)
        self._form.addRow("Networks", self.networks)
        self._form.addRow("", self.projector)
        advice = "Finds the images that fit each trial best. With classes, it also says what the first of them shows."
        self.set_content(label(advice, "muted"), self._form, width=720)

    def _show_rows(self) -> None:
        """Shows only the rows that apply to the chosen source of trials."""
        from_files = self.source.value == _FILES
        for field in (self.betas, self._reading_row):
            self._form.setRowVisible(field, from_files)
        self._form.setRowVisible(self.likeness, not from_files)
        self._form.setRowVisible(self.networks, self.likeness.isChecked() and not from_files)

    def request(self) -> Callable[[], int]:
        model, version = self.version.value
        options: dict[str, Any] = {
            "gallery": self.gallery.value,
            "model": model,
            "version": version,
            "k": self.k.value(),
            "candidates": self.candidates.value() or None,
            "classes": self.classes.text(),
            "true_classes": self.true_classes.path,
            "class_column": self.class_column.text().strip() or None,
            "projector": self.projector.isChecked(),
        }
        if self.source.value == _FILES:
            options |= self._file_options()
        else:
            options |= self._session_options()
        return lambda: self._study.start_search(self._subject, **options)

    def _file_options(self) -> dict[str, Any]:
        if not self.betas.paths:
            raise InputError("missing_option", "Choose the files of betas.")
        return {"betas": self.betas.paths, "array": self.array.text().strip() or None, "layout": self.axes.value}

    def _session_options(self) -> dict[str, Any]:
        likeness = self.likeness.isChecked()
        networks = comma_separated(self.networks.text()) if likeness else []
        return {"session": self.source.value, "likeness": likeness, "networks": networks}
