"""Replays a subject's sessions under each arm and seed of a comparison, and records how they did."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate

from voxelkeep import wording
from voxelkeep.comparisons.arms import Arm
from voxelkeep.comparisons.requests import CompareRequest
from voxelkeep.comparisons.summary import summarise
from voxelkeep.compute.context import JobContext
from voxelkeep.compute.gathering import pool_for, session_spec
from voxelkeep.compute.lanes import Lane, Steps, run_lanes
from voxelkeep.errors import InputError
from voxelkeep.jobs.lease import Lease
from voxelkeep.progress import Progress
from voxelkeep.recipes import NetworkRecipe
from voxelkeep.sessions.splits import find_unshown_test_images
from voxelkeep.states import USABLE_STATES
from voxelkeep.store import lookup
from voxelkeep.store.deleting import delete_own_under
from voxelkeep.store.places import cache_folder
from voxelkeep.store.tables import ComparisonRow
from voxelkeep.tasks.replay import data_key, guide_spec, read_replay, step_keys
from voxelkeep.tasks.specs import ReplaySpec, ReplayStep, TaskData

_Named = tuple[str, ReplaySpec]


def _steps(arm: Arm, ids: dict[int, int]) -> list[ReplayStep]:
    added = [[ids[number] for number in step] for step in arm.steps]
    steps = []
    for new, so_far in zip(added, accumulate(added), strict=True):
        earlier = so_far[: -len(new)] if arm.training == "continued" else []
        new = so_far if arm.training == "joint" else new
        steps.append(
            ReplayStep(earlier=earlier, new=new, scored=[*ids.values()] if arm.scored_on_all else earlier + new)
        )
    return steps


def _by_seed(
    arm: Arm, seeds: int, data: TaskData, ids: dict[int, int], pool: list[int], folder: str
) -> list[ReplaySpec]:
    if arm.columns:
        data = data.model_copy(update={"columns": arm.columns, "voxels": len(arm.columns)})
    recipes = [
        arm.recipe.model_copy(update={"seed": arm.recipe.seed + seed})
        if isinstance(arm.recipe, NetworkRecipe)
        else arm.recipe
        for seed in range(seeds)
    ]
    key = data_key(data)
    return [
        ReplaySpec(data=data, data_key=key, recipe=r, steps=_steps(arm, ids), pool=pool, folder=folder) for r in recipes
    ]


def _distinct(named: Iterable[_Named]) -> list[_Named]:
    found: dict[tuple[str, str], _Named] = {}
    for name, spec in named:
        found.setdefault((step_keys(spec)[-1], repr(spec.steps)), (name, spec))
    return list(found.values())


def _stages(named: Sequence[_Named]) -> list[list[_Named]]:
    """What several replays need comes before them, so that it is trained once even where they run side by side."""
    networks = _distinct(pair for pair in named if isinstance(pair[1].recipe, NetworkRecipe))
    guides = [("linear", guide) for _, spec in networks if (guide := guide_spec(spec))]
    linear = _distinct([*(pair for pair in named if not isinstance(pair[1].recipe, NetworkRecipe)), *guides])
    firsts = [(name, spec.model_copy(update={"steps": spec.steps[:1]})) for name, spec in networks]
    uses = Counter(step_keys(spec)[0] for _, spec in firsts)
    return [linear, _distinct(pair for pair in firsts if uses[step_keys(pair[1])[0]] > 1), networks]


def _size(spec: ReplaySpec) -> int:
    return sum(len(step.new) for step in spec.steps)


def _replay(context: JobContext, name: str, spec: ReplaySpec, failures: list[Exception], progress: Progress) -> Steps:
    """One that fails does not stop the others, whose steps are then cached for a comparison without it."""
    if not all(read_replay(context.store.files, spec)):
        with context.lease.blaming(name, failures.append):
            yield spec, progress.part(0, 1, f"Comparing {name}: ")


def run_compare(request: CompareRequest, lease: Lease, progress: Progress) -> None:
    """Runs a comparison's replays, and records how each arm did."""
    context, files = JobContext(lease), lease.store.files
    comparison = request.request
    arms = request.arms
    find_unshown_test_images(context.store, lease.write, progress.part(0, 0))
    with lease.store.read() as db:
        rows = [lookup.get_session(db, comparison.subject, number) for number in request.sessions]
        if withdrawn := [row.number for row in rows if row.state not in USABLE_STATES]:
            raise InputError(
                f"Since this was queued, {wording.sessions(withdrawn)} was held or excluded. Compare again."
            )
        ids, sessions = {row.number: row.id for row in rows}, [session_spec(db, row) for row in rows]
        subject_id, voxels, pool = rows[0].subject_id, rows[0].subject.voxels, pool_for(db, sessions)
    folder = f"{cache_folder(subject_id)}/replays"
    data_by_target = {
        kind: context.task_data(voxels, sessions, pool, kind, progress.part(0, 0.02))
        for kind in sorted({arm.recipe.target for arm in arms}, key=lambda kind: kind == "class")
    }
    specs = [_by_seed(arm, comparison.seeds, data_by_target[arm.recipe.target], ids, pool, folder) for arm in arms]
    named = [
        (f"{arm.label}, seed {seed}", s) for arm, line in zip(arms, specs, strict=True) for seed, s in enumerate(line)
    ]

    failures: list[Exception] = []
    stages = [
        [Lane(_size(spec), partial(_replay, context, name, spec, failures)) for name, spec in stage]
        for stage in _stages(named)
    ]
    ends = [0, *accumulate(sum(lane.size for lane in lanes) for lanes in stages)]
    for lanes, start, end in zip(stages, ends, ends[1:], strict=False):
        run_lanes(context, lanes, progress.part(0.02, 0.98).part(start / ends[-1], end / ends[-1]))
    if failures:
        raise failures[0]

    ranks = [[read_replay(files, spec) for spec in line] for line in specs]
    result = summarise(comparison, arms, ranks, voxels, progress.part(0.98, 1))
    with lease.write() as db:
        subject = lookup.get_subject(db, comparison.subject)
        db.merge(
            ComparisonRow(
                id=lease.job, subject_id=subject.id, title=result.title, result=result.model_dump(mode="json")
            )
        )
        lookup.record_event(db, f"Compared {', '.join(arm.label for arm in arms)}", subject)
    delete_own_under(files, f"{folder}/weights")
