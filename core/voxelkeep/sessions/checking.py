"""Checks a session before it is learned: by itself, and with the current model if there is one."""

from collections.abc import Sequence

import numpy as np

from voxelkeep.compute.context import JobContext
from voxelkeep.compute.gathering import session_spec, version_spec
from voxelkeep.jobs.lease import Lease
from voxelkeep.learning.decoders import Decoder
from voxelkeep.progress import Progress
from voxelkeep.recipes import parse_recipe
from voxelkeep.records import Check
from voxelkeep.scoring.alignment import check_alignment
from voxelkeep.sessions.evidence import Member, is_unsettled, judge_alone, judge_together, member, neighbours
from voxelkeep.sessions.requests import CheckRequest, checker_for
from voxelkeep.sessions.revising import assess_again
from voxelkeep.sessions.states import refresh_states
from voxelkeep.store.lookup import get_session, get_subject, record_event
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
    two_way, strength, flags = check_alignment(scores.numpy(), shown, usable, np.array(session.runs), expected)
    return Check(model=model, version=number, trials=len(columns), two_way=two_way, strength=strength, flags=flags)


def _check_with_model(context: JobContext, subject: str, number: int, progress: Progress) -> None:
    """Scores a session with the current model and records the result, if that is due."""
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
        row = db.get_one(SessionRow, session.id)
        if row.check:
            row.earlier_flags = [*row.check["flags"], *row.earlier_flags]
        row.check = result.model_dump(mode="json")
        refresh_states(row.subject)
        record_event(db, f"Checked session {number} with {model_name} v{version_number}", row.subject)


def _look_for_signal(context: JobContext, subject: str, number: int, progress: Progress) -> None:
    """Judges a session, and records what that shows of it and of its unsettled neighbours."""
    with context.store.read() as db:
        row = get_session(db, subject, number)
        session = member(db, row)
        voxels = row.subject.voxels
        kind = parse_recipe(row.subject.models[0].recipe).target

    def loader_of(members: Sequence[Member], part: Progress) -> Loader:
        data = context.task_data(voxels, [each.spec for each in members], (), kind, part)
        return Loader(context.store.files, data)

    loader = loader_of([session], progress.part(0, 0.8))
    progress(f"Looking for a signal in session {number}", 0.8)
    own = judge_alone(loader, session)
    found = {number: own}
    members = [session._replace(evidence=own)]
    with context.store.read() as db:
        members += neighbours(db, db.get_one(SessionRow, session.spec.id))
    if len(members) > 1 and any(each.evidence and is_unsettled(each.evidence) for each in members):
        found |= judge_together(loader_of(members, progress.part(0.9, 0.9)), members)

    with context.lease.write() as db:
        for each in members:
            if each.number in found:
                db.get_one(SessionRow, each.spec.id).evidence = found[each.number].model_dump(mode="json")
        subject_row = get_subject(db, subject)
        refresh_states(subject_row)
        record_event(db, f"Looked for a signal in session {number}", subject_row)


def check_by_itself(context: JobContext, subject: str, number: int, progress: Progress) -> None:
    """Does the checks of a session that need no model, if they are due."""
    with context.store.read() as db:
        row = get_session(db, subject, number)
        if row.evidence or row.state == "excluded":
            return
        is_assessed = row.signature is not None
    if not is_assessed:
        assess_again(context.store, context.lease.write, subject, number)
    _look_for_signal(context, subject, number, progress)


def check(context: JobContext, subject: str, number: int, progress: Progress) -> None:
    """Does whichever of a session's checks are due."""
    check_by_itself(context, subject, number, progress.part(0, 0.9))
    _check_with_model(context, subject, number, progress.part(0.9, 1))


def run_check(request: CheckRequest, lease: Lease, progress: Progress) -> None:
    """Checks the session that a job names."""
    check(JobContext(lease), request.subject, request.session, progress)
