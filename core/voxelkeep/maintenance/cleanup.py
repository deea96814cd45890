"""Deletes files that a study does not need: pruned weights, and what an interrupted command left behind.

A file is never deleted just because the database does not list it, since it may be the lab's, or newer than the
database. Something else, such as a marker, must show that it is a leftover.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from voxelkeep import maintenance
from voxelkeep.errors import InputError, VoxelkeepError
from voxelkeep.jobs.scheduling import busy_job, delete_unrecorded_if_idle, job_with_nodes, require_idle
from voxelkeep.store import deleting, layout, lookup
from voxelkeep.store.database import Db, Store
from voxelkeep.store.deleting import delete_if_own, delete_own_under, delete_recorded, files_in_own_folders
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.inventory import delete_unrecorded, stored_paths
from voxelkeep.store.layout import REPORTS, cache_folder, digest, is_temporary, subject_folder, tasks_folder
from voxelkeep.store.outputs import clear_abandoned_drafts, clear_if_abandoned
from voxelkeep.store.records import OPEN_STATES
from voxelkeep.store.tables import EventRow, JobRow, SubjectRow, VersionRow

# Release 0.1.0 recorded just these words, with no reference.
SUBJECT_REMOVED = "Removed a subject"
_EVERY_SUBJECT = 0


def subject_reference(first_event: datetime) -> str:
    """Identifies an erased subject anonymously. Their row id would not do: a restored database reuses ids."""
    return digest(first_event.isoformat().encode())[:8]


def removal_event(reference: str) -> str:
    """Returns the text of the event that a removal leaves in the history."""
    return f"{SUBJECT_REMOVED} (reference {reference})"


def was_removed(db: Db, reference: str) -> bool:
    """Says whether the removal with this reference was committed."""
    return db.scalar(select(EventRow.id).where(EventRow.what == removal_event(reference))) is not None


# Leftovers


def _left_by_unmarked_removals(db: Db, files: StudyFiles, present: list[str]) -> list[str]:
    """Lists the files of subjects whose removal release 0.1.0 began, without a marker, and did not finish.

    Such a file is older than the removal, and lies under an id that the history shows to have been removed.
    """
    removals = db.scalars(select(EventRow).where(EventRow.what.startswith(SUBJECT_REMOVED))).all()
    unmarked = [event.time for event in removals if event.what == SUBJECT_REMOVED]
    all_ids = set(range(1, lookup.last_subject_id(db) + 1))
    gone_ids = all_ids - {subject.id for subject in lookup.all_subjects(db)}
    if not unmarked or len(gone_ids) > len(removals):
        return []

    latest = max(unmarked).replace(tzinfo=UTC).timestamp()
    folders = tuple(f"{folder(subject_id)}/" for subject_id in gone_ids for folder in (subject_folder, cache_folder))
    theirs = [relative for relative in present if relative.startswith(folders)]
    return [relative for relative in theirs if (files.root / relative).lstat().st_mtime < latest]


def _folders_without_weights(db: Db) -> Iterator[str]:
    """Yields the folders of the pruned versions, and that of each model's next version."""
    for subject in lookup.all_subjects(db):
        for model in subject.models:
            pruned = [version.number for version in model.versions if version.weights_path is None]
            for number in (*pruned, len(model.versions) + 1):
                yield layout.version_folder(subject.id, model.id, number)


def _orphaned_weights(db: Db, present: list[str]) -> list[str]:
    """Lists weights that belong to no version. Weights with rankings beside them may belong to a newer database."""
    unlisted = [PurePosixPath(relative) for relative in set(present) - stored_paths(db)]
    with_rankings = {str(path.parent) for path in unlisted if path.name.startswith("rankings.")}
    folders = set(_folders_without_weights(db)) - with_rankings
    return [str(path) for path in unlisted if str(path.parent) in folders]


def sweep(db: Db, files: StudyFiles) -> None:
    """Deletes all leftovers. Call it in a write transaction, with no other job running."""
    if job_with_nodes(db, files):
        return
    delete_unrecorded(db, files)

    present = files_in_own_folders(files)
    temporary = [relative for relative in present if is_temporary(files.root, relative)]
    orphaned_weights = _orphaned_weights(db, present)
    of_removed_subjects = _left_by_unmarked_removals(db, files, present)
    for relative in (*temporary, *orphaned_weights, *of_removed_subjects):
        delete_if_own(files, relative)

    with_tasks = {str(PurePosixPath(relative).parent.parent) for relative in present}  # Each task has a subfolder.
    for ended_job in db.scalars(select(JobRow.id).where(JobRow.state.not_in(OPEN_STATES))):
        if tasks_folder(ended_job) in with_tasks:
            delete_own_under(files, tasks_folder(ended_job))
    clear_abandoned_drafts(files.root / REPORTS)


# Pruning


def _chosen_subjects(db: Db, subject_id: int) -> list[SubjectRow]:
    return [row for row in lookup.all_subjects(db) if subject_id in (_EVERY_SUBJECT, row.id)]


def _old_versions(subjects: list[SubjectRow], keep: int) -> Iterator[VersionRow]:
    """Yields all but each model's active and `keep` newest versions."""
    for subject in subjects:
        for model in subject.models:
            for version in model.versions:
                if version.number <= len(model.versions) - keep and version is not model.active:
                    yield version


def _prune(db: Db, files: StudyFiles, keep: int, subjects: list[SubjectRow]) -> None:
    """Deletes the old versions' weights before it changes any row, since on a full disk the database needs the room."""
    versions = list(_old_versions(subjects, keep))
    for version in versions:
        if version.weights_path:
            delete_recorded(files, version.weights_path)
    for version in versions:
        version.weights_path = None
    for subject in subjects:
        lookup.record_event(db, f"Pruned the weights of all but the active and the {keep} newest versions", subject)


def prune(store: Store, keep: int, subject: str | None) -> int:
    """Deletes the weights of all but each model's active and `keep` newest versions. Returns the bytes freed."""
    if keep < 0:
        raise InputError("invalid_argument", f"The number of versions to keep must be 0 or more, but is {keep}.")
    with store.write() as db, db.no_autoflush:  # No row is written until the room has been made.
        require_idle(db, store.files)
        subject_id = lookup.get_subject(db, subject).id if subject is not None else _EVERY_SUBJECT
        subjects = _chosen_subjects(db, subject_id)

        paths = [store.files.path(old.weights_path) for old in _old_versions(subjects, keep) if old.weights_path]
        present = [path for path in paths if path.exists()]
        for path in present:
            deleting.require_deletable(path.parent)
        freed = sum(path.stat().st_size for path in present)

        request = f"{keep}-{subject_id}"
        store.files.markers.put("pruning", request)
        _prune(db, store.files, keep, subjects)
        sweep(db, store.files)
    store.files.markers.drop("pruning", request)
    return freed


def _finish_prunings(store: Store) -> None:
    """Carries out the prunings that were interrupted, unless a job is running."""
    for request in store.files.markers.found("pruning"):
        keep, subject_id = map(int, request.split("-"))
        with store.write() as db:
            if busy_job(db, store.files) or request not in store.files.markers.found("pruning"):
                continue
            _prune(db, store.files, keep, _chosen_subjects(db, subject_id))
        store.files.markers.drop("pruning", request)


# Finishing interrupted commands


def _clear_drafts(store: Store) -> None:
    """Deletes the half-written archive of a backup that was killed, wherever it was going."""
    markers = store.files.markers
    for name in markers.found("draft"):
        draft = Path(os.fsdecode(markers.path("draft", name).read_bytes()))
        if clear_if_abandoned(draft):
            markers.drop("draft", name)


def finish_removals(store: Store) -> None:
    """Finishes erasing the subjects whose removal was begun."""
    if store.is_read_only:
        return
    for reference in store.files.markers.found("removal"):
        maintenance.finish_removal(store, reference)  # Imported lazily, so that opening a study stays fast.


def _delete_unrecorded(store: Store) -> None:
    if store.files.markers.found("unrecorded"):
        delete_unrecorded_if_idle(store)


def try_to_finish_interrupted_commands(store: Store) -> None:
    """Finishes the commands that a kill or a full disk interrupted. Without markers, it only lists one folder."""
    if store.is_read_only:
        return
    for finish in (_clear_drafts, _finish_prunings, finish_removals, _delete_unrecorded):
        # A full disk or a damaged database must not keep anyone from looking at a study. The marker then stays.
        with suppress(OSError, OperationalError, VoxelkeepError):
            finish(store)
