"""The files that the database names, and the leftovers that it does not."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from sqlalchemy import select

from voxelkeep.states import OPEN_STATES
from voxelkeep.store.database import Db
from voxelkeep.store.files import PARTIAL, StudyFiles
from voxelkeep.store.lookup import subjects
from voxelkeep.store.places import CACHE, OLD_FORMATS, OWN_FOLDERS, cache_folder, tasks_folder
from voxelkeep.store.tables import GalleryRow, JobRow, TargetFileRow


class StoredFile(NamedTuple):
    path: str
    kind: Literal["targets", "betas", "weights", "rankings", "galleries"]
    what: str


def stored_files(db: Db) -> list[StoredFile]:
    """Each after those that it is derived from."""
    found = [StoredFile(path, "targets", "image targets") for path in db.scalars(select(TargetFileRow.path))]
    for gallery in db.scalars(select(GalleryRow)):
        paths = gallery.vectors_path, gallery.names_path
        found += [StoredFile(path, "galleries", f"the gallery {gallery.name}") for path in paths]
    for subject in subjects(db):
        for session in subject.all_sessions:
            found.append(StoredFile(session.path, "betas", f"the betas of {subject.name}, session {session.number}"))
        for model in subject.models:
            for version in model.versions:
                whose = f"{subject.name}, {model.name} v{version.number}"
                if version.weights_path:
                    found.append(StoredFile(version.weights_path, "weights", f"the weights of {whose}"))
                found.append(StoredFile(version.rankings_path, "rankings", f"the rankings of {whose}"))
    return list({file.path: file for file in found}.values())


def files_under(files: StudyFiles, folder: str) -> Iterator[Path]:
    """Never through a link."""
    if not (files.root / folder).is_symlink():
        yield from (Path(parent, name) for parent, _, names in os.walk(files.root / folder) for name in names)


def job_with_nodes(db: Db, files: StudyFiles) -> JobRow | None:
    """An open job whose tasks may be writing files on other computers."""
    jobs = db.scalars(select(JobRow).where(JobRow.state.in_(OPEN_STATES)))
    return next((job for job in jobs if files.path(tasks_folder(job.id)).exists()), None)


def sweep(db: Db, files: StudyFiles) -> None:
    """Deletes what interrupted work left behind. Call it in a write transaction, with no other job running."""
    if job_with_nodes(db, files):
        return
    named = {file.path for file in stored_files(db)}
    caches = tuple(f"{cache_folder(subject.id)}/" for subject in subjects(db))
    for folder in (*OWN_FOLDERS, OLD_FORMATS):
        for path in files_under(files, folder):
            relative = path.relative_to(files.root).as_posix()
            is_wanted = relative.startswith(caches) if folder == CACHE else relative in named or folder == OLD_FORMATS
            if PARTIAL in path.name or not is_wanted:
                path.unlink(missing_ok=True)
        for parent, _, _ in () if (files.root / folder).is_symlink() else os.walk(files.root / folder, topdown=False):
            with suppress(OSError):
                Path(parent).rmdir()
