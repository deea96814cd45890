"""The version x session matrix of a model, along the line that led to one version."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from pydantic import TypeAdapter

from voxelkeep.models.status import VersionStatus, version_status
from voxelkeep.recipes import DIRECTIONS, Direction, NetworkRecipe, Recipe, parse_recipe
from voxelkeep.records import Scores
from voxelkeep.scores import Forgetting
from voxelkeep.scoring.forgetting import forgetting
from voxelkeep.store.arrays import TestRankings, TestRanks
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.lookup import session_numbers
from voxelkeep.store.tables import VersionRow

_BY_SESSION = TypeAdapter(dict[int, Scores])


@dataclass(frozen=True)
class ModelCurves:
    """The scores of a line of versions, oldest first."""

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
