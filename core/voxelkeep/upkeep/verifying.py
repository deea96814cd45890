"""Checks every file against its hash, and the database against itself and the files."""

from collections.abc import Sequence
from dataclasses import dataclass

from voxelkeep.errors import DamagedDatabase, DamagedStudy
from voxelkeep.intake.files import some
from voxelkeep.jobs.client import Jobs, Watcher
from voxelkeep.progress import Progress
from voxelkeep.store.arrays import read_betas
from voxelkeep.store.database import Db, Store
from voxelkeep.store.inventory import StoredFile, stored_files, stored_paths
from voxelkeep.store.lookup import all_subjects
from voxelkeep.upkeep.finishing import try_to_finish_interrupted_commands
from voxelkeep.upkeep.loose_files import is_sound, loose_files_in_use
from voxelkeep.upkeep.requests import queue_repair
from voxelkeep.upkeep.unlisted import unlisted_files

# For the files that cannot be derived from others in the study.
_CURES = {
    "betas": "Restore a backup, or replace the session with its original files.",
    "galleries": "Remove the gallery, and add it again.",
}
_UNFINISHED = (
    "The removal of a subject is not finished, so some of their files are still here. Each command tries again. It "
    "needs free space, and the right to delete those files."
)


@dataclass(frozen=True)
class Damage:
    """One thing that was found to be wrong, in words that say what to do about it."""

    message: str
    rebuilt: bool = False
    is_harmless: bool = False  # nothing that the study does today needs the file


def _betas_shapes(db: Db) -> dict[str, tuple[int, int]]:
    """Gives, by path, the shape (trials x voxels) that the database records for each file of betas."""
    shapes = {}
    for subject in all_subjects(db):
        for session in subject.all_sessions:
            shapes[session.path] = (session.quality["trials"], subject.voxels)
    return shapes


def _problem(store: Store, file: StoredFile, shapes: dict[str, tuple[int, int]]) -> str | None:
    """Says what is wrong with a file, if anything is. Betas must also have the shape that `shapes` gives."""
    try:
        if file.kind != "betas":
            store.files.checked(file.path)
        elif read_betas(store.files, file.path).shape != shapes[file.path]:
            return f"The study's file {file.path} has another shape than the database records."
    except DamagedStudy as error:
        return error.problem
    return None


def _damage(file: StoredFile, problem: str, rebuilt: bool) -> Damage:
    """Words a file's problem, with what the file holds and what is left to do."""
    description = f"{problem} It holds {file.what}."
    if rebuilt:
        return Damage(f"{description} It was rebuilt.", rebuilt=True)
    if not file.is_needed:
        return Damage(f"{description} No model in use needs it, so there is nothing to do.", is_harmless=True)
    cure = _CURES.get(file.kind, "It could not be rebuilt. Restore a backup.")
    return Damage(f"{description} {cure}")


def verify(store: Store, jobs: Jobs, progress: Progress, watcher: Watcher | None) -> list[Damage]:
    """Checks the database and the files that it names, and rebuilds what can be derived. Returns all damage found."""
    try:
        store.check()
    except DamagedDatabase as error:  # Its list of files cannot be trusted either.
        return [Damage(str(error))]
    try_to_finish_interrupted_commands(store)
    damage = [Damage(_UNFINISHED) for _ in store.files.markers.found("removal")]

    with store.read() as db:
        files = stored_files(db)
        shapes = _betas_shapes(db)
    problems = {}
    for index, file in enumerate(files):
        progress(f"Checking {file.what}", index / len(files))
        if problem := _problem(store, file, shapes):
            problems[file] = problem

    derived = [file.path for file in problems if file.kind not in _CURES]
    if derived and not store.is_read_only:
        with jobs.queueing() as db:
            job = queue_repair(db, derived)
        jobs.follow(job, watcher)

    with store.read() as db:
        still_named = stored_paths(db)
    for file, problem in problems.items():
        was_replaced = file.path not in still_named
        rebuilt = was_replaced or (file.path in derived and _problem(store, file, shapes) is None)
        damage.append(_damage(file, problem, rebuilt))
    return damage


def _verdict(store: Store) -> str:
    """Gives the verdict on a study whose own files are sound. The lab's pictures in it may still be lost."""
    with store.read() as db:
        in_use = loose_files_in_use(db, store)
    lost = [file.path for file in in_use if not is_sound(store, file)]
    if not lost:
        return "The study is sound."
    return (
        "The database and Voxelkeep's own files are sound, but some of your pictures or CLIP weights in the study's "
        f"folder are missing or damaged: {some(lost)}. Put them back from your own copy or an earlier backup, or set "
        "their new place. Until then no backup is complete."
    )


def describe_findings(store: Store, damage: Sequence[Damage]) -> list[str]:
    """Words what `verify` found. If none of it does harm, it adds a verdict, and remarks on files that no row names."""
    messages = [finding.message for finding in damage]
    if not all(finding.is_harmless for finding in damage):
        return messages
    return [_verdict(store), *messages, *unlisted_files(store).remarks]
