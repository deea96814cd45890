"""Deletes what interrupted work left in the study, where something shows that it is a leftover.

That the database does not name a file shows nothing: the file may be the lab's, or newer than the database.
"""

from collections.abc import Iterator
from datetime import UTC
from pathlib import PurePosixPath

from sqlalchemy import select

from voxelkeep.jobs.idle import job_with_nodes
from voxelkeep.states import OPEN_STATES
from voxelkeep.store import lookup
from voxelkeep.store.database import Db
from voxelkeep.store.deleting import delete_if_own, delete_own_under, files_in_own_folders
from voxelkeep.store.drafts import clear_abandoned_drafts
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.inventory import delete_unrecorded, stored_paths
from voxelkeep.store.ownership import is_temporary
from voxelkeep.store.places import REPORTS, cache_folder, subject_folder, tasks_folder, version_folder
from voxelkeep.store.tables import EventRow, JobRow
from voxelkeep.upkeep.removals import SUBJECT_REMOVED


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
    folders = []
    for subject_id in gone_ids:
        folders += [f"{subject_folder(subject_id)}/", f"{cache_folder(subject_id)}/"]
    theirs = [relative for relative in present if relative.startswith(tuple(folders))]
    return [relative for relative in theirs if (files.root / relative).lstat().st_mtime < latest]


def _folders_without_weights(db: Db) -> Iterator[str]:
    """Yields the folders of the pruned versions, and that of each model's next version."""
    for subject in lookup.all_subjects(db):
        for model in subject.models:
            pruned = [version.number for version in model.versions if version.weights_path is None]
            for number in (*pruned, len(model.versions) + 1):
                yield version_folder(subject.id, model.id, number)


def _stray_weights(db: Db, present: list[str]) -> list[str]:
    """Lists weights that are no version's. Those of a version in a newer database have its rankings beside them."""
    unnamed = [PurePosixPath(relative) for relative in set(present) - stored_paths(db)]
    with_rankings = {str(path.parent) for path in unnamed if path.name.startswith("rankings.")}
    folders = set(_folders_without_weights(db)) - with_rankings
    return [str(path) for path in unnamed if str(path.parent) in folders]


def _delete_tasks_of_ended_jobs(db: Db, files: StudyFiles, present: list[str]) -> None:
    # Each task has a folder of its own in its job's.
    with_tasks = {str(PurePosixPath(relative).parent.parent) for relative in present}
    for job in db.scalars(select(JobRow.id).where(JobRow.state.not_in(OPEN_STATES))):
        if tasks_folder(job) in with_tasks:
            delete_own_under(files, tasks_folder(job))


def sweep(db: Db, files: StudyFiles) -> None:
    """Deletes all leftovers. Call it in a write transaction, with no other job running."""
    if job_with_nodes(db, files):
        return
    delete_unrecorded(db, files)

    present = files_in_own_folders(files)
    temporary = [relative for relative in present if is_temporary(files.root, relative)]
    stray_weights = _stray_weights(db, present)
    of_removed_subjects = _left_by_unmarked_removals(db, files, present)
    for relative in (*temporary, *stray_weights, *of_removed_subjects):
        delete_if_own(files, relative)

    _delete_tasks_of_ended_jobs(db, files, present)
    clear_abandoned_drafts(files.root / REPORTS)
