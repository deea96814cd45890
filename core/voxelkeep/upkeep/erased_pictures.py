"""Takes the pictures that only one subject saw out of the database, with their thumbnails and targets."""

from dataclasses import dataclass

import numpy as np
from sqlalchemy import delete, select, update

from voxelkeep import wording
from voxelkeep.errors import DamagedStudy
from voxelkeep.galleries.files import read_catalogue
from voxelkeep.intake.subject_names import subjects_in
from voxelkeep.store import lookup
from voxelkeep.store.arrays import Targets
from voxelkeep.store.database import Db, read_settings
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.tables import (
    ERASED,
    ImageRow,
    SessionRow,
    TargetFileRow,
    ThumbnailRow,
    TrialRow,
    VersionRow,
)
from voxelkeep.upkeep.erased_person import Person


@dataclass(frozen=True)
class OwnPictures:
    """The pictures that one subject saw, and nobody else."""

    to_erase: list[ImageRow]
    listed: list[ImageRow]  # on the study's list of test images, which is everyone's pool


def _names_seen(db: Db, person: Person, by_others: bool) -> dict[int, list[str]]:
    """Gives, by image id, the names under which the subject saw it, or under which the other subjects did."""
    is_theirs = SessionRow.id.in_([session.id for session in person.sessions])
    whose = ~is_theirs if by_others else is_theirs
    query = select(TrialRow.image_id, TrialRow.image_name).join(SessionRow).where(whose).distinct()
    names: dict[int, list[str]] = {}
    for image, name in db.execute(query):
        if image is not None:
            names.setdefault(image, []).append(name)
    return names


def find_own_pictures(db: Db, person: Person) -> OwnPictures:
    """Finds what only this subject saw. A file named after them is theirs too, even if listed or never shown."""
    names = {name.casefold() for name in person.names}
    seen = _names_seen(db, person, by_others=False)
    seen_by_others = _names_seen(db, person, by_others=True)
    has_list = read_settings(db).test_images_listed
    pictures = OwnPictures(to_erase=[], listed=[])
    for image in db.scalars(select(ImageRow)):
        if image.id in seen_by_others or image.copy_of:
            continue
        if names.intersection(subjects_in(image.name)):
            pictures.to_erase.append(image)
        elif image.id in seen and has_list and image.split == "test":
            pictures.listed.append(image)
        elif image.id in seen or image.split != "test":  # With no trial at all, an earlier removal left it.
            pictures.to_erase.append(image)

    erased_ids = {image.id for image in pictures.to_erase}
    for copy in db.scalars(select(ImageRow).where(ImageRow.copy_of.is_not(None))):
        is_others_file = copy.name in seen_by_others.get(copy.copy_of or 0, ())
        is_own_file = copy.name in seen.get(copy.copy_of or 0, ()) or names.intersection(subjects_in(copy.name))
        if copy.copy_of in erased_ids or (is_own_file and not is_others_file):
            pictures.to_erase.append(copy)
    return pictures


def rename_shared_pictures(db: Db, person: Person) -> None:
    """Gives a picture that others saw too one of their names for it, where its name came from this subject alone."""
    seen_by_others = _names_seen(db, person, by_others=True)
    for image in db.scalars(select(ImageRow)):
        names = seen_by_others.get(image.id)
        if names and image.name not in names:
            image.name = names[-1]


def _rewrite_targets(db: Db, files: StudyFiles, row: TargetFileRow, erased: set[int]) -> None:
    """Puts a file without the erased pictures in the place of this one."""
    db.delete(row)
    try:
        targets = Targets.from_bytes(files.read(row.path))
    except DamagedStudy:  # The targets that are still needed are embedded again.
        return
    stays = ~np.isin(targets.images, list(erased))
    if stays.any():
        images = targets.images[stays].tolist()
        data = Targets.of(images, targets.values[stays]).to_bytes()
        path = files.write(f"targets/{row.kind}", ".npz", data)
        db.add(TargetFileRow(kind=row.kind, images=images, path=path))


def erase_pictures(db: Db, files: StudyFiles, pictures: list[ImageRow]) -> None:
    """Erases pictures that no trial shows any more. Old files of targets are left for the caller to delete."""
    erased = {image.id for image in pictures}
    for row in db.scalars(select(TargetFileRow)).all():
        if not erased.isdisjoint(row.images):
            _rewrite_targets(db, files, row, erased)

    for version_id, pool in db.execute(select(VersionRow.id, VersionRow.pool)).all():
        if not erased.isdisjoint(pool):
            db.get_one(VersionRow, version_id).pool = [image for image in pool if image not in erased]

    for image in pictures:
        has_its_id = ThumbnailRow.image_id == image.id
        if image.split == "test":  # Other subjects' rankings may hold its id, and it must never be trained on.
            image.name = ERASED
            image.look = None
            db.execute(update(ThumbnailRow).where(has_its_id).values(jpeg=b""))
        else:
            db.execute(delete(ThumbnailRow).where(has_its_id))
            db.delete(image)


def _remarks_on_galleries(db: Db, files: StudyFiles, pictures: list[ImageRow]) -> list[str]:
    """Says which galleries have any of these pictures, or cannot be checked for them."""
    identities = {image.identity for image in pictures}
    remarks = []
    for gallery in lookup.galleries(db):
        try:
            held = identities.intersection(read_catalogue(files, gallery.names_path).identities or ())
        except DamagedStudy:
            remarks.append(f"The gallery {gallery.name} is damaged, so it could not be checked for their pictures.")
            continue
        if held:
            remarks.append(f"The gallery {gallery.name} has {len(held):,} of those. Remove it if they are personal.")
    return remarks


def remarks_on_pictures(db: Db, files: StudyFiles, pictures: OwnPictures) -> list[str]:
    """Says where the subject's own pictures remain."""
    remarks = []
    if pictures.listed:
        count = wording.counted(len(pictures.listed), "picture")
        remarks.append(f"Kept, as part of the study's list of test images: {count} that only they have seen so far.")
    if pictures.to_erase:
        count = wording.counted(len(pictures.to_erase), "picture")
        remarks.append(f"The files of the {count} that only they saw are still in the folder of images.")
        remarks += _remarks_on_galleries(db, files, pictures.to_erase)
    return remarks
