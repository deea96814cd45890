"""Rebuilds damaged files that can be derived.

A version is learned again from its parent. Its files are named by their hash, so it is restored only if the
result is the same to the bit.
"""

from dataclasses import replace

from sqlalchemy import delete, select

from voxelkeep.compute.context import JobContext
from voxelkeep.errors import DamagedStudy, InputError
from voxelkeep.jobs.lease import Lease
from voxelkeep.models.donors import recorded_donors
from voxelkeep.models.preparing import prepare_update
from voxelkeep.models.status import has_earlier_decoder
from voxelkeep.progress import Progress
from voxelkeep.store.lookup import record_event
from voxelkeep.store.tables import TargetFileRow, VersionRow
from voxelkeep.tasks.update import run_update
from voxelkeep.upkeep.requests import RepairRequest
from voxelkeep.upkeep.sweeping import sweep


def _rebuild(context: JobContext, path: str, progress: Progress) -> None:
    """Rebuilds one file: a version's by learning that version again, and one of targets by embedding again."""
    with context.store.read() as db:
        targets = db.scalar(select(TargetFileRow).where(TargetFileRow.path == path))
        names_the_file = (VersionRow.weights_path == path) | (VersionRow.rankings_path == path)
        version = db.scalar(select(VersionRow).where(names_the_file))
        if version:
            if has_earlier_decoder(version):
                raise InputError("It was learned by an earlier decoder.")
            parent = None if version.is_restart else version.model.version(version.parent_number)
            update = prepare_update(db, version.model, version.number, parent, version.sessions, version.new_sessions)
            update = replace(update, pool=version.pool, donors=recorded_donors(db, version))

    if version:
        spec = update.spec(context, progress.part(0, 0))
        run_update(context.store.files, spec, context.device, progress)
    elif targets:
        new_path = context.embed_again(targets.kind, targets.images, progress)
        if new_path != path:  # Another device rounds differently. The new file takes the old one's place.
            with context.lease.write() as db:
                context.store.files.markers.put("unrecorded", path)
                db.execute(delete(TargetFileRow).where(TargetFileRow.id == targets.id))


def run_repair(request: RepairRequest, lease: Lease, progress: Progress) -> None:
    """Rebuilds each of the damaged files that it can."""
    context = JobContext(lease)
    paths = request.paths
    for index, path in enumerate(paths):
        try:
            file_progress = progress.part(index / len(paths), (index + 1) / len(paths), "Rebuilding: ")
            _rebuild(context, path, file_progress)
        except (DamagedStudy, InputError) as error:
            with lease.write() as db:
                lease.add_result(db, f"{path} cannot be rebuilt. {error}")
    with lease.write() as db:
        sweep(db, lease.store.files)
        record_event(db, f"Tried to rebuild {len(paths)} damaged files")
