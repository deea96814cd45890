"""A comparison's stored result, and its verdict, tables and charts for the window, the terminal and the report."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from pydantic import BaseModel
from sqlalchemy import select

from voxelkeep.display import wording
from voxelkeep.display.charts import MAX_BANDS, Chart, Point, Series, TextTable, score_point
from voxelkeep.errors import InputError
from voxelkeep.experiments.methods import EXPERIMENTS, TAKING_A_RECIPE, Comparison, Training
from voxelkeep.learning.recipes import AnyRecipe, Direction
from voxelkeep.metrics.scores import POOL, Estimate, Metric, Score, Trend, score_record
from voxelkeep.results import Record, Result
from voxelkeep.store.database import Db
from voxelkeep.store.records import Scores
from voxelkeep.store.tables import ComparisonRow, SubjectRow
from voxelkeep.text import all_of, counted, ranges

# MindEye and Lite-Mind retrieve among this many, with each image's repeats averaged.
PAPER_POOL = 300

ComparedMetric = Literal["two_way", "top1"]

_JUDGEMENTS: dict[Trend, str] = {
    "better": "did better than",
    "worse": "did worse than",
    "same": "did not differ clearly from",
}


class SeedResult(BaseModel, frozen=True):
    """The scores of one step under one seed."""

    single: Scores  # of single trials
    averaged: Scores  # with each image's repeats averaged
    seconds: float


class StepResult(BaseModel, frozen=True):
    """One step of a method. Its scores are the mean over seeds."""

    sessions: list[int]  # the numbers of those that it added
    single: Scores
    averaged: Scores
    runs: list[SeedResult]  # by seed
    backward_transfer: Estimate | None = None  # up to this step, on the trials of the steps before it
    earlier_trials: int = 0  # on which the backward transfer is measured


class MethodResult(BaseModel, frozen=True):
    """How one method did, and how large its last model is."""

    label: str
    description: str
    recipe: AnyRecipe
    training: Training
    voxels: int
    parameters: int
    flops: int  # to embed one trial
    steps: list[StepResult]
    outcome: Scores  # after the last step, or over all windows
    backward_transfer: Estimate | None

    def step_scores(self, direction: Direction) -> list[Score | None]:
        """Lists the score of single trials after each step. None stands for a step with nothing to score."""
        return [step.single[direction] for step in self.steps]


class Difference(BaseModel, frozen=True):
    """`method` minus `against`, in the outcome."""

    method: str
    against: str
    direction: Direction
    top1: Estimate
    two_way: Estimate


class ComparisonResult(Result, BaseModel, frozen=True):
    """A finished comparison: what was asked, how each method did, and how each pair differs."""

    request: Comparison
    arms: list[MethodResult]  # one for each method
    differences: list[Difference]
    devices: list[str]

    @property
    def has_steps(self) -> bool:
        return len(self.arms[0].steps) > 1

    @property
    def when(self) -> str:
        """When the outcome was scored, in words."""
        return "over all windows" if self.request.experiment == "windows" else "after the last step"

    @property
    def title(self) -> str:
        """The experiment's title, with the protocol if there are several steps."""
        title = EXPERIMENTS[self.request.experiment].title
        if self.request.experiment in TAKING_A_RECIPE:
            title += f" under the {self.request.recipe} recipe"
        if not self.has_steps:
            return title
        steps = self.arms[0].steps
        return f"{title}, protocol ({len(steps[0].sessions)}, {len(steps[1].sessions)})"

    def difference(self, method: str, against: str, direction: Direction = "brain_to_image") -> Difference | None:
        """Finds the difference between two methods, by their labels. None unless `against` was listed first."""
        wanted = (method, against, direction)
        return next((each for each in self.differences if (each.method, each.against, each.direction) == wanted), None)

    def _brief(self) -> str:
        return f"{self.title}, of {', '.join(method.label for method in self.arms)}"

    def _records(self) -> list[Record]:
        return [
            {"method": method.label, "step": number, "direction": direction, **score_record(score)}
            for method in self.arms
            for number, step in enumerate(method.steps, 1)
            for direction, score in step.single.items()
        ]


class ComparisonEntry(NamedTuple):
    """A finished comparison, as it is listed. Its id is that of its job."""

    id: int
    title: str
    created: datetime


def comparison_entries(db: Db, subject: SubjectRow) -> list[ComparisonEntry]:
    """Lists a subject's finished comparisons, newest first."""
    query = select(ComparisonRow.id, ComparisonRow.title, ComparisonRow.created)
    rows = db.execute(query.where(ComparisonRow.subject_id == subject.id).order_by(ComparisonRow.id.desc()))
    return [ComparisonEntry._make(row) for row in rows]


def read_comparison(db: Db, job: int) -> ComparisonResult:
    """Reads what a job recorded, and refuses if it is no finished comparison."""
    if row := db.get(ComparisonRow, job):
        name = db.get_one(SubjectRow, row.subject_id).plain_name  # The subject may have been renamed since.
        return ComparisonResult(**row.result | {"request": row.result["request"] | {"subject": name}})
    raise InputError("unknown_comparison", f"There is no finished comparison {job}.")


def _listed(labels: Sequence[str]) -> str:
    return all_of(f"“{label}”" for label in labels)


def _forgetting_sentence(result: ComparisonResult) -> str:
    """Names the methods whose backward transfer is clearly below zero."""
    measured = {method.label: method.backward_transfer for method in result.arms if method.backward_transfer}
    forgot = [label for label, change in measured.items() if change.trend == "worse"]
    if not forgot:
        return "No method clearly forgot earlier sessions." if measured else ""
    others = [label for label in measured if label not in forgot]
    rest = f", while {_listed(others)} showed no forgetting" if others else ""
    return f"{_listed(forgot)} forgot earlier sessions{rest}."


def verdict(
    result: ComparisonResult, direction: Direction = "brain_to_image", metric: ComparedMetric = "two_way"
) -> str:
    """Says how each method did against the first, and only what the paired interval supports."""
    first, *others = result.arms
    first_score = first.outcome[direction]
    if first_score is None:
        return "These sessions have no test trial to score."
    if not others:
        return f"{first.label}: {wording.score_sentence(first_score)}"

    labels_by_trend: dict[Trend, list[str]] = {trend: [] for trend in _JUDGEMENTS}
    for method in others:
        if difference := result.difference(method.label, first.label, direction):
            labels_by_trend[(difference.top1 if metric == "top1" else difference.two_way).trend].append(method.label)

    clauses = [
        f"{_listed(labels)} {_JUDGEMENTS[trend]} “{first.label}”" for trend, labels in labels_by_trend.items() if labels
    ]
    score = f"{wording.METRIC_NAMES[metric].lower()} accuracy {result.when}"
    sentences = [f"In {score}, {'; '.join(clauses)}.", _forgetting_sentence(result)]
    targets = {method.recipe.target for method in result.arms}
    if result.request.experiment != "target" and len(targets) > 1:
        sentences.append("These methods also use different image features, which can matter more than the method.")
    return " ".join(filter(None, sentences))


def _score_text(score: Score | None, metric: Metric) -> str:
    return wording.with_interval(score.of(metric) if score else None)


def _change_text(change: Estimate | None) -> str:
    """Writes a change without its unit, which the caption gives."""
    return wording.points(change).replace(" points", "")


def _intervals_note(seeds: int) -> str:
    over = f"images and {seeds} seeds" if seeds > 1 else "images; one seed cannot show how much training varies"
    return f"Brackets hold 95% CIs, bootstrapped over {over}."


def outcome_table(result: ComparisonResult, direction: Direction) -> TextTable:
    """Tabulates each method's outcome, its difference from the first, and its backward transfer if any has one."""
    first = result.arms[0]
    first_score = first.outcome[direction]
    pool = first_score.pool if first_score else POOL
    trials = counted(first_score.trials if first_score else 0, "single test trial")
    has_transfer = direction == "brain_to_image" and any(method.backward_transfer for method in result.arms)

    header = ["Method", f"Top-1 of {pool}", "Pairwise", f"Difference from “{first.label}”"]
    sentences = [
        f"{wording.DIRECTION_NAMES[direction]} {result.when}, on {trials}.",
        "Differences are paired, in points of pairwise accuracy.",
    ]
    if has_transfer:
        header.append("Backward transfer")
        sentences.append("Backward transfer below zero is forgetting.")
    sentences.append(_intervals_note(result.request.seeds))

    rows = []
    for method in result.arms:
        score = method.outcome[direction]
        difference = result.difference(method.label, first.label, direction)
        change = difference.two_way if difference else None
        row = [method.label, _score_text(score, "top1"), _score_text(score, "two_way"), _change_text(change)]
        if has_transfer:
            row.append(_change_text(method.backward_transfer))
        rows.append(row)
    return TextTable(" ".join(sentences), header, rows)


def _paper_row(method: MethodResult) -> list[str]:
    top1_by_direction = [_score_text(score, "top1") for score in method.steps[-1].averaged.values()]
    size = [f"{method.voxels:,}", f"{method.parameters:,}", f"{method.flops / 1e6:,.3f}"]
    return [method.label, *size, *top1_by_direction]


def paper_table(result: ComparisonResult) -> TextTable:
    """Tabulates the score that MindEye and Lite-Mind print, beside each model's size."""
    header = ["Method", "Voxels", "Parameters", "MFLOPs"]
    last_step = result.arms[0].steps[-1]
    for direction, score in last_step.averaged.items():
        pool = score.pool if score else 0
        header.append(f"{wording.DIRECTION_NAMES[direction]}, of {pool}")
    caption = (
        "Top-1 after the last step with each image's repeats averaged, out of 300 as in the papers, or out of as many "
        "as there are. MFLOPs count the matrix products that embed one trial."
    )
    return TextTable(caption, header, [_paper_row(method) for method in result.arms])


def _steps_row(label: str, scores: Sequence[Score | None], text_of: Callable[[Score], str]) -> list[str]:
    cells = [text_of(score) if score else wording.NONE for score in scores]
    return [label, *cells]


def steps_table(result: ComparisonResult, direction: Direction) -> TextTable:
    """Tabulates top-1 in BRAIN's layout: a row for each method, and a column for each step."""
    rows = []
    for method in result.arms:
        scores = method.step_scores(direction)
        rows.append(_steps_row(method.label, scores, lambda score: wording.percent(score.top1.value)))
    first = result.arms[0]
    first_scores = first.step_scores(direction)
    rows.append(_steps_row("pool", first_scores, lambda score: str(score.pool)))
    rows.append(_steps_row("test trials", first_scores, lambda score: f"{score.trials:,}"))

    step_names = [ranges(step.sessions) for step in first.steps]
    caption = (
        f"{wording.DIRECTION_NAMES[direction]}: top-1 after each step, on the test trials of the sessions trained on "
        "so far."
    )
    return TextTable(caption, ["Sessions", *step_names], rows)


def _method_series(method: MethodResult, direction: Direction, metric: Metric, pool: int) -> Series:
    """Makes a method's line, with a point for each step that has a score."""
    points = []
    for step in method.steps:
        if (score := step.single[direction]) and (metric == "two_way" or score.pool == pool):
            points.append(score_point(step.sessions[-1], score, metric))
    return Series(method.label, points)


def comparison_chart(result: ComparisonResult, direction: Direction, metric: ComparedMetric = "two_way") -> Chart:
    """Charts each method from step to step. Top-1 leaves out the steps that had fewer candidates than the rest."""
    scores = [score for method in result.arms for score in method.step_scores(direction) if score]
    pool = max((score.pool for score in scores), default=POOL)
    has_bands = len(result.arms) <= MAX_BANDS

    caption = f"Single test trials, {counted(result.request.seeds, 'seed')}."
    if has_bands:
        caption += " Bands are 95% CIs."
    if metric == "two_way":
        caption += " Chance is 50%."

    return Chart(
        title=f"{wording.METRIC_NAMES[metric]} accuracy, {wording.DIRECTION_NAMES[direction].lower()}",
        caption=caption,
        x_label="Last session trained on",
        y_label=wording.metric_label(metric, pool),
        series=[_method_series(method, direction, metric, pool) for method in result.arms],
        chance=1 / pool if metric == "top1" else None,
        has_bands=has_bands,
    )


def _forgetting_series(method: MethodResult) -> Series:
    points = []
    for step in method.steps:
        if change := step.backward_transfer:
            interval = (change.low, change.high)
            points.append(Point(step.sessions[-1], change.value, interval=interval, trials=step.earlier_trials))
    return Series(method.label, points)


def forgetting_chart(result: ComparisonResult) -> Chart:
    """Overlays the methods' forgetting curves: their backward transfer after each step."""
    series = [_forgetting_series(method) for method in result.arms]
    counts = [point.trials or 0 for point in series[0].points] or [0]
    has_bands = len(result.arms) <= MAX_BANDS
    caption = (
        "The change in pairwise accuracy on earlier sessions since each was first trained on. Below zero is "
        f"forgetting. The first point rests on {counts[0]:,} test trials, and the last on {counts[-1]:,}."
    )
    return Chart(
        title="Forgetting curves",
        caption=f"{caption} Bands are 95% CIs." if has_bands else caption,
        x_label="Last session trained on",
        y_label="Backward transfer",
        series=series,
        chance=0.0,
        chance_label="no change",
        has_bands=has_bands,
        when_empty="These methods never go back to an earlier session.",
    )
