"""An image is training, validation or test for the life of the study, by its pixels."""

from collections.abc import Collection, Iterable
from contextlib import suppress

from sqlalchemy import select

from voxelkeep.errors import InputError
from voxelkeep.intake.files import some
from voxelkeep.intake.stimuli import Picture, open_stimuli
from voxelkeep.intake.subject_names import subjects_in
from voxelkeep.progress import Progress
from voxelkeep.scores import POOL
from voxelkeep.states import Split
from voxelkeep.store.database import Db, Store, Transaction, read_settings
from voxelkeep.store.lookup import subjects, test_images
from voxelkeep.store.tables import ERASED, ImageRow, ThumbnailRow

_SHARE = 0.1


def split_by_hash(identity: str, test_images_listed: bool) -> Split:
    draw = int(identity[:12], 16) / 16**12
    if draw < _SHARE and not test_images_listed:
        return "test"
    return "validation" if _SHARE <= draw < 2 * _SHARE else "train"


def splits_of(db: Db, pictures: Collection[Picture]) -> dict[str, Split]:
    """By identity."""
    known = db.execute(select(ImageRow.identity, ImageRow.name, ImageRow.split)).all()
    splits, names = {identity: split for identity, _, split in known}, {name for _, name, _ in known}
    # Saved again, a test image would count as a new picture, and could be trained on.
    if changed := sorted(
        {picture.name for picture in pictures if picture.identity not in splits and picture.name in names}
    ):
        raise InputError(
            f"The study knows other pictures by these names: {some(changed)}. If the files were resized or saved "
            "again, put the originals back. If they are new pictures, give them new names."
        )
    listed = read_settings(db).test_images_listed
    return {
        picture.identity: splits.get(picture.identity) or split_by_hash(picture.identity, listed)
        for picture in pictures
    }


def register_pictures(db: Db, pictures: Iterable[Picture], split: Split | None = None) -> dict[str, int]:
    """Each picture's id, by identity. One that is known keeps its split."""
    distinct = {picture.identity: picture for picture in pictures}
    splits = splits_of(db, distinct.values())
    rows = {row.identity: row for row in db.scalars(select(ImageRow)) if row.identity in distinct}
    new = [
        ImageRow(identity=identity, split=split or splits[identity]) for identity in distinct if identity not in rows
    ]
    erased = [row for row in rows.values() if row.name == ERASED]
    rows |= {row.identity: row for row in new}
    for identity, row in rows.items():
        row.name = distinct[identity].name  # The latest name is the one under which the file can be found.
    db.add_all(new)
    db.flush()
    db.add_all(ThumbnailRow(image_id=row.id, jpeg=distinct[row.identity].thumbnail) for row in new)
    for row in erased:
        db.get_one(ThumbnailRow, row.id).jpeg = distinct[row.identity].thumbnail
    return {identity: row.id for identity, row in rows.items()}


def find_unshown_test_images(store: Store, write: Transaction, progress: Progress) -> None:
    """Looks through the stimuli until there are enough test images for a full pool from the first update."""
    with store.read() as db:
        settings = read_settings(db)
        wanted = POOL - len(test_images(db))
        known_names = set(db.scalars(select(ImageRow.name)))
        subject_ids = {subject.name.casefold() for subject in subjects(db)}
        identities = set(db.scalars(select(ImageRow.identity)))
    if settings.test_images_listed or wanted <= 0 or not store.locate(settings.images).exists():
        return
    stimuli = open_stimuli(store.locate(settings.images))
    found: list[Picture] = []
    for name in stimuli.names:
        if len(found) == wanted:
            break
        progress("Looking for test images to fill the pool", len(found) / wanted)
        if not subjects_in(name) <= subject_ids:  # It may be a personal picture of someone who has withdrawn.
            continue
        with suppress(InputError):  # A damaged file matters only if a session shows it.
            if name not in known_names and (picture := stimuli.picture(name)).identity not in identities:
                identities.add(picture.identity)
                found += [picture] if split_by_hash(picture.identity, False) == "test" else []
    if found:
        with write() as db:
            register_pictures(db, found)
