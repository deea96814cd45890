"""Scans the simulated subject, and takes the sessions in and learns them as a lab would."""

from voxelkeep.compute.context import JobContext
from voxelkeep.jobs.lease import Lease
from voxelkeep.models.requests import UpdateRequest
from voxelkeep.models.updating import update
from voxelkeep.progress import Progress
from voxelkeep.sessions.adding import add_session
from voxelkeep.sessions.checking import check
from voxelkeep.simulation.demo import SUBJECT, write_scans
from voxelkeep.simulation.requests import DemoRequest
from voxelkeep.store.database import Store
from voxelkeep.store.lookup import find_session, find_subject


def _is_added(store: Store, number: int) -> bool:
    """Says whether an earlier attempt at the job has taken the session in."""
    with store.read() as db:
        subject = find_subject(db, SUBJECT)
        return subject is not None and find_session(subject, number) is not None


def run_demo(request: DemoRequest, lease: Lease, progress: Progress) -> None:
    """Fills the demo's study. The last session is checked, and left for the newcomer to learn."""
    store = lease.store
    context = JobContext(lease)
    progress("Scanning the simulated subject", 0)
    handovers = write_scans(store.files.make_folder("simulated_scans"))

    start = 0.0
    for index, handover in enumerate(handovers):
        # The first session brings the whole pool to CLIP, so it gets more of the progress bar.
        end = 0.4 + 0.6 * index / (len(handovers) - 1)
        session_progress = progress.part(start, end)
        start = end

        if not _is_added(store, handover.number):
            add_session(store, handover, session_progress.part(0, 0.05, f"Session {handover.number}: "), lease.write)
        if handover is handovers[-1]:
            check(context, SUBJECT, handover.number, session_progress.part(0.05, 1))
        else:
            update(context, UpdateRequest(), session_progress.part(0.05, 1))
