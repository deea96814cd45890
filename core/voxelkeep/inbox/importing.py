"""The import job. It queues checks, updates and reports, and so lies above those features and not in `sessions`."""

from sqlalchemy import update

from voxelkeep.handover import Handover
from voxelkeep.inbox.requests import ImportRequest
from voxelkeep.jobs.lease import Lease
from voxelkeep.models.requests import UpdateRequest, queue_update
from voxelkeep.progress import Progress
from voxelkeep.report.requests import ReportRequest, queue_reports
from voxelkeep.sessions.adding import add_session
from voxelkeep.sessions.requests import queue_check
from voxelkeep.store.database import Db, Store, read_settings
from voxelkeep.store.lookup import get_session
from voxelkeep.store.places import REPORTS, report_name
from voxelkeep.store.tables import InboxRow, JobRow


def _queue_what_the_inbox_asks(db: Db, store: Store, handover: Handover) -> None:
    settings = read_settings(db)
    if settings.inbox_updates:
        queue_update(db, UpdateRequest(subject=handover.subject))
    if settings.inbox_reports:
        out = store.files.make_folder(REPORTS) / report_name(handover.subject, handover.number, ".html")
        queue_reports(db, ReportRequest(subject=handover.subject, outputs=[(handover.number, out)]))


def run_import(request: ImportRequest, lease: Lease, progress: Progress) -> None:
    """Adds a session, then queues what follows from that."""
    handover = request.handover
    is_another_attempt = lease.attempt > 1  # An earlier one may have added the session, and queued nothing.
    may_be_repeat = request.from_inbox or is_another_attempt
    was_added = add_session(lease.store, handover, progress, lease.write, may_be_repeat)
    with lease.write() as db:
        session = get_session(db, handover.subject, handover.number)
        db.get_one(JobRow, lease.job).participant = session.subject.participant
        db.execute(update(InboxRow).where(InboxRow.job_id == lease.job).values(scan=session.scan))
        outcome = "added" if was_added else "already in the study"
        lease.add_result(db, f"{handover.subject}: session {handover.number} was {outcome}.")
        queue_check(db, handover.subject, handover.number)
        if request.then_update:
            queue_update(db, UpdateRequest(subject=handover.subject))
        if request.from_inbox and (was_added or is_another_attempt):
            _queue_what_the_inbox_asks(db, lease.store, handover)
