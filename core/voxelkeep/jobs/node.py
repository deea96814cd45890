"""Runs one task outside the worker, in a process on another GPU or on a Slurm node.

The worker and the node communicate through the task's folder: a spec goes in, and progress and an outcome come back.
"""

import hashlib
import socket
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import psutil
from pydantic import BaseModel, TypeAdapter

from voxelkeep.errors import Cancelled, Fix, InputError, JobFailed, explain_failure
from voxelkeep.learning.device import choose_device, cpu
from voxelkeep.progress import Progress, Tick
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.layout import tasks_folder
from voxelkeep.tasks.loading import SessionCache
from voxelkeep.tasks.running import run_task
from voxelkeep.tasks.specs import Result, Spec

_SPEC: TypeAdapter[Spec] = TypeAdapter(Spec)
_TICKS = TypeAdapter(list[Tick])
_SECONDS_BETWEEN_REPORTS = 1.0


class Outcome(BaseModel, frozen=True):
    """How a task ended: with a result, or with the code, message, fixes and log of a failure."""

    result: Result = None
    code: str = ""
    message: str = ""
    fixes: tuple[Fix, ...] = ()
    log: str = ""
    refused: bool = False
    warnings: list[str] = []

    def unwrap(self) -> Result:
        """Gives the result, or raises the failure."""
        if not self.message:
            return self.result
        if self.refused:
            raise InputError(self.code, self.message, *self.fixes)
        raise JobFailed(self.code, self.message, *self.fixes, log=self.log)


@dataclass(frozen=True)
class Task:
    """One spec's folder in the study's cache."""

    files: StudyFiles
    folder: str

    @classmethod
    def create(cls, files: StudyFiles, job: int, spec: Spec) -> Self:
        """Writes a spec where a node can read it.

        The same spec gives the same folder, so a worker that takes a job over finds what is under way.
        """
        data = _SPEC.dump_json(spec)
        name = hashlib.sha256(data).hexdigest()[:16]
        task = cls(files, f"{tasks_folder(job)}/{name}")
        task._write("spec", data)
        return task

    @property
    def name(self) -> str:
        return self.folder.split("/")[-1]

    def _write(self, what: str, data: bytes) -> None:
        self.files.write_cache(f"{self.folder}/{what}.json", data)

    def _read(self, what: str) -> bytes:
        return self.files.cache_path(f"{self.folder}/{what}.json").read_bytes()

    @property
    def is_withdrawn(self) -> bool:
        return not self.files.cache_path(f"{self.folder}/spec.json").exists()

    def spec(self) -> Spec:
        return _SPEC.validate_json(self._read("spec"))

    def report(self, ticks: list[Tick]) -> None:
        self._write("progress", _TICKS.dump_json(ticks))

    def ticks(self) -> list[Tick]:
        """Reads the node's progress: a tick for each epoch of the training under way, then the latest."""
        with suppress(OSError, ValueError):
            return _TICKS.validate_json(self._read("progress"))
        return []

    def finish(self, outcome: Outcome) -> None:
        self._write("outcome", outcome.model_dump_json().encode())

    def outcome(self) -> Outcome | None:
        """Reads how the task ended. None means that nothing can be read yet."""
        with suppress(OSError, ValueError):
            return Outcome.model_validate_json(self._read("outcome"))
        return None


def serve(root: str, folder: str, was_given_a_gpu: bool, is_wanted: Callable[[], bool] = lambda: True) -> None:
    """Runs the task in `folder` of the study at `root`, and leaves its outcome there.

    It stops without an outcome if the task is withdrawn, or once `is_wanted` returns False.
    """
    task = Task(StudyFiles(Path(root)), folder)
    device = choose_device() if was_given_a_gpu else cpu()
    warnings = []
    if was_given_a_gpu and device.is_cpu:
        cause = device.gpu_problem or "torch finds no GPU there."
        warnings.append(f"{socket.gethostname()} should have trained on a GPU, but used its CPU. {cause}")
    spec = task.spec()
    epochs: list[Tick] = []
    reported_at = 0.0
    device_name = device.name

    def listen(tick: Tick) -> None:
        nonlocal reported_at, device_name
        device_name = tick.device or device_name
        if tick.loss is not None:
            epochs[tick.epoch - 1 :] = [tick]  # A training that starts afresh drops the earlier one's epochs.
        if time.monotonic() - reported_at >= _SECONDS_BETWEEN_REPORTS:
            if task.is_withdrawn or not is_wanted():
                raise Cancelled
            latest = replace(tick, device=device_name, loss=None)
            task.report([*epochs, latest])
            reported_at = time.monotonic()

    try:
        result = run_task(task.files, spec, device, Progress(listen), warnings.append, SessionCache())
        outcome = Outcome(result=result, warnings=warnings)
    except Cancelled:
        return
    except Exception as error:
        failure = explain_failure(error)
        outcome = Outcome(
            code=failure.code,
            message=failure.message,
            fixes=failure.fixes,
            log=traceback.format_exc(),
            refused=isinstance(error, InputError),
        )
    task.finish(outcome)


if __name__ == "__main__":
    worker = psutil.Process(int(sys.argv[3]))
    serve(root=sys.argv[1], folder=sys.argv[2], was_given_a_gpu=True, is_wanted=worker.is_running)
