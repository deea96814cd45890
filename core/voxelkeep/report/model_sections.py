"""The parts of a report about the models: their verdict, scores and forgetting."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from voxelkeep import wording
from voxelkeep.charts import Cell, Chart
from voxelkeep.models import charts, training
from voxelkeep.models.curves import ModelCurves
from voxelkeep.recipes import DIRECTIONS, MIN_VALIDATION_TRIALS
from voxelkeep.report.alike_models import ShownModels, Twin
from voxelkeep.report.document import Block, Paragraph, Section, Table, Tone, figures, with_bounds
from voxelkeep.scores import METRICS, Score, Trend
from voxelkeep.sessions.status import SessionStatus
from voxelkeep.wording import DIRECTION_NAMES, with_interval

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
        f"{wording.points(change)}, over {wording.counted(forgetting.trials, 'test trial')}."
    )
    return Paragraph(text, tone="warning" if change.trend == "worse" else "plain", label="Forgetting")


def _point_count(chart: Chart) -> int:
    return sum(len(series.points) for series in chart.series)


def curve_section(models: Sequence[ModelCurves]) -> Section:
    """Charts how often the models find the image: among the whole pool, and out of two."""
    among_all = charts.accuracy_chart(models, "brain_to_image", "top1")
    of_two = charts.accuracy_chart(models, "brain_to_image", "two_way")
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
        metric = charts.default_metric(models.distinct, "image_to_brain")
        blocks += figures(charts.accuracy_chart(models.distinct, "image_to_brain", metric))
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
                charts.forgetting_chart(model, "brain_to_image", "two_way"),
                charts.matrix_chart(model, "brain_to_image", "two_way"),
            )
    return Section("Forgetting", blocks)


def training_section(models: Sequence[ModelCurves], sessions: Sequence[SessionStatus]) -> Section:
    """Shows the training record of each network's latest version. `sessions` are all of the subject's."""
    blocks: list[Block] = []
    for model in models:
        version = model.versions[-1]
        if version.training:
            blocks.append(Paragraph(training.training_summary(model, version, sessions), label=model.name))
            blocks += figures(training.loss_chart(model, version), training.angle_chart(model))
    return Section("Training: DCL, AFM and replay", blocks)
