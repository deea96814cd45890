"""A job as the operator sees it."""

from datetime import datetime

from pydantic import BaseModel

from voxelkeep.settings import JobKind, JobState
from voxelkeep.store.tables import now

OPEN_STATES = ("queued", "running")


class Job(BaseModel, frozen=True, from_attributes=True):
    id: int
    kind: JobKind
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
    def seconds_left(self) -> float | None:
        if self.state != "running" or self.started is None or self.fraction < 0.03:
            return None
        return (now() - self.started).total_seconds() * (1 - self.fraction) / self.fraction
