"""A comparison as words, tables and charts, the same in the window, the terminal and the report."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import select

from voxelkeep import wording
from voxelkeep.charts import Chart, Point, Series, TextTable
from voxelkeep.comparisons.results import ArmResult, ComparisonResult, StepResult
from voxelkeep.errors import InputError
from voxelkeep.recipes import Direction
from voxelkeep.scores import POOL, Estimate, Metric, Score
from voxelkeep.store.database import Db
from voxelkeep.store.tables import ComparisonRow, SubjectRow

_MOST_BANDS = 3


class ComparisonEntry(NamedTuple):
    id: int
    title: str
    created: datetime


def comparison_entries(db: Db, subject: SubjectRow) -> list[ComparisonEntry]:
    """Newest first."""
    query = select(ComparisonRow.id, ComparisonRow.title, ComparisonRow.created)
    rows = db.execute(query.where(ComparisonRow.subject_id == subject.id).order_by(ComparisonRow.id.desc()))
    return [ComparisonEntry._make(row) for row in rows]


def read_comparison(db: Db, job: int) -> ComparisonResult:
    if row := db.get(ComparisonRow, job):
        return ComparisonResult(**row.result)
    raise InputError(f"There is no finished comparison {job}.")


def verdict(found: ComparisonResult) -> str:
    """Each method against the first, and only what the paired interval supports."""
    first, *others = found.arms
    if first.outcome["brain_to_image"] is None:
        return "These sessions have no test trial to score."
    if not others:
        return f"{first.label}: {wording.score_sentence(first.outcome['brain_to_image'])}"
    groups: dict[str, list[str]] = {"Better than": [], "Worse than": [], "No clear difference from": []}
    for arm in others:
        if change := found.difference(arm.label, first.label):
            low, high = change.two_way.low, change.two_way.high
            groups["Better than" if low > 0 else "Worse than" if high < 0 else "No clear difference from"].append(
                arm.label
            )
    sentences = [f"{name} “{first.label}”: {'; '.join(labels)}." for name, labels in groups.items() if labels]
    sentences.append(f"This is by the two-way score, brain to image, {found.when}.")
    if found.request.experiment != "target" and len({arm.recipe.target for arm in found.arms}) > 1:
        sentences.append("These methods also differ in their target, which can matter more than how they learn.")
    return " ".join(sentences)


def _cell(score: Score | None, metric: Metric) -> str:
    return wording.with_interval(score.of(metric) if score else None)


def _short(change: Estimate | None) -> str:
    return wording.points(change).replace(" points", "")


def _intervals(found: ComparisonResult) -> str:
    seeds = found.request.seeds
    over = f"images and {seeds} seeds" if seeds > 1 else "images; one seed cannot show how much training varies"
    return f"Brackets hold 95% intervals, bootstrapped over {over}."


def outcome_table(found: ComparisonResult, direction: Direction) -> TextTable:
    first = found.arms[0]
    last = first.outcome[direction]
    rows = []
    for arm in found.arms:
        score, change = arm.outcome[direction], found.difference(arm.label, first.label, direction)
        rows.append(
            [arm.label, _cell(score, "top1"), _cell(score, "two_way"), _short(change.two_way if change else None)]
        )
    header = ["Method", f"Top-1 of {last.pool if last else POOL}", "Two-way", "Minus the first"]
    caption = (
        f"{wording.DIRECTION_NAMES[direction]} {found.when}, on "
        f"{wording.counted(last.trials if last else 0, 'single test trial')}."
    )
    caption += " Differences are paired, in two-way points."
    if direction == "brain_to_image" and any(arm.backward_transfer for arm in found.arms):
        header.append("Backward transfer")
        caption += " Backward transfer below zero is forgetting."
        rows = [[*row, _short(arm.backward_transfer)] for row, arm in zip(rows, found.arms, strict=True)]
    return TextTable(f"{caption} {_intervals(found)}", header, rows)


def paper_table(found: ComparisonResult) -> TextTable:
    """The score that MindEye and Lite-Mind print, beside each model's size."""

    def row(arm: ArmResult) -> list[str]:
        averaged = [_cell(score, "top1") for score in arm.steps[-1].averaged.values()]
        return [arm.label, f"{arm.voxels:,}", f"{arm.parameters:,}", f"{arm.flops / 1e6:,.3f}", *averaged]

    names = [
        f"{wording.DIRECTION_NAMES[direction]}, of {score.pool if score else 0}"
        for direction, score in found.arms[0].steps[-1].averaged.items()
    ]
    caption = (
        "Top-1 after the last step with each image's repeats averaged, out of 300 as in the papers, or out of as many "
        "as there are. MFLOPs count the matrix products that embed one trial."
    )
    return TextTable(caption, ["Method", "Voxels", "Parameters", "MFLOPs", *names], [row(arm) for arm in found.arms])


def steps_table(found: ComparisonResult, direction: Direction) -> TextTable:
    """BRAIN's layout: a column for each step."""

    def row(label: str, steps: list[StepResult], text: Callable[[Score], str]) -> list[str]:
        return [label, *(text(score) if (score := step.single[direction]) else wording.NONE for step in steps)]

    steps = found.arms[0].steps
    rows = [row(arm.label, arm.steps, lambda score: wording.percent(score.top1.value)) for arm in found.arms]
    rows += [row("pool", steps, lambda s: str(s.pool)), row("test trials", steps, lambda s: f"{s.trials:,}")]
    caption = (
        f"{wording.DIRECTION_NAMES[direction]}: top-1 after each step, on the test trials of the sessions learned."
    )
    return TextTable(caption, ["Sessions", *(wording.ranges(step.sessions) for step in steps)], rows)


def comparison_chart(found: ComparisonResult, direction: Direction) -> Chart:
    """Top-1 only if every point has the same pool. The bands of many methods would hide their lines."""
    scores = [score for arm in found.arms for step in arm.steps if (score := step.single[direction])]
    metric: Metric = "top1" if len({score.pool for score in scores}) == 1 else "two_way"
    has_bands = len(found.arms) <= _MOST_BANDS

    def point(session: int, score: Score) -> Point:
        value, pool = score.of(metric), 2 if metric == "two_way" else score.pool
        return Point(session, value.value, None, (value.low, value.high), score.trials, pool)

    series = [
        Series(arm.label, [point(step.sessions[-1], s) for step in arm.steps if (s := step.single[direction])])
        for arm in found.arms
    ]
    label = "Two-way" if metric == "two_way" else f"Top-1 of {scores[0].pool}"
    caption = f"Single test trials, mean of {wording.counted(found.request.seeds, 'seed')}."
    caption += " Bands are 95% intervals." * has_bands + " Chance is 50%." * (metric == "two_way")
    chance = scores[0].chance(metric) if metric == "top1" else None
    title = wording.DIRECTION_NAMES[direction]
    return Chart(title, caption, "Last session of the step", label, series, chance, has_bands=has_bands)
