"""The sections of a report about the models: verdict, scores, forgetting, training and example retrievals."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from voxelkeep.display import wording
from voxelkeep.display.charts import Cell, bounded_cells
from voxelkeep.display.wording import DIRECTION_NAMES, with_interval
from voxelkeep.learning.recipes import DIRECTIONS, MIN_VALIDATION_TRIALS
from voxelkeep.metrics.scores import METRICS, Score, Trend
from voxelkeep.report.document import Block, Paragraph, Section, Strip, Table, Tile, figures, with_bounds
from voxelkeep.study.answers import Answer, forgetting_answer
from voxelkeep.study.contact_sheets import ContactSheet, SheetRow
from voxelkeep.study.curves import (
    ModelCurves,
    accuracy_chart,
    angle_chart,
    forgetting_chart,
    loss_chart,
    matrix_chart,
    networks_first,
    training_summary,
)
from voxelkeep.study.sessions import SessionStatus
from voxelkeep.text import counted

_LARGEST_GAP = 0.01  # in accuracy, between models that count as equivalent
SHOWN_CANDIDATES = 5  # in an example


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


def headline_note(models: ModelGroups) -> Paragraph:
    """Says which model heads the report and why, and how its latest update went."""
    headline = models.distinct[0]
    version = headline.versions[-1]
    if version.validation.trials < MIN_VALIDATION_TRIALS:
        why = "there are too few validation trials to prefer another"
    elif headline.is_network:
        why = "it clearly beats the linear model on validation images"
    else:
        why = "no network clearly beats it on validation images"
    text = f"The scores are those of {headline.name}, version {version.version}, because {why}."
    return Paragraph(f"{text} {wording.verdict_sentence(version.record)}", tone="note")


def forgetting_card(models: Sequence[ModelCurves]) -> Answer:
    """Says whether the network forgot. The linear model is refitted each time, and so is asked only if it is alone."""
    return forgetting_answer(networks_first(models)[0])


def curve_section(models: Sequence[ModelCurves]) -> Section:
    """Charts top-1 and pairwise accuracy against the number of sessions trained on."""
    top1 = accuracy_chart(models, "brain_to_image", "top1")
    two_way = accuracy_chart(models, "brain_to_image", "two_way")
    top1_caption = "How often the image shown ranks first, on single test trials. Bands are 95% CIs."
    if sum(len(series.points) for series in top1.series) < sum(len(series.points) for series in two_way.series):
        top1_caption += " Versions that had fewer candidates are left out."
    blocks = figures(
        replace(top1, title="Top-1 accuracy", caption=top1_caption),
        replace(two_way, title="Pairwise accuracy", caption="How often it beats one other image. This is steadier."),
    )
    return Section("Test accuracy so far", blocks if len(models[0].versions) > 1 else [])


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
    header = ["Score", "Version", "Sessions", "Trials", "Pool", "Chance", "Top-1", "Pairwise"]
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
        opening = f"This model scores within a point of {same_as.name}, so its scores are only in scores.csv."
        blocks.append(_model_paragraph(model, opening))

    note = (
        "Scores are on test images, which no model is trained or chosen on. Brackets hold 95% CIs, bootstrapped "
        "over images. Chance for pairwise accuracy is 50%. Repeats averaged counts each image once. "
        "Brain to image ranks images for a trial, and image to brain ranks trials for an image."
    )
    blocks.append(Paragraph(note, tone="note"))
    if len(models.distinct[0].versions) > 1:
        blocks += figures(accuracy_chart(models.distinct, "image_to_brain", "two_way"))
    return Section("Scores before and after the update", blocks)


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


def _strip(row: SheetRow, name: str) -> Strip:
    """Shows the image that was seen in a trial, followed by the top retrieved images."""
    tiles = [Tile(row.image_id, label="shown", mark="seen")]
    for rank, (image, chance) in enumerate(zip(row.top, row.top_probabilities, strict=True), 1):
        tiles.append(Tile(image, wording.candidate(rank, chance), "right" if image == row.image_id else "other"))
    return Strip(name, f"Rank {row.rank} of {row.pool}.\nSession {row.session}, trial {row.trial}.", tiles)


def examples_section(sheet: ContactSheet) -> Section:
    """Shows the best, the median and the worst of some test trials."""
    if not sheet.rows:
        return Section("Example retrievals", [])
    rule = (
        f"These are the best, the median and the worst of {counted(len(sheet.rows), 'test trial')}, under "
        f"{sheet.model} v{sheet.version}. The image shown comes first. The model's top {SHOWN_CANDIDATES} follow, "
        "each with its rank and its probability of being that image."
    )
    rows = sheet.sample(3).rows
    names = ("Best", "Median", "Worst") if len(rows) == 3 else ("Best", "Worst")
    return Section("Example retrievals", [Paragraph(rule, tone="note"), *map(_strip, rows, names)])
