"""Queues the indexing and the searching of galleries."""

from typing import Self

from pydantic import model_validator

from voxelkeep.errors import InputError
from voxelkeep.fields import Name, OnePath
from voxelkeep.job_types import JobRequest
from voxelkeep.jobs.queue import submit
from voxelkeep.models.status import choose_version
from voxelkeep.searches import TEST_IMAGES, Search
from voxelkeep.store import lookup
from voxelkeep.store.database import Db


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
            raise InputError("Give a folder of images, or a file of embeddings with its list of names.")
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
