"""Changes which images are test images, as long as nothing has been learned."""

from pathlib import Path

from sqlalchemy import select

from voxelkeep import wording
from voxelkeep.errors import InputError
from voxelkeep.intake.stimuli import Picture, open_stimuli
from voxelkeep.progress import Progress
from voxelkeep.sessions.revising import assess_with_new_splits
from voxelkeep.sessions.splits import listed_pictures, register_pictures, split_by_hash
from voxelkeep.states import OPEN_STATES
from voxelkeep.store import lookup
from voxelkeep.store.database import Db, Store, read_settings, write_settings
from voxelkeep.store.journal import recording_decision
from voxelkeep.store.tables import ERASED, ComparisonRow, ImageRow, JobRow, VersionRow


def require_nothing_learned(db: Db) -> None:
    """Refuses once a model has been trained, or is about to be."""
    training = select(JobRow.id).where(JobRow.state.in_(OPEN_STATES), JobRow.kind.in_(("update", "compare", "demo")))
    if any(db.scalar(query) for query in (select(VersionRow.id), select(ComparisonRow.id), training)):
        raise InputError(
            "The test images are fixed from the first update on: a model may have learned any of the others. For other "
            "test images, make a new study."
        )


def set_is_listed(db: Db, is_listed: bool) -> None:
    """Records whether the test images come from a list."""
    write_settings(db, read_settings(db).model_copy(update={"test_images_listed": is_listed}))


def _split_anew(db: Db, listed_ids: set[int]) -> None:
    """Makes the listed images the test images, or lets the hash choose if none is listed."""
    images = {image.id: image for image in db.scalars(select(ImageRow))}
    for image in images.values():
        original = images[image.copy_of or image.id]
        if original.id in listed_ids:
            image.split = "test"
        elif original.name != ERASED:
            image.split = split_by_hash(original.identity, test_images_listed=bool(listed_ids))
    set_is_listed(db, bool(listed_ids))


def change_test_images(store: Store, listing: Path | None, reason: str, progress: Progress) -> None:
    """Takes the test images from the file `listing` or, without one, lets a hash pick them."""
    with store.read() as db:
        require_nothing_learned(db)
    pictures: list[Picture] = []
    if listing:
        pictures = listed_pictures(open_stimuli(store.locate(store.settings().images)), listing, progress)

    with store.write() as db:
        require_nothing_learned(db)
        listed_ids = set(register_pictures(db, pictures).values())
        sessions = [session for subject in lookup.subjects(db) for session in subject.sessions]
        what = "Let a hash pick the test images"
        if listing:
            what = f"Took {wording.counted(len(listed_ids), 'test image')} from {listing.name}"
        with recording_decision(db, what, reason, sessions):
            _split_anew(db, listed_ids)
            for session in sessions:
                assess_with_new_splits(db, store, session)
