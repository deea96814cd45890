"""What a search of a gallery found."""

from pydantic import BaseModel

from voxelkeep.records import Role
from voxelkeep.scores import Estimate
from voxelkeep.searches import Search


class Hit(BaseModel, frozen=True):
    image: str
    score: float
    is_shown: bool


class FoundTrial(BaseModel, frozen=True):
    session: int | None
    trial: int
    shown: str | None
    role: Role
    top: list[Hit]
    classes: list[tuple[str, float]]  # the likeliest for the first image retrieved, with CLIP's probabilities
    true_class: str | None


class Figure(BaseModel, frozen=True):
    name: str
    estimate: Estimate
    chance: float
    trials: int
    is_percent: bool = True


class SearchResult(BaseModel, frozen=True):
    request: Search
    model: str
    version: int
    gallery_size: int
    trials: list[FoundTrial]
    figures: list[Figure]
    notes: list[str]
    simulated: bool
