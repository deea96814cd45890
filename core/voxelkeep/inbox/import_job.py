"""The job that imports one session. It queues checks, updates and reports, and so sits above `study` and `report`."""

from typing import Any

from pydantic import field_serializer
from sqlalchemy import update

from voxelkeep import report
from voxelkeep.errors import InputError
from voxelkeep.handover import Handover
from voxelkeep.jobs.lease import Lease
from voxelkeep.jobs.queue import JobRequest, fail, get_job, submit
from voxelkeep.progress import Progress
from voxelkeep.store.database import Db, Store, read_settings
from voxelkeep.store.layout import REPORTS, report_name
from voxelkeep.store.lookup import get_session
from voxelkeep.store.tables import InboxRow, JobRow
from voxelkeep.study.checks import queue_check
from voxelkeep.study.flags import own_flags
from voxelkeep.study.importing import add_session
from voxelkeep.study.updates import UpdateRequest, queue_update
from voxelkeep.text import with_label


class ImportRequest(JobRequest, frozen=True):
    """A request to add a session, and to queue its check."""

    kind = "import"

    handover: Handover
    from_inbox: bool = False
    then_update: bool = False
    then_report: bool = False

    @field_serializer("handover")
    def _without_unset_fields(self, handover: Handover) -> dict[str, Any]:
        # The columns that the operator left unset are recognised from the table, so they must stay unset.
        return handover.model_dump(mode="json", exclude_unset=True)


class RefusedImport(JobRequest, frozen=True):
    """A placeholder for a folder that was refused at once. It never runs: the inbox's retry reads the folder again."""

    kind = "import"

    from_inbox: bool = True


def record_refusal(db: Db, title: str, error: InputError, subject: str | None, from_inbox: bool) -> JobRow:
    """Adds a job that has been refused, so that the folder and the reason show among the jobs."""
    job = get_job(db, submit(db, RefusedImport(from_inbox=from_inbox), title, subject))
    fail(job, error)
    return job


def queue_import(db: Db, request: ImportRequest) -> int:
    """Queues an import, and returns the job's id."""
    handover = request.handover
    return submit(db, request, f"Import session {handover.number} of {handover.subject}", handover.subject)


def _queue_report(db: Db, store: Store, handover: Handover, suffix: str) -> None:
    out = store.files.make_folder(REPORTS) / report_name(handover.subject, handover.number, suffix)
    report.queue_reports(db, report.ReportRequest(subject=handover.subject, outputs=[(handover.number, out)]))


def _queue_inbox_follow_ups(db: Db, store: Store, handover: Handover) -> None:
    settings = read_settings(db)
    if settings.inbox_updates:
        queue_update(db, UpdateRequest(subject=handover.subject))
    if settings.inbox_reports:
        _queue_report(db, store, handover, ".html")


def run_import(request: ImportRequest, lease: Lease, progress: Progress) -> None:
    handover = request.handover
    is_retry = lease.attempt > 1  # An earlier attempt may have added the session without queueing anything.
    may_be_repeat = request.from_inbox or is_retry
    was_added = add_session(lease.store, handover, progress, lease.write, may_be_repeat)
    with lease.write() as db:
        session = get_session(db, handover.subject, handover.number)
        db.get_one(JobRow, lease.job).participant = session.subject.participant
        db.execute(update(InboxRow).where(InboxRow.job_id == lease.job).values(scan=session.scan))
        outcome = "added" if was_added else "already in the study"
        title = f"{handover.subject}: session {with_label(handover.number, session.imported.get('label'))}"
        lease.add_result(db, f"{title} was {outcome}{', and is held for review' if session.state == 'held' else ''}.")
        # Nobody saw a plan of what the inbox imports, so its job has the notes too.
        remarks = session.imported["notes"] if request.from_inbox and was_added else []
        for remark in (
            *remarks,
            *(flag.message for flag in own_flags(session) if flag.holds or flag in session.flags.files),
        ):
            lease.add_result(db, f"  {remark}")
        queue_check(db, handover.subject, handover.number)
        if request.then_update:
            queue_update(db, UpdateRequest(subject=handover.subject))
        if request.then_report:
            _queue_report(db, lease.store, handover, ".pdf")
        if request.from_inbox and (was_added or is_retry):
            _queue_inbox_follow_ups(db, lease.store, handover)
