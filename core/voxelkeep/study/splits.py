"""An image is training, validation or test for the life of the study, and so are its copies."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import select

from voxelkeep.errors import InputError
from voxelkeep.io.image_copies import CopyIndex, is_same_image
from voxelkeep.io.image_lists import read_name_list
from voxelkeep.io.naming import subjects_in
from voxelkeep.io.stimuli import Stimuli, StimulusImage, open_stimuli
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


def read_listed_images(stimuli: Stimuli, listing: Path, progress: Progress) -> list[StimulusImage]:
    """Reads the images that a list of test images names. It refuses if any is missing."""
    names = {label: stimuli.find(label) for label in read_name_list(listing)}
    missing = [label for label, name in names.items() if name is None]
    if missing:
        raise InputError(
            "missing_images",
            f"{len(missing):,} of the {len(names):,} names in {listing.name} are not in {stimuli.path}: "
            f"{some(missing)}. Test images must be there from the start, so that none is ever trained on.",
        )
    images = stimuli.load_many([name for name in names.values() if name], progress)
    return list(images.values())


class AssignedSplit(NamedTuple):
    """An image's split, and the image whose split it shares."""

    original: str  # the identity of the image that it is a copy of, or else its own
    split: Split


def _find_originals(db: Db, new: Sequence[StimulusImage]) -> dict[str, str]:
    """Gives each new image's original, by identity: one that the study knows, an earlier new one, or itself."""
    if not new:
        return {}
    new_thumbnails = {image.identity: image.thumbnail for image in new}

    def read_thumbnail(identity: str) -> bytes:
        stored = select(ThumbnailRow.jpeg).join(ImageRow).where(ImageRow.identity == identity)
        return new_thumbnails.get(identity) or db.execute(stored).scalar_one()

    known = db.execute(select(ImageRow.identity, ImageRow.look, ImageRow.name).where(ImageRow.copy_of.is_(None))).all()
    namesakes = {row.name: row.identity for row in known if row.look}
    originals = CopyIndex(len(known) + len(new), read_thumbnail)
    for row in known:
        if row.look:
            originals.add(row.identity, row.look)

    original_of = {}
    for image in new:
        found = namesakes.get(image.name)
        if not found or not is_same_image(read_thumbnail(found), image.thumbnail):
            found = originals.find(image.look, image.thumbnail)
        original_of[image.identity] = found or image.identity
        if not found:
            originals.add(image.identity, image.look)
    return original_of


def assign_splits(db: Db, images: Iterable[StimulusImage], split: Split | None = None) -> dict[str, AssignedSplit]:
    """Gives each image's original and split, by identity. A new one that is no copy gets `split`, if that is given.

    It refuses such an image under a name that the study knows.
    """
    known = db.execute(select(ImageRow.id, ImageRow.identity, ImageRow.name, ImageRow.split, ImageRow.copy_of)).all()
    identity_of = {row.id: row.identity for row in known}
    assigned = {row.identity: AssignedSplit(identity_of[row.copy_of or row.id], row.split) for row in known}
    by_identity = {image.identity: image for image in images}
    new = [image for identity, image in by_identity.items() if identity not in assigned]
    original_of = _find_originals(db, new)

    # Changed beyond recognition, a test image would count as a new image, and could be trained on.
    new_names = {image.name for image in new if original_of[image.identity] not in assigned}
    if changed := sorted(new_names & {row.name for row in known}):
        raise InputError(
            "images_changed",
            f"The study knows other pictures by these names: {some(changed)}. If the files were edited, put the "
            "originals back. If they are new pictures, give them new names.",
        )

    listed = read_settings(db).test_images_listed
    for identity, original in original_of.items():
        if original == identity:
            assigned[identity] = AssignedSplit(identity, split or split_by_hash(identity, listed))
        else:
            assigned[identity] = assigned[original]
    return {identity: assigned[identity] for identity in by_identity}


def register_images(db: Db, images: Iterable[StimulusImage], split: Split | None = None) -> dict[str, int]:
    """Adds images to the study. Returns, by identity, each one's id or that of its original.

    A new one gets `split`, if that is given. One that is known, or a copy, keeps the split that it has.
    """
    by_identity = {image.identity: image for image in images}
    assigned = assign_splits(db, by_identity.values(), split)
    rows = {row.identity: row for row in db.scalars(select(ImageRow))}
    for identity, assignment in assigned.items():
        if identity not in rows:
            rows[identity] = ImageRow(identity=identity, name=ERASED, split=assignment.split)
            db.add(rows[identity])
    db.flush()

    for identity, image in by_identity.items():
        row = rows[identity]
        original = rows[assigned[identity].original]
        if original is not row:
            row.copy_of = original.id
        # A new row starts out as an erased one does. A copy that is shown again brings its original back too.
        for emptied in (row, original):
            if emptied.name == ERASED:
                db.merge(ThumbnailRow(image_id=emptied.id, jpeg=image.thumbnail))
                emptied.look = image.look
                emptied.name = image.name
        row.name = image.name  # The latest name is the one under which the file can be found.
    return {identity: rows[assignment.original].id for identity, assignment in assigned.items()}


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
    found: list[StimulusImage] = []
    for name in stimuli.names:
        if len(found) == wanted:
            break
        progress("Looking for test images to fill the pool", len(found) / wanted)
        if not subjects_in(name) <= subject_names:  # It may be a personal image of someone who has withdrawn.
            continue
        if name in known_names:
            continue
        try:
            image = stimuli.load(name)
        except InputError:  # A damaged file matters only if a session shows it.
            continue
        if image.identity not in seen_identities:
            seen_identities.add(image.identity)
            if split_by_hash(image.identity, test_images_listed=False) == "test":
                found.append(image)

    if found:
        with write() as db:
            register_images(db, found)
