"""Exports a version's embeddings of the trials that it has learned and scored."""

from collections import defaultdict
from typing import Any

import numpy as np

from voxelkeep.compute.context import JobContext
from voxelkeep.compute.gathering import learned_specs, version_spec
from voxelkeep.jobs.lease import Lease
from voxelkeep.models.requests import EmbedRequest
from voxelkeep.progress import Progress
from voxelkeep.store.lookup import session_numbers, trials_of
from voxelkeep.store.outputs import Output
from voxelkeep.store.tables import VersionRow


def run_embedding(request: EmbedRequest, lease: Lease, progress: Progress) -> None:
    """Writes a version's embeddings of its trials, and of their images, to an .npz file.

    Each array has a row for each used trial. `brain` and `image` are trials x embedding size.
    """
    with lease.store.read() as db:
        row = db.get_one(VersionRow, request.version)
        version = version_spec(row)
        voxels = row.model.subject.voxels
        sessions = learned_specs(db, row)
        numbers = session_numbers(row.model.subject)
        output = Output(lease.store, "model", [row.model.subject.participant], request.overwrite)
        used_trials = {}
        for session in sessions:
            used_trials[session.id] = [trial for trial in trials_of(db, session.id) if trial.used]
    decoder, loader = JobContext(lease).load(version, voxels, sessions, pool=(), progress=progress.part(0, 0.2))

    columns: dict[str, list[Any]] = defaultdict(list)
    for index, session in enumerate(sessions):
        progress(f"Embedding session {numbers[session.id]}", 0.2 + 0.8 * index / len(sessions))
        trials = used_trials[session.id]
        betas = loader.z_scored(session)[[trial.number - 1 for trial in trials]]
        target_rows = loader.rows([trial.image_id for trial in trials])
        targets = loader.targets[target_rows]
        columns["brain"].extend(decoder.embed_trials(betas).cpu().numpy())
        columns["image"].extend(decoder.embed_images(targets).cpu().numpy())
        for trial in trials:
            columns["sessions"].append(numbers[session.id])
            columns["trials"].append(trial.number)
            columns["images"].append(trial.image_name)
            columns["splits"].append(trial.split)

    arrays: dict[str, Any] = {name: np.array(values) for name, values in columns.items()}
    with output.file(request.out, ".npz") as temporary, temporary.open("wb") as stream:
        np.savez(stream, **arrays)
    with lease.write() as db:
        lease.add_result(db, f"Wrote {request.out}")
