"""Submits tasks to Slurm through submitit, and follows them in `squeue`, which needs no accounting."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Any

import torch

from voxelkeep.errors import Fix, InputError, JobFailed
from voxelkeep.jobs.lease import Lease
from voxelkeep.jobs.node import Task, serve
from voxelkeep.jobs.slurm_submissions import JOB_NAME, slurm_environment, submissions_folder
from voxelkeep.store.settings import Settings

_SQUEUE_SECONDS = 5.0  # between two readings of the queue
# A network drive can show a node's files this long after they were written.
_SECONDS_FOR_FILES = 60.0
_MAX_TIMEOUTS = 100
_MAX_RESUBMISSIONS = 3
_LOG_CHARACTERS = 10_000

_GONE = "no longer listed"
_INTERRUPTED = (_GONE, "TIMEOUT", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL")
_ADVICE_BY_STATE = {
    "FAILED": (
        "The nodes must be able to reach the study, this installation and your home folder at the same paths as this "
        "computer."
    ),
    "COMPLETED": "The job left no result in the study's folder.",
    "OUT_OF_MEMORY": "Raise the memory in the study's settings.",
    "TIMEOUT": "Raise the time limit in the study's settings.",
    "CANCELLED": "",
    "DEADLINE": "",
}


def _read_queue() -> dict[str, tuple[str, str]]:
    """Gives the state and the reason of this user's jobs, by Slurm id. Slurm writes "None" if there is no reason."""
    command = ["squeue", "--me", "--all", "--noheader", "--array", "--states=all", "--format=%i|%T|%r"]
    listing = subprocess.run(
        command, capture_output=True, text=True, timeout=30, check=True, env=slurm_environment()
    ).stdout
    queue = {}
    for line in listing.splitlines():
        if line.count("|") >= 2:
            slurm_id, state, reason = line.split("|", 2)
            queue[slurm_id] = (state, reason)
    return queue


@contextmanager
def _environment_to_submit(settings: Settings) -> Iterator[None]:
    """Hides what would mislead `sbatch` and the job. submitit takes no environment of its own."""
    wanted = slurm_environment()
    overruled = {"SBATCH_PARTITION": settings.slurm_partition, "SBATCH_ACCOUNT": settings.slurm_account}
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name not in wanted or overruled.get(name)}
    try:
        yield
    finally:
        os.environ.update(hidden)


class _NodeFunction:
    """What submitit calls on a node.

    submitit requeues what has a `checkpoint`. The task then goes on from the checkpoints in the study.
    """

    def __init__(self, has_a_gpu: bool) -> None:
        self._has_a_gpu = has_a_gpu

    def __call__(self, root: str, folder: str) -> None:
        serve(root, folder, self._has_a_gpu)

    def checkpoint(self, root: str, folder: str) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, root, folder)


class Slurm:
    """Runs each task as a Slurm job, which goes on until it ends or the job that submitted it does."""

    outlives_worker = True

    def __init__(self, lease: Lease, settings: Settings) -> None:
        if not (find_spec("submitit") and shutil.which("sbatch")):
            raise InputError(
                "slurm_unavailable",
                "This study trains on Slurm, which cannot be used from this computer. To train here, set the cluster "
                "to none in the study's settings. To see what is missing, check this computer.",
                Fix("doctor"),
            )
        if settings.slurm_gpus and not (torch.version.cuda or torch.version.hip):
            raise InputError(
                "cpu_only_torch",
                "The cluster would run this installation, whose CPU-only build of torch would leave the GPU idle. "
                "Install a CUDA build, or set the GPUs to 0 in the study's settings.",
            )
        self._lease = lease
        self._settings = settings
        self._folder = submissions_folder(lease.store.files, lease.job)
        self._queue: dict[str, tuple[str, str]] = {}
        self._queue_read_at = 0.0
        self._ended_at: dict[str, float] = {}  # when each Slurm job was first seen to have ended
        self._resubmissions = Counter[Task]()

    def _slurm_id(self, task: Task) -> str:
        """Gives the id under which a task was last submitted, or nothing if it has not been."""
        with suppress(FileNotFoundError):
            return (self._folder / f"{task.name}.id").read_text()
        return ""

    def start(self, tasks: list[Task]) -> None:
        """Submits the tasks that have not been submitted before."""
        if new_tasks := [task for task in tasks if not self._slurm_id(task)]:
            self._submit(new_tasks)

    def _executor(self) -> Any:
        """Makes submitit's executor and its folder, with the resources that the study's settings ask for."""
        from submitit import SlurmExecutor

        settings = self._settings
        folder = self._folder
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        executor = SlurmExecutor(folder, max_num_timeout=_MAX_TIMEOUTS, python=f"{shlex.quote(sys.executable)} -P")
        executor.update_parameters(
            job_name=JOB_NAME,
            partition=settings.slurm_partition or None,
            account=settings.slurm_account or None,
            gpus_per_node=settings.slurm_gpus or None,
            cpus_per_task=settings.slurm_cpus,
            mem=f"{settings.slurm_memory_gb}G",
            time=settings.slurm_minutes,
            wckey=None,
            stderr_to_stdout=True,
            srun_args=[f"--cpus-per-task={settings.slurm_cpus}"],  # Slurm 22.05's srun does not inherit it.
            additional_parameters={"chdir": folder, "requeue": True},
        )
        return executor

    def _submit(self, tasks: list[Task]) -> None:
        """Submits tasks as one array, and records their Slurm ids."""
        from submitit.core.utils import FailedJobError

        executor = self._executor()
        roots = [str(task.files.root) for task in tasks]
        folders = [task.folder for task in tasks]
        try:
            with _environment_to_submit(self._settings):
                slurm_jobs = executor.map_array(_NodeFunction(self._settings.slurm_gpus > 0), roots, folders)
        except FailedJobError as error:
            raise InputError(
                "slurm_refused", f"Slurm rejected the job. Check the study's settings. {error}".strip()
            ) from error

        slurm_ids = [slurm_job.job_id for slurm_job in slurm_jobs]
        for task, slurm_id in zip(tasks, slurm_ids, strict=True):
            (self._folder / f"{task.name}.id").write_text(slurm_id)
            self._queue[slurm_id] = ("PENDING", "None")
        with self._lease.write() as db:
            self._lease.add_result(db, f"Submitted to Slurm as {', '.join(slurm_ids)}. Logs: {self._folder}")

    def poll(self, task: Task) -> str:
        """Says why a task is not running, or nothing while it is. A task that was interrupted is submitted again."""
        if time.monotonic() - self._queue_read_at >= _SQUEUE_SECONDS:
            try:
                self._queue = _read_queue()
            except subprocess.SubprocessError:
                return "waiting for Slurm's controller to answer"
            self._queue_read_at = time.monotonic()

        slurm_id = self._slurm_id(task)
        state, reason = self._queue.get(slurm_id, (_GONE, ""))
        if state == "RUNNING":
            return ""
        if state in _INTERRUPTED or state in _ADVICE_BY_STATE:
            return self._handle_end(task, slurm_id, state)
        text = f"Slurm job {slurm_id} is {state.lower()}"
        return text if reason == "None" else f"{text} ({reason})"

    def _handle_end(self, task: Task, slurm_id: str, state: str) -> str:
        """Deals with a Slurm job that ended without an outcome: waits for its files, submits it again, or fails."""
        ended_at = self._ended_at.setdefault(slurm_id, time.monotonic())
        if state in (_GONE, "COMPLETED") and time.monotonic() - ended_at < _SECONDS_FOR_FILES:
            return f"waiting for the files of Slurm job {slurm_id}"
        if state in _INTERRUPTED and self._resubmissions[task] < _MAX_RESUBMISSIONS:
            self._resubmissions[task] += 1
            self._submit([task])
            return "submitted again"

        log = self._folder / f"{slurm_id}_0_log.out"  # as submitit names it
        log_end = log.read_text("utf-8", "replace")[-_LOG_CHARACTERS:] if log.exists() else ""
        advice = _ADVICE_BY_STATE.get(state, "")
        message = f"Slurm job {slurm_id} ended as {state}. {advice} The active versions are unchanged."
        raise JobFailed("slurm_job_failed", message, log=log_end)
