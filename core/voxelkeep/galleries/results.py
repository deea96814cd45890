"""What a search of a gallery found."""

from pydantic import BaseModel, Field

from voxelkeep.records import Role
from voxelkeep.scores import Estimate
from voxelkeep.searches import Search


class Hit(BaseModel, frozen=True):
    """An image that a trial retrieved."""

    image: str
    score: float
    is_shown: bool  # whether it is the one that the trial showed


class TrialResult(BaseModel, frozen=True):
    """One trial of a search, with its best images and likeliest classes."""

    session: int | None  # None for betas from files
    trial: int
    shown: str | None
    role: Role
    top: list[Hit]
    classes: list[tuple[str, float]]  # the likeliest for the first image retrieved, with CLIP's probabilities
    true_class: str | None


class Figure(BaseModel, frozen=True):
    """One score of a search, beside what chance would give."""

    name: str
    estimate: Estimate
    chance: float
    trials: int
    is_percent: bool = True


class SearchResult(BaseModel, frozen=True):
    """All that is kept of a search: what was asked, what each trial found, and how that scored."""

    request: Search
    model: str
    version: int
    gallery_size: int
    trials: list[TrialResult]
    figures: list[Figure]
    notes: list[str]
    simulated: bool
    participant: int = Field(default=0, exclude=True)  # It is filled in when the result is read.
