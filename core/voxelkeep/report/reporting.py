"""The job that writes reports, away from the window's event loop."""

from voxelkeep.jobs.lease import Lease
from voxelkeep.progress import Progress
from voxelkeep.report.requests import ReportRequest
from voxelkeep.report.writing import write_report


def run_reports(request: ReportRequest, lease: Lease, progress: Progress) -> None:
    """Writes each report that was asked for."""
    for index, (number, out) in enumerate(request.outputs):
        progress(f"Writing {out.name}", index / len(request.outputs))
        write_report(lease.store, request.subject, number, out, request.overwrite)
        with lease.write() as db:
            lease.add_result(db, f"Wrote {out}")
