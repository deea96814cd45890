"""The GPUs of this computer, each with one process at a time."""

import os
import subprocess
import tempfile
from typing import IO, NamedTuple

import torch

from voxelkeep.compute.posting import Task
from voxelkeep.errors import JobFailed
from voxelkeep.jobs.launcher import start_module
from voxelkeep.learning.device import Device


def visible_gpus(device: Device) -> list[str]:
    """As `CUDA_VISIBLE_DEVICES` names them."""
    count = torch.cuda.device_count() if device.torch.type == "cuda" else 0
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (named.split(",") if named else list(map(str, range(count))))[:count]


class _Started(NamedTuple):
    gpu: str
    process: "subprocess.Popen[bytes]"
    output: IO[bytes]


class Gpus:
    outlive_the_worker = False

    def __init__(self, gpus: list[str]) -> None:
        self._gpus = gpus
        self._started: dict[Task, _Started] = {}

    def start(self, tasks: list[Task]) -> None:
        """Each starts in `waiting`, once a GPU is free."""

    def waiting(self, task: Task) -> str:
        if started := self._started.get(task):
            if (code := started.process.poll()) is None:
                return ""
            started.output.seek(0)
            message = f"The process on GPU {started.gpu} ended with code {code}, most likely for lack of memory."
            raise JobFailed(message, started.output.read().decode(errors="replace"))
        busy = {started.gpu for started in self._started.values() if started.process.poll() is None}
        if (gpu := next((gpu for gpu in self._gpus if gpu not in busy), None)) is None:
            return "waiting for a GPU"
        arguments = "voxelkeep.compute.node", str(task.files.root), task.folder, str(os.getpid())
        output = tempfile.TemporaryFile()  # noqa: SIM115 (closed in `leave`)
        self._started[task] = _Started(gpu, start_module(arguments, output, CUDA_VISIBLE_DEVICES=gpu), output)
        return ""

    def leave(self) -> None:
        for started in self._started.values():
            started.process.kill()
            started.process.wait()
            started.output.close()
