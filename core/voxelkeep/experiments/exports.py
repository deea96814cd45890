"""Writes a comparison's report."""

from datetime import date
from pathlib import Path

from voxelkeep.display import wording
from voxelkeep.display.charts import Cell, TextTable
from voxelkeep.experiments.results import (
    ComparisonResult,
    Run,
    comparison_chart,
    forgetting_chart,
    outcome_table,
    paper_table,
    read_comparison,
    steps_table,
    verdict,
)
from voxelkeep.jobs.lease import Lease
from voxelkeep.jobs.queue import submit
from voxelkeep.jobs.scheduling import JobRequest
from voxelkeep.learning.recipes import DIRECTIONS, Direction
from voxelkeep.metrics.scores import METRICS, Estimate
from voxelkeep.progress import Progress
from voxelkeep.report.document import (
    SIGNATURE,
    Block,
    Document,
    Paragraph,
    Section,
    Table,
    figures,
    settings_text,
    with_bounds,
)
from voxelkeep.report.writing import RENDERERS, write_tables
from voxelkeep.store.database import Db, Store, read_settings
from voxelkeep.store.outputs import Output
from voxelkeep.store.tables import ComparisonRow, SubjectRow


class ComparisonReportRequest(JobRequest, frozen=True):
    """Write a finished comparison's tables and report."""

    kind = "report"

    comparison: int
    folder: Path
    overwrite: bool = False


def queue_comparison_report(db: Db, comparison: int, folder: Path, overwrite: bool) -> int:
    """Queues the report of a finished comparison, and returns the job's id."""
    subject = read_comparison(db, comparison).request.subject
    request = ComparisonReportRequest(comparison=comparison, folder=folder, overwrite=overwrite)
    return submit(db, request, "Write the comparison's report", subject)


# -- A comparison's figures unrounded, as the rows of CSV files.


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


# -- Writes a comparison's report.


_STEPS_IN_A_TABLE = 11


def _split_to_fit(table: TextTable) -> list[Table]:
    """Splits a table of many steps into several. Each repeats the first column, and only the first has the caption."""
    tables = []
    for start in range(1, len(table.header), _STEPS_IN_A_TABLE):
        columns = slice(start, start + _STEPS_IN_A_TABLE)
        caption = table.caption if start == 1 else ""
        header = [table.header[0], *table.header[columns]]
        rows = [[row[0], *row[columns]] for row in table.rows]
        tables.append(Table(caption, header, rows))
    return tables


def _step_blocks(result: ComparisonResult) -> list[Block]:
    """Gives the charts and tables of the scores after each step, if there is more than one step."""
    if not result.has_steps:
        return []
    charts = [comparison_chart(result, direction) for direction in DIRECTIONS]
    blocks = figures(forgetting_chart(result)) + figures(*charts)
    for direction in DIRECTIONS:
        blocks += _split_to_fit(steps_table(result, direction))
    return blocks


def _method_blocks(result: ComparisonResult) -> list[Block]:
    """Says how the comparison was run, and what each arm's settings were."""
    note = (
        f"Ran on {', '.join(result.devices)}. Every method had the same trials, splits and pool, and no update was "
        "rejected. The intervals make no allowance for the number of methods compared."
    )
    rows = [[arm.label, f"{arm.description} {settings_text(arm.recipe.model_dump())}."] for arm in result.arms]
    return [Paragraph(note, "note"), Table(caption="", header=[], rows=rows)]


def comparison_document(result: ComparisonResult, study: str, simulated: bool) -> Document:
    """Puts together the report's content, with the tables that go beside it. An empty section is left out."""
    sections = [
        Section("Verdict", [Paragraph(verdict(result))]),
        Section("Outcome", [Table(*outcome_table(result, direction)) for direction in DIRECTIONS]),
        Section("Step by step", _step_blocks(result)),
        Section("Beside the papers", [Table(*paper_table(result))]),
        Section("Methods", _method_blocks(result)),
    ]
    return Document(
        title=f"{result.request.subject}: {result.title[0].lower()}{result.title[1:]}",
        subtitle=f"Study {study}. {SIGNATURE} {date.today()}.",
        banner=wording.SIMULATED if simulated else "",
        sections=[section for section in sections if section.blocks],
        tables=unrounded_tables(result),
    )


def write_comparison(store: Store, job: int, folder: Path, overwrite: bool) -> None:
    """Writes a comparison's tables, and its report in both formats."""
    with store.read() as db:
        result = read_comparison(db, job)
        simulated = read_settings(db).simulated
        subject = db.get_one(SubjectRow, db.get_one(ComparisonRow, job).subject_id)
    document = comparison_document(result, store.root.name, simulated)
    with Output(store, "comparison", [subject.participant], overwrite).files(folder) as draft:
        write_tables(document, draft)
        for suffix, render in RENDERERS.items():
            (draft / f"report{suffix}").write_bytes(render(document))


def run_comparison_report(request: ComparisonReportRequest, lease: Lease, progress: Progress) -> None:
    """Writes a comparison's tables and report, as a job."""
    write_comparison(lease.store, request.comparison, request.folder, request.overwrite)
    with lease.write() as db:
        lease.add_result(db, f"Wrote the tables and the report in {request.folder}")
