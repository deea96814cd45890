"""The lab's files that a study uses and that lie in its folder: stimuli, gallery pictures and CLIP weights.

They have no hash in their names. A picture counts as sound if it can be decoded, and any other file if it can be read.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from PIL import Image
from sqlalchemy import select

from voxelkeep.errors import DamagedStudy, InputError
from voxelkeep.galleries.files import read_catalogue
from voxelkeep.intake.files import reading
from voxelkeep.intake.stimuli import is_image_name
from voxelkeep.settings import CLIP_MODELS
from voxelkeep.store.database import Db, Store, read_settings
from voxelkeep.store.digests import file_digest
from voxelkeep.store.drafts import is_in_a_draft
from voxelkeep.store.inventory import StoredFile, files_under
from voxelkeep.store.lookup import galleries
from voxelkeep.store.ownership import has_recorded_name
from voxelkeep.store.places import REPORTS
from voxelkeep.store.tables import ERASED, ImageRow
from voxelkeep.vision.weights import CONFIG, WEIGHTS


def _stimuli_and_clip(db: Db, store: Store) -> Iterator[Path]:
    """Yields the files of the images, if their folder lies in the study, and of the study's own CLIP weights."""
    settings = read_settings(db)
    if store.holds(settings.images):
        images = Path(settings.images)
        for name in db.scalars(select(ImageRow.name).where(ImageRow.name != ERASED)):
            yield images / name if is_image_name(name) else images  # NSD's pictures are all in one file.
    if settings.clip not in CLIP_MODELS:
        yield from (Path(settings.clip, name) for name in (CONFIG, WEIGHTS))


def _gallery_pictures(db: Db, store: Store) -> Iterator[Path]:
    """Yields the pictures of the galleries whose folders lie in the study."""
    for gallery in galleries(db):
        if gallery.images and store.holds(gallery.images):
            with suppress(DamagedStudy):  # Which is reported with the gallery's own files.
                names = read_catalogue(store.files, gallery.names_path).names
                yield from (Path(gallery.images, name) for name in names if is_image_name(name))


def loose_files_in_use(db: Db, store: Store) -> list[StoredFile]:
    """Lists the files that the database says are in use, whether or not they are still there."""
    essential = {path.as_posix() for path in _stimuli_and_clip(db, store)}
    in_galleries = {path.as_posix() for path in _gallery_pictures(db, store)}
    return [
        StoredFile(path=name, kind="loose" if name in essential else "gallery picture", what=name)
        for name in sorted(essential | in_galleries)
        if store.holds(name)
    ]


def _files_beside_them(db: Db, store: Store) -> Iterator[str]:
    """Gives all that is in the folders of the stimuli, the galleries' pictures, the CLIP weights and the reports."""
    settings = read_settings(db)
    gallery_folders = [gallery.images for gallery in galleries(db) if gallery.images]
    for place in (settings.images, settings.clip, REPORTS, *gallery_folders):
        if not store.holds(place):
            continue
        for path in (store.locate(place), *files_under(store.files, place)):
            name = path.relative_to(store.root).as_posix()
            is_ours = has_recorded_name(name) or is_in_a_draft(path)
            # Where the place is the study's whole folder, only its pictures count.
            belongs_to_place = place != "." or is_image_name(name)
            if path.is_file() and store.holds(name) and not is_ours and belongs_to_place:
                yield name


def loose_files(db: Db, store: Store) -> list[StoredFile]:
    """Lists all that a backup saves beside Voxelkeep's own files."""
    in_use = loose_files_in_use(db, store)
    others = set(_files_beside_them(db, store)) - {file.path for file in in_use}
    return in_use + [StoredFile(path=name, kind="loose", what=name, is_needed=False) for name in sorted(others)]


def is_sound(store: Store, file: StoredFile) -> bool:
    """Says whether a file can be read. One that is needed must also not be empty and, if a picture, must decode."""
    path = store.root / file.path
    try:
        with reading(path):
            if file.is_needed and is_image_name(path.name):
                with Image.open(path) as image:
                    image.load()
            else:
                file_digest(path)
    except InputError:
        return False
    return not file.is_needed or path.stat().st_size > 0
