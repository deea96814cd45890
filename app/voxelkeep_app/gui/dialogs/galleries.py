"""Dialogs that add, remove and search galleries."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

from PySide6.QtWidgets import QCheckBox, QLineEdit, QSpinBox, QWidget

from voxelkeep import Study
from voxelkeep.errors import InputError
from voxelkeep.handover import Layout
from voxelkeep.searches import TEST_IMAGES, GalleryEntry, Search
from voxelkeep.study import SubjectStatus
from voxelkeep.text import comma_separated, counted
from voxelkeep_app.gui.dialogs.dialog import RequestDialog
from voxelkeep_app.gui.widgets.basics import STRETCH, Choice, VersionChoice, as_widget, label, named, row
from voxelkeep_app.gui.widgets.paths import PathField

_FILES = "files"  # A source of trials. The others are a session's number, and None for all test trials.


def _default_name(images: Path | None, embeddings: Path | None) -> str:
    if images:
        return images.name
    return embeddings.stem if embeddings else "gallery"


class AddGalleryDialog(RequestDialog):
    """A form that queues the indexing of a folder of images, or of their embeddings."""

    def __init__(self, parent: QWidget, study: Study) -> None:
        super().__init__(parent, "Add a gallery", "Add gallery")
        self._study = study
        self.images = self.form.add("Images", PathField("Images", "folder", "Any folder of images"))
        self.name = self.form.add("Name", QLineEdit(placeholderText="Default: the folder's name"))
        hint = "Optional: class tokens from the study's CLIP, as .npy"
        self.embeddings = self.form.add("Embeddings", PathField("Embeddings", "file", hint))
        self.names = self.form.add("Names", PathField("Names", "file", "With embeddings: a list with one name per row"))
        advice = (
            "A gallery is indexed once, and can be searched for every subject. The image files are not moved or copied."
        )
        self.set_content(label(advice, "muted"), self.form, width=640)

    def request(self) -> Callable[[], int]:
        images = self.images.path
        embeddings = self.embeddings.path
        names = self.names.path
        name = self.name.text().strip() or _default_name(images, embeddings)
        return lambda: self._study.start_add_gallery(name, images, embeddings, names)


class RemoveGalleryDialog(RequestDialog):
    def __init__(self, parent: QWidget, study: Study, names: list[str]) -> None:
        super().__init__(parent, "Remove a gallery", "Remove")
        self._study = study
        self.gallery = Choice("Gallery", options=[(name, name) for name in names])
        self.set_content(label("The gallery's index is deleted. The image files are kept."), self.gallery, width=420)

    def request(self) -> Callable[[], None]:
        name = self.gallery.value
        return lambda: self._study.remove_gallery(name)


class SearchDialog(RequestDialog):
    """A form that queues a search. It starts with the classes of the `last` search, if there was one."""

    def __init__(
        self, parent: QWidget, study: Study, subject: SubjectStatus, galleries: list[GalleryEntry], last: Search | None
    ) -> None:
        super().__init__(parent, "Search a gallery", "Search")
        self._study = study
        self._subject = subject.id
        self._add_source_rows(subject, galleries)
        self._add_retrieval_rows(subject)
        self._add_optional_rows(last)
        advice = "Finds the images that best match each trial. If you give classes, the top image is also classified."
        self.set_content(label(advice, "muted"), self.form, width=720)
        self._show_rows()

    def _add_source_rows(self, subject: SubjectStatus, galleries: list[GalleryEntry]) -> None:
        names = [(f"{entry.name} ({counted(entry.size, 'image')})", entry.name) for entry in galleries]
        self.gallery = self.form.add("Gallery", Choice("Gallery", options=[*names, (TEST_IMAGES.capitalize(), None)]))
        sessions = [(f"Session {session.number}", session.number) for session in reversed(subject.sessions)]
        sources = [("All test trials", None), ("Betas without images…", _FILES), *sessions]
        self.source = self.form.add("Trials", Choice("Trials", self._show_rows, sources))
        self.betas = self.form.add("Betas", PathField("Betas", "files", "Such as imagery, or a blind test"))
        self.array = QLineEdit(placeholderText="Array name, if needed")
        layouts = [(f"Axes: {name}", name) for name in get_args(Layout)]
        self.axes = Choice("Axes of the betas", options=[("Axes: automatic", None), *layouts])
        self._reading_row = self.form.add("", as_widget(row(self.array, self.axes)))

    def _add_retrieval_rows(self, subject: SubjectStatus) -> None:
        self.version = self.form.add("Model", VersionChoice("Model and version"))
        self.version.offer_versions(subject)
        self.k = named(QSpinBox(minimum=1, maximum=100, value=5), "Images to list")
        self.candidates = named(QSpinBox(maximum=1_000_000), "Candidates preselected by class token")
        self.candidates.setSpecialValueText("automatic")
        counts = row(self.k, label("of candidates", wrap=False), self.candidates, STRETCH)
        self.form.addRow("Images to list", as_widget(counts))

    def _add_optional_rows(self, last: Search | None) -> None:
        hint = "Optional: comma-separated names, such as cat, dog, train"
        self.classes = self.form.add(
            "Classes", QLineEdit(", ".join(last.classes if last else ()), placeholderText=hint)
        )
        self.true_classes = PathField("True classes", "file", "Optional: the class of each image or trial")
        self.class_column = named(QLineEdit(placeholderText="Class column"), "Column of the true classes")
        self.class_column.setMaximumWidth(150)
        self.form.addRow("True classes", as_widget(row((self.true_classes, 1), self.class_column)))
        self.likeness = self.form.add("", QCheckBox("Score how similar other retrieved images are to the image seen"))
        self.likeness.toggled.connect(lambda _: self._show_rows())
        hint = "Optional, besides CLIP: alexnet2, inception, or NAME=FILE"
        self.networks = self.form.add("Networks", QLineEdit(placeholderText=hint))
        self.projector = self.form.add("", QCheckBox("Use the diffusion projector (trains for a few minutes first)"))

    def _show_rows(self) -> None:
        """Shows only the rows that apply to the chosen source of trials."""
        from_files = self.source.value == _FILES
        for field in (self.betas, self._reading_row):
            self.form.setRowVisible(field, from_files)
        self.form.setRowVisible(self.likeness, not from_files)
        self.form.setRowVisible(self.networks, self.likeness.isChecked() and not from_files)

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
        options |= self._file_options() if self.source.value == _FILES else self._session_options()
        return lambda: self._study.start_search(self._subject, **options)

    def _file_options(self) -> dict[str, Any]:
        if not self.betas.paths:
            raise InputError("missing_option", "Choose the beta files.")
        return {"betas": self.betas.paths, "array": self.array.text().strip() or None, "layout": self.axes.value}

    def _session_options(self) -> dict[str, Any]:
        likeness = self.likeness.isChecked()
        networks = comma_separated(self.networks.text()) if likeness else []
        return {"session": self.source.value, "likeness": likeness, "networks": networks}
