"""The files that a study reads or consists of. No output may take the place of one, whatever the user says."""

from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import select

from voxelkeep.store.database import Db, Store, read_settings
from voxelkeep.store.inventory import stored_paths
from voxelkeep.store.places import DATABASE
from voxelkeep.store.tables import GalleryRow, SessionRow, SubjectRow

SOURCE_ROLES = ("betas", "bold", "trials", "confounds")  # the files that a session's row records by path
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg")  # of those that an output can have


def _named_files(db: Db, store: Store) -> Iterator[str]:
    """Yields the files that the database names, relative to the study or absolute."""
    settings = read_settings(db)
    yield from (DATABASE, settings.images, *stored_paths(db))
    for handover in db.scalars(select(SessionRow.handover).where(SessionRow.handover.is_not(None))):
        yield from (path for role in SOURCE_ROLES for path in handover[role])
    for map_files in db.scalars(select(SubjectRow.map_files).where(SubjectRow.map_files.is_not(None))):
        yield from (path for paths in map_files.values() for path in paths)


def _is_stimulus_or_weights(db: Db, store: Store, path: Path) -> bool:
    """Says whether a resolved path is an image in the folder of the stimuli or of a gallery, or a file of CLIP's."""
    settings = read_settings(db)
    if path.parent == store.locate(settings.clip).resolve() and path.name.startswith("open_clip"):
        return True
    folders = [settings.images, *db.scalars(select(GalleryRow.images).where(GalleryRow.images.is_not(None)))]
    is_in_one = any(path.is_relative_to(store.locate(folder).resolve()) for folder in folders)
    return is_in_one and path.suffix.casefold() in _IMAGE_SUFFIXES


def _waits_in_inbox(db: Db, store: Store, path: Path) -> bool:
    """Says whether a resolved path lies in a session's folder in the inbox, where it may be the only copy."""
    from voxelkeep.intake.folders import identify  # It loads the readers.

    inbox = store.locate(read_settings(db).inbox).resolve()
    return any(folder.is_relative_to(inbox) and identify(folder) for folder in path.parents)


def _was_imported(db: Db, name: str, digest: str) -> bool:
    """Says whether a session was read from a file of this name and content, wherever that lay."""
    for imported in db.scalars(select(SessionRow.imported)):
        if any(source == name and sha256.startswith(digest) for source, sha256 in imported["sources"]):
            return True
    return False


def is_input(store: Store, path: Path, digest: str | None) -> bool:
    """Says whether the study reads the file at `path`, whose content has this `digest`. Links are followed."""
    target = path.resolve()
    places = {target, path.parent.resolve() / path.name}
    with store.read() as db:
        if digest and _was_imported(db, path.name, digest):
            return True
        if any(_is_stimulus_or_weights(db, store, place) or _waits_in_inbox(db, store, place) for place in places):
            return True
        names = {place.name for place in places}
        return any(
            store.locate(each).resolve() == target for each in _named_files(db, store) if Path(each).name in names
        )
