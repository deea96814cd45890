"""What is asked in a search of a gallery."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from voxelkeep.errors import InputError
from voxelkeep.fields import Number, OnePath, Paths, Several
from voxelkeep.handover import Layout
from voxelkeep.job_types import JobRequest
from voxelkeep.parsing import comma_separated

TEST_IMAGES = "the study's test images"
# The model scores every picture of a gallery up to this size. From a larger one, the class token picks candidates.
MOST_SCORED_WHOLE = 100_000
CANDIDATES = 1000
PAPER_CANDIDATES = 16


class Search(JobRequest, frozen=True):
    """What to search, and with which trials. With neither a session nor betas, those are the version's test trials."""

    kind = "search"

    subject: str
    gallery: str | None = Field(None, description="Default: the study's test images.")
    model: str | None = None
    version: Number | None = None
    session: Number | None = None
    betas: Paths = Field((), description="Files that are no session, such as imagery or a blind test.")
    array: str | None = None
    layout: Layout | None = None
    trials: Several[Number] = Field((), description="Only these, of the session or the betas.")
    k: int = Field(5, ge=1, le=1000)
    candidates: int | None = Field(None, ge=1, description="Taken by class token. Default: every picture.")
    projector: bool = Field(False, description="Lite-Mind's diffusion projector makes the query, not a linear map.")
    classes: tuple[str, ...] = Field((), description="Default: those in `true_classes`.")
    true_classes: OnePath | None = None
    class_column: str | None = None
    likeness: bool = Field(False, description="Score how much other retrieved images look like the one seen.")
    networks: Several[str] = Field((), description="For likeness, beside CLIP: NAME or NAME=WEIGHTS.")

    @field_validator("classes", mode="before")
    @classmethod
    def _distinct_names(cls, names: Any) -> tuple[str, ...]:
        texts = names if isinstance(names, list | tuple) else [names or ""]
        by_spelling = {name.casefold(): name for text in map(str, texts) for name in comma_separated(text)}
        return tuple(by_spelling.values())

    @field_validator("networks")
    @classmethod
    def _absolute_weights(cls, networks: tuple[str, ...]) -> tuple[str, ...]:
        absolute = []
        for text in networks:
            name, _, path = text.partition("=")
            absolute.append(f"{name}={Path(path).expanduser().absolute()}" if path else name)
        return tuple(absolute)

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
