"""An image is training, validation or test for the life of the study, and so are its copies."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import select

from voxelkeep.errors import InputError
from voxelkeep.io.image_copies import Originals, is_same_picture
from voxelkeep.io.image_lists import read_name_list
from voxelkeep.io.naming import subjects_in
from voxelkeep.io.stimuli import Picture, Stimuli, open_stimuli
from voxelkeep.metrics.scores import POOL, Split
from voxelkeep.progress import Progress
from voxelkeep.store.database import Db, Store, Transaction, read_settings
from voxelkeep.store.lookup import subjects, test_images
from voxelkeep.store.tables import ERASED, ImageRow, ThumbnailRow
from voxelkeep.text import some

_SHARE = 0.1  # of the images are test images, and as many are validation images


def split_by_hash(identity: str, test_images_listed: bool) -> Split:
    """Draws an image's split from the hash of its pixels. No test image is drawn if the study lists its own."""
    draw = int(identity[:12], 16) / 16**12  # from 0 to 1
    if draw < _SHARE and not test_images_listed:
        return "test"
    return "validation" if _SHARE <= draw < 2 * _SHARE else "train"


def listed_pictures(stimuli: Stimuli, listing: Path, progress: Progress) -> list[Picture]:
    """Reads the pictures that a list of test images names. It refuses if any is missing."""
    names = {label: stimuli.find(label) for label in read_name_list(listing)}
    missing = [label for label, name in names.items() if name is None]
    if missing:
        raise InputError(
            "missing_images",
            f"{len(missing):,} of the {len(names):,} names in {listing.name} are not in {stimuli.path}: "
            f"{some(missing)}. Test images must be there from the start, so that none is ever trained on.",
        )
    pictures = stimuli.pictures([name for name in names.values() if name], progress)
    return list(pictures.values())


class Placement(NamedTuple):
    """Where a picture belongs in the study."""

    original: str  # the identity of the picture that it is a copy of, or else its own
    split: Split


def _find_originals(db: Db, new: Sequence[Picture]) -> dict[str, str]:
    """Gives each new picture's original, by identity: one that the study knows, an earlier new one, or itself."""
    if not new:
        return {}
    new_thumbnails = {picture.identity: picture.thumbnail for picture in new}

    def read_thumbnail(identity: str) -> bytes:
        stored = select(ThumbnailRow.jpeg).join(ImageRow).where(ImageRow.identity == identity)
        return new_thumbnails.get(identity) or db.execute(stored).scalar_one()

    known = db.execute(select(ImageRow.identity, ImageRow.look, ImageRow.name).where(ImageRow.copy_of.is_(None))).all()
    namesakes = {image.name: image.identity for image in known if image.look}
    originals = Originals(len(known) + len(new), read_thumbnail)
    for image in known:
        if image.look:
            originals.add(image.identity, image.look)

    original_of = {}
    for picture in new:
        found = namesakes.get(picture.name)
        if not found or not is_same_picture(read_thumbnail(found), picture.thumbnail):
            found = originals.find(picture.look, picture.thumbnail)
        original_of[picture.identity] = found or picture.identity
        if not found:
            originals.add(picture.identity, picture.look)
    return original_of


def place_pictures(db: Db, pictures: Iterable[Picture], split: Split | None = None) -> dict[str, Placement]:
    """Gives each picture's original and split, by identity. A new one that is no copy gets `split`, if that is given.

    It refuses such a picture under a name that the study knows.
    """
    known = db.execute(select(ImageRow.id, ImageRow.identity, ImageRow.name, ImageRow.split, ImageRow.copy_of)).all()
    identity_of = {image.id: image.identity for image in known}
    placements = {image.identity: Placement(identity_of[image.copy_of or image.id], image.split) for image in known}
    by_identity = {picture.identity: picture for picture in pictures}
    new = [picture for identity, picture in by_identity.items() if identity not in placements]
    original_of = _find_originals(db, new)

    # Changed beyond recognition, a test image would count as a new picture, and could be trained on.
    new_names = {picture.name for picture in new if original_of[picture.identity] not in placements}
    if changed := sorted(new_names & {image.name for image in known}):
        raise InputError(
            "images_changed",
            f"The study knows other pictures by these names: {some(changed)}. If the files were edited, put the "
            "originals back. If they are new pictures, give them new names.",
        )

    listed = read_settings(db).test_images_listed
    for identity, original in original_of.items():
        if original == identity:
            placements[identity] = Placement(identity, split or split_by_hash(identity, listed))
        else:
            placements[identity] = placements[original]
    return {identity: placements[identity] for identity in by_identity}


def register_pictures(db: Db, pictures: Iterable[Picture], split: Split | None = None) -> dict[str, int]:
    """Adds pictures to the study. Returns, by identity, each one's id or that of its original.

    A new one gets `split`, if that is given. One that is known, or a copy, keeps the split that it has.
    """
    by_identity = {picture.identity: picture for picture in pictures}
    placements = place_pictures(db, by_identity.values(), split)
    rows = {row.identity: row for row in db.scalars(select(ImageRow))}
    for identity, placement in placements.items():
        if identity not in rows:
            rows[identity] = ImageRow(identity=identity, name=ERASED, split=placement.split)
            db.add(rows[identity])
    db.flush()

    for identity, picture in by_identity.items():
        row = rows[identity]
        original = rows[placements[identity].original]
        if original is not row:
            row.copy_of = original.id
        # A new row starts out as an erased one does. A copy that is shown again brings its original back too.
        for emptied in (row, original):
            if emptied.name == ERASED:
                db.merge(ThumbnailRow(image_id=emptied.id, jpeg=picture.thumbnail))
                emptied.look = picture.look
                emptied.name = picture.name
        row.name = picture.name  # The latest name is the one under which the file can be found.
    return {identity: rows[placement.original].id for identity, placement in placements.items()}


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
