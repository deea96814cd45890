"""Prepares the inbox's jobs for a retry."""

from voxelkeep.store.database import Db, Store
from voxelkeep.store.tables import JobRow


def renew_request(db: Db, store: Store, job: JobRow) -> None:
    """Gives a job from the inbox what its folder holds now. Other jobs stay as they are."""
    if job.unattended:
        from voxelkeep.inbox.polling import look_again  # Its readers of lab formats are slow to load.

        look_again(db, store, job)
