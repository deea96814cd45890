"""The ranks of a comparison's replays become its scores and paired differences."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from voxelkeep.compared import PAPER_POOL, ArmResult, Compared, Difference, Run, StepResult
from voxelkeep.errors import VoxelkeepError
from voxelkeep.experiments import Arm, Comparison, Training
from voxelkeep.progress import Progress
from voxelkeep.recipes import DIRECTIONS, Direction
from voxelkeep.scoring.accuracy import Ranks, estimate, hits_by_seed, mean_score, score
from voxelkeep.scoring.scores import Estimate
from voxelkeep.store.arrays import StepRanks

# By seed, then by step.
Replays = Sequence[Sequence[StepRanks]]


def _run(ranks: StepRanks) -> Run:
    return Run(
        single={direction: score(ranks.ranks(direction)) for direction in DIRECTIONS},
        averaged={direction: score(ranks.averaged_ranks(direction), PAPER_POOL) for direction in DIRECTIONS},
        seconds=ranks.cost[2],
    )


def _step(sessions: list[int], seeds: Sequence[StepRanks]) -> StepResult:
    return StepResult(
        sessions=sessions,
        single={d: mean_score([ranks.ranks(d) for ranks in seeds]) for d in DIRECTIONS},
        averaged={d: mean_score([ranks.averaged_ranks(d) for ranks in seeds], PAPER_POOL) for d in DIRECTIONS},
        runs=[_run(ranks) for ranks in seeds],
    )


def _backward_transfer(arm: Arm, replays: Replays) -> Estimate | None:
    """Brain to image: the last step's two-way score minus that of the step that learned the trial's session."""
    last = replays[0][-1]
    if arm.training == "window" or len(arm.steps) < 2 or len(last.pool) < 2:
        return None
    # Each step scores the trials of the one before, then its own.
    counts = [0, *(len(ranks.rank) for ranks in replays[0][:-1])]
    if not counts[-1]:
        return None
    changes = []
    for steps in replays:
        hits = [ranks.ranks("brain_to_image").hits(2) for ranks in steps]
        first = np.concatenate([step[start:] for step, start in zip(hits[:-1], counts, strict=False)])
        changes.append(hits[-1][: counts[-1]] - first)
    return estimate(np.array(changes), last.image[: counts[-1]])


def _outcome(training: Training, replays: Replays, direction: Direction) -> list[Ranks]:
    """By seed."""
    counted = [
        [ranks.ranks(direction) for ranks in (steps if training == "window" else steps[-1:])] for steps in replays
    ]
    return [Ranks.join([ranks[ranks.candidates > 1] for ranks in steps]) for steps in counted]


def _differences(results: Sequence[ArmResult], replays: Sequence[Replays]) -> Iterator[Difference]:
    """Paired by trial and by seed."""
    for (against, before), (method, after) in combinations(zip(results, replays, strict=True), 2):
        for direction in DIRECTIONS:
            if found := method.outcome[direction]:
                old, new = (_outcome(method.training, side, direction) for side in (before, after))
                top1, two_way = (
                    estimate(hits_by_seed(new, pool) - hits_by_seed(old, pool), new[0].image)
                    for pool in (found.pool, 2)
                )
                yield Difference(
                    method=method.label, against=against.label, direction=direction, top1=top1, two_way=two_way
                )


def summarise(
    request: Comparison,
    arms: Sequence[Arm],
    cached: Sequence[Sequence[Sequence[StepRanks | None]]],
    voxels: int,
    progress: Progress,
) -> Compared:
    if any(ranks is None for seeds in cached for steps in seeds for ranks in steps):
        raise VoxelkeepError("The study's cache was emptied during the comparison. Retry it.")
    replays = [[[ranks for ranks in steps if ranks] for steps in seeds] for seeds in cached]
    results = []
    for index, (arm, seeds) in enumerate(zip(arms, replays, strict=True)):
        progress(f"Scoring {arm.label}", index / len(arms))
        parameters, operations, _ = seeds[0][-1].cost
        results.append(
            ArmResult(
                **arm.model_dump(include={"label", "description", "recipe", "training"}),
                voxels=len(arm.columns) if arm.columns else voxels,
                parameters=parameters,
                flops=operations,
                steps=[_step(*step) for step in zip(arm.steps, zip(*seeds, strict=True), strict=True)],
                outcome={direction: mean_score(_outcome(arm.training, seeds, direction)) for direction in DIRECTIONS},
                backward_transfer=_backward_transfer(arm, seeds),
            )
        )
    devices = {str(ranks.device) for seeds in replays for steps in seeds for ranks in steps}
    return Compared(
        request=request, arms=results, differences=list(_differences(results, replays)), devices=sorted(devices)
    )
