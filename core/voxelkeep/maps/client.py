"""What `Study.maps` does."""

from voxelkeep.jobs.client import Jobs
from voxelkeep.store.database import Store


class Maps:
    """A study's noise ceilings and brain maps."""

    def __init__(self, store: Store, jobs: Jobs) -> None:
        self._store = store
        self._jobs = jobs
