"""Copies a session's betas out of the study, for a lab's own code."""

from pathlib import Path

import numpy as np

from voxelkeep.store.arrays import read_betas
from voxelkeep.store.database import Store
from voxelkeep.store.lookup import get_session, trials_of
from voxelkeep.store.outputs import Output


def export_session(store: Store, subject: str, number: int, out: Path, overwrite: bool) -> None:
    """Writes the used trials to an .npz file: their betas (trials x voxels), images, numbers, runs and splits."""
    with store.read() as db:
        session = get_session(db, subject, number)
        path = session.path
        output = Output(store, "data", [session.subject.participant], overwrite)
        used = [trial for trial in trials_of(db, session.id) if trial.used]
    numbers = np.array([trial.number for trial in used])
    with output.file(out, ".npz") as temporary, temporary.open("wb") as stream:
        np.savez(
            stream,
            betas=read_betas(store.files, path)[numbers - 1],
            images=np.array([trial.image_name for trial in used]),
            trials=numbers,
            runs=np.array([trial.run for trial in used]),
            splits=np.array([trial.split for trial in used]),
        )
