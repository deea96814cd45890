"""Queues the import of sessions."""

from typing import Any

from pydantic import field_serializer

from voxelkeep.handover import Handover
from voxelkeep.job_types import JobRequest
from voxelkeep.jobs.queue import submit
from voxelkeep.store.database import Db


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
