"""Replays a subject's sessions under each arm and seed of a comparison, and records how they did."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from voxelkeep import jobs, tasks
from voxelkeep.display import wording
from voxelkeep.errors import InputError, VoxelkeepError
from voxelkeep.experiments.methods import Comparison
from voxelkeep.experiments.plan import Arm
from voxelkeep.experiments.results import ComparisonResult
from voxelkeep.experiments.summary import ArmRanks, summarise
from voxelkeep.jobs.lease import Lease
from voxelkeep.jobs.queue import submit
from voxelkeep.jobs.scheduling import JobRequest
from voxelkeep.learning.recipes import NetworkRecipe
from voxelkeep.progress import Progress
from voxelkeep.store import lookup
from voxelkeep.store.database import Db
from voxelkeep.store.deleting import delete_own_under
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.layout import cache_folder
from voxelkeep.store.records import USABLE_STATES
from voxelkeep.store.tables import ComparisonRow
from voxelkeep.study.splits import find_unshown_test_images
from voxelkeep.tasks.specs import ReplaySpec, ReplayStep, SessionSpec, TaskData

# -- Queues comparisons, and the writing of their reports.


class CompareRequest(JobRequest, frozen=True):
    """Replay a subject's sessions under each arm, as planned when the comparison was asked for."""

    kind = "compare"

    request: Comparison
    sessions: list[int]  # their numbers
    arms: list[Arm]


def queue_comparison(db: Db, comparison: Comparison, sessions: list[int], arms: list[Arm]) -> int:
    """Queues a planned comparison, and returns the job's id."""
    without_atlas = comparison.model_copy(update={"atlas": ()})  # The arms hold its regions by now.
    request = CompareRequest(request=without_atlas, sessions=sessions, arms=arms)
    return submit(db, request, f"Compare methods on {comparison.subject}", comparison.subject)


# -- Turns a comparison's arms into replays, and orders them so that nothing is trained twice.


class Replay(NamedTuple):
    """One arm under one seed, or a part of it that others need too."""

    name: str  # for progress, and for a failure
    spec: ReplaySpec

    @property
    def size(self) -> int:
        """The number of sessions that it learns, as a measure of its work."""
        return sum(len(step.new) for step in self.spec.steps)


def _replay_steps(arm: Arm, session_ids: Mapping[int, int]) -> list[ReplayStep]:
    """Says which sessions each step builds on, learns and is scored on."""
    steps = []
    past: list[int] = []
    for numbers in arm.steps:
        added = [session_ids[number] for number in numbers]
        earlier = past if arm.training == "continued" else []
        new = past + added if arm.training == "joint" else added
        scored = list(session_ids.values()) if arm.scored_on_all else earlier + new
        steps.append(ReplayStep(earlier=earlier, new=new, scored=scored))
        past = past + added
    return steps


def replays_of(
    arm: Arm, seeds: int, data: TaskData, session_ids: Mapping[int, int], pool: list[int], folder: str
) -> list[Replay]:
    """Makes an arm's replay for each seed. `session_ids` are by the sessions' numbers.

    Only a network has a seed, so the specs of any other decoder are all alike.
    """
    if arm.columns:
        data = data.model_copy(update={"columns": arm.columns, "voxels": len(arm.columns)})
    key = tasks.data_key(data)
    steps = _replay_steps(arm, session_ids)

    replays = []
    for seed in range(seeds):
        recipe = arm.recipe
        if isinstance(recipe, NetworkRecipe):
            recipe = recipe.model_copy(update={"seed": recipe.seed + seed})
        spec = ReplaySpec(data=data, data_key=key, recipe=recipe, steps=steps, pool=pool, folder=folder)
        replays.append(Replay(f"{arm.label}, seed {seed}", spec))
    return replays


def _distinct(replays: Iterable[Replay]) -> list[Replay]:
    """Keeps the first of any replays that end in the same model by the same steps."""
    by_work: dict[tuple[str, str], Replay] = {}
    for replay in replays:
        last_key = tasks.step_keys(replay.spec)[-1]
        by_work.setdefault((last_key, repr(replay.spec.steps)), replay)
    return list(by_work.values())


def _guides(networks: Sequence[Replay]) -> list[Replay]:
    """Gives the replays of the linear decoders that these networks build on."""
    guides = []
    for network in networks:
        if spec := tasks.guide_spec(network.spec):
            guides.append(Replay("linear", spec))
    return guides


def _shared_first_steps(networks: Sequence[Replay]) -> list[Replay]:
    """Gives a replay of one step for each first step that several of these networks have in common."""
    first_keys = [tasks.step_keys(network.spec)[0] for network in networks]
    uses = Counter(first_keys)
    shared = []
    for network, key in zip(networks, first_keys, strict=True):
        if uses[key] > 1:
            first_step_alone = network.spec.model_copy(update={"steps": network.spec.steps[:1]})
            shared.append(Replay(network.name, first_step_alone))
    return _distinct(shared)


def in_stages(replays: Sequence[Replay]) -> list[list[Replay]]:
    """Sorts replays into stages: the linear decoders, then shared first steps, then the networks in full.

    What several replays need comes before them, so that it is trained once even where they run side by side.
    """
    networks = _distinct(replay for replay in replays if isinstance(replay.spec.recipe, NetworkRecipe))
    linear = [replay for replay in replays if not isinstance(replay.spec.recipe, NetworkRecipe)]
    linear_and_guides = _distinct(linear + _guides(networks))
    return [linear_and_guides, _shared_first_steps(networks), networks]


# -- Replays a subject's sessions under each arm and seed of a comparison, and records how they did.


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
        raise InputError(
            "changed_meanwhile",
            f"Since this was queued, {wording.sessions(withdrawn)} was held or excluded. Compare again.",
        )
    sessions = [jobs.session_spec(db, row) for row in rows]
    subject = rows[0].subject
    return _SubjectData(
        voxels=subject.voxels,
        sessions=sessions,
        session_ids={row.number: row.id for row in rows},
        pool=jobs.pool_for(db, sessions),
        folder=f"{cache_folder(subject.id)}/replays",
    )


def _plan_replays(
    context: jobs.JobContext, request: CompareRequest, subject: _SubjectData, progress: Progress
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


def _lane_steps(context: jobs.JobContext, replay: Replay, failures: list[Exception], progress: Progress) -> jobs.Steps:
    """Yields a replay to be run, unless all of it is cached. If it fails, the error is added to `failures`."""
    if not all(tasks.read_replay(context.store.files, replay.spec)):
        with context.lease.blaming(replay.name, failures.append):
            yield replay.spec, progress.prefixed(f"Comparing {replay.name}: ")


def _run_replays(context: jobs.JobContext, replays: Sequence[Replay], progress: Progress) -> None:
    """Runs the replays stage by stage, and then raises the first failure, if there was one.

    One that fails does not stop the others, whose steps are then cached for a comparison without it.
    """
    stages = in_stages(replays)
    sizes = [sum(replay.size for replay in stage) for stage in stages]
    failures: list[Exception] = []
    for stage, part in zip(stages, progress.split(*sizes), strict=True):
        lanes = [jobs.Lane(replay.size, partial(_lane_steps, context, replay, failures)) for replay in stage]
        jobs.run_lanes(context, lanes, part)
    if failures:
        raise failures[0]


def _read_ranks(files: StudyFiles, replays: Sequence[Replay]) -> ArmRanks:
    """Reads from the cache what one arm's replays have left there."""
    ranks_by_seed = []
    for replay in replays:
        cached = tasks.read_replay(files, replay.spec)
        if any(ranks is None for ranks in cached):
            raise VoxelkeepError("cache_lost", "The study's cache was emptied during the comparison. Retry it.")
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
    context = jobs.JobContext(lease)
    files = lease.store.files
    find_unshown_test_images(context.store, lease.write, progress.paused())
    with lease.store.read() as db:
        subject = _read_subject(db, request)

    planning, replaying, scoring = progress.split(1, 48, 1)
    replays_by_arm = _plan_replays(context, request, subject, planning)
    all_replays = [replay for replays in replays_by_arm for replay in replays]
    _run_replays(context, all_replays, replaying)

    ranks_by_arm = [_read_ranks(files, replays) for replays in replays_by_arm]
    result = summarise(request.request, request.arms, ranks_by_arm, subject.voxels, scoring)
    with lease.write() as db:
        _record(db, lease.job, result)
    delete_own_under(files, f"{subject.folder}/weights")
