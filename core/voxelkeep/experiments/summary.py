"""Scores the ranks that a comparison's replays gave, and computes the paired differences between its methods."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from voxelkeep.experiments.methods import Comparison, Training
from voxelkeep.experiments.plan import PlannedMethod
from voxelkeep.experiments.results import PAPER_POOL, ComparisonResult, Difference, MethodResult, SeedResult, StepResult
from voxelkeep.learning.recipes import DIRECTIONS, Direction
from voxelkeep.metrics.retrieval import History, Ranks, backward_transfer, estimate, hits_by_seed, mean_score, score
from voxelkeep.metrics.scores import Estimate
from voxelkeep.progress import Progress
from voxelkeep.store.arrays import StepRanks

# By seed, then by step.
MethodRanks = Sequence[Sequence[StepRanks]]


def _score_seed(ranks: StepRanks) -> SeedResult:
    _, _, seconds = ranks.cost
    return SeedResult(
        single={direction: score(ranks.ranks(direction)) for direction in DIRECTIONS},
        averaged={direction: score(ranks.averaged_ranks(direction), PAPER_POOL) for direction in DIRECTIONS},
        seconds=seconds,
    )


def _score_step(method: PlannedMethod, so_far: MethodRanks) -> StepResult:
    """Scores the last of some steps over all seeds, and under each."""
    ranks_by_seed = [steps[-1] for steps in so_far]
    first_seed = so_far[0]
    single = {}
    averaged = {}
    for direction in DIRECTIONS:
        single[direction] = mean_score([ranks.ranks(direction) for ranks in ranks_by_seed])
        averaged[direction] = mean_score([ranks.averaged_ranks(direction) for ranks in ranks_by_seed], PAPER_POOL)
    return StepResult(
        sessions=method.steps[len(first_seed) - 1],
        single=single,
        averaged=averaged,
        runs=[_score_seed(ranks) for ranks in ranks_by_seed],
        backward_transfer=_backward_transfer(method, so_far),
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


def _backward_transfer(method: PlannedMethod, method_ranks: MethodRanks) -> Estimate | None:
    if method.training == "window":  # Its models never see each other's sessions.
        return None
    return backward_transfer([_histories(steps) for steps in method_ranks])


def _outcome_ranks(training: Training, method_ranks: MethodRanks, direction: Direction) -> list[Ranks]:
    """Gives, for each seed, the ranks that make a method's outcome: those of every window, or else of the last step.

    A trial with no other candidate is left out.
    """
    ranks_by_seed = []
    for steps in method_ranks:
        counted_steps = steps if training == "window" else steps[-1:]
        ranks_by_step = [step.ranks(direction) for step in counted_steps]
        scorable = [ranks[ranks.candidates > 1] for ranks in ranks_by_step]
        ranks_by_seed.append(Ranks.join(scorable))
    return ranks_by_seed


def _score_method(method: PlannedMethod, method_ranks: MethodRanks, voxels: int) -> MethodResult:
    steps = []
    for count in range(1, len(method.steps) + 1):
        steps.append(_score_step(method, [seed_steps[:count] for seed_steps in method_ranks]))
    outcome = {
        direction: mean_score(_outcome_ranks(method.training, method_ranks, direction)) for direction in DIRECTIONS
    }
    last_step = method_ranks[0][-1]
    parameters, operations, _ = last_step.cost
    return MethodResult(
        **method.model_dump(include={"label", "description", "recipe", "training"}),
        voxels=voxels,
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


def _differences(
    method: MethodResult, method_ranks: MethodRanks, against: str, against_ranks: MethodRanks
) -> list[Difference]:
    """Subtracts the outcome of the method labelled `against` from another's, in each direction that has a score."""
    differences = []
    for direction, outcome in method.outcome.items():
        if outcome is None:
            continue
        ranks = _outcome_ranks(method.training, method_ranks, direction)
        baseline = _outcome_ranks(method.training, against_ranks, direction)
        top1 = _paired_change(ranks, baseline, outcome.pool)
        two_way = _paired_change(ranks, baseline, pool=2)
        differences.append(
            Difference(method=method.label, against=against, direction=direction, top1=top1, two_way=two_way)
        )
    return differences


def summarise(
    request: Comparison,
    methods: Sequence[PlannedMethod],
    ranks: Sequence[MethodRanks],
    voxels: Sequence[int],
    progress: Progress,
) -> ComparisonResult:
    """Scores each method, and compares it with every method before it. `ranks` and `voxels` are by method."""
    results = []
    for index, (method, part) in enumerate(progress.each(methods)):
        part(f"Scoring {method.label}")
        results.append(_score_method(method, ranks[index], voxels[index]))

    differences = []
    for earlier, later in combinations(range(len(methods)), 2):
        differences += _differences(results[later], ranks[later], methods[earlier].label, ranks[earlier])
    devices = {str(step.device) for method_ranks in ranks for steps in method_ranks for step in steps}
    return ComparisonResult(request=request, arms=results, differences=differences, devices=sorted(devices))
