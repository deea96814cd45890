"""Queues the check of a session."""

from voxelkeep.job_types import JobRequest
from voxelkeep.jobs.queue import submit
from voxelkeep.store import lookup
from voxelkeep.store.database import Db
from voxelkeep.store.tables import SessionRow, VersionRow


class CheckRequest(JobRequest, frozen=True):
    """Look for a session's signal, and score it with the current model before it is learned."""

    kind = "check"

    subject: str
    session: int  # its number


def checker_for(session: SessionRow) -> VersionRow | None:
    """Finds the version that should score a session before it is learned. None if that is done, or cannot be."""
    models = session.subject.models
    checker = next((model.active for model in models if model.active), None)
    if checker is None or session.state not in ("waiting", "held"):
        return None
    if any(session.id in version.sessions for model in models for version in model.versions):
        return None
    earlier = session.check
    if not earlier:
        return checker
    if earlier["flags"]:  # A doubt is not tried again with each new version, only if its own is out of date.
        raised_by = lookup.find_checker(session)
        return checker if raised_by and raised_by.outdated else None
    was_by_this_version = earlier["model"] == checker.model.name and earlier["version"] == checker.number
    return None if was_by_this_version else checker


def is_check_due(session: SessionRow) -> bool:
    """Says whether a session has yet to be judged by itself, or to be scored by the current model."""
    if session.state == "excluded":
        return False
    return session.evidence is None or checker_for(session) is not None


def queue_check(db: Db, subject: str, number: int) -> int | None:
    """Queues a session's check, if one is due. Returns the job's id."""
    if not is_check_due(lookup.get_session(db, subject, number)):
        return None
    request = CheckRequest(subject=subject, session=number)
    return submit(db, request, f"Check session {number} of {subject}", subject)
