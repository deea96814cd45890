"""Makes room: deletes the weights of old versions."""

from voxelkeep.errors import InputError
from voxelkeep.jobs.idle import busy_job, require_idle
from voxelkeep.store import lookup
from voxelkeep.store.database import Db, Store
from voxelkeep.store.deleting import delete_recorded, require_deletable
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.tables import SubjectRow, VersionRow
from voxelkeep.upkeep.sweeping import sweep

_EVERY_SUBJECT = 0


def _chosen_subjects(db: Db, subject_id: int) -> list[SubjectRow]:
    return [row for row in lookup.all_subjects(db) if subject_id in (_EVERY_SUBJECT, row.id)]


def _old_versions(subjects: list[SubjectRow], keep: int) -> list[VersionRow]:
    """Lists all but each model's active and `keep` newest versions."""
    old = []
    for subject in subjects:
        for model in subject.models:
            last_old_number = len(model.versions) - keep
            for version in model.versions:
                if version.number <= last_old_number and version is not model.active:
                    old.append(version)
    return old


def _weights_of(versions: list[VersionRow]) -> list[str]:
    return [version.weights_path for version in versions if version.weights_path]


def _prune(db: Db, files: StudyFiles, keep: int, subjects: list[SubjectRow]) -> None:
    """Deletes the old versions' weights, and records that.

    Every file goes before any row changes, since on a full disk the database needs the room.
    """
    versions = _old_versions(subjects, keep)
    for relative in _weights_of(versions):
        delete_recorded(files, relative)
    for version in versions:
        version.weights_path = None
    for subject in subjects:
        lookup.record_event(db, f"Pruned the weights of all but the active and the {keep} newest versions", subject)


def prune(store: Store, keep: int, subject: str | None) -> int:
    """Deletes the weights of all but each model's active and `keep` newest versions. Returns the bytes freed."""
    if keep < 0:
        raise InputError(f"The number of versions to keep cannot be {keep}.")
    with store.write() as db, db.no_autoflush:  # No row is written until the room has been made.
        require_idle(db, store.files)
        subject_id = lookup.get_subject(db, subject).id if subject is not None else _EVERY_SUBJECT
        subjects = _chosen_subjects(db, subject_id)

        old_weights = _weights_of(_old_versions(subjects, keep))
        paths = [store.files.path(relative) for relative in old_weights]
        present = [path for path in paths if path.exists()]
        for path in present:
            require_deletable(path.parent)
        freed = sum(path.stat().st_size for path in present)

        request = f"{keep}-{subject_id}"
        store.files.markers.put("pruning", request)
        _prune(db, store.files, keep, subjects)
        sweep(db, store.files)
    store.files.markers.drop("pruning", request)
    return freed


def finish_pruning(store: Store, request: str) -> None:
    """Carries out a pruning that was stopped, unless a job is running."""
    keep_text, subject_text = request.split("-")
    keep = int(keep_text)
    subject_id = int(subject_text)
    with store.write() as db:
        if busy_job(db, store.files) or request not in store.files.markers.found("pruning"):
            return
        _prune(db, store.files, keep, _chosen_subjects(db, subject_id))
    store.files.markers.drop("pruning", request)
