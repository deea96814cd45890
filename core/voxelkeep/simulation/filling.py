"""Scans the simulated participant, and takes the sessions in and learns them as a lab would."""

from voxelkeep.compute.context import JobContext
from voxelkeep.jobs.lease import Lease
from voxelkeep.models.requests import UpdateRequest
from voxelkeep.models.updating import update
from voxelkeep.progress import Progress
from voxelkeep.sessions.adding import add_session
from voxelkeep.sessions.checking import check
from voxelkeep.simulation.demo import SUBJECT, write_scans
from voxelkeep.simulation.requests import DemoRequest
from voxelkeep.store.lookup import find_session, find_subject


def run_demo(request: DemoRequest, lease: Lease, progress: Progress) -> None:
    """Fills the demo's study. The last session is checked, and left for the newcomer to learn."""
    store, context = lease.store, JobContext(lease)
    progress("Scanning the simulated participant", 0)
    handovers = write_scans(store.files.make_folder("simulated_scans"))
    # The first session brings the whole pool to CLIP, and the last is left for the newcomer to learn.
    ends = [0.4 + 0.6 * index / (len(handovers) - 1) for index in range(len(handovers))]
    for handover, start, end in zip(handovers, [0, *ends], ends, strict=False):
        part = progress.part(start, end)
        with store.read() as db:
            subject = find_subject(db, SUBJECT)
            is_there = subject and find_session(subject, handover.number)
        if not is_there:
            add_session(store, handover, part.part(0, 0.05, f"Session {handover.number}: "), lease.write)
        if handover is handovers[-1]:
            check(context, SUBJECT, handover.number, part.part(0.05, 1))
        else:
            update(context, UpdateRequest(), part.part(0.05, 1))
