"""Retrieves each trial's images from the gallery, and marks the one that was seen."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch
from sqlalchemy import select
from torch import Tensor
from torch.nn.functional import normalize

from voxelkeep.errors import InputError
from voxelkeep.jobs.context import JobContext, learned_specs, pool_for, session_spec, shown_images, version_spec
from voxelkeep.learning.data import Lesson
from voxelkeep.learning.decoders import Decoder, image_key
from voxelkeep.learning.recipes import TargetKind
from voxelkeep.metrics.ranking import TopK, nearest, top_k_in_chunks
from voxelkeep.progress import Progress
from voxelkeep.searches.galleries import Catalogue, read_gallery
from voxelkeep.searches.queries import (
    SearchTrials,
    diffusion_queries,
    linear_queries,
    trials_from_files,
    trials_from_sessions,
    unit_tokens,
)
from voxelkeep.searches.requests import CANDIDATES, MOST_SCORED_WHOLE, PAPER_CANDIDATES, Search
from voxelkeep.store import lookup
from voxelkeep.store.database import Db
from voxelkeep.store.layout import cache_folder, row_key
from voxelkeep.store.tables import GalleryRow, ImageRow, VersionRow
from voxelkeep.study.models import choose_version
from voxelkeep.tasks.embedding import Embedder
from voxelkeep.tasks.loading import Loader
from voxelkeep.tasks.specs import SessionSpec, VersionSpec

# -- Retrieves from a gallery by the model's own score: among all its images, or among the nearest by class token.


_IMAGES_AT_ONCE = 512


@dataclass(frozen=True)
class Gallery:
    """Images to search among: an indexed gallery, or the study's test images."""

    vectors: Tensor  # images x size: class tokens of unit length
    catalogue: Catalogue
    images: Path | None  # where the pictures are, if it has any
    embedder: Embedder
    stored_targets: dict[TargetKind, Tensor] = field(default_factory=dict)  # those that the study has itself

    def search_whole(self, brain: Tensor, decoder: Decoder, kind: TargetKind, count: int, progress: Progress) -> TopK:
        """Scores every picture against `brain` (trials x dimensions), and keeps each trial's `count` best."""
        chunks = self._scores(torch.arange(len(self.vectors)), brain, decoder, kind, progress)
        return top_k_in_chunks((scores for _, scores in chunks), brain.cpu(), min(count, len(self.vectors)))

    def search(
        self, queries: Tensor, brain: Tensor, decoder: Decoder, kind: TargetKind, count: int, progress: Progress
    ) -> TopK:
        """Takes the `count` images nearest to each of `queries` (trials x size), and ranks them by the decoder's score.

        `brain` (trials x dimensions) is the same trials, as the decoder embeds them. A gallery without pictures is
        ranked by cosine alone.
        """
        progress("Searching the gallery")
        scores, rows = nearest(normalize(queries).to(brain.device), self.vectors, count)
        if self.images is None:
            return TopK(scores, rows)

        for chunk, chunk_scores in self._scores(rows.unique(), brain, decoder, kind, progress):
            # The chunk is sorted, so a binary search finds each candidate's column, if it has one.
            columns = torch.searchsorted(chunk, rows).clamp(max=len(chunk) - 1)
            is_in_chunk = chunk[columns] == rows
            scores = torch.where(is_in_chunk, chunk_scores.gather(1, columns), scores)

        scores, order = scores.sort(descending=True, stable=True)
        return TopK(scores, rows.gather(1, order))

    def _scores(
        self, rows: Tensor, brain: Tensor, decoder: Decoder, kind: TargetKind, progress: Progress
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields some of `rows` at a time, with their scores (trials x those rows).

        A picture that the model has learned is scored as if it had been left out. Otherwise it would win too often.
        """
        identities = self.catalogue.identities
        assert identities
        for chunk, part in progress.each(rows.split(_IMAGES_AT_ONCE)):
            part("Ranking the candidates")
            keys = torch.tensor([image_key(identities[row]) for row in chunk.tolist()])
            vectors = decoder.embed_as_unseen(self._targets(kind, chunk, part), keys)
            yield chunk, (brain @ vectors.T).cpu()

    def _targets(self, kind: TargetKind, rows: Tensor, progress: Progress) -> Tensor:
        """Gives the targets (rows x tokens x size) of some images, from CLIP unless the study has them."""
        if kind in self.stored_targets:
            return self.stored_targets[kind][rows]
        assert self.images and self.catalogue.identities
        pictures = [(self.catalogue.identities[row], self.catalogue.names[row]) for row in rows.tolist()]
        return torch.from_numpy(self.embedder.embed(kind, self.images, pictures, progress))


# -- Loads what a search works with: the model's version, the trials and the gallery.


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
        raise InputError("no_test_images", "The study has no test image to search among. Add a gallery.")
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
    loading, embedding, reading = progress.split(2, 2, 1)
    decoder, loader = context.load(records.version, records.voxels, records.sessions, records.pool, loading)
    tokens = _class_tokens(context, records, embedding)

    if request.betas:
        trials = trials_from_files(context, request, decoder, reading)
    else:
        trials = trials_from_sessions(
            sessions={records.session_numbers[session.id]: session for session in records.searched_sessions},
            version=records.version_row,
            request=request,
            decoder=decoder,
            loader=loader,
            progress=reading,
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


# -- Retrieves each trial's images from the gallery, and marks the one that was seen.


class Retrieved(NamedTuple):
    """Each trial's candidates, best first. The tensors are trials x candidates."""

    scores: Tensor
    rows: Tensor  # in the gallery
    is_shown: Tensor  # whether a candidate is the image that the trial showed
    gallery_has_shown: list[bool]  # for each trial, whether that image is in the gallery at all


def first_stage_count(search: PreparedSearch) -> int | None:
    """Decides how many images each trial takes by class token. None if the model scores every picture instead."""
    request = search.request
    if request.candidates:
        return request.candidates
    is_paper_way = request.projector and search.records.gallery_row
    if is_paper_way or search.gallery.images is None:
        return PAPER_CANDIDATES
    if len(search.gallery.vectors) > MOST_SCORED_WHOLE:
        return CANDIDATES
    return None


def _queries(search: PreparedSearch, progress: Progress) -> Tensor:
    """Turns the trials into class tokens (trials x size), by a linear map or by the diffusion projector."""
    if not search.request.projector:
        return linear_queries(search.decoder, search.loader, search.tokens, search.trials.brain)

    version_row = search.records.version_row

    def read_lesson() -> Lesson:
        sessions = search.loader.sessions(progress.paused())
        return sessions.lesson(earlier=version_row.sessions, new=())

    version_key = row_key(version_row.id, version_row.created)
    return diffusion_queries(
        decoder=search.decoder,
        read_lesson=read_lesson,
        tokens=search.tokens,
        brain=search.trials.brain,
        files=search.context.store.files,
        folder=f"{cache_folder(search.records.subject_id)}/projector-{version_key}",
        device=search.context.device,
        progress=progress,
    )


def _candidates(search: PreparedSearch, progress: Progress) -> TopK:
    kind = search.records.version.recipe.target
    # At least two, so that likeness always has an image that is not the one seen.
    kept = max(search.request.k, 2)
    taken = first_stage_count(search)
    if taken is None:
        return search.gallery.search_whole(search.trials.brain, search.decoder, kind, kept, progress)
    querying, ranking = progress.split(3, 2)
    return search.gallery.search(
        queries=_queries(search, querying),
        brain=search.trials.brain,
        decoder=search.decoder,
        kind=kind,
        count=max(taken, kept),
        progress=ranking,
    )


def retrieve(search: PreparedSearch, progress: Progress) -> Retrieved:
    """Searches the gallery with every trial.

    The image that was seen is recognised by its pixels, or by its name in a gallery without pictures.
    """
    candidates = _candidates(search, progress)
    catalogue = search.gallery.catalogue
    if catalogue.identities:
        gallery_keys = catalogue.identities
        shown_keys = [image.identity if image else None for image in search.shown_images()]
    else:
        gallery_keys = catalogue.names
        shown_keys = search.shown_names()

    is_shown = []
    for rows, shown_key in zip(candidates.labels.tolist(), shown_keys, strict=True):
        is_shown.append([gallery_keys[row] == shown_key for row in rows])
    in_gallery = set(gallery_keys)
    return Retrieved(
        scores=candidates.scores,
        rows=candidates.labels,
        is_shown=torch.tensor(is_shown),
        gallery_has_shown=[shown_key in in_gallery for shown_key in shown_keys],
    )
