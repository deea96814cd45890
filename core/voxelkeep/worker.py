"""The worker process: runs a study's queued jobs in order, then exits."""

import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import psutil

from voxelkeep import display, experiments, inbox, jobs, maintenance, maps, report, searches, simulation, study, tasks
from voxelkeep.arguments import validated
from voxelkeep.errors import Cancelled, InputError, VoxelkeepError, explain_failure, is_short_of_gpu_memory
from voxelkeep.jobs import queue
from voxelkeep.jobs.launcher import STAND_BY_ON_DEVICE
from voxelkeep.jobs.lease import WARNING, Heartbeat, Lease, LeaseLost, Preempted
from voxelkeep.jobs.queue import JobRequest
from voxelkeep.jobs.scheduling import Trait, has_preempted_job, has_trait
from voxelkeep.processes import hide_forbidden_gpus
from voxelkeep.progress import Progress
from voxelkeep.store.database import Store
from voxelkeep.store.records import JobState

_POLL_SECONDS = 1.0

_Request = TypeVar("_Request", bound=JobRequest)


class _Ending(NamedTuple):
    state: JobState
    error: VoxelkeepError | None = None  # a copy, since the original's traceback keeps the job's arrays in memory
    log: str = ""


def read_job(kind: str, arguments: dict[str, Any]) -> partial[None]:
    """Returns the function that runs a stored job, bound to its request. Only that job's code is imported."""

    def bind(run: Callable[[_Request, Lease, Progress], None], request_type: type[_Request]) -> partial[None]:
        return partial(run, validated(request_type, **arguments))

    match kind:
        case "import":
            return bind(inbox.run_import, inbox.ImportRequest)
        case "check":
            return bind(study.run_check_job, study.CheckRequest)
        case "update":
            return bind(study.run_update_job, study.UpdateRequest)
        case "prepare":
            return bind(study.run_preparing, study.PrepareRequest)
        case "rank":
            return bind(study.run_ranking, study.RankRequest)
        case "inspect":
            return bind(study.run_inspection, study.InspectRequest)
        case "embed":
            return bind(study.run_embedding, study.EmbedRequest)
        case "measure":
            return bind(maps.run_measuring, maps.MeasureRequest)
        case "report" if "comparison" in arguments:
            return bind(experiments.run_comparison_report, experiments.ComparisonReportRequest)
        case "report":
            return bind(report.run_reports, report.ReportRequest)
        case "compare":
            return bind(experiments.run_compare, experiments.CompareRequest)
        case "index":
            return bind(searches.run_indexing, searches.GallerySource)
        case "search":
            return bind(searches.run_search, searches.Search)
        case "repair":
            return bind(maintenance.run_repair, maintenance.RepairRequest)
        case "demo":
            return bind(simulation.run_demo, simulation.DemoRequest)
    raise InputError("unknown_job_kind", f"This version of Voxelkeep cannot run jobs of the kind '{kind}'.")


def run_job(lease: Lease, progress: Progress) -> None:
    with lease.store.read() as db:
        arguments = queue.get_job(db, lease.job).arguments
    run = read_job(lease.kind, arguments)
    run(lease, progress)


def _attempt(lease: Lease) -> _Ending:
    """Runs a job under a heartbeat, and says how it ended. If the GPU's memory runs out, it runs again on the CPU."""
    try:
        with Heartbeat(lease) as heartbeat:
            if has_trait(lease.kind, Trait.SWEEPS) or lease.attempt > 1:
                with lease.write() as db:
                    maintenance.sweep(db, lease.store.files)
            run_job(lease, Progress(heartbeat.listen))
        return _Ending("done")
    except Preempted:
        return _Ending("queued")
    except Cancelled:
        return _Ending("cancelled")
    except InputError as error:
        return _Ending("refused", copy(error))
    except Exception as error:
        if lease.cpu_only or not is_short_of_gpu_memory(error):
            return _Ending("failed", copy(explain_failure(error)), traceback.format_exc())
    # Outside the handler, the error's traceback has released the job's tensors.
    with suppress(LeaseLost):
        lease.warn("The GPU ran out of memory, so the job continued on the CPU.")
    return _attempt(replace(lease, cpu_only=True))


def _record(lease: Lease, ending: _Ending) -> None:
    """Records how a job ended, unless another worker has taken it over."""
    with suppress(LeaseLost):
        with lease.write() as db:  # This also makes sure that the tasks are still ours to withdraw.
            if ending.state == "queued":
                queue.requeue(queue.get_job(db, lease.job))
                return
        queue.withdraw_tasks(lease.store.files, lease.job)
        with lease.write() as db:
            row = queue.get_job(db, lease.job)
            # A job that is refused after a request to cancel it had its subject or session moved or renamed.
            if ending.state == "cancelled" or (ending.state == "refused" and row.cancel_requested):
                queue.finish(row, "cancelled", Cancelled().message)
            elif ending.error:
                queue.fail(row, ending.error, ending.log)
            else:
                warnings = [line for line in row.results if line.startswith(WARNING)]
                queue.finish(row, "done", " ".join(["Done.", *warnings]))


def work(store: Store) -> None:
    """Runs jobs until none is left for this worker."""
    was_preempted = False
    while True:
        maintenance.try_to_finish_interrupted_commands(store)
        while lease := queue.claim(store):
            ending = _attempt(lease)
            _record(lease, ending)
            was_preempted |= ending.state == "queued"
        with store.read() as db:  # Nobody may be left to start another worker, once a colleague's job is done.
            if not (was_preempted and has_preempted_job(db)):
                return
        time.sleep(_POLL_SECONDS)


def _stand_by(opens_device: bool) -> None:
    """Loads what jobs need, and waits until the launcher has work or has gone."""
    with suppress(Exception):  # The job that meets the same failure reports it.
        for package in (display, inbox, jobs, report, study, tasks):
            for name in package.__all__:  # The packages load each module at its first use.
                getattr(package, name)
        tasks.warm_up(opens_device)
    sys.stdin.read()


def main(root: str, option: str = "") -> None:
    hide_forbidden_gpus()
    with suppress(psutil.Error):  # The window must stay quick while every core trains.
        psutil.Process().nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 10))
    if option:
        _stand_by(opens_device=option == STAND_BY_ON_DEVICE)
    try:
        work(Store.open(Path(root)))
    except Exception as error:  # Not even the job table could be written.
        sys.exit(explain_failure(error).message)


if __name__ == "__main__":
    main(*sys.argv[1:])
