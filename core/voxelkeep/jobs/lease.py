"""A worker's exclusive right to run a job, and the heartbeat that renews it and carries progress and cancellation."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self

from sqlalchemy.exc import OperationalError

from voxelkeep.errors import Cancelled, DamagedDatabase, VoxelkeepError, explain_failure
from voxelkeep.jobs.scheduling import Trait, has_trait, preempting_job
from voxelkeep.progress import Tick
from voxelkeep.store.database import Db, Store
from voxelkeep.store.tables import JobRow, now

WARNING = "Warning: "  # starts a line of a job's results

_SECONDS_BETWEEN_BEATS = 0.4
# Work that reports nothing for this long is stuck. The lease then lapses, and another worker takes over.
_STUCK_SECONDS = 30 * 60


class LeaseLost(VoxelkeepError):
    """Another worker took the job over while this one was silent."""

    def __init__(self) -> None:
        super().__init__("lease_lost", "Another worker has taken over the job.")


class Preempted(VoxelkeepError):
    """The job goes back into the queue, so that more urgent jobs can run. It resumes afterwards."""

    def __init__(self) -> None:
        super().__init__("step_aside", "The job is paused so that other jobs can run.")


@dataclass(frozen=True)
class Lease:
    """One attempt at a job. It lapses if the worker falls silent and another takes the job over."""

    store: Store
    job: int
    attempt: int
    kind: str
    cpu_only: bool = False  # The job ran out of memory on the GPU.

    @contextmanager
    def write(self) -> Iterator[Db]:
        """Gives a transaction that commits only while the job is still this worker's."""
        with self.store.write() as db:
            row = db.get(JobRow, self.job)
            if row is None or row.state != "running" or row.attempt != self.attempt:
                raise LeaseLost
            db.info["user"] = row.user  # The record names who asked, not whose worker it was.
            yield db

    def is_preempted(self) -> bool:
        """Says whether a job is waiting that should run before this one."""
        with self.store.read() as db:
            row = db.get(JobRow, self.job)
            return row is not None and preempting_job(db, row) is not None

    @contextmanager
    def isolating_failure(self, what: str, on_failure: Callable[[Exception], None]) -> Iterator[None]:
        """Adds a failure of one part of the job to its results, and lets the rest of the job go on."""
        try:
            yield
        except (Cancelled, LeaseLost, Preempted):
            raise
        except Exception as error:
            on_failure(error)
            with self.write() as db:
                self.add_result(db, f"{what} stopped. {explain_failure(error).message}")

    def add_result(self, db: Db, text: str) -> None:
        """Adds a line to what the operator is shown of the job."""
        row = db.get_one(JobRow, self.job)
        row.results = [*row.results, text]

    def warn(self, text: str) -> None:
        """Adds a warning to the job's results, once. The job's final message repeats it."""
        with self.write() as db:
            if WARNING + text not in db.get_one(JobRow, self.job).results:
                self.add_result(db, WARNING + text)


class Heartbeat:
    """Renews a lease from a thread of its own, so that a long matrix product is not taken for a hang."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._tick = Tick("Starting", 0)
        self._heard_at = time.monotonic()
        self._device: str | None = None
        self._curve: list[tuple[float, float | None]] = []
        self._interruption: Exception | None = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def listen(self, tick: Tick) -> None:
        """Notes the job's progress for the next beat, or raises whatever should interrupt the job."""
        if self._interruption:
            raise self._interruption
        self._heard_at = time.monotonic()
        self._tick = tick
        self._device = tick.device or self._device
        if tick.loss is not None:
            earlier_epochs = self._curve[: tick.epoch - 1]
            self._curve = [*earlier_epochs, (tick.loss, tick.validation)]

    def _write_progress(self) -> None:
        """Renews the lease with the latest progress, and notes a request to cancel."""
        with self._lease.write() as db:
            row = db.get_one(JobRow, self._lease.job)
            row.heartbeat = now()
            row.device = self._device
            row.curve = self._curve
            row.message = self._tick.message
            row.fraction = self._tick.fraction
            if row.cancel_requested:
                self._interruption = Cancelled()

    def _beat(self) -> None:
        """Reports progress and looks for a reason to stop. If the database is busy, the next beat tries again."""
        has_low_priority = has_trait(self._lease.kind, Trait.LOW_PRIORITY)
        try:
            with suppress(OperationalError):
                self._write_progress()
            with suppress(OperationalError):
                if has_low_priority and not self._interruption and self._lease.is_preempted():
                    self._interruption = Preempted()
        except (LeaseLost, DamagedDatabase) as error:
            self._interruption = error

    def _run(self) -> None:
        while not self._stop.wait(_SECONDS_BETWEEN_BEATS):
            if time.monotonic() - self._heard_at < _STUCK_SECONDS:
                self._beat()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        self._beat()
