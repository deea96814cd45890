"""The comparison job: it replays a subject's sessions under each method and seed, and records the scores.

A replay trains one recipe step by step, apart from the study's models. It is the task in `tasks/comparison.py`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from voxelkeep import jobs, tasks
from voxelkeep.display import wording
from voxelkeep.errors import InputError, VoxelkeepError
from voxelkeep.experiments.methods import Comparison
from voxelkeep.experiments.plan import PlannedMethod
from voxelkeep.experiments.results import ComparisonResult
from voxelkeep.experiments.summary import MethodRanks, summarise
from voxelkeep.jobs.lease import Lease
from voxelkeep.jobs.queue import JobRequest, submit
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
from voxelkeep.tasks.specs import ReplaySpec, ReplayStep, TaskData


class CompareRequest(JobRequest, frozen=True):
    """Replay a subject's sessions under each method, as planned when the comparison was asked for."""

    kind = "compare"

    request: Comparison
    sessions: list[int]  # their numbers
    arms: list[PlannedMethod]


def queue_comparison(db: Db, comparison: Comparison, sessions: list[int], methods: list[PlannedMethod]) -> int:
    """Queues a planned comparison, and returns the job's id."""
    without_atlas = comparison.model_copy(update={"atlas": ()})  # The planned methods hold its regions.
    request = CompareRequest(request=without_atlas, sessions=sessions, arms=methods)
    return submit(db, request, f"Compare methods on {comparison.subject}", comparison.subject)


class _Replay(NamedTuple):
    """One method under one seed, or a part of it that others need too."""

    name: str  # for progress, and for a failure
    spec: ReplaySpec

    @property
    def size(self) -> int:
        """The number of sessions that it learns, as a measure of its work."""
        return sum(len(step.new) for step in self.spec.steps)


def _replay_steps(method: PlannedMethod, session_ids: Mapping[int, int]) -> list[ReplayStep]:
    """Says which sessions each step builds on, learns and is scored on."""
    steps = []
    past: list[int] = []
    for numbers in method.steps:
        added = [session_ids[number] for number in numbers]
        earlier = past if method.training == "continued" else []
        new = past + added if method.training == "joint" else added
        scored = list(session_ids.values()) if method.scored_on_all else earlier + new
        steps.append(ReplayStep(earlier=earlier, new=new, scored=scored))
        past = past + added
    return steps


def _seed_replays(
    method: PlannedMethod, seeds: int, data: TaskData, session_ids: Mapping[int, int], pool: list[int], folder: str
) -> list[_Replay]:
    """Makes a method's replay for each seed. `session_ids` are by session number.

    Only a network has a seed, so the specs of any other decoder are all equal.
    """
    if method.columns:
        data = data.model_copy(update={"columns": method.columns, "voxels": len(method.columns)})
    key = tasks.data_key(data)
    steps = _replay_steps(method, session_ids)

    replays = []
    for seed in range(seeds):
        recipe = method.recipe
        if isinstance(recipe, NetworkRecipe):
            recipe = recipe.model_copy(update={"seed": recipe.seed + seed})
        spec = ReplaySpec(data=data, data_key=key, recipe=recipe, steps=steps, pool=pool, folder=folder)
        replays.append(_Replay(f"{method.label}, seed {seed}", spec))
    return replays


def _distinct(replays: Iterable[_Replay]) -> list[_Replay]:
    """Keeps the first of any replays that end in the same model by the same steps."""
    by_work: dict[tuple[str, str], _Replay] = {}
    for replay in replays:
        last_key = tasks.step_keys(replay.spec)[-1]
        by_work.setdefault((last_key, repr(replay.spec.steps)), replay)
    return list(by_work.values())


def _shared_first_steps(networks: Sequence[_Replay]) -> list[_Replay]:
    """Gives a replay of one step for each first step that several of these networks have in common."""
    first_keys = [tasks.step_keys(network.spec)[0] for network in networks]
    uses = Counter(first_keys)
    shared = []
    for network, key in zip(networks, first_keys, strict=True):
        if uses[key] > 1:
            first_step_alone = network.spec.model_copy(update={"steps": network.spec.steps[:1]})
            shared.append(_Replay(network.name, first_step_alone))
    return _distinct(shared)


def _in_stages(replays: Sequence[_Replay]) -> list[list[_Replay]]:
    """Sorts replays into stages: the linear decoders and guides, then shared first steps, then the networks in full.

    What several replays need comes before them, so that it is trained once even where they run side by side.
    """
    networks = _distinct(replay for replay in replays if isinstance(replay.spec.recipe, NetworkRecipe))
    linear = [replay for replay in replays if not isinstance(replay.spec.recipe, NetworkRecipe)]
    guides = [_Replay("linear", spec) for network in networks if (spec := tasks.teacher_spec(network.spec))]
    return [_distinct(linear + guides), _shared_first_steps(networks), networks]


def _plan_replays(context: jobs.JobContext, request: CompareRequest, progress: Progress) -> list[list[_Replay]]:
    """Makes the targets, and gives the replays by method and seed. It refuses if a session has become unusable."""
    with context.store.read() as db:
        rows = [lookup.get_session(db, request.request.subject, number) for number in request.sessions]
        if withdrawn := [row.number for row in rows if row.state not in USABLE_STATES]:
            raise InputError(
                "changed_meanwhile",
                f"Since this was queued, {wording.sessions(withdrawn)} was held or excluded. Compare again.",
            )
        subject = rows[0].subject
        sessions = [jobs.session_spec(db, row) for row in rows]
        pool = jobs.pool_for(db, sessions)
    session_ids = {row.number: row.id for row in rows}
    folder = f"{cache_folder(subject.id)}/replays"

    # The class token comes last, because embedding any other kind of target caches it too.
    kinds = sorted({method.recipe.target for method in request.arms}, key=lambda kind: kind == "class")
    data = {kind: context.task_data(subject.voxels, sessions, pool, kind, progress) for kind in kinds}
    seeds = request.request.seeds
    return [
        _seed_replays(method, seeds, data[method.recipe.target], session_ids, pool, folder) for method in request.arms
    ]


def _run_replay(replay: _Replay, failures: list[Exception], runner: jobs.TaskRunner, progress: Progress) -> None:
    """Runs a replay, unless all of it is cached. If it fails, the error is added to `failures`."""
    lease = runner.context.lease
    if not all(tasks.read_replay(lease.store.files, replay.spec)):
        with lease.isolating_failure(replay.name, failures.append):
            runner.run(replay.spec, progress.prefixed(f"Comparing {replay.name}: "))


def _run_replays(context: jobs.JobContext, replays: Sequence[_Replay], progress: Progress) -> None:
    """Runs the replays stage by stage, and then raises the first failure, if there was one.

    One that fails does not stop the others, whose steps are then cached for a comparison without it.
    """
    stages = _in_stages(replays)
    sizes = [sum(replay.size for replay in stage) for stage in stages]
    failures: list[Exception] = []
    for stage, part in zip(stages, progress.split(*sizes), strict=True):
        chains = [jobs.TaskChain(replay.size, partial(_run_replay, replay, failures)) for replay in stage]
        jobs.run_chains(context, chains, part)
    if failures:
        raise failures[0]


def _read_ranks(files: StudyFiles, replays: Sequence[_Replay]) -> MethodRanks:
    """Reads from the cache what one method's replays have left there."""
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
    labels = ", ".join(method.label for method in result.arms)
    lookup.record_event(db, f"Compared {labels}", subject)


def run_compare(request: CompareRequest, lease: Lease, progress: Progress) -> None:
    context = jobs.JobContext(lease)
    files = lease.store.files
    find_unshown_test_images(context.store, lease.write, progress.paused())
    planning, replaying, scoring = progress.split(1, 48, 1)
    replays_by_method = _plan_replays(context, request, planning)
    all_replays = [replay for replays in replays_by_method for replay in replays]
    _run_replays(context, all_replays, replaying)

    ranks_by_method = [_read_ranks(files, replays) for replays in replays_by_method]
    voxels = [replays[0].spec.data.voxels for replays in replays_by_method]
    result = summarise(request.request, request.arms, ranks_by_method, voxels, scoring)
    with lease.write() as db:
        _record(db, lease.job, result)
    delete_own_under(files, f"{all_replays[0].spec.folder}/weights")
