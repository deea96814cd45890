"""Carries a running job's progress to the job table, and a request to cancel or to step aside back."""

import threading
import time
from contextlib import suppress
from types import TracebackType
from typing import Self

from sqlalchemy.exc import OperationalError

from voxelkeep.errors import Cancelled, DamagedDatabase
from voxelkeep.job_types import Trait, has_trait
from voxelkeep.jobs.lease import Lease, LeaseLost, StepAside
from voxelkeep.progress import Tick
from voxelkeep.store.tables import JobRow, now

_SECONDS = 0.4
# Work that reports nothing for this long is stuck. The lease then lapses, and another worker takes over.
_STUCK_SECONDS = 30 * 60


class Heartbeat:
    """Runs in its own thread, so that a long matrix product is not taken for a hang."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._tick = Tick("Starting", 0)
        self._heard = time.monotonic()
        self._device: str | None = None
        self._curve: list[tuple[float, float | None]] = []
        self._interruption: Exception | None = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def listen(self, tick: Tick) -> None:
        if self._interruption:
            raise self._interruption
        self._heard = time.monotonic()
        self._tick, self._device = tick, tick.device or self._device
        if tick.loss is not None:
            self._curve = [*self._curve[: tick.epoch - 1], (tick.loss, tick.validation)]

    def _beat(self) -> None:
        try:
            with suppress(OperationalError), self._lease.write() as db:
                row = db.get_one(JobRow, self._lease.job)
                row.heartbeat, row.device, row.curve = now(), self._device, self._curve
                row.message, row.fraction = self._tick.message, self._tick.fraction
                if row.cancel_requested:
                    self._interruption = Cancelled()
            with suppress(OperationalError):
                gives_way = has_trait(self._lease.kind, Trait.GIVES_WAY)
                if gives_way and not self._interruption and self._lease.should_step_aside():
                    self._interruption = StepAside()
        except (LeaseLost, DamagedDatabase) as error:
            self._interruption = error

    def _run(self) -> None:
        while not self._stop.wait(_SECONDS):
            if time.monotonic() - self._heard < _STUCK_SECONDS:
                self._beat()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._stop.set()
        self._thread.join()
        self._beat()
