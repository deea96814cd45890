"""Loads what a search works with: the model's version, the trials and the gallery."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from sqlalchemy import select
from torch import Tensor

from voxelkeep.compute.context import JobContext
from voxelkeep.compute.gathering import learned_specs, pool_for, session_spec, shown_images, version_spec
from voxelkeep.errors import InputError
from voxelkeep.galleries.files import Catalogue, read_gallery
from voxelkeep.galleries.gallery import Gallery
from voxelkeep.galleries.queries import unit_tokens
from voxelkeep.galleries.trials import SearchTrials, trials_from_files, trials_from_sessions
from voxelkeep.learning.decoders import Decoder
from voxelkeep.models.status import choose_version
from voxelkeep.progress import Progress
from voxelkeep.searches import Search
from voxelkeep.store import lookup
from voxelkeep.store.database import Db
from voxelkeep.store.tables import GalleryRow, ImageRow, VersionRow
from voxelkeep.tasks.loading import Loader
from voxelkeep.tasks.specs import SessionSpec, VersionSpec


class StudyImage(NamedTuple):
    """One of the study's own images. Its identity comes from its pixels, and its name from its file."""

    identity: str
    name: str


@dataclass(frozen=True)
class SearchRecords:
    """What the database holds about the things that a search names, read at one moment."""

    subject_id: int
    voxels: int
    model: str
    version_row: VersionRow
    version: VersionSpec
    session_numbers: dict[int, int]  # by id
    searched_sessions: list[SessionSpec]  # the one that was named, or else those that the version learned
    sessions: list[SessionSpec]  # the learned and the searched together
    pool: list[int]  # the ids of the test images
    images: dict[int, StudyImage]  # by id
    gallery_row: GalleryRow | None  # None for a search among the test images


@dataclass(frozen=True)
class PreparedSearch:
    """A request, with everything loaded that it takes to answer it."""

    context: JobContext
    request: Search
    records: SearchRecords
    decoder: Decoder
    loader: Loader
    tokens: Tensor  # images x size: the class tokens of the loader's images, of unit length
    trials: SearchTrials
    gallery: Gallery

    def shown_images(self) -> list[StudyImage | None]:
        """Gives the image that each trial showed, or None for a trial without one."""
        return [self.records.images[trial.image] if trial.image else None for trial in self.trials.entries]

    def shown_names(self) -> list[str | None]:
        """Names the image that each trial showed. None stands for a trial without one."""
        return [image.name if image else None for image in self.shown_images()]


def _read_records(db: Db, request: Search) -> SearchRecords:
    subject = lookup.get_subject(db, request.subject)
    version_row = choose_version(subject, request.model, request.version)
    version = version_spec(version_row)
    session_numbers = lookup.session_numbers(subject)

    learned = learned_specs(db, version_row)
    searched = learned
    if request.session is not None:
        searched = [session_spec(db, lookup.get_session(db, request.subject, request.session))]
    sessions_by_id = {session.id: session for session in (*learned, *searched)}
    sessions = list(sessions_by_id.values())

    images = {image.id: StudyImage(image.identity, image.name) for image in db.scalars(select(ImageRow))}
    gallery_row = lookup.get_gallery(db, request.gallery) if request.gallery else None
    pool = version_row.pool
    if len(sessions) != len(learned):  # The session's own test images join those that the version was scored among.
        allowed = shown_images(sessions).union(pool)
        pool = [image for image in pool_for(db, sessions) if image in allowed]

    return SearchRecords(
        subject_id=subject.id,
        voxels=subject.voxels,
        model=version_row.model.name,
        version_row=version_row,
        version=version,
        session_numbers=session_numbers,
        searched_sessions=searched,
        sessions=sessions,
        pool=pool,
        images=images,
        gallery_row=gallery_row,
    )


def _class_tokens(context: JobContext, records: SearchRecords, progress: Progress) -> Tensor:
    """Gives the class tokens (images x size) of the sessions' images and the pool's, whatever the model's target."""
    data = context.task_data(records.voxels, records.sessions, records.pool, "class", progress)
    return unit_tokens(Loader(context.store.files, data).targets)


def _indexed_gallery(context: JobContext, row: GalleryRow) -> Gallery:
    """Opens a gallery that was added to the study."""
    vectors, catalogue = read_gallery(context.store.files, row.vectors_path, row.names_path)
    images = None if row.images is None else context.store.locate(row.images)
    return Gallery(vectors=torch.from_numpy(vectors), catalogue=catalogue, images=images, embedder=context.embedder)


def _test_gallery(context: JobContext, records: SearchRecords, loader: Loader, tokens: Tensor) -> Gallery:
    """Makes a gallery of the study's test images, from the targets that it has already."""
    if not records.pool:
        raise InputError("The study has no test image to search among. Add a gallery.")
    rows = loader.rows(records.pool)
    images = [records.images[image_id] for image_id in records.pool]
    catalogue = Catalogue(names=[image.name for image in images], identities=[image.identity for image in images])
    return Gallery(
        vectors=tokens[rows],
        catalogue=catalogue,
        images=context.images,
        embedder=context.embedder,
        stored_targets={records.version.recipe.target: loader.targets[rows]},
    )


def prepare_search(context: JobContext, request: Search, progress: Progress) -> PreparedSearch:
    """Loads the version, embeds the trials and opens the gallery. Targets that the study lacks are made on the way."""
    with context.store.read() as db:
        records = _read_records(db, request)
    decoder, loader = context.load(
        records.version, records.voxels, records.sessions, records.pool, progress.part(0, 0.4)
    )
    tokens = _class_tokens(context, records, progress.part(0.4, 0.8))

    if request.betas:
        trials = trials_from_files(context, request, decoder, progress.part(0.8, 1))
    else:
        trials = trials_from_sessions(
            sessions={records.session_numbers[session.id]: session for session in records.searched_sessions},
            version=records.version_row,
            request=request,
            decoder=decoder,
            loader=loader,
            progress=progress.part(0.8, 1),
        )

    if records.gallery_row:
        gallery = _indexed_gallery(context, records.gallery_row)
    else:
        gallery = _test_gallery(context, records, loader, tokens)

    return PreparedSearch(
        context=context,
        request=request,
        records=records,
        decoder=decoder,
        loader=loader,
        tokens=tokens,
        trials=trials,
        gallery=gallery,
    )
