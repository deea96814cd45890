"""Lists the files that the database records, and deletes those whose record was never committed."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from sqlalchemy import select

from voxelkeep.store.database import Db
from voxelkeep.store.deleting import delete_recorded
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.lookup import all_subjects
from voxelkeep.store.tables import GalleryRow, SubjectRow, TargetFileRow


class StoredFile(NamedTuple):
    """A file in the study: its relative path, its kind, and `what` it holds, in words for a message."""

    path: str
    # The last two kinds are the lab's own files, which a backup also saves. Backups store these values.
    kind: Literal["targets", "betas", "weights", "rankings", "galleries", "gallery picture", "loose"]
    what: str
    is_needed: bool = True  # false for the betas of a session that was replaced, and for an outdated version


def _subject_files(subject: SubjectRow) -> list[StoredFile]:
    """Lists a subject's betas, then their versions' files."""
    files = []
    current_paths = {session.path for session in subject.sessions}
    for session in subject.all_sessions:
        what = f"the betas of {subject.plain_name}, session {session.number}"
        is_current = session.path in current_paths
        if not is_current:
            what += " from before it was replaced, moved or removed"
        files.append(StoredFile(session.path, "betas", what, is_needed=is_current))
    for model in subject.models:
        for version in model.versions:
            whose = f"{subject.plain_name}, {model.name} v{version.number}"
            is_needed = not version.outdated
            if version.weights_path:
                files.append(StoredFile(version.weights_path, "weights", f"the weights of {whose}", is_needed))
            files.append(StoredFile(version.rankings_path, "rankings", f"the rankings of {whose}", is_needed))
    return files


def stored_files(db: Db) -> list[StoredFile]:
    """Lists every file once, each after those that it is derived from."""
    files = [StoredFile(path, "targets", "image targets") for path in db.scalars(select(TargetFileRow.path))]
    for gallery in db.scalars(select(GalleryRow)):
        paths = gallery.vectors_path, gallery.names_path
        files += [StoredFile(path, "galleries", f"the gallery {gallery.name}") for path in paths]
    for subject in all_subjects(db):
        files += _subject_files(subject)
    by_path = {file.path: file for file in files}
    return list(by_path.values())


def stored_paths(db: Db) -> set[str]:
    """Returns the relative path of every file that the database lists."""
    return {file.path for file in stored_files(db)}


def files_under(files: StudyFiles, folder: str) -> Iterator[Path]:
    """Yields every file under one of the study's folders, at any depth, but never through a link."""
    top = files.root / folder
    if top.is_symlink():
        return
    for parent, _, names in os.walk(top):
        for name in names:
            yield Path(parent, name)


def delete_unrecorded(db: Db, files: StudyFiles) -> None:
    """Deletes each marked file whose row was never committed, or has been deleted."""
    named = stored_paths(db)
    for relative in files.markers.found("unrecorded"):
        if relative not in named:
            delete_recorded(files, relative)
        files.markers.drop("unrecorded", relative)
