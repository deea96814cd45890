"""A comparison's figures unrounded, as the rows of CSV files."""

from voxelkeep import wording
from voxelkeep.charts import Cell
from voxelkeep.comparisons.results import ComparisonResult, Run
from voxelkeep.recipes import DIRECTIONS, Direction
from voxelkeep.report.document import with_bounds
from voxelkeep.scores import METRICS, Estimate


def _estimate_cells(estimate: Estimate | None) -> list[Cell]:
    """Fills the three columns that `with_bounds` names."""
    if estimate is None:
        return [None, None, None]
    return [estimate.value, estimate.low, estimate.high]


def _score_cells(run: Run, direction: Direction) -> list[Cell]:
    """Gives every score of single trials with their pool and count, then top-1 of averaged ones with their pool."""
    single = run.single[direction]
    cells: list[Cell] = []
    for metric in METRICS:
        cells += _estimate_cells(single.of(metric) if single else None)
    cells.append(single.pool if single else None)
    cells.append(single.trials if single else 0)

    averaged = run.averaged[direction]
    cells += _estimate_cells(averaged.top1 if averaged else None)
    cells.append(averaged.pool if averaged else None)
    return cells


def _result_rows(result: ComparisonResult) -> list[list[Cell]]:
    """Gives a row for each arm, seed, step and direction."""
    header: list[Cell] = ["method", "seed", "step", "direction"]
    header += [*with_bounds(*METRICS), "pool", "trials", *with_bounds("averaged_top1"), "averaged_pool"]
    header += ["first_session", "last_session", "voxels", "parameters", "flops", "seconds"]
    rows = [header]
    for arm in result.arms:
        for seed in range(result.request.seeds):
            for number, step in enumerate(arm.steps, 1):
                run = step.runs[seed]
                for direction in DIRECTIONS:
                    row: list[Cell] = [arm.label, seed, number, direction]
                    row += _score_cells(run, direction)
                    row += [step.sessions[0], step.sessions[-1], arm.voxels, arm.parameters, arm.flops, run.seconds]
                    rows.append(row)
    return rows


def _difference_rows(result: ComparisonResult) -> list[list[Cell]]:
    """Gives a row for each pair of arms and direction."""
    rows: list[list[Cell]] = [["method", "against", "direction", *with_bounds("top1", "two_way")]]
    for difference in result.differences:
        top1 = _estimate_cells(difference.top1)
        two_way = _estimate_cells(difference.two_way)
        rows.append([difference.method, difference.against, difference.direction, *top1, *two_way])
    return rows


def _paper_rows(result: ComparisonResult) -> list[list[Cell]]:
    """Gives top-1 for each direction and arm, with a column for each step."""
    step_names = ["top1"]
    if result.has_steps:
        # In words, since a bare 1-20 would become a date in a spreadsheet.
        step_names = [wording.sessions(step.sessions) for step in result.arms[0].steps]
    rows: list[list[Cell]] = [["direction", "method", *step_names]]
    for direction in DIRECTIONS:
        for arm in result.arms:
            top1 = [score.top1.value if score else None for score in arm.step_scores(direction)]
            rows.append([direction, arm.label, *top1])
    return rows


def unrounded_tables(result: ComparisonResult) -> dict[str, list[list[Cell]]]:
    """Gives each table, header first, by the name of its file."""
    return {"results": _result_rows(result), "differences": _difference_rows(result), "table": _paper_rows(result)}
