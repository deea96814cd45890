"""A worker's hold on the job that it runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from voxelkeep.errors import Cancelled, VoxelkeepError, explain_failure
from voxelkeep.jobs.order import overtaker
from voxelkeep.store.database import Db, Store
from voxelkeep.store.tables import JobRow

WARNING = "Warning: "  # starts a line of a job's results


class LeaseLost(VoxelkeepError):
    """Another worker took the job over while this one was silent."""


class StepAside(VoxelkeepError):
    """The job goes back into the queue, to let others by. It resumes afterwards."""


@dataclass(frozen=True)
class Lease:
    """One attempt at a job. It lapses if the worker falls silent and another takes the job over."""

    store: Store
    job: int
    attempt: int
    kind: str
    keeps_off_the_gpu: bool = False  # It ran out of memory there.

    @contextmanager
    def write(self) -> Iterator[Db]:
        """Gives a transaction that commits only while the job is still this worker's."""
        with self.store.write() as db:
            row = db.get(JobRow, self.job)
            if row is None or row.state != "running" or row.attempt != self.attempt:
                raise LeaseLost
            db.info["user"] = row.user  # The record names who asked, not whose worker it was.
            yield db

    def should_step_aside(self) -> bool:
        """Says whether a job is waiting that should run before this one."""
        with self.store.read() as db:
            row = db.get(JobRow, self.job)
            return row is not None and overtaker(db, row) is not None

    @contextmanager
    def blaming(self, what: str, on_failure: Callable[[Exception], None]) -> Iterator[None]:
        """Notes a failure of one part of the job, and lets the rest go on."""
        try:
            yield
        except (Cancelled, LeaseLost, StepAside):
            raise
        except Exception as error:
            on_failure(error)
            with self.write() as db:
                self.add_result(db, f"{what} stopped. {explain_failure(error)}")

    def add_result(self, db: Db, text: str) -> None:
        """Adds a line to what the operator is shown of the job."""
        row = db.get_one(JobRow, self.job)
        row.results = [*row.results, text]

    def warn(self, text: str) -> None:
        """Adds a line to the job's results, once, that its last message will repeat."""
        with self.write() as db:
            if WARNING + text not in db.get_one(JobRow, self.job).results:
                self.add_result(db, WARNING + text)
