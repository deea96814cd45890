"""The worker process: runs a study's queued jobs in order, then exits."""

import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple, get_type_hints

import psutil
from pydantic import ValidationError

from voxelkeep.errors import Cancelled, InputError, explain_failure, is_short_of_gpu_memory
from voxelkeep.fields import explain
from voxelkeep.job_types import FINISH_COMMANDS, JOB_TYPES, SWEEP, JobRequest, Trait, has_trait
from voxelkeep.jobs import queue
from voxelkeep.jobs.heartbeat import Heartbeat
from voxelkeep.jobs.lease import WARNING, Lease, LeaseLost, StepAside
from voxelkeep.jobs.order import is_waiting
from voxelkeep.progress import Progress
from voxelkeep.states import JobState
from voxelkeep.store.database import Store
from voxelkeep.tasks.submissions import withdraw_tasks

_WAITING_SECONDS = 1.0

JobFunction = Callable[[JobRequest, Lease, Progress], None]


class _Ending(NamedTuple):
    state: JobState
    message: str
    log: str = ""


def read_job(kind: str, arguments: dict[str, Any]) -> tuple[JobFunction, JobRequest]:
    """Imports the function that runs a stored job, and reads the job's arguments into its request."""
    problem = f"This Voxelkeep has no job of the kind '{kind}'."
    for job_type in JOB_TYPES:
        if job_type.kind != kind:
            continue
        function = resolve_name(job_type.function)
        request_type = get_type_hints(function)["request"]
        try:
            return function, request_type.model_validate(arguments)
        except ValidationError as error:
            problem = explain(error)
    raise InputError(problem)


def run_job(lease: Lease, progress: Progress) -> None:
    """Runs the function of the job that is leased."""
    with lease.store.read() as db:
        arguments = queue.get_job(db, lease.job).arguments
    function, request = read_job(lease.kind, arguments)
    function(request, lease, progress)


def _run_once(lease: Lease) -> _Ending | None:
    """Runs a job under a heartbeat, and says how it ended. None means that the GPU's memory ran out."""
    try:
        with Heartbeat(lease) as heartbeat:
            if has_trait(lease.kind, Trait.SWEEPS) or lease.attempt > 1:
                sweep = resolve_name(SWEEP)
                with lease.write() as db:
                    sweep(db, lease.store.files)
            run_job(lease, Progress(heartbeat.listen))
    except StepAside:
        return _Ending("queued", "")
    except Cancelled as error:
        return _Ending("cancelled", str(error))
    except InputError as error:
        return _Ending("refused", str(error))
    except Exception as error:
        if is_short_of_gpu_memory(error) and not lease.keeps_off_the_gpu:
            return None
        return _Ending("failed", explain_failure(error), traceback.format_exc())
    return _Ending("done", "Done.")


def _attempt(lease: Lease) -> _Ending:
    """Runs a job, and runs it again on the CPU if the GPU's memory ran out."""
    if ending := _run_once(lease):
        return ending
    with suppress(LeaseLost):
        lease.warn("The GPU's memory ran out, so the job went on on the CPU.")
    return _attempt(replace(lease, keeps_off_the_gpu=True))


def _record(lease: Lease, ending: _Ending) -> None:
    """Records how a job ended, unless another worker has taken it over."""
    with suppress(LeaseLost):
        with lease.write() as db:  # This also makes sure that the tasks are still ours to withdraw.
            if ending.state == "queued":
                queue.step_aside(queue.get_job(db, lease.job))
                return
        withdraw_tasks(lease.store.files, lease.job)
        with lease.write() as db:
            row = queue.get_job(db, lease.job)
            if row.cancel_requested and ending.state == "refused":  # What it worked on was moved or renamed.
                ending = _Ending("cancelled", str(Cancelled()))
            if ending.state == "done":
                warnings = [line for line in row.results if line.startswith(WARNING)]
                ending = ending._replace(message=" ".join([ending.message, *warnings]))
            queue.finish(row, ending.state, ending.message, ending.log)


def work(store: Store) -> None:
    """Runs jobs until none is left for this worker."""
    finish_commands = resolve_name(FINISH_COMMANDS)
    has_given_way = False
    while True:
        finish_commands(store)
        while lease := queue.claim(store):
            ending = _attempt(lease)
            _record(lease, ending)
            if ending.state == "queued":
                has_given_way = True
        with store.read() as db:  # Nobody may be left to start another worker, once a colleague's job is done.
            if not (has_given_way and is_waiting(db)):
                return
        time.sleep(_WAITING_SECONDS)


if __name__ == "__main__":
    with suppress(psutil.Error):  # The window must stay quick while every core trains.
        psutil.Process().nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 10))
    try:
        work(Store.open(Path(sys.argv[1])))
    except Exception as error:  # Not even the job table could be written.
        sys.exit(explain_failure(error))
