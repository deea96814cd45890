"""The version x session matrix of a model, along the line that led to one version."""

from dataclasses import dataclass
from functools import lru_cache

from pydantic import TypeAdapter

from voxelkeep.models.status import VersionStatus, version_status
from voxelkeep.recipes import DIRECTIONS, Direction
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
    name: str
    versions: list[VersionStatus]
    matrix: list[dict[int, Scores]]  # for each version, by session number
    forgetting: dict[Direction, Forgetting | None]


@lru_cache(maxsize=400)
def _read_ranks(files: StudyFiles, path: str) -> TestRanks:
    return TestRanks.from_bytes(files.read(path))


@lru_cache(maxsize=8)
def read_rankings(files: StudyFiles, path: str) -> TestRankings:
    """Safe to cache, since a file's name carries its hash."""
    return TestRankings.from_bytes(files.read(path))


def session_scores(version: VersionRow) -> dict[int, Scores]:
    numbers = session_numbers(version.model.subject)
    return {numbers[session]: scores for session, scores in _BY_SESSION.validate_python(version.by_session).items()}


def model_curves(files: StudyFiles, last: VersionRow) -> ModelCurves:
    line, numbers = last.lineage, session_numbers(last.model.subject)
    rankings = [_read_ranks(files, version.rankings_path) for version in line]
    return ModelCurves(
        last.model.name,
        [version_status(version, numbers) for version in line],
        [session_scores(version) for version in line],
        {
            direction: forgetting(
                [[kept.ranks(direction)[kept.session == session] for kept in rankings] for session in last.sessions]
            )
            for direction in DIRECTIONS
        },
    )
