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
from typing import Any, NamedTuple

import torch

from voxelkeep.errors import Fix, InputError, JobFailed
from voxelkeep.jobs.lease import Lease
from voxelkeep.jobs.node import Task, serve
from voxelkeep.jobs.queue import JOB_NAME, Submissions, slurm_environment
from voxelkeep.store.settings import Settings

SECONDS_BETWEEN_LOOKS = 5.0
# A network drive can show a node's files this long after they were written.
_SECONDS_FOR_FILES = 60.0
_MOST_TIMEOUTS = 100
_MOST_RESUBMISSIONS = 3
_LOG_CHARACTERS = 10_000

_GONE = "no longer listed"
_INTERRUPTED = (_GONE, "TIMEOUT", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL")
_CURES = {
    "FAILED": "The nodes must see the study, this installation and your home folder, at the same paths as here.",
    "COMPLETED": "It left no result in the study's folder.",
    "OUT_OF_MEMORY": "Raise the memory in the study's settings.",
    "TIMEOUT": "Raise the time limit in the study's settings.",
    "CANCELLED": "",
    "DEADLINE": "",
}


class _QueueEntry(NamedTuple):
    state: str
    reason: str  # Slurm writes "None" where there is none


def _read_queue() -> dict[str, _QueueEntry]:
    """Asks `squeue` for this user's jobs, by their Slurm ids."""
    command = ["squeue", "--me", "--all", "--noheader", "--array", "--states=all", "--format=%i|%T|%r"]
    listing = subprocess.run(
        command, capture_output=True, text=True, timeout=30, check=True, env=slurm_environment()
    ).stdout
    queue = {}
    for line in listing.splitlines():
        if line.count("|") >= 2:
            slurm_id, state, reason = line.split("|", 2)
            queue[slurm_id] = _QueueEntry(state, reason)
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


class _Node:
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
    """Nodes on a Slurm cluster, with a Slurm job for each task."""

    outlive_the_worker = True

    def __init__(self, lease: Lease, settings: Settings) -> None:
        if not (find_spec("submitit") and shutil.which("sbatch")):
            raise InputError(
                "slurm_unavailable",
                "This study trains on Slurm, which cannot be used from this computer. To train here, set the "
                "cluster to none in the study's settings. A check of this computer says what it lacks.",
                Fix("doctor"),
            )
        if settings.slurm_gpus and not (torch.version.cuda or torch.version.hip):
            raise InputError(
                "cpu_only_torch",
                "The cluster runs this installation, whose torch is built for the CPU alone and would leave the GPU "
                "idle. Install a CUDA build, or set the GPUs to 0 in the study's settings.",
            )
        self._lease = lease
        self._settings = settings
        self._submissions = Submissions(lease.store.files, lease.job)
        self._queue: dict[str, _QueueEntry] = {}
        self._looked_at = 0.0
        self._ended_at: dict[str, float] = {}  # when each Slurm job was first seen to have ended
        self._resubmissions = Counter[Task]()

    def start(self, tasks: list[Task]) -> None:
        """Submits the tasks that have not been submitted before."""
        if new_tasks := [task for task in tasks if not self._submissions.slurm_id(task.name)]:
            self._submit(new_tasks)

    def _executor(self) -> Any:
        """Makes submitit's executor and its folder, with the resources that the study's settings ask for."""
        from submitit import SlurmExecutor

        settings = self._settings
        folder = self._submissions.folder
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        executor = SlurmExecutor(folder, max_num_timeout=_MOST_TIMEOUTS, python=f"{shlex.quote(sys.executable)} -P")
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
                slurm_jobs = executor.map_array(_Node(self._settings.slurm_gpus > 0), roots, folders)
        except FailedJobError as error:
            raise InputError(
                "slurm_refused", f"Slurm did not take the job. Check the study's settings. {error}".strip()
            ) from error

        slurm_ids = [slurm_job.job_id for slurm_job in slurm_jobs]
        for task, slurm_id in zip(tasks, slurm_ids, strict=True):
            self._submissions.record(task.name, slurm_id)
            self._queue[slurm_id] = _QueueEntry("PENDING", "None")
        with self._lease.write() as db:
            logs = self._submissions.folder
            self._lease.add_result(db, f"Submitted to Slurm as {', '.join(slurm_ids)}. Logs: {logs}")

    def _is_queue_fresh(self) -> bool:
        return time.monotonic() - self._looked_at < SECONDS_BETWEEN_LOOKS

    def _look(self) -> None:
        """Reads the queue again. It stays stale until the controller has answered."""
        with suppress(subprocess.SubprocessError):
            self._queue = _read_queue()
            self._looked_at = time.monotonic()

    def waiting(self, task: Task) -> str:
        """Says why a task is not running, as `Nodes.waiting` does. One that was interrupted is submitted again."""
        if not self._is_queue_fresh():
            self._look()
        if not self._is_queue_fresh():
            return "waiting for Slurm's controller to answer"

        slurm_id = self._submissions.slurm_id(task.name) or ""
        state, reason = self._queue.get(slurm_id, _QueueEntry(_GONE, ""))
        if state == "RUNNING":
            return ""
        if state in _INTERRUPTED or state in _CURES:
            return self._handle_end(task, slurm_id, state)
        text = f"Slurm job {slurm_id} is {state.lower()}"
        if reason != "None":
            text += f" ({reason})"
        return text

    def _handle_end(self, task: Task, slurm_id: str, state: str) -> str:
        """Deals with a Slurm job that ended without an outcome: waits for its files, submits it again, or fails."""
        ended_at = self._ended_at.setdefault(slurm_id, time.monotonic())
        if state in (_GONE, "COMPLETED") and time.monotonic() - ended_at < _SECONDS_FOR_FILES:
            return f"waiting for the files of Slurm job {slurm_id}"
        if state in _INTERRUPTED and self._resubmissions[task] < _MOST_RESUBMISSIONS:
            self._resubmissions[task] += 1
            self._submit([task])
            return "submitted again"

        log = self._submissions.log(slurm_id)
        log_end = log.read_text("utf-8", "replace")[-_LOG_CHARACTERS:] if log.exists() else ""
        cure = _CURES.get(state, "")
        message = f"Slurm job {slurm_id} ended as {state}. {cure} The active versions stay."
        raise JobFailed("slurm_job_failed", message, log=log_end)

    def leave(self) -> None:
        """Does nothing: the Slurm jobs go on until the job that submitted them ends."""
