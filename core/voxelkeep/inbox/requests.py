"""Queues the import of sessions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pydantic import field_serializer

from voxelkeep.errors import InputError
from voxelkeep.fields import validated
from voxelkeep.handover import Handover
from voxelkeep.intake.files import some
from voxelkeep.job_types import JobRequest
from voxelkeep.jobs.queue import submit
from voxelkeep.store import lookup
from voxelkeep.store.database import Db

if TYPE_CHECKING:
    from voxelkeep.intake.folders import FoundSession


class ImportRequest(JobRequest, frozen=True):
    """Add a session, and queue what follows from that."""

    kind = "import"

    handover: Handover
    from_inbox: bool = False
    then_update: bool = False

    @field_serializer("handover")
    def _only_what_was_said(self, handover: Handover) -> dict[str, Any]:
        # The columns that the operator left unset are recognised from the table, so they must stay unset.
        return handover.model_dump(mode="json", exclude_unset=True)


class RefusedImport(JobRequest, frozen=True):
    """Stands for an inbox folder of which no handover can be made. It never runs: a retry reads the folder anew."""

    kind = "import"

    from_inbox: bool = True


def queue_import(db: Db, request: ImportRequest) -> int:
    """Queues an import, and returns the job's id."""
    handover = request.handover
    return submit(db, request, f"Add session {handover.number} of {handover.subject}", handover.subject)


def queue_dataset(db: Db, found: Sequence["FoundSession"], options: dict[str, Any]) -> list[int]:
    """Queues the import of each session that the study does not have. `options` are fields of `Handover`."""
    known = {(subject.name, session.number) for subject in lookup.subjects(db) for session in subject.sessions}
    new = [session for session in found if (session.subject, session.number) not in known]
    incomplete = [session.place.name for session in new if not (session.betas and session.trials)]
    if incomplete:
        raise InputError(f"Betas or a trial table are missing for {some(incomplete)}.")
    if not options.get("mask"):
        for session in new:
            if lookup.find_subject(db, session.subject) is None:
                session.refuse_unplaced()
    jobs = []
    for session in new:
        fields = session.files() | options
        handover = validated(Handover, **fields)
        jobs.append(queue_import(db, ImportRequest(handover=handover)))
    return jobs
