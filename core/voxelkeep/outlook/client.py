"""What `Study.outlook` does."""

from voxelkeep.store.database import Store


class Outlooks:
    """Says of a study's subjects whether more sessions are worth it."""

    def __init__(self, store: Store) -> None:
        self._store = store
