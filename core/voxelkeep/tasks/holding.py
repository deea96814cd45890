"""Where a task's betas and targets lie while it runs: on a GPU that has room for them all, or else on the host."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from voxelkeep.learning.device import Device
from voxelkeep.store.arrays import Targets
from voxelkeep.store.files import StudyFiles
from voxelkeep.tasks.specs import TaskData

_MOST_HOST_BYTES = 1_500_000_000  # of training trials. The rest are read again when they are needed.
_SHARE_OF_A_GPU = 1 / 3  # of its room
_FLOAT16_BYTES = 2


@dataclass
class Holding:
    """The place of one task's data. On a GPU it keeps the files of targets too, so that no later step reads them."""

    device: torch.device = torch.device("cpu")  # noqa: RUF009 (it cannot be changed)
    gpu_bytes: int = 0  # set aside for the data
    _targets: dict[str, tuple[list[int], Tensor]] = field(default_factory=dict)  # by path

    @staticmethod
    def choose(files: StudyFiles, data: TaskData, device: Device, earlier: "Holding | None" = None) -> "Holding":
        """Chooses the place for a task on `device`, and takes over what an `earlier` holding has read of its data."""
        if device.for_algebra.type == "cpu":
            return Holding()
        betas = _FLOAT16_BYTES * data.voxels * sum(len(session.images) for session in data.sessions)
        targets = sum(files.size(path) for path in data.target_files)
        # Learning picks a copy out of each. The targets are also there as their files have them.
        needed = 2 * betas + 3 * targets
        if needed > _SHARE_OF_A_GPU * device.room:
            return Holding()
        known = earlier._targets if earlier else {}
        return Holding(device.torch, needed, {path: known[path] for path in data.target_files if path in known})

    def has_room_for(self, training_bytes: int) -> bool:
        """Says whether so many bytes of training trials may stay in memory."""
        return training_bytes <= (self.gpu_bytes or _MOST_HOST_BYTES)

    def read_targets(self, files: StudyFiles, path: str) -> tuple[list[int], Tensor]:
        """Gives the ids of a file's images, and their targets (images x tokens x size) in this place."""
        if path in self._targets:
            return self._targets[path]
        stored = Targets.from_bytes(files.read(path))
        content = stored.images.tolist(), torch.from_numpy(stored.values).to(self.device)
        if self.gpu_bytes:
            self._targets[path] = content
        return content
