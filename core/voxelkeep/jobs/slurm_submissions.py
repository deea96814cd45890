"""The record of what a job has submitted to Slurm, and how to cancel it. Clients use this, so it loads no torch.

submitit writes pickles, so the record is kept with the user and never in the study.
"""

import hashlib
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import platformdirs

from voxelkeep.store.files import StudyFiles

JOB_NAME = "voxelkeep"

# These describe an allocation that this process runs in, or change what Slurm's commands do and print.
_MISLEADING = ("SLURM_", "SLURMD_", "SRUN_", "SBATCH_", "SQUEUE_", "SINFO_", "SCANCEL_", "SUBMITIT_")
_OF_AN_ALLOCATION = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
# These say how to reach the cluster, or are the user's defaults.
_NEEDED = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
_DEFAULTS = ("SBATCH_ACCOUNT", "SBATCH_PARTITION", "SBATCH_QOS", "SBATCH_RESERVATION")


def slurm_environment() -> dict[str, str]:
    """Gives this process's environment without the variables that would mislead Slurm's commands."""
    environment = {}
    for name, value in os.environ.items():
        is_misleading = name.startswith(_MISLEADING) or name in _OF_AN_ALLOCATION
        if not is_misleading or name in (*_NEEDED, *_DEFAULTS):
            environment[name] = value
    return environment


def submissions_root() -> Path:
    """Gives the folder that holds all of this user's submissions."""
    root = os.environ.get("VOXELKEEP_SLURM_FOLDER") or platformdirs.user_state_path("voxelkeep") / "slurm"
    return Path(root).absolute()


def submissions_folder(files: StudyFiles, job: int) -> Path:
    """Gives a job's folder. It has each task's Slurm id in `TASK.id`, beside the logs and submitit's own files."""
    study_key = hashlib.sha256(os.fsencode(files.root)).hexdigest()[:16]
    return submissions_root() / f"{study_key}-{job}"


def cancel_submissions(files: StudyFiles, job: int) -> None:
    """Cancels a job's Slurm jobs, if Slurm can be reached, and deletes its folder."""
    folder = submissions_folder(files, job)
    if slurm_ids := [path.read_text() for path in folder.glob("*.id")]:
        with suppress(OSError, subprocess.TimeoutExpired):
            command = ["scancel", "--quiet", f"--name={JOB_NAME}", *slurm_ids]
            subprocess.run(command, capture_output=True, timeout=30, env=slurm_environment())
    shutil.rmtree(folder, ignore_errors=True)
