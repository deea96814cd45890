"""Dialogs that create a study and change its settings."""

from collections.abc import Callable, Mapping
from typing import Any

from PySide6.QtWidgets import QCheckBox, QFormLayout, QLayout, QLineEdit, QSpinBox, QTabWidget, QWidget

from voxelkeep import Study
from voxelkeep.errors import InputError
from voxelkeep.handover import Choices
from voxelkeep.learning import ENCODERS
from voxelkeep.store import Settings
from voxelkeep.vision import CLIP_MODELS
from voxelkeep_app.gui.dialogs.dialog import RequestDialog
from voxelkeep_app.gui.widgets.basics import STRETCH, Card, Choice, Part, as_widget, column, label, named, row
from voxelkeep_app.gui.widgets.paths import PathField

_IMAGES_HINT = "A folder, or the path of nsd_stimuli.hdf5"


def _form_card(title: str, advice: str, *fields: tuple[str, QWidget]) -> Card:
    """Makes a card with a title, a line of advice, and a row for each pair of a caption and a field."""
    form = QFormLayout()
    for name, field in fields:
        caption = label(name, wrap=False)
        caption.setMinimumWidth(120)
        caption.setBuddy(field)
        form.addRow(caption, field)
    return Card(label(title, "heading"), label(advice, "muted"), form)


def _encoder_choice() -> Choice:
    titles = {name: encoder.title for name, encoder in ENCODERS.items()} | {"dft": "DFT encoder (lightweight)"}
    return Choice("Encoder", options=[(title, name) for name, title in titles.items()])


def _planned_sessions(planned: int | None = None) -> QSpinBox:
    box = QSpinBox(maximum=1000, value=planned or 0)
    box.setSpecialValueText("Not decided")
    return named(box, "Sessions planned for each subject")


class _InboxFields:
    """The inbox's folder, and a tick box for each of its settings."""

    def __init__(self) -> None:
        self.folder = PathField("Inbox", "folder", "A folder named inbox in the study")
        self.switches = {
            "inbox_updates": QCheckBox("Train on each session that passes its checks"),
            "inbox_reports": QCheckBox("Write its report into the study's reports folder"),
            "inbox_skips_missing_images": QCheckBox("Skip trials whose image is not found"),
        }

    def card(self, title: str) -> Card:
        advice = "A session copied into sub-<id>/ses-<label> in this folder is imported automatically."
        switch_rows = [("", switch) for switch in self.switches.values()]
        return _form_card(title, advice, ("Inbox", self.folder), *switch_rows)

    def values(self) -> dict[str, Any]:
        """Returns the inbox's settings by name. An empty folder field is left out."""
        settings: dict[str, Any] = {name: switch.isChecked() for name, switch in self.switches.items()}
        if self.folder.path:
            settings["inbox"] = self.folder.path
        return settings


class _ClusterFields:
    """A tick box for Slurm, and the settings that it enables."""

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
            box = QSpinBox(minimum=schema["minimum"], maximum=schema["maximum"])
            box.setValue(getattr(settings, name))
            self.numbers[name] = box

        self._fields = as_widget(column(self._row(self.names), self._row(self.numbers)))
        self._fields.setEnabled(False)
        self.switch.toggled.connect(self._fields.setEnabled)
        self.switch.setChecked(settings.cluster == "slurm")

    @staticmethod
    def _row(fields: Mapping[str, QWidget]) -> QLayout:
        """Lays out fields side by side, each after the title of its setting."""
        parts: list[Part] = []
        for name, field in fields.items():
            title = str(Settings.model_fields[name].title)
            parts += [label(title, wrap=False), (named(field, title), 1)]
        return row(*parts)

    def card(self) -> Card:
        advice = "Its nodes must see the study and this installation at the same paths as this computer does."
        return Card(label("The cluster", "heading"), label(advice, "muted"), self.switch, self._fields)

    def values(self) -> dict[str, Any]:
        """Returns the cluster's settings by name."""
        cluster = "slurm" if self.switch.isChecked() else "none"
        names = {name: line.text().strip() for name, line in self.names.items()}
        numbers = {name: box.value() for name, box in self.numbers.items()}
        return {"cluster": cluster, **names, **numbers}


class NewStudyDialog(RequestDialog):
    """A form that creates a study. The options that most labs leave alone are on a second tab."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, "New study", "Create the study")
        self.folder = PathField("Study folder", "folder", "A new or empty folder")
        self.images = PathField("Images", "folder", _IMAGES_HINT)
        self.test_images = PathField("Test images", "file", "Optional: a list of names. Otherwise 10% are set aside")
        self.encoder = _encoder_choice()
        self.clip = Choice("CLIP model", options=[(name, name) for name in CLIP_MODELS])
        self.weights = PathField("Folder of CLIP weights", "folder", "Only for a computer off the network")
        self.planned = _planned_sessions()
        self.inbox = _InboxFields()

        study_card = _form_card(
            "The study and its images",
            "The study's folder holds everything. Your images are only read.",
            ("Study folder", self.folder),
            ("Images", self.images),
            ("Sessions planned", self.planned),
        )
        test_card = _form_card(
            "Test images",
            "No model is ever trained on these, so that the scores are honest. After the first update they are "
            "fixed for the life of the study.",
            ("List", self.test_images),
        )
        network_card = _form_card(
            "The network",
            "Every subject gets this network, and the linear model as a reference. You can change it in Settings.",
            ("Encoder", self.encoder),
        )
        clip_card = _form_card(
            "Image features", "The default suits most labs.", ("CLIP", self.clip), ("Own weights", self.weights)
        )
        self.tabs = QTabWidget()
        self.tabs.addTab(as_widget(column(study_card, test_card, network_card, STRETCH), 6), "Study")
        self.tabs.addTab(as_widget(column(self.inbox.card("The inbox"), clip_card, STRETCH), 6), "More options")
        self.set_content(self.tabs, width=680)

    def request(self) -> Callable[[], Study]:
        folder = self.folder.path
        images = self.images.path
        test_images = self.test_images.path
        if folder is None or images is None:
            raise InputError("missing_option", "Choose a folder for the study, and the folder of images.")
        settings = {"encoder": self.encoder.value, "clip": self.weights.path or self.clip.value, **self.inbox.values()}
        settings["planned_sessions"] = self.planned.value()
        return lambda: Study.create(folder, images, test_images, **settings)


class SettingsDialog(RequestDialog):
    """A form for the places of a study's files, its models, its inbox and its cluster."""

    def __init__(self, parent: QWidget, study: Study) -> None:
        super().__init__(parent, "Study settings", "Save")
        self._study = study
        settings = study.settings
        self.images = PathField("Images", "folder", _IMAGES_HINT)
        self.weights = PathField("Folder of CLIP weights", "folder", settings.clip)
        self.encoder = _encoder_choice()
        self.encoder.select(settings.encoder)
        self.borrow = QCheckBox("Let a subject's models borrow from the other subjects' models")
        self.borrow.setChecked(settings.borrow)
        self.inbox = _InboxFields()
        self.planned = _planned_sessions(settings.planned_sessions)
        self.cluster = _ClusterFields(settings)

        self._images_before = study.path / settings.images
        self.images.set_paths([self._images_before])
        self.inbox.folder.set_paths([study.path / settings.inbox])
        for name, switch in self.inbox.switches.items():
            switch.setChecked(getattr(settings, name))

        places = _form_card(
            "The study",
            "Change the two paths only if the files have moved.",
            ("Images", self.images),
            ("CLIP weights", self.weights),
            ("Sessions planned", self.planned),
        )
        models = _form_card(
            "Models",
            "A new encoder is trained on every subject's sessions at the next update. The present one is kept, "
            "but paused. Borrowing helps most in a subject's first sessions.",
            ("Encoder", self.encoder),
            ("", self.borrow),
        )
        remembered = settings.describe_choices()
        self.forget = QCheckBox("Forget these choices")
        self.forget.setEnabled(bool(remembered))
        advice = "What you chose for one session also applies to later ones, and to the inbox."
        listed = label("\n".join(remembered) or "Nothing has been chosen yet.")
        choices = Card(label("Remembered choices", "heading"), label(advice, "muted"), listed, self.forget)
        self.tabs = QTabWidget()
        self.tabs.addTab(as_widget(column(places, models, self.cluster.card(), STRETCH), 6), "Study")
        self.tabs.addTab(as_widget(column(self.inbox.card("The inbox"), choices, STRETCH), 6), "Importing")
        self.set_content(self.tabs, width=680)

    def request(self) -> Callable[[], None]:
        changes: dict[str, Any] = {"encoder": self.encoder.value, "borrow": self.borrow.isChecked()}
        if self.images.path and self.images.path != self._images_before:
            changes["images"] = self.images.path
        if self.weights.path:
            changes["clip"] = self.weights.path
        changes["planned_sessions"] = self.planned.value()
        changes |= self.inbox.values()
        changes |= self.cluster.values()
        if self.forget.isChecked():
            changes |= dict(Choices())
        return lambda: self._study.configure(**changes)


class PrepareImagesDialog(RequestDialog):
    """A form that queues the embedding of the study's images ahead of the scans."""

    def __init__(self, parent: QWidget, study: Study) -> None:
        super().__init__(parent, "Prepare the images", "Prepare")
        self._study = study
        self.only = self.form.add(
            "Only these", PathField("Only these", "file", "Optional: a list with one name per row")
        )
        advice = (
            "Most of the wait after a scan is for the features of its new images. Voxelkeep can compute them now, in "
            "the background. Each 1,000 images take about a minute without a GPU, and 80 MB on this computer."
        )
        self.set_content(label(advice, "muted"), self.form, width=560)

    def request(self) -> Callable[[], int]:
        only = self.only.path
        return lambda: self._study.start_prepare_images(only)
