"""The demo: a simulated participant's files as a lab would have them, and the job that imports and trains on them."""

import csv
from pathlib import Path

import nibabel
import numpy as np
from numpy.typing import NDArray
from sqlalchemy import select

from voxelkeep import jobs
from voxelkeep.errors import InputError
from voxelkeep.handover import Handover
from voxelkeep.jobs.lease import Lease
from voxelkeep.jobs.queue import JobRequest, submit
from voxelkeep.progress import Progress
from voxelkeep.simulation.participant import SimulatedSession, simulate_sessions
from voxelkeep.simulation.scenes import choose_scenes, scene_features
from voxelkeep.store.database import Db, Store
from voxelkeep.store.lookup import find_session, find_subject
from voxelkeep.store.outputs import Output
from voxelkeep.store.tables import JobRow
from voxelkeep.study.checks import check_session
from voxelkeep.study.importing import add_session
from voxelkeep.study.updates import UpdateRequest, update_models

_SUBJECT = "simulated"
_SESSIONS = 6
_TRIALS = 360  # in each session
_IMAGES = 720
_TEST_IMAGES = 200
_SIGNAL = 0.085
_MASK = "mask.nii.gz"
_GRID = (26, 18, 14)
_AFFINE = np.diag([3.0, 3.0, 3.0, 1.0])


def write_stimuli(root: Path) -> tuple[Path, Path]:
    """Draws the demo's images. Returns their folder, and the file that lists the test images."""
    images = root / "simulated_images"
    listing = images / "test_images.txt"
    if root.is_file() or (root.exists() and any(path.name != images.name for path in root.iterdir())):
        raise InputError(
            "folder_not_empty", f"{root} is in use for something else. Choose a new or empty folder for the demo."
        )

    scenes = choose_scenes(_IMAGES)
    with Output(None).files(images) as draft:
        for scene in scenes:
            scene.draw().save(draft / scene.file_name, compress_level=1)
        lines = [f"{scene.file_name}\n" for scene in scenes[:_TEST_IMAGES]]
        (draft / listing.name).write_text("".join(lines))
    return images, listing


def _brain() -> tuple[NDArray[np.bool_], NDArray[np.float32]]:
    """Returns a mask of two lobes, and how strongly each of its voxels responds: most at the back."""
    x, y, z = np.indices(_GRID)
    mask = ((abs(x - 12.5) - 6) / 5.8) ** 2 + ((y - 8.5) / 7) ** 2 + ((z - 6.5) / 5) ** 2 < 1
    gain = np.exp(-y[mask] / 6).astype(np.float32)
    return mask, gain / gain.mean()


def _response_cells(session: SimulatedSession, trial: int) -> list[str | int]:
    """Returns a trial's button, whether that was correct, and whether the participant changed their mind."""
    if not session.pressed[trial]:
        return ["", "", ""]
    correct = session.correct[trial]
    button = "old" if session.old[trial] == correct else "new"
    return [button, int(correct), int(session.changed_mind[trial])]


def write_table(path: Path, session: SimulatedSession, names: list[str]) -> None:
    """Writes a session's trials as a CSV file. `names` has the file name of each image."""
    with path.open("w", newline="") as stream:
        table = csv.writer(stream)
        table.writerow(["run", "image", "is_old", "button", "correct", "change_mind"])
        for trial, image in enumerate(session.images):
            response = _response_cells(session, trial)
            table.writerow([session.runs[trial], names[image], int(session.old[trial]), *response])


def write_scans(scans: Path) -> list[Handover]:
    """Simulates the demo's sessions, and writes their files into `scans`. Returns a handover for each."""
    scenes = choose_scenes(_IMAGES)
    image_names = [scene.file_name for scene in scenes]
    mask, gain = _brain()
    sessions = simulate_sessions(
        scene_features(scenes), voxels=len(gain), sessions=_SESSIONS, trials=_TRIALS, signal=_SIGNAL * gain
    )

    handovers = []
    with Output(None).files(scans) as draft:
        nibabel.Nifti1Image(mask.astype(np.uint8), _AFFINE).to_filename(draft / _MASK)
        for session in sessions:
            betas_name = f"session{session.number}_betas.nii.gz"
            table_name = f"session{session.number}_trials.csv"
            volumes = np.zeros((*_GRID, _TRIALS), np.float32)
            volumes[mask] = session.betas.T
            nibabel.Nifti1Image(volumes, _AFFINE).to_filename(draft / betas_name)
            write_table(draft / table_name, session, image_names)
            handovers.append(
                Handover(
                    subject=_SUBJECT,
                    number=session.number,
                    betas=(scans / betas_name,),
                    trials=(scans / table_name,),
                    mask=(scans / _MASK,),
                )
            )
    return handovers


class DemoRequest(JobRequest, frozen=True):
    """Simulate the participant, import their sessions, and train on them."""

    kind = "demo"


def queue_demo(db: Db) -> int | None:
    """Queues the demo's job and returns its id, unless it has been done."""
    done = select(JobRow.id).where(JobRow.kind == DemoRequest.kind, JobRow.state == "done")
    if db.scalar(done):
        return None
    return submit(db, DemoRequest(), "Prepare the demo")


def _is_added(store: Store, number: int) -> bool:
    """Says whether an earlier attempt at the job has imported the session."""
    with store.read() as db:
        subject = find_subject(db, _SUBJECT)
        return subject is not None and find_session(subject, number) is not None


def run_demo(request: DemoRequest, lease: Lease, progress: Progress) -> None:
    """Fills the demo's study. The last session is checked, and left for the user to train on."""
    store = lease.store
    context = jobs.JobContext(lease)
    progress("Scanning the simulated subject")
    handovers = write_scans(store.files.make_folder("simulated_scans"))

    # The first session also embeds all the images, so it gets more of the progress bar.
    first, later = progress.split(2, 3)
    for handover, part in [(handovers[0], first), *later.each(handovers[1:])]:
        adding, learning = part.split(1, 19)
        if not _is_added(store, handover.number):
            add_session(store, handover, adding.prefixed(f"Session {handover.number}: "), lease.write)
        if handover is handovers[-1]:
            check_session(context, _SUBJECT, handover.number, learning)
        else:
            update_models(context, UpdateRequest(), learning)
