"""Queues the jobs that train or run a model. Each request is checked here, so that a wrong one is refused at once."""

from collections.abc import Sequence
from pathlib import Path

from voxelkeep.errors import InputError
from voxelkeep.job_types import JobRequest
from voxelkeep.jobs.queue import submit
from voxelkeep.models.status import choose_version
from voxelkeep.store import lookup
from voxelkeep.store.database import Db
from voxelkeep.store.outputs import require_suffix
from voxelkeep.store.tables import SessionRow, SubjectRow, VersionRow


class UpdateRequest(JobRequest, frozen=True):
    """Give models the sessions that they have not had."""

    kind = "update"

    subject: str | None = None  # None is every subject
    model: str | None = None  # None is every model
    together: bool = False  # all sessions in one step
    again: bool = False  # also the sessions of versions that were rejected or gone back from


class RankRequest(JobRequest, frozen=True):
    """Run a version on all of a session's trials. Both are ids of rows."""

    kind = "rank"

    version: int
    session: int


class InspectRequest(JobRequest, frozen=True):
    """Look inside a version."""

    kind = "inspect"

    version: int  # the id of its row


class EmbedRequest(JobRequest, frozen=True):
    """Export a version's embeddings of its trials."""

    kind = "embed"

    version: int  # the id of its row
    out: Path
    overwrite: bool = False


def subjects_of(db: Db, request: UpdateRequest) -> Sequence[SubjectRow]:
    """Lists the subjects that an update is for."""
    return [lookup.get_subject(db, request.subject)] if request.subject is not None else lookup.subjects(db)


def queue_update(db: Db, request: UpdateRequest) -> int:
    """Queues an update, and returns the job's id."""
    subjects = subjects_of(db, request)
    known_models = {model.name for subject in subjects for model in subject.models}
    if request.model is not None and request.model not in known_models:
        if not subjects:
            raise InputError("The study has no subject yet, and so no model.")
        lookup.get_model(subjects[0], request.model)  # It refuses, and says which models there are.
    named = [model for subject in subjects for model in subject.models if model.name == request.model]
    if named and all(model.paused for model in named):
        raise InputError(f"{request.model} is paused. To update it again, set the study's encoder back to it.")
    return submit(db, request, f"Update {request.subject or 'every subject'}", request.subject)


def queue_ranking(db: Db, request: RankRequest) -> int:
    """Queues the ranking of a session's trials, and returns the job's id."""
    version = db.get_one(VersionRow, request.version)
    session = db.get_one(SessionRow, request.session)
    title = f"Run {version.model.name} v{version.number} on session {session.number}"
    return submit(db, request, title, session.subject.name)


def queue_inspection(db: Db, request: InspectRequest) -> int:
    """Queues a look inside a version, and returns the job's id."""
    version = db.get_one(VersionRow, request.version)
    return submit(db, request, f"Look inside {version.model.name} v{version.number}", version.model.subject.name)


def queue_embedding(db: Db, subject: str, model: str | None, number: int | None, out: Path, overwrite: bool) -> int:
    """Queues the export of a version's embeddings, and returns the job's id."""
    require_suffix(out, ".npz")
    version = choose_version(lookup.get_subject(db, subject), model, number)
    request = EmbedRequest(version=version.id, out=out, overwrite=overwrite)
    return submit(db, request, f"Write {out.name}", subject)
