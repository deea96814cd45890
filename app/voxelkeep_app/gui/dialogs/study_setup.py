"""Making a study, and changing its settings."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from PySide6.QtWidgets import QCheckBox, QFormLayout, QLayout, QLineEdit, QSpinBox, QWidget

from voxelkeep import Study
from voxelkeep.errors import InputError
from voxelkeep.recipes import ENCODERS
from voxelkeep.settings import CLIP_MODELS, Settings
from voxelkeep_app.gui.dialogs.dialog import RequestDialog
from voxelkeep_app.gui.widgets.basics import Card, Choice, Part, column, holding, label, row
from voxelkeep_app.gui.widgets.paths import PathField

_IMAGES_HINT = "A folder, or the path of nsd_stimuli.hdf5"


def _step(title: str, advice: str, *fields: tuple[str, QWidget]) -> Card:
    form = QFormLayout()
    for name, field in fields:
        caption = label(name, wrap=False)
        caption.setMinimumWidth(100)
        caption.setBuddy(field)
        form.addRow(caption, field)
    return Card(label(title, "heading"), label(advice, "muted"), form)


class _InboxFields:
    def __init__(self) -> None:
        self.folder = PathField("Inbox", "folder", "A folder named inbox in the study")
        self.switches = {
            "inbox_updates": QCheckBox("Learn each session that passes its checks"),
            "inbox_reports": QCheckBox("Write its report into the study's reports folder"),
            "inbox_skips_missing_images": QCheckBox("Skip trials whose image is not found"),
        }

    def card(self, title: str) -> Card:
        advice = "A session copied into sub-<id>/ses-<n> in this folder is imported by itself."
        return _step(title, advice, ("Inbox", self.folder), *(("", switch) for switch in self.switches.values()))

    def values(self) -> dict[str, Any]:
        chosen: dict[str, Any] = {name: switch.isChecked() for name, switch in self.switches.items()}
        return chosen | ({"inbox": self.folder.path} if self.folder.path else {})


class _ClusterFields:
    def __init__(self, settings: Settings) -> None:
        self.switch = QCheckBox("Train updates and comparisons on Slurm")
        self.names = {
            name: QLineEdit(getattr(settings, name), placeholderText="The cluster's default")
            for name in ("slurm_partition", "slurm_account")
        }
        self.numbers = {}
        schemas = Settings.model_json_schema()["properties"]
        for name in ("slurm_gpus", "slurm_cpus", "slurm_memory_gb", "slurm_minutes"):
            schema = schemas[name]
            box = self.numbers[name] = QSpinBox(minimum=schema["minimum"], maximum=schema["maximum"])
            box.setValue(getattr(settings, name))
        self._fields = holding(column(self._row(self.names), self._row(self.numbers)))
        self._fields.setEnabled(False)
        self.switch.toggled.connect(self._fields.setEnabled)
        self.switch.setChecked(settings.cluster == "slurm")

    @staticmethod
    def _row(fields: Mapping[str, QWidget]) -> QLayout:
        parts: list[Part] = []
        for name, field in fields.items():
            field.setAccessibleName(title := str(Settings.model_fields[name].title))
            parts += [label(title, wrap=False), (field, 1)]
        return row(*parts)

    def card(self) -> Card:
        advice = "Its nodes must see the study and this installation at the same paths as this computer does."
        return Card(label("The cluster", "heading"), label(advice, "muted"), self.switch, self._fields)

    def values(self) -> dict[str, Any]:
        names = {name: line.text().strip() for name, line in self.names.items()}
        numbers = {name: box.value() for name, box in self.numbers.items()}
        return {"cluster": "slurm" if self.switch.isChecked() else "none", **names, **numbers}


class NewStudyDialog(RequestDialog):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, "New study", "Make the study")
        self.folder = PathField("Study folder", "folder", "A new or empty folder")
        self.images = PathField("Images", "folder", _IMAGES_HINT)
        self.test_images = PathField("Test images", "file", "Optional: a list of names. Otherwise 10% are set aside")
        titles = {name: encoder.title for name, encoder in ENCODERS.items()} | {"dft": "DFT (fewer weights)"}
        self.encoder = Choice("Encoder", lambda: None, [(title, name) for name, title in titles.items()])
        self.clip = Choice("CLIP model", lambda: None, [(name, name) for name in CLIP_MODELS])
        self.weights = PathField("Folder of CLIP weights", "folder", "Only for a computer off the network")
        self.inbox = _InboxFields()
        self.set_content(
            _step(
                "1. The study and its images",
                "The study's folder holds everything. Your images are only read.",
                ("Study folder", self.folder),
                ("Images", self.images),
                ("Test images", self.test_images),
            ),
            _step(
                "2. The model",
                "Every subject gets the linear decoder and this encoder. The defaults suit most labs.",
                ("Encoder", self.encoder),
                ("CLIP", self.clip),
                ("Own weights", self.weights),
            ),
            self.inbox.card("3. The inbox (optional)"),
            width=680,
        )

    def request(self) -> Callable[[], Study]:
        folder, images, listing = self.folder.path, self.images.path, self.test_images.path
        if folder is None or images is None:
            raise InputError("Choose a folder for the study, and the folder of images.")
        values = {"encoder": self.encoder.value, "clip": self.weights.path or self.clip.value, **self.inbox.values()}
        return lambda: Study.create(folder, images, listing, **values)


class SettingsDialog(RequestDialog):
    def __init__(self, parent: QWidget, study: Study) -> None:
        super().__init__(parent, "Study settings", "Save")
        self._study, settings = study, study.settings
        self.images, self.weights = (
            PathField("Images", "folder", _IMAGES_HINT),
            PathField("Folder of CLIP weights", "folder", settings.clip),
        )
        self.inbox, self.cluster = _InboxFields(), _ClusterFields(settings)
        self._before: dict[str, Path | None] = {"images": study.path / settings.images, "clip": None}
        self.images.set_paths([study.path / settings.images])
        self.inbox.folder.set_paths([study.path / settings.inbox])
        for name, switch in self.inbox.switches.items():
            switch.setChecked(getattr(settings, name))
        places = _step(
            "Places", "Change these if the files have moved.", ("Images", self.images), ("CLIP weights", self.weights)
        )
        self.set_content(places, self.inbox.card("The inbox"), self.cluster.card(), width=680)

    def request(self) -> Callable[[], None]:
        places = {"images": self.images.path, "clip": self.weights.path}
        changes = (
            {name: path for name, path in places.items() if path and path != self._before[name]}
            | self.inbox.values()
            | self.cluster.values()
        )
        return lambda: self._study.configure(**changes)
