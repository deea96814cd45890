"""The job that measures a subject's noise ceiling and a version's share of it, and caches both."""

from pathlib import PurePosixPath

from voxelkeep.jobs.lease import Lease
from voxelkeep.maps.repeats import measure_repeats, read_scans
from voxelkeep.maps.requests import MeasureRequest, cache_name
from voxelkeep.progress import Progress
from voxelkeep.store.deleting import delete_if_own
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.tables import SessionRow

_KEPT_RESULTS = 3


def _delete_old_results(files: StudyFiles, folder: PurePosixPath) -> None:
    """Keeps the newest few, since every new session and version has one of its own."""
    oldest_first = sorted(files.path(str(folder)).glob("maps-*.npz"), key=lambda path: path.lstat().st_mtime_ns)
    for path in oldest_first[:-_KEPT_RESULTS]:
        delete_if_own(files, str(folder / path.name), keep_folder=True)


def run_measuring(request: MeasureRequest, lease: Lease, progress: Progress) -> None:
    """Measures what a job asks for, and writes the result to the cache."""
    files = lease.store.files
    with lease.store.read() as db:
        cache = cache_name(db, request)
        scans = read_scans(db, request.sessions)
        voxels = db.get_one(SessionRow, request.sessions[0]).subject.voxels
    repeats = measure_repeats(files, scans, request.pooled, voxels, progress.part(0, 0.5))
    of_model = []
    if request.version:
        from voxelkeep.maps.explaining import measure_model  # The ceiling alone need not wait for torch.

        of_model.append(measure_model(request, lease, progress.part(0.5, 1)))
    _delete_old_results(files, PurePosixPath(cache).parent)
    files.write_cache(cache, repeats.to_bytes(*of_model))
