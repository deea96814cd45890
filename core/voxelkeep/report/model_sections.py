"""The parts of a report about the models: their verdict, scores and forgetting."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from voxelkeep.display import wording
from voxelkeep.display.charts import Cell, Chart
from voxelkeep.display.wording import DIRECTION_NAMES, with_interval
from voxelkeep.learning.recipes import DIRECTIONS, MIN_VALIDATION_TRIALS
from voxelkeep.metrics.scores import METRICS, Score, Trend
from voxelkeep.report.document import Block, Paragraph, Section, Strip, Table, Tile, Tone, figures, with_bounds
from voxelkeep.store.arrays import TestRankings
from voxelkeep.study.curves import (
    ModelCurves,
    accuracy_chart,
    angle_chart,
    default_metric,
    forgetting_chart,
    loss_chart,
    matrix_chart,
    training_summary,
)
from voxelkeep.study.sessions import SessionStatus
from voxelkeep.text import counted

# -- Finds the models that say the same as another, so that a report shows each finding once.


_LARGEST_GAP = 0.01


class Twin(NamedTuple):
    """A model that is only named, and the one that is shown in its place."""

    model: ModelCurves
    same_as: ModelCurves


class ShownModels(NamedTuple):
    """The models that a report shows in full, its headline first, and the others."""

    distinct: list[ModelCurves]
    twins: list[Twin]

    @property
    def every(self) -> list[ModelCurves]:
        return [*self.distinct, *(twin.model for twin in self.twins)]


def _score_alike(first: Score | None, second: Score | None) -> bool:
    if first is None or second is None:
        return first is second
    top1_gap = abs(first.top1.value - second.top1.value)
    two_way_gap = abs(first.two_way.value - second.two_way.value)
    return first.pool == second.pool and max(top1_gap, two_way_gap) <= _LARGEST_GAP


def _forgetting_trend(model: ModelCurves) -> Trend | None:
    forgetting = model.forgetting["brain_to_image"]
    return forgetting.backward_transfer.trend if forgetting else None


def say_the_same(first: ModelCurves, second: ModelCurves) -> bool:
    """Says whether two models know the same sessions, have the same verdicts, and score within a point."""
    one = first.versions[-1]
    other = second.versions[-1]
    if one.sessions != other.sessions or one.verdict != other.verdict:
        return False
    if _forgetting_trend(first) != _forgetting_trend(second):
        return False
    return all(_score_alike(one.record.test[direction], other.record.test[direction]) for direction in DIRECTIONS)


def sort_models(models: Sequence[ModelCurves], headline: ModelCurves) -> ShownModels:
    """Parts the models into those that say something of their own, and those that do not."""
    shown = ShownModels(distinct=[headline], twins=[])
    for model in models:
        if model is headline:
            continue
        same_as = next((other for other in shown.distinct if say_the_same(model, other)), None)
        if same_as:
            shown.twins.append(Twin(model, same_as))
        else:
            shown.distinct.append(model)
    return shown


# -- The parts of a report about the models: their verdict, scores and forgetting.


_VERDICT_TONES: dict[str, Tone] = {"worse": "warning", "better": "good"}
_FORGETTING_ANSWERS: dict[Trend, str] = {"worse": "Yes", "same": "None is clear", "better": "None"}


class _ScoreLine(NamedTuple):
    """What is scored, by which version, on which sessions' trials."""

    what: str
    version: int
    sessions: str
    score: Score | None


def model_verdict(models: ShownModels | None) -> list[Block]:
    """Says which model heads the report and why, how its update went, how it scores, and whether it forgot."""
    if models is None:
        return [Paragraph("No model has learned this yet.", label="The model")]
    headline = models.distinct[0]
    version = headline.versions[-1]
    if version.validation.trials >= MIN_VALIDATION_TRIALS:
        why = "better than the linear decoder on validation images by more than noise"
        if not headline.is_network:
            why = "the reference, and no network is better on validation images by more than noise"
    else:
        why = "the default while there are too few validation trials to choose a model"
    text = f"{headline.name}, version {version.version}, is {why}. {wording.verdict_sentence(version.record)}"
    return [
        Paragraph(text, tone=_VERDICT_TONES.get(version.verdict, "plain"), label="The model"),
        Paragraph(
            wording.score_sentence(version.record.test["brain_to_image"]),
            label=f"Its score on {wording.sessions(version.sessions)}",
        ),
        _forgetting_verdict(headline),
    ]


def _forgetting_verdict(model: ModelCurves) -> Paragraph:
    """Says in plain words what later updates did to the earlier sessions."""
    forgetting = model.forgetting["brain_to_image"]
    if forgetting is None:
        return Paragraph("It cannot be measured yet.", label="Forgetting")
    change = forgetting.backward_transfer
    text = (
        f"{_FORGETTING_ANSWERS[change.trend]}. Since they were learned, two-way on the earlier sessions has changed by "
        f"{wording.points(change)}, over {counted(forgetting.trials, 'test trial')}."
    )
    return Paragraph(text, tone="warning" if change.trend == "worse" else "plain", label="Forgetting")


def _point_count(chart: Chart) -> int:
    return sum(len(series.points) for series in chart.series)


def curve_section(models: Sequence[ModelCurves]) -> Section:
    """Charts how often the models find the image: among the whole pool, and out of two."""
    among_all = accuracy_chart(models, "brain_to_image", "top1")
    of_two = accuracy_chart(models, "brain_to_image", "two_way")
    among_all_caption = "Single test trials, of all the sessions learned by then. Bands are 95% intervals."
    if _point_count(among_all) < _point_count(of_two):
        among_all_caption += " Versions with a smaller pool are left out."
    blocks = figures(
        replace(among_all, title="The image seen comes first", caption=among_all_caption),
        replace(of_two, title="It beats one other image", caption="The same trials. This is the steadier score."),
    )
    return Section("Test scores so far", blocks)


def _score_lines(model: ModelCurves, number: int | None) -> list[_ScoreLine]:
    """Lists the last two versions' scores on all sessions, and the last one's on the session `number`."""
    latest = model.versions[-1]
    by_session = model.matrix[-1]
    lines = []
    for direction in DIRECTIONS:
        name = DIRECTION_NAMES[direction]
        for version in model.versions[-2:]:
            lines.append(_ScoreLine(name, version.version, "all", version.record.test[direction]))
        if number in by_session and len(latest.sessions) > 1:
            lines.append(_ScoreLine(name, latest.version, str(number), by_session[number][direction]))
    lines.append(_ScoreLine("Repeats averaged", latest.version, "all", latest.record.averaged))
    return lines


def _scores_table(model: ModelCurves, number: int | None) -> Table:
    header = ["Score", "Version", "Sessions", "Trials", "Pool", "Chance", "Top-1", "Two-way"]
    rows = []
    for what, version, sessions, score in _score_lines(model, number):
        if score is None:
            continue
        rows.append(
            [
                what,
                str(version),
                sessions,
                f"{score.trials:,}",
                str(score.pool),
                wording.percent(score.chance("top1")),
                with_interval(score.top1),
                with_interval(score.two_way),
            ]
        )
    return Table("", header, rows)


def _model_paragraph(model: ModelCurves, opening: str) -> Paragraph:
    """Follows an opening sentence with the notes on a model's latest version, and whom it borrowed from."""
    version = model.versions[-1]
    sentences = [opening, *version.record.notes]
    if version.donors:
        sentences.append(wording.borrowed(version.donors))
    return Paragraph(" ".join(sentences), label=model.name)


def _twin_paragraph(twin: Twin) -> Paragraph:
    opening = f"It says the same as {twin.same_as.name}, to within a point, so its scores are only in scores.csv."
    return _model_paragraph(twin.model, opening)


def scores_section(models: ShownModels, number: int | None) -> Section:
    """Tabulates each model's scores before and after its update. One that says the same as another is only named."""
    blocks: list[Block] = []
    for model in models.distinct:
        blocks.append(_model_paragraph(model, wording.verdict_sentence(model.versions[-1].record)))
        table = _scores_table(model, number)
        if table.rows:
            blocks.append(table)
    blocks += [_twin_paragraph(twin) for twin in models.twins]

    note = (
        "Scores are on test images, which no model is trained or chosen on. Brackets hold 95% intervals, bootstrapped "
        "over images. Chance for two-way is 50%. Repeats averaged is brain to image, with one entry an image. "
        "Brain to image ranks images for a trial, and image to brain ranks trials for an image."
    )
    blocks.append(Paragraph(note, tone="note"))
    if len(models.distinct[0].versions) > 1:
        metric = default_metric(models.distinct, "image_to_brain")
        blocks += figures(accuracy_chart(models.distinct, "image_to_brain", metric))
    return Section("Scores before and after", blocks)


def _score_cells(score: Score) -> list[Cell]:
    """Gives a score's trials and pool, and then each metric with its bounds."""
    cells: list[Cell] = [score.trials, score.pool]
    for metric in METRICS:
        cells += score.of(metric).model_dump().values()
    return cells


def score_rows(models: Sequence[ModelCurves]) -> list[list[Cell]]:
    """Lists every version's scores on every session, for a CSV file.

    An empty session means all that the version has learned.
    """
    rows: list[list[Cell]] = [["model", "version", "session", "direction", "trials", "pool", *with_bounds(*METRICS)]]
    for model in models:
        for version, by_session in zip(model.versions, model.matrix, strict=True):
            for session, scores in [(None, version.record.test), *by_session.items()]:
                for direction, score in scores.items():
                    if score:
                        rows.append([model.name, version.version, session, direction, *_score_cells(score)])
    return rows


def forgetting_section(models: Sequence[ModelCurves]) -> Section:
    """Says how much each model has forgotten, with charts of the networks. One with a single version is left out."""
    blocks: list[Block] = []
    for model in models:
        if len(model.versions) == 1:
            continue
        blocks.append(Paragraph(wording.forgetting_sentence(model.forgetting["brain_to_image"]), label=model.name))
        if model.is_network or model is models[0]:
            blocks += figures(
                forgetting_chart(model, "brain_to_image", "two_way"),
                matrix_chart(model, "brain_to_image", "two_way"),
            )
    return Section("Forgetting", blocks)


def training_section(models: Sequence[ModelCurves], sessions: Sequence[SessionStatus]) -> Section:
    """Shows the training record of each network's latest version. `sessions` are all of the subject's."""
    blocks: list[Block] = []
    for model in models:
        version = model.versions[-1]
        if version.training:
            blocks.append(Paragraph(training_summary(model, version, sessions), label=model.name))
            blocks += figures(loss_chart(model, version), angle_chart(model))
    return Section("Training: DCL, AFM and replay", blocks)


# -- The part of a report that shows pictures: what a model retrieved for three test trials.


_SHOWN = 5


def _tiles(rankings: TestRankings, row: int) -> list[Tile]:
    """Gives the image seen in a trial, and then the best of those retrieved."""
    seen = rankings.image[row]
    tiles = [Tile(int(seen), label="seen", mark="seen")]
    for index, image in enumerate(rankings.top_images[row, :_SHOWN]):
        if rankings.top_probabilities is None:
            label = f"{index + 1}: {rankings.top_scores[row, index]:.2f}"
        else:
            label = f"{index + 1}: {wording.probability(rankings.top_probabilities[row, index])}"
        if image == seen:
            tiles.append(Tile(int(image), label=f"{label}, seen", mark="right"))
        else:
            tiles.append(Tile(int(image), label=label, mark="other"))
    return tiles


def examples_section(
    model: ModelCurves, rankings: TestRankings, session_numbers: dict[int, int], session_id: int | None
) -> Section:
    """Shows the best, the median and the worst test trial of a session or, without one, of all sessions."""
    rows = np.flatnonzero(rankings.session == session_id) if session_id else np.arange(len(rankings.rank))
    if not len(rows):
        return Section("Example retrievals", [Paragraph("There is no test trial to show.")])
    has_probabilities = rankings.top_probabilities is not None
    labels = "Each has its probability of being the image seen." if has_probabilities else "A higher score is better."
    rule = (
        f"Of the {counted(len(rows), 'test trial')}, those with the best, the median and the worst rank under "
        f"{model.name} v{model.versions[-1].version}. The image seen comes first, then the model's top {_SHOWN}. "
        f"{labels}"
    )
    blocks: list[Block] = [Paragraph(rule, tone="note")]

    best_first = rows[np.argsort(rankings.rank[rows], kind="stable")].tolist()
    median = best_first[len(best_first) // 2]
    # With fewer than three trials, one that is chosen twice is shown once, under the better name.
    names = {best_first[-1]: "Worst", median: "Typical", best_first[0]: "Best"}
    for row, name in reversed(names.items()):
        rank = f"Rank {rankings.rank[row]} of {rankings.candidates[row]}."
        where = f"Session {session_numbers[rankings.session[row]]}, trial {rankings.trial[row]}."
        blocks.append(Strip(name, f"{rank}\n{where}", _tiles(rankings, row)))
    return Section("Example retrievals", blocks)
