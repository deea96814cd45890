"""An image is training, validation or test for the life of the study, by its pixels."""

from collections.abc import Collection, Iterable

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

_SHARE = 0.1  # of the images are test images, and as many are validation images


def split_by_hash(identity: str, test_images_listed: bool) -> Split:
    """Draws an image's split from the hash of its pixels. No test image is drawn if the study lists its own."""
    draw = int(identity[:12], 16) / 16**12  # from 0 to 1
    if draw < _SHARE and not test_images_listed:
        return "test"
    return "validation" if _SHARE <= draw < 2 * _SHARE else "train"


def splits_of(db: Db, pictures: Collection[Picture]) -> dict[str, Split]:
    """Gives each picture's split, by identity. It refuses a new picture under a name that the study knows."""
    known = db.execute(select(ImageRow.identity, ImageRow.name, ImageRow.split)).all()
    known_splits = {image.identity: image.split for image in known}
    known_names = {image.name for image in known}

    # Saved again, a test image would count as a new picture, and could be trained on.
    new_names = {picture.name for picture in pictures if picture.identity not in known_splits}
    if changed := sorted(new_names & known_names):
        raise InputError(
            f"The study knows other pictures by these names: {some(changed)}. If the files were resized or saved "
            "again, put the originals back. If they are new pictures, give them new names."
        )

    listed = read_settings(db).test_images_listed
    return {
        picture.identity: known_splits.get(picture.identity) or split_by_hash(picture.identity, listed)
        for picture in pictures
    }


def register_pictures(db: Db, pictures: Iterable[Picture], split: Split | None = None) -> dict[str, int]:
    """Adds pictures to the study, and returns each one's id by identity.

    A new one gets `split`, if that is given. One that is known keeps its split.
    """
    by_identity = {picture.identity: picture for picture in pictures}
    splits = splits_of(db, by_identity.values())
    rows = {row.identity: row for row in db.scalars(select(ImageRow)) if row.identity in by_identity}
    erased_rows = [row for row in rows.values() if row.name == ERASED]

    new_rows = []
    for identity, picture in by_identity.items():
        if identity not in rows:
            rows[identity] = ImageRow(identity=identity, split=split or splits[identity])
            new_rows.append(rows[identity])
        rows[identity].name = picture.name  # The latest name is the one under which the file can be found.
    db.add_all(new_rows)
    db.flush()

    for row in new_rows:
        db.add(ThumbnailRow(image_id=row.id, jpeg=by_identity[row.identity].thumbnail))
    for row in erased_rows:
        db.get_one(ThumbnailRow, row.id).jpeg = by_identity[row.identity].thumbnail
    return {identity: row.id for identity, row in rows.items()}


def find_unshown_test_images(store: Store, write: Transaction, progress: Progress) -> None:
    """Looks through the stimuli until there are enough test images for a full pool from the first update."""
    with store.read() as db:
        settings = read_settings(db)
        wanted = POOL - len(test_images(db))
        known_names = set(db.scalars(select(ImageRow.name)))
        subject_names = {subject.name.casefold() for subject in subjects(db)}
        seen_identities = set(db.scalars(select(ImageRow.identity)))
    if settings.test_images_listed or wanted <= 0 or not store.locate(settings.images).exists():
        return

    stimuli = open_stimuli(store.locate(settings.images))
    test_pictures: list[Picture] = []
    for name in stimuli.names:
        if len(test_pictures) == wanted:
            break
        progress("Looking for test images to fill the pool", len(test_pictures) / wanted)
        if not subjects_in(name) <= subject_names:  # It may be a personal picture of someone who has withdrawn.
            continue
        if name in known_names:
            continue
        try:
            picture = stimuli.picture(name)
        except InputError:  # A damaged file matters only if a session shows it.
            continue
        if picture.identity not in seen_identities:
            seen_identities.add(picture.identity)
            if split_by_hash(picture.identity, test_images_listed=False) == "test":
                test_pictures.append(picture)

    if test_pictures:
        with write() as db:
            register_pictures(db, test_pictures)
