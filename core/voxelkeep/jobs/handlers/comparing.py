"""Replays a subject's sessions under each arm and seed of a comparison, and records how they did."""

import shutil
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import accumulate

from voxelkeep import wording
from voxelkeep.errors import InputError
from voxelkeep.experiments import Arm, Comparison
from voxelkeep.jobs.lanes import Lane, Steps, run_lanes
from voxelkeep.jobs.queue import Lease
from voxelkeep.jobs.workbench import Workbench, pool_for, session_spec
from voxelkeep.progress import Progress
from voxelkeep.recipes import LinearRecipe, NetworkRecipe
from voxelkeep.steps.replay import guide_spec, read_replay, step_keys
from voxelkeep.steps.specs import Material, ReplaySpec, ReplayStep
from voxelkeep.steps.summary import summarise
from voxelkeep.store import lookup
from voxelkeep.store.files import cache_folder
from voxelkeep.store.tables import ComparisonRow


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
    arm: Arm, seeds: int, material: Material, ids: dict[int, int], pool: list[int], folder: str
) -> list[ReplaySpec]:
    if arm.columns:
        material = material.model_copy(update={"columns": arm.columns, "voxels": len(arm.columns)})
    recipes = [
        arm.recipe.model_copy(update={"seed": arm.recipe.seed + seed})
        if isinstance(arm.recipe, NetworkRecipe)
        else arm.recipe
        for seed in range(seeds)
    ]
    return [ReplaySpec(material=material, recipe=r, steps=_steps(arm, ids), pool=pool, folder=folder) for r in recipes]


def _stages(named: Sequence[tuple[str, ReplaySpec]]) -> list[list[tuple[str, ReplaySpec]]]:
    """What several replays need comes before them, so that it is trained once even where they run side by side."""
    distinct = {(step_keys(spec)[-1], repr(spec.steps)): (name, spec) for name, spec in named}
    guides = [("linear", guide) for _, spec in distinct.values() if (guide := guide_spec(spec))]
    linear = [*guides, *(pair for pair in distinct.values() if isinstance(pair[1].recipe, LinearRecipe))]
    networks = [pair for pair in distinct.values() if isinstance(pair[1].recipe, NetworkRecipe)]
    firsts = [spec.model_copy(update={"steps": spec.steps[:1]}) for _, spec in networks]
    keys = [step_keys(spec)[0] for spec in firsts]
    shared = {
        key: ("a shared first step", spec) for key, spec in zip(keys, firsts, strict=True) if Counter(keys)[key] > 1
    }
    return [list({(step_keys(s)[-1], repr(s.steps)): (n, s) for n, s in linear}.values()), [*shared.values()], networks]


def _size(spec: ReplaySpec) -> int:
    return sum(len(step.new) for step in spec.steps)


def _replay(bench: Workbench, name: str, spec: ReplaySpec, progress: Progress) -> Steps:
    if not all(read_replay(bench.store.files, spec)):
        yield spec, progress.part(0, 1, f"Comparing {name}: ")


def run(lease: Lease, progress: Progress) -> None:
    bench, files = Workbench(lease), lease.store.files
    request, arms = Comparison(**lease.arguments["request"]), [Arm(**arm) for arm in lease.arguments["arms"]]
    bench.fill_pool(progress.part(0, 0))
    with lease.store.read() as db:
        rows = [lookup.get_session(db, request.subject, number) for number in lease.arguments["sessions"]]
        if withdrawn := [row.number for row in rows if row.state in ("held", "excluded")]:
            raise InputError(
                f"Since this was queued, {wording.sessions(withdrawn)} was held or excluded. Compare again."
            )
        ids, sessions = {row.number: row.id for row in rows}, [session_spec(db, row) for row in rows]
        subject_id, voxels, pool = rows[0].subject_id, rows[0].subject.voxels, pool_for(db, sessions)
    folder = f"{cache_folder(subject_id)}/replays"
    materials = {
        kind: bench.material(voxels, sessions, pool, kind, progress.part(0, 0.02))
        for kind in sorted({arm.recipe.target for arm in arms}, key=lambda kind: kind == "class")
    }
    specs = [_by_seed(arm, request.seeds, materials[arm.recipe.target], ids, pool, folder) for arm in arms]
    named = [
        (f"{arm.label}, seed {seed}", s) for arm, line in zip(arms, specs, strict=True) for seed, s in enumerate(line)
    ]

    stages = [
        [Lane(_size(spec), partial(_replay, bench, name, spec)) for name, spec in stage] for stage in _stages(named)
    ]
    ends = [0, *accumulate(sum(lane.size for lane in lanes) for lanes in stages)]
    for lanes, start, end in zip(stages, ends, ends[1:], strict=False):
        run_lanes(bench, lanes, progress.part(0.02, 0.98).part(start / ends[-1], end / ends[-1]))

    ranks = [[read_replay(files, spec) for spec in line] for line in specs]
    result = summarise(request, arms, ranks, voxels, progress.part(0.98, 1))
    with lease.write() as db:
        subject = lookup.get_subject(db, request.subject)
        db.merge(
            ComparisonRow(
                id=lease.job, subject_id=subject.id, title=result.title, result=result.model_dump(mode="json")
            )
        )
        lookup.record_event(db, f"Compared {', '.join(arm.label for arm in arms)}", subject)
    shutil.rmtree(files.path(f"{folder}/weights"), ignore_errors=True)
