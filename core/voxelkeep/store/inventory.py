"""The files that the database names."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from sqlalchemy import select

from voxelkeep.store.database import Db
from voxelkeep.store.deleting import delete_recorded
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.lookup import subjects
from voxelkeep.store.tables import GalleryRow, SubjectRow, TargetFileRow


class StoredFile(NamedTuple):
    path: str
    # The last two are the lab's files, which a backup also saves.
    kind: Literal["targets", "betas", "weights", "rankings", "galleries", "gallery picture", "loose"]
    what: str
    is_needed: bool = True  # false for the betas of a session that was replaced, and for an outdated version


def subject_files(subject: SubjectRow) -> list[StoredFile]:
    """Lists a subject's betas, then their versions' files."""
    found = []
    current = {session.path for session in subject.sessions}
    for session in subject.all_sessions:
        what = f"the betas of {subject.name}, session {session.number}"
        if session.path in current:
            found.append(StoredFile(session.path, "betas", what))
        else:
            found.append(StoredFile(session.path, "betas", f"{what} from before it was replaced", is_needed=False))
    for model in subject.models:
        for version in model.versions:
            whose = f"{subject.name}, {model.name} v{version.number}"
            is_needed = not version.outdated
            if version.weights_path:
                found.append(StoredFile(version.weights_path, "weights", f"the weights of {whose}", is_needed))
            found.append(StoredFile(version.rankings_path, "rankings", f"the rankings of {whose}", is_needed))
    return found


def stored_files(db: Db) -> list[StoredFile]:
    """Lists every file once, each after those that it is derived from."""
    found = [StoredFile(path, "targets", "image targets") for path in db.scalars(select(TargetFileRow.path))]
    for gallery in db.scalars(select(GalleryRow)):
        paths = gallery.vectors_path, gallery.names_path
        found += [StoredFile(path, "galleries", f"the gallery {gallery.name}") for path in paths]
    for subject in subjects(db):
        found += subject_files(subject)
    return list({file.path: file for file in found}.values())


def stored_paths(db: Db) -> set[str]:
    return {file.path for file in stored_files(db)}


def files_under(files: StudyFiles, folder: str) -> Iterator[Path]:
    """Never through a link."""
    if not (files.root / folder).is_symlink():
        yield from (Path(parent, name) for parent, _, names in os.walk(files.root / folder) for name in names)


def delete_unrecorded(db: Db, files: StudyFiles) -> None:
    """Deletes each marked file whose row was never committed, or has been deleted."""
    named = stored_paths(db)
    for relative in files.markers.found("unrecorded"):
        if relative not in named:
            delete_recorded(files, relative)
        files.markers.drop("unrecorded", relative)
