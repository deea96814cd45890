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
from voxelkeep.store.database import Db
from voxelkeep.store.lookup import get_session, record_event
from voxelkeep.store.tables import SessionRow
from voxelkeep.tasks.evaluation import score_pairs
from voxelkeep.tasks.loading import Loader
from voxelkeep.tasks.specs import VersionSpec


def check_session(decoder: Decoder, loader: Loader, version: VersionSpec, model: str, number: int) -> Check:
    """Scores the loader's one session, without its test trials. `model` and `number` name the version."""
    (session,) = loader.data.sessions
    labelled = loader.trial_mask(session, "train", "validation")
    target_rows = loader.rows(session.images)[labelled]
    images, columns = target_rows.unique(return_inverse=True)
    scores = score_pairs(decoder, loader.z_scored(session), loader.targets[images])  # trials x images
    shown = np.full(len(labelled), -1)  # each trial's column in `scores`, or -1
    shown[labelled.numpy()] = columns.numpy()

    usable = loader.trial_mask(session, "train", "validation", None).numpy()
    validation = version.record.validation
    expected = validation.two_way.low if validation else 0.5
    two_way, flags = check_alignment(scores.numpy(), shown, usable, np.array(session.runs), expected)
    return Check(model=model, version=number, trials=len(columns), two_way=two_way, flags=flags)


def _record_check(db: Db, session_id: int, result: Check) -> None:
    row = db.get_one(SessionRow, session_id)
    row.check = result.model_dump(mode="json")
    if result.flags:
        row.accepted = False  # What the operator accepted was the earlier flags, not this one.
    refresh_states(row.subject)
    record_event(db, f"Checked session {row.number} with {result.model} v{result.version}", row.subject)


def check(context: JobContext, subject: str, number: int, progress: Progress) -> None:
    """Scores a session and records the result, if a check is due."""
    with context.store.read() as db:
        row = get_session(db, subject, number)
        checker = checker_for(row)
        if checker is None:
            return
        session = session_spec(db, row)
        voxels = row.subject.voxels
        version = version_spec(checker)
        model_name = checker.model.name
        version_number = checker.number
    decoder, loader = context.load(version, voxels, [session], pool=(), progress=progress.part(0, 0.9))

    progress(f"Checking session {number} with the current model", 0.9, device=context.device.name)
    result = check_session(decoder, loader, version, model=model_name, number=version_number)
    with context.lease.write() as db:
        _record_check(db, session.id, result)


def run_check(request: CheckRequest, lease: Lease, progress: Progress) -> None:
    """Checks the session that a job names."""
    check(JobContext(lease), request.subject, request.session, progress)
