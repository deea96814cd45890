"""A job as the operator sees it."""

import socket
from datetime import datetime, timedelta

from pydantic import BaseModel

from voxelkeep.processes import is_running
from voxelkeep.states import OPEN_STATES, JobState
from voxelkeep.store.tables import JobRow, now

_SILENCE = timedelta(seconds=60)


def is_alive(row: JobRow) -> bool:
    """Says whether a running job's worker is still there. On another computer, only its heartbeat can tell."""
    if not row.worker or not row.heartbeat or now() - row.heartbeat > _SILENCE:
        return False
    if row.worker["host"] != socket.gethostname():
        return True
    return is_running(row.worker["pid"])


class Job(BaseModel, frozen=True, from_attributes=True):
    """A job's row, as it stood when it was read."""

    id: int
    kind: str
    title: str
    subject: str | None
    state: JobState
    fraction: float
    message: str
    device: str | None
    curve: list[tuple[float, float | None]]  # by epoch: loss and validation two-way
    results: list[str]
    log: str
    cancel_requested: bool
    unattended: bool  # the inbox asked for it, not a person
    created: datetime
    started: datetime | None
    finished: datetime | None

    @property
    def is_open(self) -> bool:
        return self.state in OPEN_STATES

    @property
    def details(self) -> str:
        """The message, the results and the log, as paragraphs."""
        paragraphs = [self.message, *self.results, self.log]
        return "\n\n".join(paragraph for paragraph in paragraphs if paragraph)

    @property
    def seconds_left(self) -> float | None:
        """An estimate from the pace so far, once enough is done to make one."""
        if self.state != "running" or self.started is None or self.fraction < 0.03:
            return None
        elapsed = (now() - self.started).total_seconds()
        return elapsed * (1 - self.fraction) / self.fraction
