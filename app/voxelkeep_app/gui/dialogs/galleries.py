"""Adding and removing galleries."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtWidgets import QFormLayout, QLineEdit, QWidget

from voxelkeep import Study
from voxelkeep_app.gui.dialogs.dialog import RequestDialog
from voxelkeep_app.gui.widgets.basics import Choice, label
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
