"""Rebuilds damaged files that can be derived.

A version is learned again from its parent. Its files are named by their hash, so it is restored only if the
result is the same to the bit.
"""

from dataclasses import replace

from sqlalchemy import delete, select

from voxelkeep.compute.context import JobContext
from voxelkeep.errors import DamagedStudy, InputError
from voxelkeep.jobs.lease import Lease
from voxelkeep.models.preparing import prepare_update
from voxelkeep.progress import Progress
from voxelkeep.store.lookup import record_event
from voxelkeep.store.tables import TargetFileRow, VersionRow
from voxelkeep.tasks.update import run_update
from voxelkeep.upkeep.requests import RepairRequest
from voxelkeep.upkeep.sweeping import sweep


def _rebuild(context: JobContext, path: str, progress: Progress) -> None:
    with context.store.read() as db:
        targets = db.scalar(select(TargetFileRow).where(TargetFileRow.path == path))
        owner = db.scalar(
            select(VersionRow).where((VersionRow.weights_path == path) | (VersionRow.rankings_path == path))
        )
        if owner:
            parent = owner.model.version(owner.parent_number)
            update = replace(
                prepare_update(db, owner.model, owner.number, parent, owner.sessions, owner.new_sessions),
                pool=owner.pool,
            )
    if owner:
        run_update(context.store.files, update.spec(context, progress.part(0, 0)), context.device, progress)
    elif targets and context.embed_again(targets.kind, targets.images, progress) != path:
        # Another device rounds differently. The new file takes the old one's place.
        with context.lease.write() as db:
            context.store.files.markers.put("unrecorded", path)
            db.execute(delete(TargetFileRow).where(TargetFileRow.id == targets.id))


def run_repair(request: RepairRequest, lease: Lease, progress: Progress) -> None:
    """Rebuilds each of the damaged files that it can."""
    context, paths = JobContext(lease), request.paths
    for index, path in enumerate(paths):
        try:
            _rebuild(context, path, progress.part(index / len(paths), (index + 1) / len(paths), "Rebuilding: "))
        except (DamagedStudy, InputError) as error:
            with lease.write() as db:
                lease.add_result(db, f"{path} cannot be rebuilt. {error}")
    with lease.write() as db:
        sweep(db, lease.store.files)
        record_event(db, f"Tried to rebuild {len(paths)} damaged files")
