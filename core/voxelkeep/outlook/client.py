"""What `Study.outlook` does. NumPy is imported only once it is asked, so that opening a study is quick."""

from voxelkeep.arguments import checks_arguments
from voxelkeep.outlook.results import Outlook
from voxelkeep.store import lookup
from voxelkeep.store.database import Store


@checks_arguments
class Outlooks:
    """Says of a study's subjects whether more sessions are worth it."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def of(self, subject: str) -> Outlook:
        """Returns the outlook of `subject`: a verdict, its evidence, and a forecast unless it is too early for one."""
        from voxelkeep.outlook.gathering import subject_outlook

        with self._store.read() as db:
            return subject_outlook(db, lookup.get_subject(db, subject))

    def of_all(self) -> list[Outlook]:
        """Returns every subject's outlook, in the order of their names."""
        from voxelkeep.outlook.gathering import study_outlooks

        with self._store.read() as db:
            return study_outlooks(db)
