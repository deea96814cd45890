"""Checks every file against its hash, and the database against itself and the files."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import func, select, text

from voxelkeep.errors import DamagedStudy
from voxelkeep.jobs.client import Jobs, Watcher
from voxelkeep.jobs.submitting import submit_repair
from voxelkeep.progress import Progress
from voxelkeep.store.arrays import read_betas
from voxelkeep.store.database import Db, Store
from voxelkeep.store.inventory import StoredFile, stored_files
from voxelkeep.store.lookup import subjects
from voxelkeep.store.tables import ImageRow, ThumbnailRow, TrialRow

# For the files that cannot be derived from others in the study.
_CURES = {
    "betas": "Restore a backup, or replace the session with its original files.",
    "galleries": "Remove the gallery, and add it again.",
}


@dataclass(frozen=True)
class Damage:
    message: str
    rebuilt: bool = False


def _database_problems(db: Db) -> Iterator[str]:
    yield from (str(line) for line in db.scalars(text("PRAGMA integrity_check")) if line != "ok")
    yield from (
        f"a row of {table} refers to a missing {parent}"
        for table, _, parent, _ in db.execute(text("PRAGMA foreign_key_check"))
    )
    if db.scalar(select(func.count(ImageRow.id))) != db.scalar(select(func.count(ThumbnailRow.image_id))):
        yield "some images have no thumbnail"
    counts = dict(db.execute(select(TrialRow.session_id, func.count()).group_by(TrialRow.session_id)).all())
    for subject in subjects(db):
        for session in subject.all_sessions:
            if counts.get(session.id) != session.quality["trials"]:
                yield f"session {session.number} of {subject.name} lacks some of its trials"
        known = {session.id for session in subject.all_sessions}
        for model in subject.models:
            if model.active_number is not None and not (model.active and model.active.weights_path):
                yield f"the active version of {subject.name}'s {model.name} is missing"
            if any(not known.issuperset(version.sessions) for version in model.versions):
                yield f"{subject.name}'s {model.name} learned a session that is missing"


def _problem(store: Store, file: StoredFile, shapes: dict[str, tuple[int, int]]) -> str | None:
    try:
        if file.kind != "betas":
            store.files.checked(file.path)
        elif read_betas(store.files, file.path).shape != shapes[file.path]:
            return f"The study's file {file.path} has another shape than the database records."
    except DamagedStudy as error:
        return error.problem
    return None


def verify(store: Store, jobs: Jobs, progress: Progress, watcher: Watcher | None) -> list[Damage]:
    with store.read() as db:
        damage = [Damage(f"In the database, {problem}. Restore a backup.") for problem in _database_problems(db)]
        files = stored_files(db)
        shapes = {
            s.path: (s.quality["trials"], subject.voxels) for subject in subjects(db) for s in subject.all_sessions
        }
    problems = {}
    for index, file in enumerate(files):
        progress(f"Checking {file.what}", index / len(files))
        if problem := _problem(store, file, shapes):
            problems[file] = problem

    derived = [file.path for file in problems if file.kind not in _CURES]
    if derived and not damage and not store.is_read_only:
        jobs.follow(jobs.start(lambda db: submit_repair(db, derived)), watcher)
    with store.read() as db:
        still_named = set(stored_files(db))
    for file, problem in problems.items():
        rebuilt = file not in still_named or (file.path in derived and _problem(store, file, shapes) is None)
        cure = "It was rebuilt." if rebuilt else _CURES.get(file.kind, "It could not be rebuilt. Restore a backup.")
        damage.append(Damage(f"{problem} It holds {file.what}. {cure}", rebuilt))
    return damage
