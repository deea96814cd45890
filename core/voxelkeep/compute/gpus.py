"""The GPUs of this computer, each with one process at a time."""

import os
import subprocess
import tempfile
from typing import IO, NamedTuple

from voxelkeep.compute.posting import Task
from voxelkeep.errors import JobFailed
from voxelkeep.jobs.launcher import start_module
from voxelkeep.learning.device import cuda_count


def visible_gpus() -> list[str]:
    """Lists the GPUs that this process may use, as `CUDA_VISIBLE_DEVICES` names them."""
    count = cuda_count()
    if names := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return names.split(",")[:count]
    return [str(index) for index in range(count)]


class _Started(NamedTuple):
    gpu: str
    process: "subprocess.Popen[bytes]"
    output: IO[bytes]


def _require_running(started: _Started) -> None:
    """Raises `JobFailed`, with the process's output, if it has ended."""
    code = started.process.poll()
    if code is None:
        return
    started.output.seek(0)
    message = f"The process on GPU {started.gpu} ended with code {code}, most likely for lack of memory."
    raise JobFailed(message, started.output.read().decode(errors="replace"))


class Gpus:
    """Nodes that are processes on this computer, one on each GPU."""

    outlive_the_worker = False

    def __init__(self, gpus: list[str]) -> None:
        self._gpus = gpus
        self._started: dict[Task, _Started] = {}

    def start(self, tasks: list[Task]) -> None:
        """Does nothing: each task starts in `waiting`, once a GPU is free."""

    def waiting(self, task: Task) -> str:
        """Says why a task is not running, as `Nodes.waiting` does, and starts it if a GPU is free."""
        if started := self._started.get(task):
            _require_running(started)
            return ""
        gpu = self._free_gpu()
        if gpu is None:
            return "waiting for a GPU"
        self._start_on(gpu, task)
        return ""

    def _free_gpu(self) -> str | None:
        busy = {started.gpu for started in self._started.values() if started.process.poll() is None}
        return next((gpu for gpu in self._gpus if gpu not in busy), None)

    def _start_on(self, gpu: str, task: Task) -> None:
        arguments = ("voxelkeep.compute.node", str(task.files.root), task.folder, str(os.getpid()))
        output = tempfile.TemporaryFile()  # noqa: SIM115 (closed in `leave`)
        process = start_module(arguments, output, CUDA_VISIBLE_DEVICES=gpu)
        self._started[task] = _Started(gpu, process, output)

    def leave(self) -> None:
        """Ends every process that was started."""
        for started in self._started.values():
            started.process.kill()
            started.process.wait()
            started.output.close()
