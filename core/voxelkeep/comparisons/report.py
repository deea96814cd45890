"""A comparison's report, and its figures unrounded."""

from datetime import date
from pathlib import Path

from voxelkeep import wording
from voxelkeep.charts import Cell
from voxelkeep.comparisons import showing
from voxelkeep.comparisons.requests import ComparisonReportRequest
from voxelkeep.comparisons.results import ComparisonResult
from voxelkeep.comparisons.showing import read_comparison
from voxelkeep.jobs.lease import Lease
from voxelkeep.progress import Progress
from voxelkeep.recipes import DIRECTIONS
from voxelkeep.report.document import Block, Document, Paragraph, Section, Table, figures, with_bounds
from voxelkeep.report.provenance import settings_text
from voxelkeep.report.writing import RENDERERS, write_tables
from voxelkeep.scores import METRICS, Estimate
from voxelkeep.store.database import Store, read_settings
from voxelkeep.store.outputs import output_files
from voxelkeep.store.ownership import SIGNATURE

_STEPS_IN_A_TABLE = 11


def _values(*estimates: Estimate | None) -> list[Cell]:
    return [value for e in estimates for value in ((e.value, e.low, e.high) if e else (None, None, None))]


def _result_rows(found: ComparisonResult) -> list[list[Cell]]:
    header: list[Cell] = ["method", "seed", "step", "direction", *with_bounds(*METRICS), "pool", "trials"]
    header += [*with_bounds("averaged_top1"), "averaged_pool", "first_session", "last_session"]
    rows = [[*header, "voxels", "parameters", "flops", "seconds"]]
    for arm in found.arms:
        for seed in range(found.request.seeds):
            for number, step in enumerate(arm.steps, 1):
                run = step.runs[seed]
                for direction in DIRECTIONS:
                    score, averaged = run.single[direction], run.averaged[direction]
                    row: list[Cell] = [arm.label, seed, number, direction]
                    row += _values(*(score.of(metric) if score else None for metric in METRICS))
                    row += [score.pool, score.trials] if score else [None, 0]
                    row += [*_values(averaged.top1 if averaged else None), averaged.pool if averaged else None]
                    rows.append(
                        [*row, step.sessions[0], step.sessions[-1], arm.voxels, arm.parameters, arm.flops, run.seconds]
                    )
    return rows


def _difference_rows(found: ComparisonResult) -> list[list[Cell]]:
    return [
        ["method", "against", "direction", *with_bounds("top1", "two_way")],
        *([d.method, d.against, d.direction, *_values(d.top1, d.two_way)] for d in found.differences),
    ]


def _paper_rows(found: ComparisonResult) -> list[list[Cell]]:
    """Top-1, with a column for each step. A bare 1-20 would become a date in a spreadsheet."""
    steps = found.arms[0].steps
    names = [wording.sessions(step.sessions) for step in steps] if found.has_steps else ["top1"]
    return [
        ["direction", "method", *names],
        *(
            [direction, arm.label, *(s.top1.value if (s := step.single[direction]) else None for step in arm.steps)]
            for direction in DIRECTIONS
            for arm in found.arms
        ),
    ]


def _step_blocks(found: ComparisonResult) -> list[Block]:
    blocks = figures(*(showing.comparison_chart(found, direction) for direction in DIRECTIONS))
    for direction in DIRECTIONS:
        caption, header, rows = showing.steps_table(found, direction)
        for start in range(1, len(header), _STEPS_IN_A_TABLE):
            head, *body = ([line[0], *line[start : start + _STEPS_IN_A_TABLE]] for line in (header, *rows))
            blocks.append(Table(caption if start == 1 else "", head, body))
    return blocks


def comparison_document(found: ComparisonResult, study: str, simulated: bool) -> Document:
    methods = [[arm.label, f"{arm.description} {settings_text(arm.recipe.model_dump())}."] for arm in found.arms]
    note = (
        f"Ran on {', '.join(found.devices)}. Every method had the same trials, splits and pool, and no update was "
        "rejected. The intervals make no allowance for the number of methods compared."
    )
    sections = [
        Section("Verdict", [Paragraph(showing.verdict(found))]),
        Section("Outcome", [Table(*showing.outcome_table(found, direction)) for direction in DIRECTIONS]),
        Section("Step by step", _step_blocks(found) if found.has_steps else []),
        Section("Beside the papers", [Table(*showing.paper_table(found))]),
        Section("Methods", [Paragraph(note, "note"), Table("", [], methods)]),
    ]
    return Document(
        title=f"{found.request.subject}: {found.title[0].lower()}{found.title[1:]}",
        subtitle=f"Study {study}. {SIGNATURE} {date.today()}.",
        banner=wording.SIMULATED if simulated else "",
        sections=[section for section in sections if section.blocks],
        tables={"results": _result_rows(found), "differences": _difference_rows(found), "table": _paper_rows(found)},
    )


def write_comparison(store: Store, job: int, folder: Path) -> None:
    """Writes a comparison's tables, and its report in both formats."""
    with store.read() as db:
        found, simulated = read_comparison(db, job), read_settings(db).simulated
    document = comparison_document(found, store.root.name, simulated)
    with output_files(folder) as draft:
        write_tables(document, draft)
        for suffix, render in RENDERERS.items():
            (draft / f"report{suffix}").write_bytes(render(document))


def run_comparison_report(request: ComparisonReportRequest, lease: Lease, progress: Progress) -> None:
    """Writes a comparison's tables and report, as a job."""
    write_comparison(lease.store, request.comparison, request.folder)
    with lease.write() as db:
        lease.add_result(db, f"Wrote the tables and the report in {request.folder}")
