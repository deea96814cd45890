"""Keeps the data of one update for the next, which is another model's on the same sessions, or has one session more."""

from typing import NamedTuple

from voxelkeep.learning.device import Device
from voxelkeep.learning.step import Learned
from voxelkeep.progress import Progress
from voxelkeep.recipes import Recipe
from voxelkeep.store.files import StudyFiles
from voxelkeep.tasks.holding import Holding
from voxelkeep.tasks.loading import Loader, Sessions
from voxelkeep.tasks.specs import DonorSpec, TaskData


class ReadData(NamedTuple):
    """A task's data in memory."""

    loader: Loader
    sessions: Sessions
    # By recipe and donors. A network needs its guide's patterns, which no version keeps, and would else fit again.
    linear_fits: dict[tuple[Recipe, tuple[DonorSpec, ...]], Learned]


class LastRead:
    """Reads a task's data, as far as the last task did not read it."""

    def __init__(self) -> None:
        self._last: ReadData | None = None

    def forget(self) -> None:
        self._last = None

    def read(self, files: StudyFiles, data: TaskData, device: Device, progress: Progress) -> ReadData:
        if self._last and self._last.loader.data == data:
            return self._last
        earlier = self._last.sessions.betas if self._last else {}
        known = {session.id: earlier[session.id] for session in data.sessions if session.id in earlier}
        holding = Holding.choose(files, data, device, self._last.loader.holding if self._last else None)
        del earlier  # Two tasks' data would not fit in memory.
        self.forget()
        loader = Loader(files, data, holding)
        self._last = ReadData(loader, loader.sessions(progress, known), linear_fits={})
        return self._last
