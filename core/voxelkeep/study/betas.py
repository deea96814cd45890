"""Reads a stored session's betas: for a lab's own code, or in other voxels after a change of mask or subject."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxelkeep import io
from voxelkeep.display.charts import as_csv
from voxelkeep.errors import InputError
from voxelkeep.io.masks import Geometry
from voxelkeep.io.neuroimage_files import own_suffixes, write_neuroimage
from voxelkeep.io.provenance import Imported
from voxelkeep.io.space import Grid, VoxelSpace
from voxelkeep.progress import Progress
from voxelkeep.store.arrays import read_betas
from voxelkeep.store.database import Store, read_settings
from voxelkeep.store.lookup import get_session, get_subject, trials_of
from voxelkeep.store.outputs import Output, require_suffix
from voxelkeep.store.tables import SessionRow, SubjectRow
from voxelkeep.study.sources import recorded_handover


class Reread(NamedTuple):
    """A session's betas in other voxels, and its record as it is for those."""

    betas: NDArray[np.float32]
    imported: Imported


def _from_files(store: Store, session_id: int, space: VoxelSpace, progress: Progress) -> Reread:
    with store.read() as db:
        session = db.get_one(SessionRow, session_id)
        handover = recorded_handover(store, session)
        imported = Imported(**session.imported)
        trials = trials_of(db, session_id)
    if handover is None:
        raise InputError("sources_unknown", "An earlier release imported it, and did not record where its files are.")
    fitted = {run.repetition_time for run in imported.fitting.runs.values()} if imported.fitting else set()
    if len(fitted) == 1:  # The study may no longer remember a correction.
        handover = handover.model_copy(update={"repetition_time": fitted.pop()})
    settings = store.settings()
    read = io.read_session(handover, io.open_stimuli(store.locate(settings.images)), space, settings, progress)
    recorded = {name for name, _ in imported.sources}
    if changed := [
        name for name, digest in read.sources if name in recorded and (name, digest) not in imported.sources
    ]:
        raise InputError("source_changed", f"{changed[0]} has changed since it was imported.")
    pairs = zip(trials, read.images, strict=False)
    has_other_images = any(old.image_id and new and old.image_name != new.name for old, new in pairs)
    if len(trials) != len(read.trials) or (has_other_images and not imported.is_fixed):
        raise InputError("trials_changed", "Its table now gives other trials, since other rows or columns were chosen.")
    return Reread(read.betas, imported.model_copy(update={"fitting": read.fitting}))


def betas_in_space(store: Store, session_id: int, space: VoxelSpace, progress: Progress) -> Reread:
    """Gives a session's betas (trials x voxels) in `space`. It refuses if they cannot be had."""
    with store.read() as db:
        session = db.get_one(SessionRow, session_id)
        own = voxel_space(session.subject)
        imported = Imported(**session.imported)
        path = session.path
        name = f"session {session.number} of {session.subject.name}"
    if own.grid.matches(space.grid) and np.isin(space.indices, own.indices).all():
        columns = np.searchsorted(own.indices, space.indices)
        return Reread(np.ascontiguousarray(read_betas(store.files, path)[:, columns]), imported)
    try:
        return _from_files(store, session_id, space, progress)
    except InputError as error:
        raise InputError(
            error.code,
            f"This needs voxels of {name} that the study does not store, and they cannot be read from its files. "
            f"{error.message} Remove the session instead, and import it again.",
            *error.fixes,
        ) from error


def used_trials(store: Store, subject: str, number: int) -> dict[str, Any]:
    """Reads a session's used trials as arrays: their betas (trials x voxels), images, numbers, runs and splits."""
    with store.read() as db:
        session = get_session(db, subject, number)
        path = session.path
        used = [trial for trial in trials_of(db, session.id) if trial.used]
    numbers = np.array([trial.number for trial in used], np.int64)
    return {
        "betas": read_betas(store.files, path)[numbers - 1],
        "images": np.array([trial.image_name for trial in used]),
        "trials": numbers,
        "runs": np.array([trial.run for trial in used]),
        "splits": np.array([trial.split for trial in used]),
    }


def export_session(store: Store, subject: str, number: int, out: Path, overwrite: bool) -> list[Path]:
    """Writes a session's used trials to an .npz file, or in the subject's own format with a table beside it."""
    with store.read() as db:
        row = get_subject(db, subject)
        output = Output(store, "data", [row.participant], overwrite)
        space = voxel_space(row)
        geometry = Geometry.from_bytes(row.geometry)
        is_simulated = read_settings(db).simulated
    require_suffix(out, ".npz", *own_suffixes(space, geometry))
    arrays = used_trials(store, subject, number)
    if out.suffix.casefold() == ".npz":
        with output.file(out, ".npz") as temporary, temporary.open("wb") as stream:
            np.savez(stream, **arrays)
        return [out]

    columns = [arrays[name].tolist() for name in ("trials", "runs", "images", "splits")]
    rows = [["trial", "run", "image", "split"], *map(list, zip(*columns, strict=True))]
    stem = re.sub(r"(\.(dscalar|pscalar|func))?\.(nii|gii)(\.gz)?$", "", out.name, flags=re.IGNORECASE)
    with output.files(out.parent) as draft:
        paths = write_neuroimage(arrays["betas"], arrays["images"].tolist(), space, geometry, draft / out.name)
        paths.append(draft / f"{stem}_trials.csv")
        paths[-1].write_bytes(as_csv(rows, is_simulated))
    return [out.with_name(path.name) for path in paths]


def voxel_space(subject: SubjectRow) -> VoxelSpace:
    """Reads a subject's grid, and which of its voxels are theirs."""
    affine = None if subject.affine is None else np.array(subject.affine)
    places = None if subject.places is None else np.frombuffer(subject.places, "<i8")
    grid = Grid(tuple(subject.grid), affine, places)
    indices = np.frombuffer(subject.indices, "<i8")
    return VoxelSpace(grid, indices, is_fixed=True)
