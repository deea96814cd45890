"""Adds a session, then queues what follows from that."""

from voxelkeep.actions.adding import add_session
from voxelkeep.fields import validated
from voxelkeep.handover import Handover
from voxelkeep.jobs.queue import Lease
from voxelkeep.jobs.submitting import submit_check, submit_reports, submit_update
from voxelkeep.progress import Progress
from voxelkeep.store.database import read_settings
from voxelkeep.store.places import REPORTS, report_name


def run(lease: Lease, progress: Progress) -> None:
    handover, from_inbox = validated(Handover, **lease.arguments["handover"]), lease.arguments["from_inbox"]
    subject, number = handover.subject, handover.number
    added = add_session(lease.store, handover, progress, lease.write, from_inbox or lease.attempt > 1)
    with lease.write() as db:
        lease.add_result(db, f"{subject}: session {number} was {'added' if added else 'already in the study'}.")
        submit_check(db, subject, number)
        if lease.arguments.get("then_update"):
            submit_update(db, subject)
        settings = read_settings(db)
        if from_inbox and (added or lease.attempt > 1):
            if settings.inbox_updates:
                submit_update(db, subject)
            if settings.inbox_reports:
                out = lease.store.files.make_folder(REPORTS) / report_name(subject, number, ".html")
                submit_reports(db, subject, {number: out})
