"""Keeps the data of one update for the next. A subject's models learn the same sessions, one after another."""

from typing import NamedTuple

from voxelkeep.learning.step import Learned
from voxelkeep.progress import Progress
from voxelkeep.recipes import Recipe
from voxelkeep.store.files import StudyFiles
from voxelkeep.tasks.loading import Loader, Sessions
from voxelkeep.tasks.specs import DonorSpec, TaskData


class ReadData(NamedTuple):
    """A task's data in memory."""

    loader: Loader
    sessions: Sessions
    # By recipe and donors. A network needs its guide's folds, which no version keeps, and would else fit them again.
    linear_fits: dict[tuple[Recipe, tuple[DonorSpec, ...]], Learned]


class LastRead:
    """Reads a task's data, unless it is what was read last."""

    def __init__(self) -> None:
        self._last: ReadData | None = None

    def forget(self) -> None:
        self._last = None

    def read(self, files: StudyFiles, data: TaskData, progress: Progress) -> ReadData:
        if self._last is None or self._last.loader.data != data:
            self._last = None  # Two would not fit in memory.
            loader = Loader(files, data)
            self._last = ReadData(loader, loader.sessions(progress), linear_fits={})
        return self._last
