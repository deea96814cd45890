"""What a job has out on Slurm. submitit writes pickles, so this is kept with the user and never in the study."""

import hashlib
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import platformdirs

from voxelkeep.store.deleting import delete_own_under
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.places import tasks_folder

JOB_NAME = "voxelkeep"

# These describe an allocation that this process runs in, or change what Slurm's commands do and print.
_MISLEADING = ("SLURM_", "SLURMD_", "SRUN_", "SBATCH_", "SQUEUE_", "SINFO_", "SCANCEL_", "SUBMITIT_")
_OF_AN_ALLOCATION = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
# These say how to reach the cluster, or are the user's defaults.
_NEEDED = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
_DEFAULTS = ("SBATCH_ACCOUNT", "SBATCH_PARTITION", "SBATCH_QOS", "SBATCH_RESERVATION")


def slurm_environment() -> dict[str, str]:
    """Gives this process's environment as Slurm's commands are to have it."""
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


class Submissions:
    """One job's folder of Slurm ids, logs and submitit's own files."""

    def __init__(self, files: StudyFiles, job: int) -> None:
        study_key = hashlib.sha256(os.fsencode(files.root)).hexdigest()[:16]
        self.folder = submissions_root() / f"{study_key}-{job}"

    def slurm_id(self, task: str) -> str | None:
        """Gives the id under which a task was last submitted, if it has been."""
        with suppress(FileNotFoundError):
            return (self.folder / f"{task}.id").read_text()
        return None

    def record(self, task: str, slurm_id: str) -> None:
        """Notes the id under which a task was submitted."""
        (self.folder / f"{task}.id").write_text(slurm_id)

    def log(self, slurm_id: str) -> Path:
        """Gives the file into which submitit puts a Slurm job's output."""
        return self.folder / f"{slurm_id}_0_log.out"


def withdraw_tasks(files: StudyFiles, job: int) -> None:
    """Deletes the tasks of a job that has ended, and cancels its Slurm jobs.

    A node that Slurm cannot be told about stops when it finds its task gone.
    """
    with suppress(OSError):  # The next sweep takes what is left.
        delete_own_under(files, tasks_folder(job))
    folder = Submissions(files, job).folder
    if slurm_ids := [path.read_text() for path in folder.glob("*.id")]:
        with suppress(OSError, subprocess.TimeoutExpired):
            command = ["scancel", "--quiet", f"--name={JOB_NAME}", *slurm_ids]
            subprocess.run(command, capture_output=True, timeout=30, env=slurm_environment())
    shutil.rmtree(folder, ignore_errors=True)
