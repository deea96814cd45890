"""The ranks of a comparison's replays become its scores and paired differences."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from voxelkeep.comparisons.arms import Arm
from voxelkeep.comparisons.results import PAPER_POOL, ArmResult, ComparisonResult, Difference, Run, StepResult
from voxelkeep.errors import VoxelkeepError
from voxelkeep.experiments import Comparison, Training
from voxelkeep.progress import Progress
from voxelkeep.recipes import DIRECTIONS, Direction
from voxelkeep.scores import Estimate
from voxelkeep.scoring.accuracy import Ranks, estimate, hits_by_seed, mean_score, score
from voxelkeep.scoring.forgetting import History, backward_transfer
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


def _histories(steps: Sequence[StepRanks]) -> list[History]:
    """Gives the test trials that each step added, brain to image, under that step and every later one."""
    ranks = [step.ranks("brain_to_image") for step in steps]
    histories: list[History] = []
    start = 0
    for index, step in enumerate(ranks):
        own_rows = np.arange(start, len(step))  # Each step scores the trials of the one before, then its own.
        histories.append([later[own_rows] for later in ranks[index:]])
        start = len(step)
    return histories


def _backward_transfer(arm: Arm, replays: Replays) -> Estimate | None:
    if arm.training == "window":  # Its models never see each other's sessions.
        return None
    return backward_transfer([_histories(steps) for steps in replays])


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
) -> ComparisonResult:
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
    return ComparisonResult(
        request=request, arms=results, differences=list(_differences(results, replays)), devices=sorted(devices)
    )
