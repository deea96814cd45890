"""Whether a job is at work on the study's files. Nothing is deleted under one."""

from sqlalchemy import select

from voxelkeep.errors import InputError
from voxelkeep.jobs.status import is_alive
from voxelkeep.states import OPEN_STATES
from voxelkeep.store.database import Db, Store
from voxelkeep.store.deleting import files_in_own_folders
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.inventory import delete_unrecorded
from voxelkeep.store.ownership import is_own
from voxelkeep.store.places import tasks_folder
from voxelkeep.store.tables import JobRow


def job_with_nodes(db: Db, files: StudyFiles) -> JobRow | None:
    """Finds an open job whose tasks may be writing files on other computers."""
    for job in db.scalars(select(JobRow).where(JobRow.state.in_(OPEN_STATES))):
        if any(is_own(files.root, name) for name in files_in_own_folders(files, tasks_folder(job.id))):
            return job
    return None


def busy_job(db: Db, files: StudyFiles) -> JobRow | None:
    """Finds a job that may be writing files: in a live worker, or on a node."""
    running = db.scalar(select(JobRow).where(JobRow.state == "running"))
    if running and is_alive(running):
        return running
    return job_with_nodes(db, files)


def end_silent_lease(db: Db) -> None:
    """Keeps a worker that is only asleep from recording files that have been deleted meanwhile."""
    for job in db.scalars(select(JobRow).where(JobRow.state == "running")):
        if not is_alive(job):
            job.attempt += 1


def require_idle(db: Db, files: StudyFiles) -> None:
    """Refuses while a job is at work, and ends the lease of one that has fallen silent."""
    if busy := busy_job(db, files):
        raise InputError(f"A job is running ({busy.title}). Wait for it to end, or cancel it.")
    end_silent_lease(db)


def delete_unrecorded_if_idle(store: Store) -> None:
    """Deletes the marked files that no row names, unless a job is running that may be about to record them."""
    with store.read() as db:
        if busy_job(db, store.files):
            return
    with store.write() as db:
        if not busy_job(db, store.files):
            end_silent_lease(db)
            delete_unrecorded(db, store.files)
