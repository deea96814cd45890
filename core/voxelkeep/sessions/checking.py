"""Scores a new session with the current model, before it is learned."""

import numpy as np

from voxelkeep.compute.context import JobContext
from voxelkeep.compute.gathering import session_spec, version_spec
from voxelkeep.jobs.lease import Lease
from voxelkeep.learning.decoders import Decoder
from voxelkeep.progress import Progress
from voxelkeep.records import Check
from voxelkeep.scoring.alignment import check_alignment
from voxelkeep.sessions.requests import CheckRequest, checker_for
from voxelkeep.sessions.states import refresh_states
from voxelkeep.store.lookup import get_session, record_event
from voxelkeep.store.tables import SessionRow
from voxelkeep.tasks.evaluation import score_pairs
from voxelkeep.tasks.loading import Loader
from voxelkeep.tasks.specs import VersionSpec


def check(context: JobContext, subject: str, number: int, progress: Progress) -> None:
    with context.store.read() as db:
        row = get_session(db, subject, number)
        if (checker := checker_for(row)) is None:
            return
        session, voxels = session_spec(db, row), row.subject.voxels
        version, model, version_number = version_spec(checker), checker.model.name, checker.number
    decoder, loader = context.load(version, voxels, [session], (), progress.part(0, 0.9))
    progress(f"Checking session {number} with the current model", 0.9, device=context.device.name)
    result = check_session(decoder, loader, version, model, version_number)
    with context.lease.write() as db:
        row = db.get_one(SessionRow, session.id)
        row.check = result.model_dump(mode="json")
        # What the operator accepted was the earlier flags, not this one.
        row.accepted = row.accepted and not result.flags
        refresh_states(row.subject)
        record_event(db, f"Checked session {number} with {model} v{version_number}", row.subject)


def run_check(request: CheckRequest, lease: Lease, progress: Progress) -> None:
    """Checks the session that a job names."""
    check(JobContext(lease), request.subject, request.session, progress)


def check_session(decoder: Decoder, loader: Loader, version: VersionSpec, model: str, number: int) -> Check:
    """Scores the loader's one session before it is learned, without its test trials."""
    (session,) = loader.data.sessions
    labelled = loader.showing(session, "train", "validation")
    images, columns = loader.rows(session.images)[labelled].unique(return_inverse=True)
    shown = np.full(len(labelled), -1)
    shown[labelled.numpy()] = columns.numpy()
    scores = score_pairs(decoder, loader.z_scored(session), loader.targets[images])
    usable = loader.showing(session, "train", "validation", None).numpy()
    expected = version.facts.validation.two_way.low if version.facts.validation else 0.5
    two_way, flags = check_alignment(scores.numpy(), shown, usable, np.array(session.runs), expected)
    return Check(model=model, version=number, trials=len(columns), two_way=two_way, flags=flags)
