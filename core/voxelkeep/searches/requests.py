"""The requests to search a gallery and to index one, and the functions that queue them."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from voxelkeep.arguments import Name, Number, OnePath, Paths, Several
from voxelkeep.errors import InputError
from voxelkeep.handover import Layout
from voxelkeep.jobs.queue import JobRequest, submit
from voxelkeep.store import lookup
from voxelkeep.store.database import Db
from voxelkeep.study.models import choose_version
from voxelkeep.text import comma_separated

TEST_IMAGES = "the study's test images"


class Search(JobRequest, frozen=True):
    """What to search, and with which trials. With neither a session nor betas, those are the version's test trials."""

    kind = "search"

    subject: str
    gallery: str | None = Field(None, description="The gallery to search. Default: the study's test images.")
    model: str | None = None
    version: Number | None = None
    session: Number | None = None
    betas: Paths = Field((), description="Betas that are not a session of the study, such as imagery or a blind test.")
    array: str | None = None
    layout: Layout | None = None
    trials: Several[Number] = Field((), description="Use only these trials of the session or the betas.")
    k: int = Field(5, ge=1, le=1000)
    candidates: int | None = Field(
        None, ge=1, description="Rank only this many images, preselected by class token. Default: all."
    )
    projector: bool = Field(
        False, description="Compute the query with Lite-Mind's diffusion projector instead of a linear map."
    )
    classes: tuple[str, ...] = Field((), description="The classes to choose from. Default: those in `true_classes`.")
    true_classes: OnePath | None = None
    class_column: str | None = None
    likeness: bool = Field(False, description="Score how similar the other retrieved images are to the image seen.")
    networks: Several[str] = Field(
        (), description="Networks to measure similarity with, besides CLIP: NAME or NAME=WEIGHTS."
    )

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
            raise InputError("conflicting_options", "Search with a session or with files of betas, not both.")
        if self.trials and not self.betas and self.session is None:
            raise InputError("missing_option", "Choose the session that the trials are from.")
        if self.betas and (self.likeness or self.networks):
            raise InputError(
                "conflicting_options",
                "Similarity scores need the image that was seen, but these betas have no known images.",
            )
        if len(self.classes) == 1:
            raise InputError("too_few_classes", "Give at least two classes to choose from.")
        return self


class GallerySource(JobRequest, frozen=True):
    """Index a folder of images, or embeddings that were computed elsewhere, as a gallery."""

    kind = "index"

    name: Name
    images: OnePath | None = None
    embeddings: OnePath | None = None
    names: OnePath | None = None

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        is_a_folder_alone = self.images and not self.names
        if not (self.embeddings or is_a_folder_alone):
            raise InputError(
                "missing_option", "Give a folder of images, or a file of embeddings with its list of names."
            )
        return self


def queue_indexing(db: Db, source: GallerySource) -> int:
    """Queues the indexing of a new gallery, and returns the job's id."""
    lookup.require_new_gallery(db, source.name)
    return submit(db, source, f"Index the gallery {source.name}")


def queue_search(db: Db, request: Search) -> int:
    """Queues a search, and returns the job's id. It refuses at once if something that it names is not there."""
    subject = lookup.get_subject(db, request.subject)
    lookup.weights_path(choose_version(subject, request.model, request.version))
    if request.session is not None:
        lookup.get_session(db, request.subject, request.session)
    if request.gallery:
        lookup.get_gallery(db, request.gallery)
    return submit(db, request, f"Search {request.gallery or TEST_IMAGES} for {request.subject}", request.subject)
