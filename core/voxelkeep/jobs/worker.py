"""The worker process: runs a study's queued jobs in order, then exits."""

import sys
import time
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import psutil

from voxelkeep.errors import Cancelled, InputError, explain_failure
from voxelkeep.jobs.heartbeat import Heartbeat
from voxelkeep.jobs.nodes.submissions import withdraw_tasks
from voxelkeep.jobs.order import is_waiting
from voxelkeep.jobs.queue import Lease, LeaseLost, StepAside, claim, finish, get_job, step_aside
from voxelkeep.progress import Progress
from voxelkeep.states import JobKind, JobState
from voxelkeep.store.database import Store
from voxelkeep.upkeep.finishing import try_to_finish_interrupted_commands
from voxelkeep.upkeep.sweeping import sweep

_WAITING_SECONDS = 1.0
# Imported on use: an import or a report should not wait for torch to load.
_MODULES: dict[JobKind, str] = {
    "import": "importing",
    "check": "checking",
    "update": "updating",
    "rank": "ranking",
    "inspect": "inspecting",
    "embed": "embedding",
    "report": "reporting",
    "repair": "repairing",
    "demo": "demo",
    "compare": "comparing",
    "index": "indexing",
    "search": "searching",
}


def _run(lease: Lease) -> JobState:
    state: JobState
    state, message, log = "done", "Done.", ""
    try:
        with Heartbeat(lease) as heartbeat:
            if lease.kind == "update" or lease.attempt > 1:
                with lease.write() as db:
                    sweep(db, lease.store.files)
            handler = import_module(f"voxelkeep.jobs.handlers.{_MODULES[lease.kind]}")
            handler.run(lease, Progress(heartbeat.listen))
    except StepAside:
        state = "queued"
    except Cancelled as error:
        state, message = "cancelled", str(error)
    except InputError as error:
        state, message = "refused", str(error)
    except Exception as error:
        state, message, log = "failed", explain_failure(error), traceback.format_exc()
    with suppress(LeaseLost):
        with lease.write() as db:
            if state == "queued":
                step_aside(get_job(db, lease.job))
                return state
        withdraw_tasks(lease.store.files, lease.job)
        with lease.write() as db:
            finish(get_job(db, lease.job), state, message, log)
    return state


def work(store: Store) -> None:
    has_given_way = False
    while True:
        try_to_finish_interrupted_commands(store)
        while lease := claim(store):
            has_given_way |= _run(lease) == "queued"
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
