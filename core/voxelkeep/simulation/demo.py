"""The demo's files: pictures, a mask, and each session's betas and table, as a lab would have them."""

import csv
from pathlib import Path

import nibabel
import numpy as np
from numpy.typing import NDArray

from voxelkeep.errors import InputError
from voxelkeep.handover import Handover
from voxelkeep.simulation.participant import SimulatedSession, simulate_sessions
from voxelkeep.simulation.scenes import choose_scenes, scene_features
from voxelkeep.store.outputs import output_files

SUBJECT = "simulated"
_SESSIONS, _TRIALS, _IMAGES, _TEST_IMAGES = 6, 360, 720, 200
_SIGNAL = 0.085
_MASK = "mask.nii.gz"
_GRID = (26, 18, 14)
_AFFINE = np.diag([3.0, 3.0, 3.0, 1.0])


def write_stimuli(root: Path) -> tuple[Path, Path]:
    """The folder of pictures, and the list of test images."""
    images = root / "simulated_images"
    listing = images / "test_images.txt"
    if root.exists() and (root.is_file() or {path.name for path in root.iterdir()} - {images.name}):
        raise InputError(f"{root} is in use for something else. Choose a new or empty folder for the demo.")
    scenes = choose_scenes(_IMAGES)
    with output_files(images) as draft:
        for scene in scenes:
            scene.draw().save(draft / scene.file_name, compress_level=1)
        (draft / listing.name).write_text("".join(f"{scene.file_name}\n" for scene in scenes[:_TEST_IMAGES]))
    return images, listing


def _brain() -> tuple[NDArray[np.bool_], NDArray[np.float32]]:
    """Two lobes, and how strongly each of their voxels responds: most at the back."""
    x, y, z = np.indices(_GRID)
    mask = ((abs(x - 12.5) - 6) / 5.8) ** 2 + ((y - 8.5) / 7) ** 2 + ((z - 6.5) / 5) ** 2 < 1
    gain = np.exp(-y[mask] / 6).astype(np.float32)
    return mask, gain / gain.mean()


def write_table(path: Path, session: SimulatedSession, names: list[str]) -> None:
    with path.open("w", newline="") as stream:
        table = csv.writer(stream)
        table.writerow(["run", "image", "is_old", "button", "correct", "change_mind"])
        for trial, image in enumerate(session.images):
            old, correct = session.old[trial], session.correct[trial]
            answer = ["old" if old == correct else "new", int(correct), int(session.changed_mind[trial])]
            table.writerow(
                [session.runs[trial], names[image], int(old), *(answer if session.pressed[trial] else [""] * 3)]
            )


def write_scans(scans: Path) -> list[Handover]:
    scenes, (mask, gain) = choose_scenes(_IMAGES), _brain()
    handovers = []
    with output_files(scans) as draft:
        nibabel.Nifti1Image(mask.astype(np.uint8), _AFFINE).to_filename(draft / _MASK)
        for session in simulate_sessions(scene_features(scenes), len(gain), _SESSIONS, _TRIALS, _SIGNAL * gain):
            betas = f"session{session.number}_betas.nii.gz"
            table = f"session{session.number}_trials.csv"
            volumes = np.zeros((*_GRID, _TRIALS), np.float32)
            volumes[mask] = session.betas.T
            nibabel.Nifti1Image(volumes, _AFFINE).to_filename(draft / betas)
            write_table(draft / table, session, [scene.file_name for scene in scenes])
            handovers.append(
                Handover(
                    subject=SUBJECT,
                    number=session.number,
                    betas=(scans / betas,),
                    trials=(scans / table,),
                    mask=(scans / _MASK,),
                )
            )
    return handovers
