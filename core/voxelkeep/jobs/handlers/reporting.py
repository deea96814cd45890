"""Writes reports, away from the window's event loop."""

from pathlib import Path

from voxelkeep.jobs.queue import Lease
from voxelkeep.progress import Progress
from voxelkeep.report.writing import write_report


def run(lease: Lease, progress: Progress) -> None:
    outputs = lease.arguments["outputs"]
    for index, (number, out) in enumerate(outputs):
        progress(f"Writing {Path(out).name}", index / len(outputs))
        write_report(lease.store, lease.arguments["subject"], number, Path(out))
        with lease.write() as db:
            lease.add_result(db, f"Wrote {out}")
