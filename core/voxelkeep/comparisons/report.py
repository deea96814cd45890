"""Writes a comparison's report."""

from datetime import date
from pathlib import Path

from voxelkeep import wording
from voxelkeep.charts import TextTable
from voxelkeep.comparisons import showing
from voxelkeep.comparisons.requests import ComparisonReportRequest
from voxelkeep.comparisons.results import ComparisonResult
from voxelkeep.comparisons.unrounded import unrounded_tables
from voxelkeep.jobs.lease import Lease
from voxelkeep.progress import Progress
from voxelkeep.recipes import DIRECTIONS
from voxelkeep.report.document import SIGNATURE, Block, Document, Paragraph, Section, Table, figures
from voxelkeep.report.provenance import settings_text
from voxelkeep.report.writing import RENDERERS, write_tables
from voxelkeep.store.database import Store, read_settings
from voxelkeep.store.outputs import Output
from voxelkeep.store.tables import ComparisonRow, SubjectRow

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
    charts = [showing.comparison_chart(result, direction) for direction in DIRECTIONS]
    blocks = figures(showing.forgetting_chart(result)) + figures(*charts)
    for direction in DIRECTIONS:
        blocks += _split_to_fit(showing.steps_table(result, direction))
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
        Section("Verdict", [Paragraph(showing.verdict(result))]),
        Section("Outcome", [Table(*showing.outcome_table(result, direction)) for direction in DIRECTIONS]),
        Section("Step by step", _step_blocks(result)),
        Section("Beside the papers", [Table(*showing.paper_table(result))]),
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
        result = showing.read_comparison(db, job)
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
