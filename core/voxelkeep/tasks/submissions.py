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


def submissions_root() -> Path:
    return Path(
        os.environ.get("VOXELKEEP_SLURM_FOLDER") or platformdirs.user_state_path("voxelkeep") / "slurm"
    ).absolute()


class Submissions:
    def __init__(self, files: StudyFiles, job: int) -> None:
        study = hashlib.sha256(os.fsencode(files.root) + files.place.encode()).hexdigest()[:16]
        self.folder = submissions_root() / f"{study}-{job}"

    def slurm_id(self, task: str) -> str | None:
        with suppress(FileNotFoundError):
            return (self.folder / f"{task}.id").read_text()
        return None

    def record(self, task: str, slurm_id: str) -> None:
        (self.folder / f"{task}.id").write_text(slurm_id)

    def log(self, slurm_id: str) -> Path:
        return self.folder / f"{slurm_id}_0_log.out"


def withdraw_tasks(files: StudyFiles, job: int) -> None:
    """Once a job has ended. A node that Slurm cannot be told about stops when it finds its task gone."""
    with suppress(OSError):  # The next sweep takes what is left.
        delete_own_under(files, tasks_folder(job))
    folder = Submissions(files, job).folder
    if ids := [path.read_text() for path in folder.glob("*.id")]:
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(["scancel", "--quiet", f"--name={JOB_NAME}", *ids], capture_output=True, timeout=30)
    shutil.rmtree(folder, ignore_errors=True)
