"""The job table. One job runs at a time, under a lease that its worker renews."""

import hashlib
import os
import shutil
import socket
import subprocess
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import platformdirs
from sqlalchemy import select

from voxelkeep.errors import InputError, VoxelkeepError
from voxelkeep.jobs.lease import Lease
from voxelkeep.jobs.scheduling import Job, JobRequest, Trait, has_trait, is_alive, is_ours_to_run, next_in_line
from voxelkeep.store.database import Db, Store
from voxelkeep.store.deleting import delete_own_under
from voxelkeep.store.files import StudyFiles, is_same_place
from voxelkeep.store.layout import tasks_folder
from voxelkeep.store.lookup import find_subject
from voxelkeep.store.records import OPEN_STATES, JobState
from voxelkeep.store.tables import JobRow, now

# -- What a job has out on Slurm. submitit writes pickles, so this is kept with the user and never in the study.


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


# -- The job table. One job runs at a time, under a lease that its worker renews.


_MOST_ATTEMPTS = 3


def _participant_named(db: Db, name: str | None) -> int | None:
    subject = find_subject(db, name) if name else None
    return subject.participant if subject else None


def _can_be_joined(db: Db, other: JobRow) -> bool:
    if not is_same_place(other.place, db.info["place"]) or not is_ours_to_run(db, other):
        return False
    # Most jobs read the study as it is when they start, so one that has started may miss something.
    return other.state == "queued" or has_trait(other.kind, Trait.JOINABLE)


def submit(db: Db, request: JobRequest, title: str, subject: str | None = None) -> int:
    """Queues a job, and returns its id. If the same work is queued already, it returns that job's."""
    arguments = request.to_arguments()
    for other in db.scalars(select(JobRow).where(JobRow.state.in_(OPEN_STATES), JobRow.kind == request.kind)):
        if other.arguments == arguments and _can_be_joined(db, other):
            return other.id
    row = JobRow(kind=request.kind, title=title, subject=subject, arguments=arguments, **db.info)
    row.participant = _participant_named(db, subject)
    row.message = f"Queued by {row.user} on {row.host}."
    db.add(row)
    db.flush()
    return row.id


def get_job(db: Db, job: int) -> JobRow:
    """Finds a job's row, or refuses."""
    row = db.get(JobRow, job)
    if row is None:
        raise InputError("unknown_job", f"There is no job {job}.")
    return row


def recent_jobs(db: Db, count: int) -> list[Job]:
    """Lists the `count` latest jobs and every open one, newest first."""
    latest = select(JobRow.id).order_by(JobRow.id.desc()).limit(count)
    wanted = JobRow.id.in_(latest) | JobRow.state.in_(OPEN_STATES)
    rows = db.scalars(select(JobRow).where(wanted).order_by(JobRow.id.desc()))
    return [Job.model_validate(row) for row in rows]


def finish(row: JobRow, state: JobState, message: str) -> None:
    """Records how a job ended."""
    row.state = state
    row.message = message
    row.finished = now()
    row.worker = None
    if state == "done":
        row.fraction = 1.0


def fail(row: JobRow, error: VoxelkeepError, log: str = "") -> None:
    """Records that a job was refused or failed, with the error's code and fixes."""
    finish(row, "refused" if isinstance(error, InputError) else "failed", error.message)
    row.problem = {"code": error.code, "fixes": [asdict(fix) for fix in error.fixes]}
    row.log = log


def step_aside(row: JobRow) -> None:
    """Puts a running job back into the queue."""
    row.state = "queued"
    row.message = "Letting other jobs by."
    row.worker = None


def cancel(db: Db, job: int) -> None:
    """Asks a job's worker to stop. A job without a worker ends at once."""
    row = get_job(db, job)
    row.cancel_requested = row.state in OPEN_STATES
    if row.state == "queued" or (row.state == "running" and not is_alive(row)):
        finish(row, "cancelled", "Cancelled.")


def retry(db: Db, job: int) -> None:
    """Queues a job that has ended again, as this user's."""
    row = get_job(db, job)
    if row.state in OPEN_STATES:
        return
    holder = _participant_named(db, row.subject) if row.subject else row.participant
    if row.participant not in (None, holder):
        raise InputError(
            "subject_changed",
            f"The subject of this job is no longer {row.subject}. Start the work again under their id.",
        )
    row.participant = holder
    row.state = "queued"
    row.message = ""
    row.problem = None
    row.log = ""
    row.results = []
    row.fraction = 0.0
    row.cancel_requested = False
    row.started = None
    row.finished = None
    row.place = db.info["place"]
    row.user = db.info["user"]
    row.host = db.info["host"]
    row.home = db.info["home"]


def _start(row: JobRow, deaths: int) -> None:
    # A job that stepped aside keeps its time of start. One whose worker died starts afresh.
    if row.worker or not row.started:
        row.started = now()
    row.state = "running"
    row.attempt += 1
    row.heartbeat = now()
    row.message = "Starting"
    row.worker = {"host": socket.gethostname(), "pid": os.getpid(), "deaths": deaths}


def claim(store: Store) -> Lease | None:
    """Takes the next job for this worker. Jobs that must not run are ended on the way."""
    with store.write() as db:
        while row := next_in_line(db):
            for dead in db.scalars(select(JobRow).where(JobRow.state == "running")):
                dead.state = "queued"
            deaths = row.worker["deaths"] + 1 if row.worker else 0
            if row.cancel_requested:
                finish(row, "cancelled", "Cancelled.")
            elif has_trait(row.kind, Trait.OUTSIDE_FILES) and not is_same_place(row.place, db.info["place"]):
                finish(row, "cancelled", "This was queued in another copy of the study, and names files outside it.")
            elif deaths >= _MOST_ATTEMPTS:
                cause = f"The worker was stopped {deaths} times during this job, most likely for lack of memory."
                advice = "Close other programs, and retry. The active versions stay."
                fail(row, VoxelkeepError("worker_killed", f"{cause} {advice}"))
            else:
                _start(row, deaths)
                return Lease(store, row.id, row.attempt, row.kind)
            withdraw_tasks(store.files, row.id)
    return None
