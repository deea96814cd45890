"""Writes a comparison's report, and its unrounded figures as CSV files."""

from datetime import date
from pathlib import Path

from voxelkeep.display import wording
from voxelkeep.display.charts import Cell, TextTable, bounded_cells
from voxelkeep.experiments.results import (
    ComparisonResult,
    SeedResult,
    comparison_chart,
    forgetting_chart,
    outcome_table,
    paper_table,
    read_comparison,
    steps_table,
    verdict,
)
from voxelkeep.jobs.lease import Lease
from voxelkeep.jobs.queue import JobRequest, submit
from voxelkeep.learning.recipes import DIRECTIONS, Direction
from voxelkeep.metrics.scores import METRICS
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

_STEPS_PER_TABLE = 11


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


def _score_cells(scores: SeedResult, direction: Direction) -> list[Cell]:
    """Gives every score of single trials with their pool and count, then top-1 of averaged ones with their pool."""
    single = scores.single[direction]
    cells: list[Cell] = []
    for metric in METRICS:
        cells += bounded_cells(single.of(metric) if single else None)
    cells += [single.pool, single.trials] if single else [None, 0]

    averaged = scores.averaged[direction]
    cells += bounded_cells(averaged.top1 if averaged else None)
    cells.append(averaged.pool if averaged else None)
    return cells


def _result_rows(result: ComparisonResult) -> list[list[Cell]]:
    """Gives a row for each method, seed, step and direction."""
    header: list[Cell] = ["method", "seed", "step", "direction"]
    header += [*with_bounds(*METRICS), "pool", "trials", *with_bounds("averaged_top1"), "averaged_pool"]
    header += ["first_session", "last_session", "voxels", "parameters", "flops", "seconds"]
    rows = [header]
    for method in result.arms:
        size = [method.voxels, method.parameters, method.flops]
        for seed in range(result.request.seeds):
            for number, step in enumerate(method.steps, 1):
                scores = step.runs[seed]
                for direction in DIRECTIONS:
                    row: list[Cell] = [method.label, seed, number, direction]
                    row += _score_cells(scores, direction)
                    row += [step.sessions[0], step.sessions[-1], *size, scores.seconds]
                    rows.append(row)
    return rows


def _difference_rows(result: ComparisonResult) -> list[list[Cell]]:
    """Gives a row for each pair of methods and direction."""
    rows: list[list[Cell]] = [["method", "against", "direction", *with_bounds("top1", "two_way")]]
    for difference in result.differences:
        top1 = bounded_cells(difference.top1)
        two_way = bounded_cells(difference.two_way)
        rows.append([difference.method, difference.against, difference.direction, *top1, *two_way])
    return rows


def _paper_rows(result: ComparisonResult) -> list[list[Cell]]:
    """Gives top-1 for each direction and method, with a column for each step."""
    step_names = ["top1"]
    if result.has_steps:
        # In words, since a bare 1-20 would become a date in a spreadsheet.
        step_names = [wording.sessions(step.sessions) for step in result.arms[0].steps]
    rows: list[list[Cell]] = [["direction", "method", *step_names]]
    for direction in DIRECTIONS:
        for method in result.arms:
            top1 = [score.top1.value if score else None for score in method.step_scores(direction)]
            rows.append([direction, method.label, *top1])
    return rows


def _split_to_fit(table: TextTable) -> list[Table]:
    """Splits a table of many steps into several. Each repeats the first column, and only the first has the caption."""
    tables = []
    for start in range(1, len(table.header), _STEPS_PER_TABLE):
        columns = slice(start, start + _STEPS_PER_TABLE)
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
    blocks = figures(charts[0], forgetting_chart(result), comparison_chart(result, "brain_to_image", "top1"), charts[1])
    for direction in DIRECTIONS:
        blocks += _split_to_fit(steps_table(result, direction))
    return blocks


def _method_blocks(result: ComparisonResult) -> list[Block]:
    """Says how the comparison was run, and what each method's settings were."""
    note = (
        f"The comparison ran on {', '.join(result.devices)}. Every method had the same trials, splits and pool, "
        "and no update was "
        "rejected. The intervals make no allowance for the number of methods compared."
    )
    rows = [
        [method.label, f"{method.description} {settings_text(method.recipe.model_dump())}."] for method in result.arms
    ]
    return [Paragraph(note, "note"), Table(caption="", header=[], rows=rows)]


def _document(result: ComparisonResult, study: str, simulated: bool) -> Document:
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
        tables={"results": _result_rows(result), "differences": _difference_rows(result), "table": _paper_rows(result)},
    )


def write_comparison(store: Store, job: int, folder: Path, overwrite: bool) -> None:
    """Writes a comparison's tables, and its report in both formats."""
    with store.read() as db:
        result = read_comparison(db, job)
        simulated = read_settings(db).simulated
        subject = db.get_one(SubjectRow, db.get_one(ComparisonRow, job).subject_id)
    document = _document(result, store.root.name, simulated)
    with Output(store, "comparison", [subject.participant], overwrite).files(folder) as draft:
        write_tables(document, draft)
        for suffix, render in RENDERERS.items():
            (draft / f"report{suffix}").write_bytes(render(document))


def run_comparison_report(request: ComparisonReportRequest, lease: Lease, progress: Progress) -> None:
    write_comparison(lease.store, request.comparison, request.folder, request.overwrite)
    with lease.write() as db:
        lease.add_result(db, f"Wrote the tables and the report in {request.folder}")
