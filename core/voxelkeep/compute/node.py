"""What runs on a node."""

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
from voxelkeep.tasks.loading import this_device
from voxelkeep.tasks.running import run_task

_SECONDS_BETWEEN_REPORTS = 1.0


def serve(root: str, folder: str, is_wanted: Callable[[], bool] = lambda: True) -> None:
    task, device = Task(StudyFiles(Path(root)), folder), this_device()
    spec, epochs, reported = task.spec(), list[Tick](), 0.0

    def listen(tick: Tick) -> None:
        nonlocal reported
        if tick.loss is not None:
            epochs[tick.epoch - 1 :] = [tick]
        if time.monotonic() - reported >= _SECONDS_BETWEEN_REPORTS:
            if task.is_withdrawn or not is_wanted():
                raise Cancelled
            task.report([*epochs, replace(tick, device=device.name, loss=None)])
            reported = time.monotonic()

    try:
        outcome = Outcome(result=run_task(task.files, spec, device, Progress(listen)))
    except Cancelled:
        return
    except Exception as error:
        refused = isinstance(error, InputError)
        outcome = Outcome(message=explain_failure(error), log=traceback.format_exc(), refused=refused)
    task.finish(outcome)


if __name__ == "__main__":
    serve(sys.argv[1], sys.argv[2], psutil.Process(int(sys.argv[3])).is_running)
