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
from voxelkeep.store.outputs import output_file
from voxelkeep.store.tables import VersionRow


def run_embedding(request: EmbedRequest, lease: Lease, progress: Progress) -> None:
    """Writes a version's embeddings of its trials, and of their images, to an .npz file."""
    with lease.store.read() as db:
        row = db.get_one(VersionRow, request.version)
        version, voxels, sessions = version_spec(row), row.model.subject.voxels, learned_specs(db, row)
        numbers = session_numbers(row.model.subject)
        used = [[trial for trial in trials_of(db, session.id) if trial.used] for session in sessions]
    decoder, loader = JobContext(lease).load(version, voxels, sessions, (), progress.part(0, 0.2))
    columns: dict[str, list[Any]] = defaultdict(list)
    for index, (session, trials) in enumerate(zip(sessions, used, strict=True)):
        progress(f"Embedding session {numbers[session.id]}", 0.2 + 0.8 * index / len(sessions))
        betas = loader.z_scored(session)[[trial.number - 1 for trial in trials]]
        targets = loader.targets[loader.rows([trial.image_id for trial in trials])]
        columns["brain"].extend(decoder.embed_trials(betas).cpu().numpy())
        columns["image"].extend(decoder.embed_images(targets).cpu().numpy())
        for trial in trials:
            facts = {
                "sessions": numbers[session.id],
                "trials": trial.number,
                "images": trial.image_name,
                "splits": trial.split,
            }
            for name, value in facts.items():
                columns[name].append(value)
    out = request.out
    arrays: dict[str, Any] = {name: np.array(values) for name, values in columns.items()}
    with output_file(out, ".npz") as temporary, temporary.open("wb") as stream:
        np.savez(stream, **arrays)
    with lease.write() as db:
        lease.add_result(db, f"Wrote {out}")
