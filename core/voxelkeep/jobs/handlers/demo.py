"""Scans the simulated participant, and takes the sessions in and learns them as a lab would."""

from voxelkeep.actions.adding import add_session
from voxelkeep.jobs.handlers.checking import check
from voxelkeep.jobs.handlers.updating import update
from voxelkeep.jobs.queue import Lease
from voxelkeep.jobs.workbench import Workbench
from voxelkeep.progress import Progress
from voxelkeep.simulation.demo import SUBJECT, write_scans
from voxelkeep.store.lookup import find_session, find_subject


def run(lease: Lease, progress: Progress) -> None:
    store, bench = lease.store, Workbench(lease)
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
            check(bench, SUBJECT, handover.number, part.part(0.05, 1))
        else:
            update(bench, part.part(0.05, 1))
