"""Writes a version's weights, its embeddings of its trials, or a map of its voxels, for a lab's own code."""

from __future__ import annotations

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from voxelkeep import jobs
from voxelkeep.io.masks import Geometry
from voxelkeep.io.neuroimage_files import write_neuroimage
from voxelkeep.io.space import VoxelSpace
from voxelkeep.jobs.lease import Lease
from voxelkeep.jobs.queue import JobRequest, submit
from voxelkeep.progress import Progress
from voxelkeep.store import lookup
from voxelkeep.store.database import Db, Store
from voxelkeep.store.lookup import get_subject, session_numbers, trials_of, weights_path
from voxelkeep.store.outputs import Output, require_suffix
from voxelkeep.store.tables import VersionRow
from voxelkeep.study.inspection import Inspection
from voxelkeep.study.models import choose_version, donor_names


class EmbedRequest(JobRequest, frozen=True):
    """Export a version's embeddings of its trials."""

    kind = "embed"

    version: int  # the id of its row
    out: Path
    overwrite: bool = False


def queue_embedding(db: Db, subject: str, model: str | None, number: int | None, out: Path, overwrite: bool) -> int:
    """Queues the export of a version's embeddings, and returns the job's id."""
    require_suffix(out, ".npz")
    version = choose_version(lookup.get_subject(db, subject), model, number)
    request = EmbedRequest(version=version.id, out=out, overwrite=overwrite)
    return submit(db, request, f"Write {out.name}", subject)


def export_weights(
    store: Store, subject: str, model: str | None, number: int | None, out: Path, overwrite: bool
) -> None:
    """Copies a version's weights to a .safetensors file, whose metadata names its donors."""
    with store.read() as db:
        version = choose_version(get_subject(db, subject), model, number)
        path = weights_path(version)
        donors = donor_names(version)
        output = Output(store, "model", [version.model.subject.participant], overwrite)
    weights = safetensors.numpy.load(store.files.read(path))
    output.write(out, safetensors.numpy.save(weights, metadata={"donors": json.dumps(donors)}), ".safetensors")


def write_npy(values: np.ndarray, out: Path, output: Output) -> None:
    """Writes a map as a NumPy array."""
    with output.file(out, ".npy") as temporary, temporary.open("wb") as stream:
        np.save(stream, values)


def write_map(
    values: np.ndarray, title: str, space: VoxelSpace, geometry: Geometry, out: Path, output: Output
) -> list[Path]:
    """Writes a value for each of a subject's voxels in their own format, and lists the files written."""
    with output.files(out.parent) as draft:
        paths = write_neuroimage(values, [title], space, geometry, draft / out.name)
    return [out.with_name(path.name) for path in paths]


def export_voxel_map(found: Inspection, out: Path, output: Output) -> None:
    """Writes an inspection's map of voxels: as NIfTI if the subject's grid is a volume, and else as .npy."""
    if found.space.grid.is_volume:
        require_suffix(out, ".nii.gz", ".nii")
        write_map(found.voxel_map.reshape(-1)[found.space.indices], "", found.space, found.geometry, out, output)
    else:
        write_npy(found.voxel_map, out, output)


def run_embedding(request: EmbedRequest, lease: Lease, progress: Progress) -> None:
    """Writes a version's embeddings of its trials, and of their images, to an .npz file.

    Each array has a row for each used trial. `brain` and `image` are trials x embedding size.
    """
    with lease.store.read() as db:
        row = db.get_one(VersionRow, request.version)
        version = jobs.version_spec(row)
        voxels = row.model.subject.voxels
        sessions = jobs.learned_specs(db, row)
        numbers = session_numbers(row.model.subject)
        output = Output(lease.store, "model", [row.model.subject.participant], request.overwrite)
        used_trials = {}
        for session in sessions:
            used_trials[session.id] = [trial for trial in trials_of(db, session.id) if trial.used]
    loading, embedding = progress.split(1, 4)
    decoder, loader = jobs.JobContext(lease).load(version, voxels, sessions, pool=(), progress=loading)

    columns: dict[str, list[Any]] = defaultdict(list)
    for session, part in embedding.each(sessions):
        part(f"Embedding session {numbers[session.id]}")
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
