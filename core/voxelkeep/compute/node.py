"""What runs on a node."""

import socket
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import psutil

from voxelkeep.compute.posting import Outcome, Task
from voxelkeep.errors import Cancelled, InputError, explain_failure
from voxelkeep.progress import Progress, Tick
from voxelkeep.store.files import StudyFiles
from voxelkeep.tasks.devices import this_cpu, this_device
from voxelkeep.tasks.running import run_task

_SECONDS_BETWEEN_REPORTS = 1.0


def serve(root: str, folder: str, was_given_a_gpu: bool, is_wanted: Callable[[], bool] = lambda: True) -> None:
    """Runs the task that is posted in `folder` of the study at `root`, and leaves its outcome there.

    It stops without an outcome if the task is withdrawn, or once `is_wanted` says no.
    """
    task = Task(StudyFiles(Path(root)), folder)
    device = this_device() if was_given_a_gpu else this_cpu()
    warnings = []
    if was_given_a_gpu and device.is_cpu:
        cause = device.gpu_problem or "torch finds no GPU there."
        warnings.append(f"{socket.gethostname()} was to train on a GPU, and used its CPU. {cause}")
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
        outcome = Outcome(
            result=run_task(task.files, spec, device, Progress(listen), warnings.append), warnings=warnings
        )
    except Cancelled:
        return
    except Exception as error:
        refused = isinstance(error, InputError)
        outcome = Outcome(message=explain_failure(error), log=traceback.format_exc(), refused=refused)
    task.finish(outcome)


if __name__ == "__main__":
    worker = psutil.Process(int(sys.argv[3]))
    serve(root=sys.argv[1], folder=sys.argv[2], was_given_a_gpu=True, is_wanted=worker.is_running)
