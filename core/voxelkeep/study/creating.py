"""Makes a study, and changes its settings."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from voxelkeep.arguments import one_path, validated
from voxelkeep.errors import InputError
from voxelkeep.io.stimuli import open_stimuli
from voxelkeep.progress import Progress
from voxelkeep.store.database import Store, read_settings, write_settings
from voxelkeep.store.files import make_shared_folder
from voxelkeep.store.layout import DATABASE, OWN_FOLDERS
from voxelkeep.store.lookup import record_event
from voxelkeep.store.outputs import require_folder
from voxelkeep.store.settings import Settings
from voxelkeep.store.tables import StudyRow
from voxelkeep.study.models import change_encoder
from voxelkeep.study.splits import read_listed_images, register_images
from voxelkeep.text import some
from voxelkeep.vision.catalog import CLIP_MODELS
from voxelkeep.vision.weights import offered_name, require_supported, require_weights, weights_key

_FIXED = {"test_images_listed", "simulated"}


def _checked(store: Store, values: dict[str, Any]) -> dict[str, Any]:
    """Checks the places among some settings, which must exist. Returns the settings, with those places portable."""
    places: dict[str, str] = {
        name: store.portable(one_path(values[name], name)) for name in ("images", "inbox") if name in values
    }
    for place in places.values():
        if place.partition("/")[0] in OWN_FOLDERS:
            raise InputError(
                "managed_folder", f"{place} is inside a folder that the study manages itself. Choose another location."
            )
    if "images" in places:
        open_stimuli(store.locate(places["images"]))
    if "clip" in values:
        places["clip"] = offered_name(str(values["clip"])) or store.portable(one_path(values["clip"], "clip"))
        if places["clip"] not in CLIP_MODELS:
            require_weights(store.locate(places["clip"]))
    return values | places


def _require_supported_clip(store: Store, settings: Settings) -> None:
    if settings.clip not in CLIP_MODELS:
        require_supported(store.locate(settings.clip))


def create_study(root: Path, test_images: Path | None, progress: Progress, /, **values: Any) -> None:
    """Makes a study at `root`, with the settings in `values`. Its database appears only once it is whole.

    `test_images` is a file that lists the test images by name, if there is one.
    """
    if (root / DATABASE).exists():
        raise InputError("study_exists", f"{root} is already a study.")
    if root.is_file() or any((root / name).exists() for name in OWN_FOLDERS):
        raise InputError("folder_not_empty", f"{root} already contains other data. Choose a new or empty folder.")
    require_folder(root)
    store = Store(root)
    settings = validated(Settings, **_checked(store, values) | {"test_images_listed": test_images is not None})
    _require_supported_clip(store, settings)
    stimuli = open_stimuli(store.locate(settings.images))
    listed = read_listed_images(stimuli, test_images, progress) if test_images else []

    make_shared_folder(root)
    with store.files.replacing(DATABASE) as temporary:
        draft = Store(root, temporary.name)
        draft.migrate()
        with draft.write() as db:
            db.add(StudyRow(id=1, settings={}, format_written_by=version("voxelkeep"), inbox_place=store.files.place))
            write_settings(db, settings)
            register_images(db, listed, "test")
            record_event(db, "Made the study")
        if store.holds(settings.inbox):
            store.files.make_folder(settings.inbox)


def configure(store: Store, /, **changes: Any) -> None:
    """Changes some of a study's settings. It refuses those that are fixed, and other CLIP weights than those in use."""
    if fixed := _FIXED & changes.keys():
        raise InputError("setting_fixed", f"{some(fixed)} cannot be changed after a study is created.")
    changes = _checked(store, changes)
    with store.write() as db:
        before = read_settings(db)
        settings = validated(Settings, **dict(before) | changes)
        pinned = db.get_one(StudyRow, 1).clip_key
        if "clip" in changes and pinned and weights_key(store.clip_source(settings)) != pinned:
            raise InputError(
                "clip_changed",
                "This study's models were trained with different CLIP weights, so the weights cannot be changed.",
            )
        if "clip" in changes and not pinned:
            _require_supported_clip(store, settings)
        if "inbox" in changes:
            db.get_one(StudyRow, 1).inbox_place = store.files.place
        if settings.encoder != before.encoder:
            change_encoder(db, before, settings)
        write_settings(db, settings)
        record_event(db, f"Changed the settings: {', '.join(changes)}")
