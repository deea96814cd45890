"""The parts of a report about the models: scores, forgetting, and example retrievals."""

from collections.abc import Sequence

import numpy as np

from voxelkeep import wording
from voxelkeep.charts import Cell
from voxelkeep.models import charts
from voxelkeep.models.curves import ModelCurves
from voxelkeep.recipes import DIRECTIONS, MIN_VALIDATION_TRIALS
from voxelkeep.report.document import Block, Paragraph, Section, Strip, Table, Tile, figures, with_bounds
from voxelkeep.scores import METRICS, Score
from voxelkeep.store.arrays import TestRankings
from voxelkeep.wording import DIRECTION_NAMES, with_interval

_SHOWN = 5


def model_verdict(headline: ModelCurves | None) -> list[Block]:
    if headline is None:
        return [Paragraph("No model has learned this yet.", "plain", "The model")]
    version = headline.versions[-1]
    can_tell = version.validation.trials >= MIN_VALIDATION_TRIALS
    why = (
        "the best on validation images"
        if can_tell
        else "the default while there are too few validation trials to choose"
    )
    return [
        Paragraph(
            f"{headline.name}, version {version.version}, is {why}. {wording.verdict_sentence(version.facts)}",
            "warning" if version.verdict == "worse" else "good" if version.verdict == "better" else "plain",
            "The model",
        ),
        Paragraph(wording.score_sentence(version.facts.test["brain_to_image"]), "plain", "Its score"),
    ]


def _scores(model: ModelCurves, number: int | None) -> list[tuple[str, int, str, Score | None]]:
    """What is scored, by which version, on which trials."""
    now = model.versions[-1]
    rows = []
    for direction in DIRECTIONS:
        name = DIRECTION_NAMES[direction]
        rows += [(name, version.version, "all", version.facts.test[direction]) for version in model.versions[-2:]]
        if number in model.matrix[-1]:
            rows.append((name, now.version, str(number), model.matrix[-1][number][direction]))
    return [*rows, ("Repeats averaged", now.version, "all", now.facts.averaged)]


def scores_section(models: Sequence[ModelCurves], number: int | None) -> Section:
    header = ["Score", "Version", "Sessions", "Trials", "Pool", "Chance", "Top-1", "Two-way"]
    blocks: list[Block] = figures(
        *(charts.accuracy_chart(models, d, charts.default_metric(models, d)) for d in DIRECTIONS)
    )
    for model in models:
        rows = [
            [
                what,
                str(version),
                which,
                f"{s.trials:,}",
                str(s.pool),
                wording.percent(s.chance("top1")),
                with_interval(s.top1),
                with_interval(s.two_way),
            ]
            for what, version, which, s in _scores(model, number)
            if s
        ]
        latest = model.versions[-1]
        blocks.append(
            Paragraph(" ".join([wording.verdict_sentence(latest.facts), *latest.facts.notes]), "plain", model.name)
        )
        blocks += [Table("", header, rows)] if rows else []
    note = (
        "Scores are on test images, which no model is trained or chosen on. Brackets hold 95% intervals, bootstrapped "
        "over images. Chance for two-way is 50%. Repeats averaged is brain to image, with one entry an image."
    )
    return Section("Scores before and after", [*blocks, Paragraph(note, "note")])


def score_rows(models: Sequence[ModelCurves]) -> list[list[Cell]]:
    """The whole matrix. An empty session means all that the version has learned."""
    rows: list[list[Cell]] = [["model", "version", "session", "direction", "trials", "pool", *with_bounds(*METRICS)]]
    for model in models:
        for version, by_session in zip(model.versions, model.matrix, strict=True):
            for session, scores in [(None, version.facts.test), *by_session.items()]:
                for direction, score in scores.items():
                    if score:
                        values = [value for metric in METRICS for value in score.of(metric).model_dump().values()]
                        rows.append(
                            [model.name, version.version, session, direction, score.trials, score.pool, *values]
                        )
    return rows


def forgetting_section(models: Sequence[ModelCurves]) -> Section:
    blocks: list[Block] = []
    for model in models:
        blocks.append(Paragraph(wording.forgetting_sentence(model.forgetting["brain_to_image"]), "plain", model.name))
        if len(model.versions) > 1:
            blocks += figures(
                *(chart(model, "brain_to_image", "two_way") for chart in (charts.forgetting_chart, charts.matrix_chart))
            )
    return Section("Forgetting", blocks)


def examples_section(model: ModelCurves, kept: TestRankings, numbers: dict[int, int], session: int | None) -> Section:
    rows = np.flatnonzero(kept.session == session) if session else np.arange(len(kept.rank))
    if not len(rows):
        return Section("Example retrievals", [Paragraph("There is no test trial to show.")])
    rows = rows[np.argsort(kept.rank[rows], kind="stable")]
    rule = (
        f"Of the {wording.counted(len(rows), 'test trial')}, those with the best, the median and the worst rank under "
        f"{model.name} v{model.versions[-1].version}. The image seen comes first, then the top {_SHOWN} with "
        "their scores."
    )
    blocks: list[Block] = [Paragraph(rule, "note")]
    chosen = {int(rows[-1]): "Worst", int(rows[len(rows) // 2]): "Typical", int(rows[0]): "Best"}
    for row, name in reversed(chosen.items()):
        tiles = [Tile(int(kept.image[row]), "seen", "seen")]
        for place, (image, score) in enumerate(
            zip(kept.top_images[row, :_SHOWN], kept.top_scores[row], strict=False), 1
        ):
            right = image == kept.image[row]
            tiles.append(
                Tile(int(image), f"{place}: {score:.2f}{', right' * bool(right)}", "right" if right else "other")
            )
        where = f"session {numbers[kept.session[row]]}, trial {kept.trial[row]}"
        blocks.append(Strip(f"{name}: {where}, rank {kept.rank[row]} of {kept.candidates[row]}", tiles))
    return Section("Example retrievals", blocks)
