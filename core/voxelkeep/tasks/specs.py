"""The input and output of tasks, as plain data that can be sent to a node. Paths are relative to the study."""

from pydantic import BaseModel

from voxelkeep.learning.recipes import AnyRecipe, TargetKind
from voxelkeep.metrics.scores import Split
from voxelkeep.store.records import Donor, Scores, VersionRecord


class SessionSpec(BaseModel, frozen=True):
    """A stored session. Each list has an entry for each trial."""

    id: int
    path: str  # of its betas
    weight: float  # for DCL
    activation_weight: float  # the same, had it come from voxel activation
    images: list[int | None]
    runs: list[int]
    kept: list[bool]  # not excluded
    reference: list[bool]  # Voxels are z-scored over these trials.
    is_scored: bool = True  # It is not if its images are confounded with time.

    @property
    def shown(self) -> set[int]:
        """The ids of the images in the trials that are kept."""
        return {image for image, is_kept in zip(self.images, self.kept, strict=True) if image and is_kept}


class TaskData(BaseModel, frozen=True):
    """Sessions and the targets of their images."""

    voxels: int
    sessions: list[SessionSpec]
    splits: dict[int, Split]  # ordered by the images' identities, so not by when they were added
    keys: list[int]  # for each image of `splits`, a number derived from its identity
    target: TargetKind
    target_files: list[str]
    columns: list[int] | None = None  # if only some of the subject's voxels are used, `voxels` of them


class VersionSpec(BaseModel, frozen=True):
    """A stored version, with what it takes to restore its decoder."""

    recipe: AnyRecipe
    weights: str
    record: VersionRecord


class DonorSpec(BaseModel, frozen=True):
    """Another subject's version, whose transfer weights may be borrowed."""

    donor: Donor
    weights: str


class UpdateSpec(BaseModel, frozen=True):
    """An update to run. Sessions and images are given by id."""

    data: TaskData
    recipe: AnyRecipe
    new_sessions: list[int]
    pool: list[int]
    parent: VersionSpec | None
    donors: list[DonorSpec]
    folder: str  # for the new version's files
    cache: str  # a folder


class UpdateResult(BaseModel, frozen=True):
    """The paths and scores of the version that an update wrote, for the worker to record."""

    weights: str
    rankings: str
    pool: list[int]
    record: VersionRecord
    by_session: dict[int, Scores]


class ReplayStep(BaseModel, frozen=True):
    """One step of a replay: the ids of the sessions learned before, learned now, and scored afterwards."""

    earlier: list[int]  # empty for a model that starts afresh
    new: list[int]
    scored: list[int]


class ReplaySpec(BaseModel, frozen=True):
    """One recipe's steps in a comparison."""

    data: TaskData
    data_key: str  # its hash
    recipe: AnyRecipe
    steps: list[ReplayStep]
    pool: list[int]
    folder: str


Spec = UpdateSpec | ReplaySpec
Result = UpdateResult | None  # A replay leaves its ranks in the cache.
