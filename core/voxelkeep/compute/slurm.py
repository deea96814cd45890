"""Submits tasks to Slurm through submitit, and follows them in `squeue`, which needs no accounting."""

import shlex
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

import torch

from voxelkeep.compute.node import serve
from voxelkeep.compute.posting import Task
from voxelkeep.errors import InputError, JobFailed
from voxelkeep.jobs.lease import Lease
from voxelkeep.settings import Settings
from voxelkeep.tasks.submissions import JOB_NAME, Submissions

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


class _Node:
    """submitit requeues what has a `checkpoint`. The task then goes on from the checkpoints in the study."""

    def __call__(self, root: str, folder: str) -> None:
        serve(root, folder)

    def checkpoint(self, root: str, folder: str) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, root, folder)


class Slurm:
    outlive_the_worker = True

    def __init__(self, lease: Lease, settings: Settings) -> None:
        if not (find_spec("submitit") and shutil.which("sbatch")):
            raise InputError(
                "This study trains on Slurm, which cannot be used from this computer. `voxelkeep doctor` says why. "
                "To train here, set the cluster to none in the study's settings."
            )
        if settings.slurm_gpus and not (torch.version.cuda or torch.version.hip):
            raise InputError(
                "The cluster runs this installation, whose torch is built for the CPU alone and would leave the GPU "
                "idle. Install a CUDA build, or set the GPUs to 0 in the study's settings."
            )
        self._lease, self._settings = lease, settings
        self._submissions = Submissions(lease.store.files, lease.job)
        self._queue: dict[str, tuple[str, str]] = {}
        self._looked = 0.0
        self._ended: dict[str, float] = {}
        self._resubmissions = Counter[Task]()

    def start(self, tasks: list[Task]) -> None:
        if new := [task for task in tasks if not self._submissions.slurm_id(task.name)]:
            self._submit(new)

    def _submit(self, tasks: list[Task]) -> None:
        from submitit import SlurmExecutor
        from submitit.core.utils import FailedJobError

        settings, folder = self._settings, self._submissions.folder
        folder.mkdir(0o700, parents=True, exist_ok=True)
        executor = SlurmExecutor(folder, _MOST_TIMEOUTS, python=f"{shlex.quote(sys.executable)} -P")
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
        try:
            jobs = executor.map_array(_Node(), [str(t.files.root) for t in tasks], [t.folder for t in tasks])
        except FailedJobError as error:
            raise InputError(f"Slurm did not take the job. Check the study's settings. {error}".strip()) from error
        for task, job in zip(tasks, jobs, strict=True):
            self._submissions.record(task.name, job.job_id)
            self._queue[job.job_id] = "PENDING", "None"
        with self._lease.write() as db:
            self._lease.add_result(db, f"Submitted to Slurm as {', '.join(job.job_id for job in jobs)}. Logs: {folder}")

    def _look(self) -> bool:
        """False until the controller has answered."""
        if time.monotonic() - self._looked >= SECONDS_BETWEEN_LOOKS:
            command = ["squeue", "--me", "--noheader", "--array", "--states=all", "--format=%i|%T|%r"]
            with suppress(subprocess.SubprocessError):
                lines = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout
                rows = [line.split("|", 2) for line in lines.splitlines() if line.count("|") >= 2]
                self._queue = {job: (state, reason) for job, state, reason in rows}
                self._looked = time.monotonic()
        return time.monotonic() - self._looked < SECONDS_BETWEEN_LOOKS

    def waiting(self, task: Task) -> str:
        if not self._look():
            return "waiting for Slurm's controller to answer"
        job = self._submissions.slurm_id(task.name) or ""
        state, reason = self._queue.get(job, (_GONE, ""))
        if state == "RUNNING":
            return ""
        if state not in (*_INTERRUPTED, *_CURES):
            return f"Slurm job {job} is {state.lower()}" + f" ({reason})" * (reason != "None")
        ended = self._ended.setdefault(job, time.monotonic())
        if state in (_GONE, "COMPLETED") and time.monotonic() - ended < _SECONDS_FOR_FILES:
            return f"waiting for the files of Slurm job {job}"
        if state in _INTERRUPTED and self._resubmissions[task] < _MOST_RESUBMISSIONS:
            self._resubmissions[task] += 1
            self._submit([task])
            return "submitted again"
        log = self._submissions.log(job)
        text = log.read_text("utf-8", "replace")[-_LOG_CHARACTERS:] if log.exists() else ""
        raise JobFailed(f"Slurm job {job} ended as {state}. {_CURES.get(state, '')} The active versions stay.", text)

    def leave(self) -> None:
        """They go on until their job ends."""
