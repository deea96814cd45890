"""Runs a version on all of a session's trials, for retrievals that the version does not keep."""

from voxelkeep.jobs.queue import Lease
from voxelkeep.jobs.workbench import Workbench, session_spec, version_spec
from voxelkeep.progress import Progress
from voxelkeep.steps.evaluation import rank_session
from voxelkeep.store.tables import SessionRow, VersionRow
from voxelkeep.views.retrieval import rankings_cache


def run(lease: Lease, progress: Progress) -> None:
    files = lease.store.files
    with lease.store.read() as db:
        version_row = db.get_one(VersionRow, lease.arguments["version"])
        session_row = db.get_one(SessionRow, lease.arguments["session"])
        version, session = version_spec(version_row), session_spec(db, session_row)
        pool = version_row.pool
        voxels, cache = session_row.subject.voxels, rankings_cache(version_row, session_row)
    decoder, loader = Workbench(lease).load(version, voxels, [session], pool, progress)
    files.write_cache(cache, rank_session(decoder, loader, pool).to_bytes())
