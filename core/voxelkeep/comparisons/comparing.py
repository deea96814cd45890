"""Replays a subject's sessions under each arm and seed of a comparison, and records how they did."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from voxelkeep import wording
from voxelkeep.comparisons.replays import Replay, in_stages, replays_of
from voxelkeep.comparisons.requests import CompareRequest
from voxelkeep.comparisons.results import ComparisonResult
from voxelkeep.comparisons.summary import ArmRanks, summarise
from voxelkeep.compute.context import JobContext
from voxelkeep.compute.gathering import pool_for, session_spec
from voxelkeep.compute.lanes import Lane, Steps, run_lanes
from voxelkeep.errors import InputError, VoxelkeepError
from voxelkeep.jobs.lease import Lease
from voxelkeep.progress import Progress
from voxelkeep.sessions.splits import find_unshown_test_images
from voxelkeep.states import USABLE_STATES
from voxelkeep.store import lookup
from voxelkeep.store.database import Db
from voxelkeep.store.deleting import delete_own_under
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.places import cache_folder
from voxelkeep.store.tables import ComparisonRow
from voxelkeep.tasks.replay import read_replay
from voxelkeep.tasks.specs import SessionSpec


class _SubjectData(NamedTuple):
    """What every arm of a comparison has in common."""

    voxels: int
    sessions: list[SessionSpec]
    session_ids: dict[int, int]  # by number
    pool: list[int]
    folder: str  # in which the subject's replays are cached


def _read_subject(db: Db, request: CompareRequest) -> _SubjectData:
    """Reads the sessions that were planned, and refuses if any can no longer be used."""
    rows = [lookup.get_session(db, request.request.subject, number) for number in request.sessions]
    if withdrawn := [row.number for row in rows if row.state not in USABLE_STATES]:
        raise InputError(f"Since this was queued, {wording.sessions(withdrawn)} was held or excluded. Compare again.")
    sessions = [session_spec(db, row) for row in rows]
    subject = rows[0].subject
    return _SubjectData(
        voxels=subject.voxels,
        sessions=sessions,
        session_ids={row.number: row.id for row in rows},
        pool=pool_for(db, sessions),
        folder=f"{cache_folder(subject.id)}/replays",
    )


def _plan_replays(
    context: JobContext, request: CompareRequest, subject: _SubjectData, progress: Progress
) -> list[list[Replay]]:
    """Makes the targets that the arms need, and gives their replays: by arm, then by seed."""
    kinds = {arm.recipe.target for arm in request.arms}
    # Embedding any other kind caches the class token too.
    class_last = sorted(kinds, key=lambda kind: kind == "class")
    data_by_target = {
        kind: context.task_data(subject.voxels, subject.sessions, subject.pool, kind, progress) for kind in class_last
    }

    replays_by_arm = []
    for arm in request.arms:
        replays = replays_of(
            arm,
            seeds=request.request.seeds,
            data=data_by_target[arm.recipe.target],
            session_ids=subject.session_ids,
            pool=subject.pool,
            folder=subject.folder,
        )
        replays_by_arm.append(replays)
    return replays_by_arm


def _lane_steps(context: JobContext, replay: Replay, failures: list[Exception], progress: Progress) -> Steps:
    """Yields a replay to be run, unless all of it is cached. If it fails, the error is added to `failures`."""
    if not all(read_replay(context.store.files, replay.spec)):
        with context.lease.blaming(replay.name, failures.append):
            yield replay.spec, progress.part(0, 1, f"Comparing {replay.name}: ")


def _run_replays(context: JobContext, replays: Sequence[Replay], progress: Progress) -> None:
    """Runs the replays stage by stage, and then raises the first failure, if there was one.

    One that fails does not stop the others, whose steps are then cached for a comparison without it.
    """
    stages = in_stages(replays)
    total = sum(replay.size for stage in stages for replay in stage)
    failures: list[Exception] = []
    done = 0
    for stage in stages:
        lanes = [Lane(replay.size, partial(_lane_steps, context, replay, failures)) for replay in stage]
        size = sum(replay.size for replay in stage)
        run_lanes(context, lanes, progress.part(done / total, (done + size) / total))
        done += size
    if failures:
        raise failures[0]


def _read_ranks(files: StudyFiles, replays: Sequence[Replay]) -> ArmRanks:
    """Reads from the cache what one arm's replays have left there."""
    ranks_by_seed = []
    for replay in replays:
        cached = read_replay(files, replay.spec)
        if any(ranks is None for ranks in cached):
            raise VoxelkeepError("The study's cache was emptied during the comparison. Retry it.")
        ranks_by_seed.append([ranks for ranks in cached if ranks is not None])
    return ranks_by_seed


def _record(db: Db, job: int, result: ComparisonResult) -> None:
    """Stores a result under its job's id, in place of any that an earlier try left."""
    subject = lookup.get_subject(db, result.request.subject)
    db.merge(ComparisonRow(id=job, subject_id=subject.id, title=result.title, result=result.model_dump(mode="json")))
    labels = ", ".join(arm.label for arm in result.arms)
    lookup.record_event(db, f"Compared {labels}", subject)


def run_compare(request: CompareRequest, lease: Lease, progress: Progress) -> None:
    """Runs a comparison's replays, and records how each arm did."""
    context = JobContext(lease)
    files = lease.store.files
    find_unshown_test_images(context.store, lease.write, progress.part(0, 0))
    with lease.store.read() as db:
        subject = _read_subject(db, request)

    replays_by_arm = _plan_replays(context, request, subject, progress.part(0, 0.02))
    all_replays = [replay for replays in replays_by_arm for replay in replays]
    _run_replays(context, all_replays, progress.part(0.02, 0.98))

    ranks_by_arm = [_read_ranks(files, replays) for replays in replays_by_arm]
    result = summarise(request.request, request.arms, ranks_by_arm, subject.voxels, progress.part(0.98, 1))
    with lease.write() as db:
        _record(db, lease.job, result)
    delete_own_under(files, f"{subject.folder}/weights")
