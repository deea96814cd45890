"""The sections of a report about the models: verdict, scores, forgetting, training and example retrievals."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from voxelkeep.display import wording
from voxelkeep.display.charts import Cell, bounded_cells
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

_LARGEST_GAP = 0.01  # in accuracy, between models that count as equivalent
_SHOWN = 5  # retrieved images in an example
_VERDICT_TONES: dict[str, Tone] = {"worse": "warning", "better": "good"}
_FORGETTING_ANSWERS: dict[Trend, str] = {"worse": "Yes", "same": "None is clear", "better": "None"}


class ModelGroups(NamedTuple):
    """A subject's models, grouped so that a report shows each finding once."""

    distinct: list[ModelCurves]  # These are shown in full, the headline first.
    equivalent: list[tuple[ModelCurves, ModelCurves]]  # A model that is only named, and the one shown in its place.

    @property
    def every(self) -> list[ModelCurves]:
        return [*self.distinct, *(model for model, _ in self.equivalent)]


def _are_close(first: Score | None, second: Score | None) -> bool:
    if first is None or second is None:
        return first is second
    top1_gap = abs(first.top1.value - second.top1.value)
    two_way_gap = abs(first.two_way.value - second.two_way.value)
    return first.pool == second.pool and max(top1_gap, two_way_gap) <= _LARGEST_GAP


def _forgetting_trend(model: ModelCurves) -> Trend | None:
    forgetting = model.forgetting["brain_to_image"]
    return forgetting.backward_transfer.trend if forgetting else None


def _are_equivalent(first: ModelCurves, second: ModelCurves) -> bool:
    """Checks that two models have the same sessions and verdicts, and score within a point of each other."""
    one = first.versions[-1]
    other = second.versions[-1]
    if one.sessions != other.sessions or one.verdict != other.verdict:
        return False
    if _forgetting_trend(first) != _forgetting_trend(second):
        return False
    return all(_are_close(one.record.test[direction], other.record.test[direction]) for direction in DIRECTIONS)


def group_models(models: Sequence[ModelCurves], headline: ModelCurves) -> ModelGroups:
    groups = ModelGroups(distinct=[headline], equivalent=[])
    for model in models:
        if model is headline:
            continue
        if same_as := next((other for other in groups.distinct if _are_equivalent(model, other)), None):
            groups.equivalent.append((model, same_as))
        else:
            groups.distinct.append(model)
    return groups


def model_verdict(models: ModelGroups | None) -> list[Block]:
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
    score = wording.score_sentence(version.record.test["brain_to_image"])
    return [
        Paragraph(text, tone=_VERDICT_TONES.get(version.verdict, "plain"), label="The model"),
        Paragraph(score, label=f"Its score on {wording.sessions(version.sessions)}"),
        _forgetting_verdict(headline),
    ]


def _forgetting_verdict(model: ModelCurves) -> Paragraph:
    forgetting = model.forgetting["brain_to_image"]
    if forgetting is None:
        return Paragraph("It cannot be measured yet.", label="Forgetting")
    change = forgetting.backward_transfer
    text = (
        f"{_FORGETTING_ANSWERS[change.trend]}. Since they were learned, two-way on the earlier sessions has changed by "
        f"{wording.points(change)}, over {counted(forgetting.trials, 'test trial')}."
    )
    return Paragraph(text, tone="warning" if change.trend == "worse" else "plain", label="Forgetting")


def curve_section(models: Sequence[ModelCurves]) -> Section:
    """Charts top-1 and two-way accuracy against the number of sessions learned."""
    top1 = accuracy_chart(models, "brain_to_image", "top1")
    two_way = accuracy_chart(models, "brain_to_image", "two_way")
    top1_caption = "Single test trials, of all the sessions learned by then. Bands are 95% intervals."
    if sum(len(series.points) for series in top1.series) < sum(len(series.points) for series in two_way.series):
        top1_caption += " Versions with a smaller pool are left out."
    blocks = figures(
        replace(top1, title="The image seen comes first", caption=top1_caption),
        replace(two_way, title="It beats one other image", caption="The same trials. This is the steadier score."),
    )
    return Section("Test scores so far", blocks)


def _score_row(name: str, version: int, sessions: str, score: Score | None) -> list[str]:
    if score is None:
        return []
    design = [f"{score.trials:,}", str(score.pool), wording.percent(score.chance("top1"))]
    return [name, str(version), sessions, *design, with_interval(score.top1), with_interval(score.two_way)]


def _scores_table(model: ModelCurves, number: int | None) -> Table:
    """Tabulates the last two versions' scores on all sessions, and the last version's on session `number`."""
    latest = model.versions[-1]
    by_session = model.matrix[-1]
    rows = []
    for direction in DIRECTIONS:
        name = DIRECTION_NAMES[direction]
        for version in model.versions[-2:]:
            rows.append(_score_row(name, version.version, "all", version.record.test[direction]))
        if number in by_session and len(latest.sessions) > 1:
            rows.append(_score_row(name, latest.version, str(number), by_session[number][direction]))
    rows.append(_score_row("Repeats averaged", latest.version, "all", latest.record.averaged))
    header = ["Score", "Version", "Sessions", "Trials", "Pool", "Chance", "Top-1", "Two-way"]
    return Table("", header, [row for row in rows if row])


def _model_paragraph(model: ModelCurves, opening: str) -> Paragraph:
    """Follows an opening sentence with the notes on a model's latest version, and the subjects it borrowed from."""
    version = model.versions[-1]
    sentences = [opening, *version.record.notes]
    if version.donors:
        sentences.append(wording.borrowed(version.donors))
    return Paragraph(" ".join(sentences), label=model.name)


def scores_section(models: ModelGroups, number: int | None) -> Section:
    """Tabulates each model's scores before and after its update. An equivalent model is only named."""
    blocks: list[Block] = []
    for model in models.distinct:
        blocks.append(_model_paragraph(model, wording.verdict_sentence(model.versions[-1].record)))
        table = _scores_table(model, number)
        if table.rows:
            blocks.append(table)
    for model, same_as in models.equivalent:
        opening = f"It says the same as {same_as.name}, to within a point, so its scores are only in scores.csv."
        blocks.append(_model_paragraph(model, opening))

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


def score_rows(models: Sequence[ModelCurves]) -> list[list[Cell]]:
    """Lists every version's scores for a CSV file: on all of its sessions (an empty cell), and then on each."""
    rows: list[list[Cell]] = [["model", "version", "session", "direction", "trials", "pool", *with_bounds(*METRICS)]]
    for model in models:
        for version, by_session in zip(model.versions, model.matrix, strict=True):
            for session, scores in [(None, version.record.test), *by_session.items()]:
                for direction, score in scores.items():
                    if score:
                        estimates = [cell for metric in METRICS for cell in bounded_cells(score.of(metric))]
                        design = [score.trials, score.pool]
                        rows.append([model.name, version.version, session, direction, *design, *estimates])
    return rows


def forgetting_section(models: Sequence[ModelCurves]) -> Section:
    """Reports the backward transfer of each model with several versions. Networks and the first model get charts."""
    blocks: list[Block] = []
    for model in models:
        if len(model.versions) == 1:
            continue
        blocks.append(Paragraph(wording.forgetting_sentence(model.forgetting["brain_to_image"]), label=model.name))
        if model.is_network or model is models[0]:
            curves = forgetting_chart(model, "brain_to_image", "two_way")
            blocks += figures(curves, matrix_chart(model, "brain_to_image", "two_way"))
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


def _tiles(rankings: TestRankings, row: int) -> list[Tile]:
    """Returns the image that was seen in a trial, followed by the top retrieved images."""
    seen = rankings.image[row]
    tiles = [Tile(int(seen), label="seen", mark="seen")]
    for index, image in enumerate(rankings.top_images[row, :_SHOWN]):
        if rankings.top_probabilities is None:
            label = f"{index + 1}: {rankings.top_scores[row, index]:.2f}"
        else:
            label = f"{index + 1}: {wording.probability(rankings.top_probabilities[row, index])}"
        tiles.append(Tile(int(image), f"{label}, seen", "right") if image == seen else Tile(int(image), label, "other"))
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
