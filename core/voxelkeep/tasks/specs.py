"""Everything that a step needs to know, as plain data. Paths are relative to the study."""

from pydantic import BaseModel

from voxelkeep.recipes import AnyRecipe
from voxelkeep.records import Scores, VersionRecord
from voxelkeep.states import Split


class SessionSpec(BaseModel, frozen=True):
    id: int
    path: str
    weight: float
    activation_weight: float
    images: list[int | None]
    runs: list[int]
    kept: list[bool]


class TaskData(BaseModel, frozen=True):
    """Sessions and the targets of their images."""

    voxels: int
    sessions: list[SessionSpec]
    splits: dict[int, Split]  # ordered by the images' identities, so not by when they were added
    target_files: list[str]
    columns: list[int] | None = None  # if only some of the subject's voxels are used, `voxels` of them


class VersionSpec(BaseModel, frozen=True):
    recipe: AnyRecipe
    weights: str
    facts: VersionRecord


class UpdateSpec(BaseModel, frozen=True):
    data: TaskData
    recipe: AnyRecipe
    new_sessions: list[int]
    pool: list[int]
    parent: VersionSpec | None
    guide: VersionSpec | None  # a linear decoder of the same sessions, if one exists already
    folder: str
    cache: str  # a folder


class UpdateResult(BaseModel, frozen=True):
    weights: str
    rankings: str
    facts: VersionRecord
    by_session: dict[int, Scores]


class ReplayStep(BaseModel, frozen=True):
    earlier: list[int]  # empty for a model that starts afresh
    new: list[int]
    scored: list[int]


class ReplaySpec(BaseModel, frozen=True):
    data: TaskData
    data_key: str  # its hash
    recipe: AnyRecipe
    steps: list[ReplayStep]
    pool: list[int]
    folder: str


Spec = UpdateSpec | ReplaySpec
Result = UpdateResult | None  # A replay leaves its ranks in the cache.
