"""Retrieves each trial's best images from a gallery, by the model's own score.

`prepare_search` loads the version, the trials and the gallery, and `retrieve` ranks the images. A large gallery takes
two stages, as in Lite-Mind: the class token picks candidates, and the model then ranks those.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import torch
from sqlalchemy import select
from torch import Tensor
from torch.nn.functional import normalize

from voxelkeep.errors import InputError
from voxelkeep.jobs.context import JobContext, learned_specs, pool_for, session_spec, shown_images, version_spec
from voxelkeep.learning.decoders import Decoder, image_key
from voxelkeep.learning.projector import DiffusionProjector, Pairs, linear_projector, train_projector
from voxelkeep.metrics.ranking import TopK, nearest, top_k_in_chunks
from voxelkeep.progress import Progress
from voxelkeep.searches.galleries import Catalogue, read_gallery
from voxelkeep.searches.requests import Search
from voxelkeep.searches.trials import SearchTrials, trials_from_files, trials_from_sessions
from voxelkeep.store import lookup
from voxelkeep.store.database import Db
from voxelkeep.store.layout import cache_folder, row_key
from voxelkeep.store.tables import GalleryRow, ImageRow, VersionRow
from voxelkeep.study.models import choose_version
from voxelkeep.tasks.checkpoints import CachedTensors, CheckpointFile
from voxelkeep.tasks.loading import Loader
from voxelkeep.tasks.specs import SessionSpec, VersionSpec

_IMAGES_AT_ONCE = 512
_TRIALS_AT_ONCE = 256
_MAX_PROJECTOR_IMAGES = 8192
# The model scores every image of a gallery up to this size. In a larger one, the class token picks candidates first.
_MAX_SCORED_WHOLE = 100_000
_CANDIDATES = 1000
_PAPER_CANDIDATES = 16  # as in Lite-Mind


@dataclass(frozen=True)
class Gallery:
    """Images to search among: an indexed gallery, or the study's test images."""

    read_vectors: Callable[[], Tensor]
    catalogue: Catalogue
    images: Path | None  # the place of the image files, if it has any
    targets: Tensor | None = None  # the model's features of the images, if the study has them already

    def __len__(self) -> int:
        return len(self.catalogue.names)

    @cached_property
    def vectors(self) -> Tensor:
        """The class tokens (images x size), of unit length. Most searches need none."""
        return self.read_vectors()


class _StudyImage(NamedTuple):
    """One of the study's own images. Its identity comes from its pixels, and its name from its file."""

    identity: str
    name: str


@dataclass(frozen=True)
class _SearchRecords:
    """What the database holds about the things that a search names, read at one moment."""

    subject_id: int
    voxels: int
    version_row: VersionRow
    version: VersionSpec
    searched_sessions: dict[int, SessionSpec]  # by number: the one that was named, or else the version's
    learned_sessions: list[SessionSpec]
    pool: list[int]  # the ids of the test images
    images: dict[int, _StudyImage]  # by id
    model: str
    gallery_row: GalleryRow | None  # None for a search among the test images


@dataclass(frozen=True)
class PreparedSearch:
    """A request, with everything loaded that is needed to answer it."""

    context: JobContext
    request: Search
    records: _SearchRecords
    decoder: Decoder
    trials: SearchTrials
    gallery: Gallery

    def shown_images(self) -> list[_StudyImage | None]:
        """Lists the image that each trial showed, or None for a trial without one."""
        return [self.records.images[trial.image] if trial.image else None for trial in self.trials.entries]

    def shown_names(self) -> list[str | None]:
        return [image.name if image else None for image in self.shown_images()]


def _read_records(db: Db, request: Search) -> _SearchRecords:
    subject = lookup.get_subject(db, request.subject)
    version_row = choose_version(subject, request.model, request.version)
    learned = learned_specs(db, version_row)
    searched = learned
    if request.session is not None:
        searched = [session_spec(db, lookup.get_session(db, request.subject, request.session))]
    sessions_by_id = {session.id: session for session in (*learned, *searched)}
    sessions = list(sessions_by_id.values())

    images = {image.id: _StudyImage(image.identity, image.name) for image in db.scalars(select(ImageRow))}
    numbers = lookup.session_numbers(subject)
    pool = version_row.pool
    if len(sessions) != len(learned):  # The session's own test images join those that the version was scored among.
        allowed = shown_images(sessions).union(pool)
        pool = [image for image in pool_for(db, sessions) if image in allowed]

    return _SearchRecords(
        subject_id=subject.id,
        voxels=subject.voxels,
        version_row=version_row,
        version=version_spec(version_row),
        searched_sessions={numbers[session.id]: session for session in searched},
        learned_sessions=learned,
        pool=pool,
        images=images,
        model=version_row.model.name,
        gallery_row=lookup.get_gallery(db, request.gallery) if request.gallery else None,
    )


def class_tokens(context: JobContext, images: Collection[int], progress: Progress) -> Tensor:
    """Loads the unit class tokens (images x size) of some of the study's images, whatever the model's target."""
    data = context.task_data(voxels=0, sessions=(), pool=images, kind="class", progress=progress)
    loader = Loader(context.store.files, data)
    return normalize(loader.targets[loader.rows(images), 0].float())


def _indexed_gallery(context: JobContext, row: GalleryRow) -> Gallery:
    vectors, catalogue = read_gallery(context.store.files, row.vectors_path, row.names_path)
    images = None if row.images is None else context.store.locate(row.images)
    return Gallery(partial(torch.from_numpy, vectors), catalogue, images)


def _test_gallery(context: JobContext, records: _SearchRecords, loader: Loader, progress: Progress) -> Gallery:
    """Makes a gallery of the study's test images, from the targets that it has already."""
    if not records.pool:
        raise InputError("no_test_images", "The study has no test images to search. Add a gallery.")
    rows = loader.rows(records.pool)
    images = [records.images[image_id] for image_id in records.pool]
    catalogue = Catalogue(names=[image.name for image in images], identities=[image.identity for image in images])
    return Gallery(
        partial(class_tokens, context, records.pool, progress), catalogue, context.images, loader.targets[rows]
    )


def prepare_search(context: JobContext, request: Search, progress: Progress) -> PreparedSearch:
    """Loads the version, embeds the trials and opens the gallery. Targets that the study lacks are made on the way."""
    with context.store.read() as db:
        records = _read_records(db, request)
    loading, reading = progress.split(4, 1)
    sessions = list(records.searched_sessions.values())
    decoder, loader = context.load(records.version, records.voxels, sessions, records.pool, loading)

    if request.betas:
        trials = trials_from_files(context, request, decoder, reading)
    else:
        trials = trials_from_sessions(records.searched_sessions, records.version_row, request, decoder, loader, reading)

    if records.gallery_row:
        gallery = _indexed_gallery(context, records.gallery_row)
    else:
        gallery = _test_gallery(context, records, loader, progress.paused())
    return PreparedSearch(context, request, records, decoder, trials, gallery)


class Retrieved(NamedTuple):
    """Each trial's candidates, best first. The tensors are trials x candidates."""

    scores: Tensor
    rows: Tensor  # in the gallery
    is_shown: Tensor  # whether a candidate is the image that the trial showed
    gallery_has_shown: list[bool]  # for each trial, whether that image is in the gallery at all


def first_stage_count(search: PreparedSearch) -> int | None:
    """Decides how many candidates the class token picks for each trial. None means that all are scored."""
    request = search.request
    if request.candidates:
        return request.candidates
    follows_paper = request.projector and search.records.gallery_row
    if follows_paper or search.gallery.images is None:
        return _PAPER_CANDIDATES
    if len(search.gallery) > _MAX_SCORED_WHOLE:
        return _CANDIDATES
    return None


def _learned_data(search: PreparedSearch, progress: Progress) -> Loader:
    """Opens the sessions that the version was trained on, which only a first stage needs."""
    records = search.records
    kind = records.version.recipe.target
    data = search.context.task_data(records.voxels, records.learned_sessions, (), kind, progress)
    return Loader(search.context.store.files, data)


def _linear_queries(search: PreparedSearch, progress: Progress) -> Tensor:
    """Maps the trials to class tokens (trials x size), by a linear map that is fitted on training images."""
    loading, embedding = progress.split(1, 1)
    loader = _learned_data(search, loading)
    images = [image for image, split in loader.data.splits.items() if split == "train"][:_MAX_PROJECTOR_IMAGES]
    vectors = search.decoder.embed_images(loader.targets[loader.rows(images)]).cpu()
    return search.trials.brain.cpu() @ linear_projector(class_tokens(search.context, images, embedding), vectors)


def _projector_pairs(search: PreparedSearch, progress: Progress) -> tuple[Pairs, Pairs]:
    """Pairs the embeddings of the version's training trials, and of its validation trials, with class tokens."""
    loader = _learned_data(search, progress)
    tokens = class_tokens(search.context, loader.data.splits, progress)
    data = loader.sessions(progress).all_training_data()

    def embedded(decoder: Decoder, betas: Tensor) -> Tensor:
        return decoder.embed_trials(betas)[:, decoder.embedding_axes].cpu()

    training = torch.cat([embedded(search.decoder, session.read_betas()) for session in data.sessions])
    shown = torch.cat([session.images for session in data.sessions])
    validation = embedded(search.decoder.for_validation(), data.validation.betas)
    return Pairs(training, tokens[shown]), Pairs(validation, tokens[data.validation.images])


def _diffusion_queries(search: PreparedSearch, progress: Progress) -> Tensor:
    """Samples class tokens (trials x size) from the diffusion projector, which is trained once and then cached."""
    fitting, sampling = progress.split(9, 1)
    files = search.context.store.files
    device = search.context.device
    version = search.records.version_row
    folder = f"{cache_folder(search.records.subject_id)}/projector-{row_key(version.id, version.created)}"
    embeddings = search.trials.brain[:, search.decoder.embedding_axes]
    cached = CachedTensors(files, folder, "projector")
    if weights := cached.load():
        projector = DiffusionProjector(embeddings.shape[1], search.gallery.vectors.shape[1]).to(device.torch)
        projector.load_state_dict(weights)
    else:
        training, validation = _projector_pairs(search, progress.paused())
        checkpoints = CheckpointFile(files, folder, "projector", device)
        fitting = fitting.prefixed("Training the diffusion projector: ")
        projector = train_projector(training, validation, device.torch, fitting, checkpoints)
        cached.save(projector.state_dict())
        checkpoints.discard()

    chunks = sampling.track(embeddings.split(_TRIALS_AT_ONCE), "Sampling from the diffusion projector")
    return torch.cat([projector.sample(chunk).cpu() for chunk in chunks])


def _model_scores(search: PreparedSearch, rows: Tensor, progress: Progress) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields `rows` of the gallery in chunks, each with the model's scores (trials x rows of the chunk).

    Learned images get the leave-one-out correction, because they would otherwise win too often.
    """
    gallery = search.gallery
    identities = gallery.catalogue.identities
    assert identities and gallery.images
    kind = search.records.version.recipe.target
    for chunk, part in progress.each(rows.split(_IMAGES_AT_ONCE)):
        part("Ranking the candidates")
        images = [(identities[row], gallery.catalogue.names[row]) for row in chunk.tolist()]
        if gallery.targets is None:
            targets = torch.from_numpy(search.context.embedder.embed(kind, gallery.images, images, part))
        else:
            targets = gallery.targets[chunk]
        keys = torch.tensor([image_key(identity) for identity, _ in images])
        yield chunk, (search.trials.brain @ search.decoder.embed_as_unseen(targets, keys).T).cpu()


def _rank_all(search: PreparedSearch, count: int, progress: Progress) -> TopK:
    """Scores every image of the gallery with the model, and keeps each trial's `count` best."""
    size = len(search.gallery)
    chunks = (scores for _, scores in _model_scores(search, torch.arange(size), progress))
    return top_k_in_chunks(chunks, search.trials.brain.cpu(), min(count, size))


def _rank_nearest(search: PreparedSearch, count: int, progress: Progress) -> TopK:
    """Picks each trial's `count` nearest images by class token, and ranks those by the model's score.

    A gallery without image files is ranked by cosine alone.
    """
    querying, ranking = progress.split(3, 2)
    make_queries = _diffusion_queries if search.request.projector else _linear_queries
    queries = make_queries(search, querying)
    ranking("Searching the gallery")
    scores, rows = nearest(normalize(queries).to(search.trials.brain.device), search.gallery.vectors, count)
    if search.gallery.images is None:
        return TopK(scores, rows)

    for chunk, chunk_scores in _model_scores(search, rows.unique(), ranking):
        # The chunk is sorted, so a binary search finds each candidate's column, if it has one.
        columns = torch.searchsorted(chunk, rows).clamp(max=len(chunk) - 1)
        is_in_chunk = chunk[columns] == rows
        scores = torch.where(is_in_chunk, chunk_scores.gather(1, columns), scores)
    scores, order = scores.sort(descending=True, stable=True)
    return TopK(scores, rows.gather(1, order))


def retrieve(search: PreparedSearch, progress: Progress) -> Retrieved:
    """Searches the gallery with every trial.

    The image that was seen is recognised by its pixels, or by its name in a gallery without image files.
    """
    # At least two are kept, so that similarity can always be scored on an image other than the one seen.
    kept = max(search.request.k, 2)
    picked = first_stage_count(search)
    candidates = _rank_nearest(search, max(picked, kept), progress) if picked else _rank_all(search, kept, progress)
    catalogue = search.gallery.catalogue
    if catalogue.identities:
        gallery_keys = catalogue.identities
        shown_keys = [image.identity if image else None for image in search.shown_images()]
    else:
        gallery_keys = catalogue.names
        shown_keys = search.shown_names()

    pairs = zip(candidates.labels.tolist(), shown_keys, strict=True)
    is_shown = torch.tensor([[gallery_keys[row] == shown_key for row in rows] for rows, shown_key in pairs])
    in_gallery = set(gallery_keys)
    return Retrieved(candidates.scores, candidates.labels, is_shown, [key in in_gallery for key in shown_keys])
