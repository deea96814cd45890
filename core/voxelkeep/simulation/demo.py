"""The demo: simulated participants' files as a lab would have them, and the job that imports and trains on them.

The first subject is small, so that it is on screen soon, and has one more session on disk for the user to import. The
second has a session whose trial table is off by a row. A search and a comparison follow as jobs of their own.
"""

from __future__ import annotations

import csv
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple

import nibabel
import numpy as np
from numpy.typing import NDArray
from sqlalchemy import select

from voxelkeep import experiments, jobs, searches, study
from voxelkeep.arguments import validated
from voxelkeep.errors import InputError
from voxelkeep.handover import Handover
from voxelkeep.jobs.lease import Lease
from voxelkeep.jobs.queue import JobRequest, submit
from voxelkeep.progress import Progress
from voxelkeep.simulation.participant import SimulatedSession, simulate_sessions
from voxelkeep.simulation.scenes import GRID_PLACES, Scene, choose_scenes, scene_features, scene_visibility
from voxelkeep.store.database import Db, Store
from voxelkeep.store.lookup import find_session, find_subject
from voxelkeep.store.outputs import Output
from voxelkeep.store.tables import JobRow
from voxelkeep.study.updates import UpdateRequest, update_models

_Floats = NDArray[np.float32]


class _Participant(NamedTuple):
    name: str
    images: int  # that they are shown, the test images among them
    sessions: int
    signal: float
    seed: int


PLANNED_SESSIONS = 12

_FIRST = _Participant("simulated", images=100, sessions=5, signal=0.45, seed=0)
_SECOND = _Participant("simulated2", images=180, sessions=6, signal=0.3, seed=1)
_TRIALS = 120  # in each session
_RUNS = 4
_DRIFT = 0.5  # far more than in a real brain, so that there is something to forget
_TEST_IMAGES = 50
_VOLUMES_IN_A_RUN = 90
_RESTLESS_RUN = (3, 2)  # its session and its number
_FIRST_SCAN = date(2025, 3, 3)
_MASK = "mask.nii.gz"
_GRID = (22, 15, 12)
_AFFINE = np.array([[3.0, 0, 0, -31.5], [0, 3, 0, -102], [0, 0, 3, -15], [0, 0, 0, 1]])
# Fine-tuning is given Lite-Mind's strong weight decay, or four sessions would be too few to show its forgetting.
_COMPARISON = {"methods": ("mlp", "fine-tuning epochs=40 weight_decay=7"), "protocol": (1, 1), "seeds": 1}


def _scenes() -> list[Scene]:
    return choose_scenes(_SECOND.images, places=GRID_PLACES)


def write_stimuli(root: Path) -> tuple[Path, Path]:
    """Draws the demo's images. Returns their folder, and the file that lists the test images."""
    images = root / "simulated_images"
    listing = images / "test_images.txt"
    if root.is_file() or (root.exists() and any(path.name != images.name for path in root.iterdir())):
        raise InputError(
            "folder_not_empty", f"{root} is in use for something else. Choose a new or empty folder for the demo."
        )

    scenes = _scenes()
    with Output(None).files(images) as draft:
        for scene in scenes:
            scene.draw().save(draft / scene.file_name, compress_level=1)
        lines = [f"{scene.file_name}\n" for scene in scenes[:_TEST_IMAGES]]
        (draft / listing.name).write_text("".join(lines))
    return images, listing


def _brain() -> tuple[NDArray[np.bool_], _Floats]:
    """Returns a mask of two lobes, and each of its voxels' receptive field as x, y and size.

    As in visual cortex, each lobe sees the opposite side, its upper part sees the lower half, and the fields grow from
    the back to the front.
    """
    x, y, z = (np.indices(_GRID).T / (np.array(_GRID) - 1) * 2 - 1).T  # each from -1 to 1
    mask = ((abs(x) - 0.48) / 0.44) ** 2 + (y / 0.85) ** 2 + (z / 0.8) ** 2 < 1
    fields = np.stack([-0.4 * x[mask], -0.4 * z[mask], 0.14 + 0.06 * y[mask]], axis=1)
    return mask, fields.astype(np.float32)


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


def _with_lapses(session: SimulatedSession, random: np.random.Generator) -> SimulatedSession:
    """Takes the signal out of the trials without a response, and adds noise to the run in which the head moves."""
    betas = session.betas.copy()
    unrelated = random.permuted(session.betas, axis=0)
    betas[~session.pressed] = unrelated[~session.pressed]
    if session.number == _RESTLESS_RUN[0]:
        is_restless = session.runs == _RESTLESS_RUN[1]
        betas[is_restless] += 1.1 * (unrelated - unrelated.mean(0))[is_restless]
    return replace(session, betas=betas)


def _write_confounds(path: Path, is_restless: bool, random: np.random.Generator) -> None:
    displacement = random.gamma(4, 0.14 if is_restless else 0.025, _VOLUMES_IN_A_RUN)
    np.savetxt(path, displacement, fmt="%.3f", header="framewise_displacement", comments="")


def _write_session(folder: Path, session: SimulatedSession, names: list[str], random: np.random.Generator) -> None:
    mask, _ = _brain()
    volumes = np.zeros((*_GRID, len(session.betas)), np.float32)
    volumes[mask] = _with_lapses(session, random).betas.T
    folder.mkdir(parents=True)
    nibabel.Nifti1Image(volumes, _AFFINE).to_filename(folder / "betas.nii")
    write_table(folder / "trials.csv", session, names)
    for run in range(1, _RUNS + 1):
        _write_confounds(folder / f"run-{run}_confounds.tsv", (session.number, run) == _RESTLESS_RUN, random)


def write_scans(scans: Path, participant: _Participant = _FIRST) -> list[Handover]:
    """Simulates a participant's sessions, and writes their files into `scans`. Returns a handover for each."""
    scenes = _scenes()[: participant.images]
    names = [scene.file_name for scene in scenes]
    mask, fields = _brain()
    random = np.random.default_rng(participant.seed)
    sessions = simulate_sessions(
        scene_features(scenes),
        voxels=len(fields),
        sessions=participant.sessions,
        trials=_TRIALS,
        signal=participant.signal,
        runs=_RUNS,
        seed=participant.seed,
        soonest=0.3,
        drift=_DRIFT,
        visibility=scene_visibility(scenes, fields),
    )

    handovers = []
    with Output(None).files(scans) as draft:
        nibabel.Nifti1Image(mask.astype(np.uint8), _AFFINE).to_filename(draft / _MASK)
        for session in sessions:
            if participant is _SECOND and session.number == participant.sessions:
                session = replace(session, betas=np.roll(session.betas, 1, axis=0))
            name = f"ses-{session.number}"
            _write_session(draft / name, session, names, random)
            handover = Handover(
                subject=participant.name,
                number=session.number,
                betas=(scans / name / "betas.nii",),
                trials=(scans / name / "trials.csv",),
                confounds=tuple(scans / name / path.name for path in sorted((draft / name).glob("*.tsv"))),
                mask=(scans / _MASK,),
                scan_date=_FIRST_SCAN + timedelta(weeks=session.number, days=participant.seed),
            )
            handovers.append(handover)
    return handovers


class DemoRequest(JobRequest, frozen=True):
    """Simulate the participants, import their sessions, and train on them."""

    kind = "demo"


def queue_demo(db: Db) -> int | None:
    """Queues the demo's job and returns its id, unless it has been done."""
    done = select(JobRow.id).where(JobRow.kind == DemoRequest.kind, JobRow.state == "done")
    if db.scalar(done):
        return None
    return submit(db, DemoRequest(), "Prepare the demo")


def _is_added(store: Store, handover: Handover) -> bool:
    """Says whether an earlier attempt at the job has imported the session."""
    with store.read() as db:
        subject = find_subject(db, handover.subject)
        return subject is not None and find_session(subject, handover.number) is not None


def _scan_and_train(context: jobs.JobContext, participant: _Participant, progress: Progress) -> None:
    store = context.store
    progress(f"Simulating the scans of {participant.name}")
    handovers = write_scans(store.root / "simulated_scans" / f"sub-{participant.name}", participant)
    importing, training = progress.split(1, 12)
    for handover, part in importing.each(handovers[:-1] if participant is _FIRST else handovers):
        if not _is_added(store, handover):
            study.add_session(store, handover, part.prefixed(f"Session {handover.number}: "), context.lease.write)
    update_models(context, UpdateRequest(subject=participant.name), training)


def run_demo(request: DemoRequest, lease: Lease, progress: Progress) -> None:
    """Fills the demo's study, and queues a search and a comparison."""
    context = jobs.JobContext(lease)
    for participant, part in zip((_FIRST, _SECOND), progress.split(3, 2), strict=True):
        _scan_and_train(context, participant, part)
    comparison = validated(experiments.Comparison, subject=_FIRST.name, **_COMPARISON)
    sessions, methods = experiments.plan_comparison(lease.store, comparison)
    with lease.write() as db:
        searches.queue_search(db, validated(searches.Search, subject=_FIRST.name))
        experiments.queue_comparison(db, comparison, sessions, methods)
