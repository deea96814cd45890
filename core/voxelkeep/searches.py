"""A search of a gallery with some trials: what is asked, and what is found."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from voxelkeep.errors import InputError
from voxelkeep.facts import Role
from voxelkeep.fields import Name, OnePath, Paths
from voxelkeep.handover import Layout
from voxelkeep.scoring.scores import Estimate
from voxelkeep.typed import comma_separated

TEST_IMAGES = "the study's test images"
CANDIDATES = 16


class Search(BaseModel, frozen=True, extra="forbid"):
    """With neither a session nor betas, the trials are the version's test trials."""

    subject: str
    gallery: str | None = Field(None, description="Default: the study's test images.")
    model: str | None = None
    version: int | None = None
    session: int | None = None
    betas: Paths = Field((), description="Files that are no session, such as imagery or a blind test.")
    array: str | None = None
    layout: Layout | None = None
    trials: tuple[int, ...] = Field((), description="Only these, of the session or the betas.")
    k: int = Field(5, ge=1, le=1000)
    candidates: int | None = Field(None, ge=1, description="Taken by class token. Default: 16, or all test images.")
    projector: bool = Field(False, description="Lite-Mind's diffusion projector makes the query, not a linear map.")
    classes: tuple[str, ...] = Field((), description="Default: those in `true_classes`.")
    true_classes: OnePath | None = None
    class_column: str | None = None
    likeness: bool = Field(False, description="Score how much other retrieved images look like the one seen.")
    networks: tuple[str, ...] = Field((), description="For likeness, beside CLIP: NAME or NAME=WEIGHTS.")

    @field_validator("classes", mode="before")
    @classmethod
    def _distinct_names(cls, names: Any) -> tuple[str, ...]:
        texts = [names] if isinstance(names, str) else names
        return tuple({name.casefold(): name for text in texts for name in comma_separated(text)}.values())

    @field_validator("networks")
    @classmethod
    def _absolute_weights(cls, networks: tuple[str, ...]) -> tuple[str, ...]:
        pairs = [text.partition("=")[::2] for text in networks]
        return tuple(f"{name}={Path(path).expanduser().absolute()}" if path else name for name, path in pairs)

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.betas and self.session is not None:
            raise InputError("Search with a session or with files of betas, not both.")
        if self.trials and not self.betas and self.session is None:
            raise InputError("Say which session the trials are from.")
        if self.betas and (self.likeness or self.networks):
            raise InputError("Likeness needs the image that was seen, and these betas have none.")
        if len(self.classes) == 1:
            raise InputError("Give at least two classes to choose from.")
        return self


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


class Found(BaseModel, frozen=True):
    request: Search
    model: str
    version: int
    gallery_size: int
    trials: list[FoundTrial]
    figures: list[Figure]
    notes: list[str]
    simulated: bool


class GallerySource(BaseModel, frozen=True, extra="forbid"):
    name: Name
    images: OnePath | None = None
    embeddings: OnePath | None = None
    names: OnePath | None = None

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if not (self.embeddings or (self.images and not self.names)):
            raise InputError("Give a folder of images, or a file of embeddings with its list of names.")
        return self
