"""A model's scores over its versions and sessions, and their charts: accuracy, forgetting and the training record."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import fmean

from pydantic import TypeAdapter

from voxelkeep.display import wording
from voxelkeep.display.charts import Chart, Mark, Point, Series, score_point
from voxelkeep.learning.recipes import DIRECTIONS, PROTECTIONS, Direction, NetworkRecipe, Recipe, parse_recipe
from voxelkeep.metrics.retrieval import forgetting
from voxelkeep.metrics.scores import POOL, Forgetting, Metric, Score, score_record
from voxelkeep.results import Record, Result
from voxelkeep.store.arrays import TestRankings, TestRanks
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.lookup import session_numbers
from voxelkeep.store.records import Scores
from voxelkeep.store.tables import VersionRow
from voxelkeep.study.models import ModelStatus, VersionStatus, version_status
from voxelkeep.study.sessions import SessionStatus
from voxelkeep.text import counted

_BY_SESSION = TypeAdapter(dict[int, Scores])
_MAX_CURVES = 6
_TRIALS_FOR_A_CURVE = 60
_MIN_TRIALS_AS_EVIDENCE = 30
_NO_RECORD = "Only a network has a training record. The linear model is refitted on all sessions at each update."
_LAYER_NAMES = ("early layer", "middle layer", "late layer")


@dataclass(frozen=True, repr=False)
class ModelCurves(Result):
    """The scores of a line of versions, oldest first. Its table has a row for each version, session and direction."""

    name: str
    paused: bool
    recipe: Recipe  # of the last version
    versions: list[VersionStatus]
    matrix: list[dict[int, Scores]]  # for each version, by session number
    forgetting: dict[Direction, Forgetting | None]

    @property
    def is_network(self) -> bool:
        return isinstance(self.recipe, NetworkRecipe)

    @property
    def new_decoder(self) -> VersionStatus | None:
        """The version with which the line last moved on to a new decoder, if it did."""
        return next((version for version in self.versions[::-1] if version.verdict == "new_decoder"), None)

    def accuracy_chart(self, metric: Metric | None = None, direction: Direction = "brain_to_image") -> Chart:
        """Charts the test score of each version. `metric` is "top1", "top5" or "two_way"."""
        return accuracy_chart([self], direction, metric or default_metric([self], direction))

    def forgetting_chart(self, metric: Metric | None = None, direction: Direction = "brain_to_image") -> Chart:
        """Charts the test score of the same sessions over the versions. A falling line is forgetting."""
        return forgetting_chart(self, direction, metric or default_metric([self], direction))

    def _brief(self) -> str:
        return f"{self.name}, {counted(len(self.versions), 'version')}"

    def _records(self) -> list[Record]:
        return [
            {"model": self.name, "version": version.version, "session": session, "direction": direction}
            | score_record(score)
            for version, by_session in zip(self.versions, self.matrix, strict=True)
            for session, scores in by_session.items()
            for direction, score in scores.items()
        ]


@lru_cache(maxsize=400)
def _read_ranks(files: StudyFiles, path: str) -> TestRanks:
    return TestRanks.from_bytes(files.read(path))


@lru_cache(maxsize=8)
def read_rankings(files: StudyFiles, path: str) -> TestRankings:
    """Reads what a version keeps about its test trials. Caching is safe, since a file's name carries its hash."""
    return TestRankings.from_bytes(files.read(path))


def session_scores(version: VersionRow) -> dict[int, Scores]:
    """Gives a version's test scores on each session that it has learned, by session number."""
    numbers = session_numbers(version.model.subject)
    by_session_id = _BY_SESSION.validate_python(version.by_session)
    return {numbers[session_id]: scores for session_id, scores in by_session_id.items()}


def _measure_forgetting(
    by_version: Sequence[TestRanks], session_ids: Sequence[int], direction: Direction
) -> Forgetting | None:
    """Follows each session's test trials through the versions, oldest first."""
    histories = []
    for session_id in session_ids:
        history = [test.ranks(direction)[test.session == session_id] for test in by_version]
        histories.append(history)
    return forgetting(histories)


def model_curves(files: StudyFiles, last: VersionRow) -> ModelCurves:
    """Gathers the scores of the version `last` and of its ancestors."""
    lineage = last.lineage
    numbers = session_numbers(last.model.subject)
    # What a fresh start gained or lost says nothing about forgetting.
    ranks = [_read_ranks(files, version.rankings_path) for version in last.lineage_since_restart]
    return ModelCurves(
        name=last.model.name,
        paused=last.model.paused,
        recipe=parse_recipe(last.recipe),
        versions=[version_status(version, numbers) for version in lineage],
        matrix=[session_scores(version) for version in lineage],
        forgetting={direction: _measure_forgetting(ranks, last.sessions, direction) for direction in DIRECTIONS},
    )


def networks_first(models: Sequence[ModelCurves]) -> list[ModelCurves]:
    """Puts the networks first, since they can forget, and those that are paused after those that still learn."""
    return sorted(models, key=lambda model: (not model.is_network, model.paused))


def _overall_scores(models: Sequence[ModelCurves], direction: Direction) -> list[Score]:
    """Lists the test score of each version that has one."""
    scores = []
    for model in models:
        for version in model.versions:
            if score := version.record.test[direction]:
                scores.append(score)
    return scores


def default_metric(models: Sequence[ModelCurves], direction: Direction) -> Metric:
    """Chooses top-1 if every version has the same pool, and pairwise accuracy otherwise."""
    pools = {score.pool for score in _overall_scores(models, direction)}
    return "top1" if len(pools) <= 1 else "two_way"


class _Scale:
    """The y axis of a chart. Its points share one pool size, so those with a smaller pool are left out."""

    def __init__(self, models: Sequence[ModelCurves], direction: Direction, metric: Metric) -> None:
        scores = _overall_scores(models, direction)
        largest = max(scores, key=lambda score: score.pool, default=None)
        self.direction = direction
        self.metric = metric
        self.pool = largest.pool if largest else POOL
        self.chance = largest.chance(metric) if largest else None
        self.label = wording.metric_label(metric, self.pool)
        self.caption = f"{wording.DIRECTION_NAMES[direction]}, single test trials."
        if not all(self.admits(score) for score in scores):
            self.caption += (
                f" Versions that had fewer than {self.pool} candidates are left out. Pairwise accuracy shows them all."
            )

    def admits(self, score: Score) -> bool:
        """Says whether a score belongs on this axis."""
        return self.metric == "two_way" or score.pool == self.pool


def _overall_points(model: ModelCurves, scale: _Scale, x_of: Callable[[VersionStatus], int]) -> list[Point]:
    """Makes a point for each version, from its score on all the sessions that it has learned."""
    points = []
    for version in model.versions:
        score = version.record.test[scale.direction]
        if score and scale.admits(score):
            sessions = version.new_sessions or version.sessions
            points.append(score_point(x_of(version), score, scale.metric, session=sessions[-1]))
    return points


def _marks(models: Sequence[ModelCurves], x_of: Callable[[VersionStatus], int]) -> list[Mark]:
    """Marks where the models moved on to a new decoder."""
    places = {x_of(model.new_decoder) for model in models if model.new_decoder}
    return [Mark(x, wording.VERDICT_NAMES["new_decoder"]) for x in sorted(places)]


def _session_series(model: ModelCurves, scale: _Scale) -> list[Series]:
    """Makes a series for each session, with a point for each version that scored it."""
    series = []
    for session in model.versions[-1].sessions:
        points = []
        for version, by_session in zip(model.versions, model.matrix, strict=True):
            score = by_session[session][scale.direction] if session in by_session else None
            if score and scale.admits(score):
                points.append(score_point(version.version, score, scale.metric, session=session))
        series.append(Series(f"session {session}", points, session))
    return series


def accuracy_chart(models: Sequence[ModelCurves], direction: Direction, metric: Metric) -> Chart:
    """Charts each model's test score against the number of sessions that it has learned."""
    scale = _Scale(models, direction, metric)
    series = []
    for model in models:
        points = _overall_points(model, scale, x_of=lambda version: len(version.sessions))
        series.append(Series(model.name, points))
    return Chart(
        title="Accuracy over sessions",
        caption=f"{scale.caption} Bands are 95% CIs.",
        x_label="Sessions trained on",
        y_label=scale.label,
        series=series,
        chance=scale.chance,
        marks=_marks(models, x_of=lambda version: len(version.sessions)),
    )


def _cohorts(model: ModelCurves, direction: Direction) -> list[list[int]]:
    """Groups consecutive steps' sessions, so that each group has enough test trials for a curve if any can."""
    steps = [version.new_sessions for version in model.versions if version.new_sessions]
    trials = sum(score.trials for scores in model.matrix[-1].values() if (score := scores[direction]))
    count = min(len(steps), _MAX_CURVES, max(2, trials // _TRIALS_FOR_A_CURVE))
    cohorts: list[list[int]] = [[] for _ in range(count)]
    for place, sessions in enumerate(steps):
        cohorts[place * count // len(steps)] += sessions
    return cohorts


def _cohort_series(model: ModelCurves, sessions: list[int], scale: _Scale) -> Series:
    """Follows some sessions' pooled test trials, from the version that had learned them all."""
    points = []
    for version, by_session in zip(model.versions, model.matrix, strict=True):
        if not by_session.keys() >= set(sessions):
            continue
        scores = [score for session in sessions if (score := by_session[session][scale.direction])]
        if scores and all(map(scale.admits, scores)):
            counts = [score.trials for score in scores]
            value = fmean([score.of(scale.metric).value for score in scores], counts)
            pool = 2 if scale.metric == "two_way" else scale.pool
            points.append(Point(version.version, value, session=sessions[-1], trials=sum(counts), pool=pool))
    trials = (points[-1].trials or 0) if points else 0
    label = f"{wording.sessions(sessions)} ({counted(trials, 'trial')})"
    return Series(label, points, is_faint=trials < _MIN_TRIALS_AS_EVIDENCE)


def forgetting_chart(model: ModelCurves, direction: Direction, metric: Metric) -> Chart:
    """Charts the test score of each group of sessions over the versions, with its number of trials."""
    scale = _Scale([model], direction, metric)
    series = [_cohort_series(model, sessions, scale) for sessions in _cohorts(model, direction)]
    caption = (
        f"{scale.caption} Each line follows the same trials through later updates, so a falling line is forgetting."
    )
    if any(each.is_faint and each.points for each in series):
        caption += f" Dotted lines rest on fewer than {_MIN_TRIALS_AS_EVIDENCE} trials, and are mostly noise."
    return Chart(
        title=f"Forgetting curves of {model.name}",
        caption=caption,
        x_label="Model version",
        y_label=scale.label,
        series=series,
        chance=scale.chance,
        has_bands=False,
        marks=_marks([model], x_of=lambda version: version.version),
    )


def matrix_chart(model: ModelCurves, direction: Direction, metric: Metric) -> Chart:
    """Charts each session's test score over the versions, as a heat map."""
    scale = _Scale([model], direction, metric)
    caption = f"{scale.caption} Each row is a session, as scored by each later version."
    series = _session_series(model, scale)
    if counts := [point.trials or 0 for each in series for point in each.points]:
        caption += f" A row has {min(counts)} to {max(counts)} trials"
        caption += ", so single cells are mostly noise." if min(counts) < _MIN_TRIALS_AS_EVIDENCE else "."
    if model.new_decoder:
        caption += f" The model is of a new kind from version {model.new_decoder.version} on."
    return Chart(
        title=f"Accuracy of {model.name} on each session",
        caption=caption,
        x_label="Model version",
        y_label=scale.label,
        series=series,
        kind="heat_map",
    )


def validation_chart(model: ModelStatus) -> Chart:
    """Charts every version's pairwise accuracy on the validation images, by which versions are judged."""
    scored = [(version, score) for version in model.versions if (score := version.record.validation)]
    points = [replace(score_point(version.version, score, "two_way"), trials=None) for version, score in scored]
    return Chart(
        title="Validation accuracy of each version",
        caption="A new version becomes active unless it is clearly worse on the validation images. The band is a 95% "
        "CI.",
        x_label="Model version",
        y_label="Pairwise accuracy",
        series=[Series(model.name, points)],
        when_empty="No version of this model has a validation score yet.",
    )


def _term_names(recipe: NetworkRecipe) -> tuple[str, str, str]:
    contrastive = "contrastive" if recipe.weighting == "none" else "DCL"
    protection = PROTECTIONS[recipe.protection].title if recipe.protection in PROTECTIONS else ""
    return "SoftCLIP" if recipe.loss == "softclip" else contrastive, protection, "replay"


def loss_chart(model: ModelCurves, version: VersionStatus) -> Chart:
    """Charts the weighted terms of a version's loss over its training steps."""
    series = []
    if (record := version.training) and isinstance(model.recipe, NetworkRecipe):
        terms = (record.contrastive, record.protection, record.replay)
        for name, values in zip(_term_names(model.recipe), terms, strict=True):
            series.append(Series(name, [Point(step, value) for step, value in zip(record.steps, values, strict=False)]))
    return Chart(
        title=f"Loss terms of version {version.version}",
        caption="Each term is shown with its weight. Training lowers their sum.",
        x_label="Training step",
        y_label="Loss",
        series=series,
        is_percent=False,
        when_empty="This version has no training record." if model.is_network else _NO_RECORD,
    )


def angle_chart(model: ModelCurves) -> Chart:
    """Charts how far each update moved the three layers that AFM holds."""
    series = [Series(name, []) for name in _LAYER_NAMES]
    for version in model.versions:
        angles = version.training.angles if version.training else []
        for layer, angle in zip(series, angles, strict=False):
            layer.points.append(Point(version.version, angle, session=version.sessions[-1]))
    return Chart(
        title="Layer movement",
        caption="The mean angle between a layer's features before and after each update. AFM penalises it.",
        x_label="Model version",
        y_label="Degrees",
        series=series,
        is_percent=False,
        when_empty="Layer movement is measured from a network's second version on." if model.is_network else _NO_RECORD,
    )


def _weight_sentence(recipe: NetworkRecipe, weights: list[float], new_sessions: list[SessionStatus]) -> str:
    """Words the weights that the new sessions had in the loss, and where they came from."""
    if recipe.weighting == "none":
        return "Every session had the same weight."
    if recipe.weighting == "responses" and [session.weight for session in new_sessions] == weights[:1]:
        return f"The DCL weight was {new_sessions[0].weight_in_words}."
    text = f"DCL weights were {min(weights):.3f} to {max(weights):.3f}."
    by_activation = [
        each for each in new_sessions if recipe.weighting == "activation" or each.response_accuracy is None
    ]
    if any(session.quality.arrived_z_scored for session in by_activation):
        text += " Those from voxel activation carry no information here, because the betas arrived z-scored."
    return text


def training_summary(model: ModelCurves, version: VersionStatus, sessions: Sequence[SessionStatus]) -> str:
    """Words what a version learned, at what cost, and with which weights. `sessions` are all of its subject's."""
    numbers = version.new_sessions or version.sessions
    sentences = [
        f"Version {version.version} of {model.name} was trained on {wording.sessions(numbers)}: "
        f"{wording.cost(version.record)}."
    ]
    if (record := version.training) and isinstance(model.recipe, NetworkRecipe):
        new_sessions = [session for session in sessions if session.number in numbers]
        sentences.append(_weight_sentence(model.recipe, record.session_weights, new_sessions))
        if record.angles:
            early, middle, late = record.angles
            sentences.append(
                f"The three layers that AFM constrains changed by {early:.1f}°, {middle:.1f}° and {late:.1f}°."
            )
    return " ".join(sentences)
