"""Looks inside a version, and caches what it saw."""

from voxelkeep.jobs.queue import Lease
from voxelkeep.jobs.workbench import Workbench, learned_specs, version_spec
from voxelkeep.progress import Progress
from voxelkeep.steps.inspection import inspect
from voxelkeep.store.tables import VersionRow
from voxelkeep.views.inside import insight_cache


def run(lease: Lease, progress: Progress) -> None:
    with lease.store.read() as db:
        row = db.get_one(VersionRow, lease.arguments["version"])
        version, voxels, sessions, cache = (
            version_spec(row),
            row.model.subject.voxels,
            learned_specs(db, row),
            insight_cache(row),
        )
    decoder, loader = Workbench(lease).load(version, voxels, sessions, (), progress.part(0, 0.2))
    insight = inspect(decoder, loader, progress.part(0.2, 1, "Looking inside: "))
    lease.store.files.write_cache(cache, insight.to_bytes())
