"""Writes reports, away from the window's event loop."""

from pathlib import Path

from voxelkeep.jobs.queue import Lease
from voxelkeep.progress import Progress
from voxelkeep.report.writing import write_comparison, write_report


def run(lease: Lease, progress: Progress) -> None:
    def say(what: str) -> None:
        with lease.write() as db:
            lease.add_result(db, f"Wrote {what}")

    arguments = lease.arguments
    if "comparison" in arguments:
        write_comparison(lease.store, arguments["comparison"], Path(arguments["folder"]))
        say(f"the tables and the report in {arguments['folder']}")
        return
    for index, (number, out) in enumerate(arguments["outputs"]):
        progress(f"Writing {Path(out).name}", index / len(arguments["outputs"]))
        write_report(lease.store, arguments["subject"], number, Path(out))
        say(out)
