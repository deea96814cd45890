"""The ranks of a comparison's replays become its scores and paired differences."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from voxelkeep.experiments.methods import Comparison, Training
from voxelkeep.experiments.plan import Arm
from voxelkeep.experiments.results import PAPER_POOL, ArmResult, ComparisonResult, Difference, Run, StepResult
from voxelkeep.learning.recipes import DIRECTIONS, Direction
from voxelkeep.metrics.retrieval import History, Ranks, backward_transfer, estimate, hits_by_seed, mean_score, score
from voxelkeep.metrics.scores import Estimate
from voxelkeep.progress import Progress
from voxelkeep.store.arrays import StepRanks

# By seed, then by step.
ArmRanks = Sequence[Sequence[StepRanks]]


class _ScoredArm(NamedTuple):
    result: ArmResult
    ranks: ArmRanks


def _score_run(ranks: StepRanks) -> Run:
    """Scores one step under one seed."""
    _, _, seconds = ranks.cost
    return Run(
        single={direction: score(ranks.ranks(direction)) for direction in DIRECTIONS},
        averaged={direction: score(ranks.averaged_ranks(direction), PAPER_POOL) for direction in DIRECTIONS},
        seconds=seconds,
    )


def _score_step(arm: Arm, so_far: ArmRanks) -> StepResult:
    """Scores the last of some steps over all seeds, and under each."""
    ranks_by_seed = [steps[-1] for steps in so_far]
    first_seed = so_far[0]
    single = {}
    averaged = {}
    for direction in DIRECTIONS:
        single[direction] = mean_score([ranks.ranks(direction) for ranks in ranks_by_seed])
        averaged[direction] = mean_score([ranks.averaged_ranks(direction) for ranks in ranks_by_seed], PAPER_POOL)
    runs = [_score_run(ranks) for ranks in ranks_by_seed]
    return StepResult(
        sessions=arm.steps[len(first_seed) - 1],
        single=single,
        averaged=averaged,
        runs=runs,
        backward_transfer=_backward_transfer(arm, so_far),
        earlier_trials=len(first_seed[-2].rank) if len(first_seed) > 1 else 0,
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


def _backward_transfer(arm: Arm, arm_ranks: ArmRanks) -> Estimate | None:
    if arm.training == "window":  # Its models never see each other's sessions.
        return None
    return backward_transfer([_histories(steps) for steps in arm_ranks])


def _outcome_ranks(training: Training, arm_ranks: ArmRanks, direction: Direction) -> list[Ranks]:
    """Gives, for each seed, the ranks that make an arm's outcome: those of every window, or else of the last step.

    A trial with no other candidate is left out.
    """
    ranks_by_seed = []
    for steps in arm_ranks:
        counted_steps = steps if training == "window" else steps[-1:]
        ranks_by_step = [step.ranks(direction) for step in counted_steps]
        scorable = [ranks[ranks.candidates > 1] for ranks in ranks_by_step]
        ranks_by_seed.append(Ranks.join(scorable))
    return ranks_by_seed


def _score_arm(arm: Arm, arm_ranks: ArmRanks, subject_voxels: int) -> ArmResult:
    steps = []
    for count in range(1, len(arm.steps) + 1):
        steps.append(_score_step(arm, [seed_steps[:count] for seed_steps in arm_ranks]))
    outcome = {direction: mean_score(_outcome_ranks(arm.training, arm_ranks, direction)) for direction in DIRECTIONS}
    last_step = arm_ranks[0][-1]
    parameters, operations, _ = last_step.cost
    return ArmResult(
        **arm.model_dump(include={"label", "description", "recipe", "training"}),
        voxels=len(arm.columns) if arm.columns else subject_voxels,
        parameters=parameters,
        flops=operations,
        steps=steps,
        outcome=outcome,
        backward_transfer=steps[-1].backward_transfer,
    )


def _paired_change(ranks: Sequence[Ranks], against: Sequence[Ranks], pool: int) -> Estimate:
    """Estimates how much higher top-1 of `pool` is in `ranks` than in `against`, paired by trial and by seed."""
    changes = hits_by_seed(ranks, pool) - hits_by_seed(against, pool)  # seeds x trials
    return estimate(changes, ranks[0].image)


def _differences(method: _ScoredArm, against: _ScoredArm) -> list[Difference]:
    """Subtracts one arm's outcome from another's, in each direction that has a score."""
    training = method.result.training
    differences = []
    for direction in DIRECTIONS:
        outcome = method.result.outcome[direction]
        if outcome is None:
            continue
        method_ranks = _outcome_ranks(training, method.ranks, direction)
        against_ranks = _outcome_ranks(training, against.ranks, direction)
        difference = Difference(
            method=method.result.label,
            against=against.result.label,
            direction=direction,
            top1=_paired_change(method_ranks, against_ranks, outcome.pool),
            two_way=_paired_change(method_ranks, against_ranks, pool=2),
        )
        differences.append(difference)
    return differences


def summarise(
    request: Comparison, arms: Sequence[Arm], ranks_by_arm: Sequence[ArmRanks], voxels: int, progress: Progress
) -> ComparisonResult:
    """Scores each arm, and sets it against every arm before it. `voxels` is how many the subject has."""
    scored_arms = []
    devices: set[str] = set()
    for (arm, part), arm_ranks in zip(progress.each(arms), ranks_by_arm, strict=True):
        part(f"Scoring {arm.label}")
        scored_arms.append(_ScoredArm(_score_arm(arm, arm_ranks, voxels), arm_ranks))
        devices.update(str(step.device) for steps in arm_ranks for step in steps)

    differences = []
    for earlier, later in combinations(scored_arms, 2):
        differences += _differences(method=later, against=earlier)

    results = [scored.result for scored in scored_arms]
    return ComparisonResult(request=request, arms=results, differences=differences, devices=sorted(devices))
