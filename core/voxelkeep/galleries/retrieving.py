"""Retrieves each trial's images from the gallery, and marks the one that was seen."""

from typing import NamedTuple

import torch
from torch import Tensor

from voxelkeep.galleries.gallery import Candidates
from voxelkeep.galleries.preparing import PreparedSearch
from voxelkeep.galleries.queries import diffusion_queries, linear_queries
from voxelkeep.learning.trials import Lesson
from voxelkeep.progress import Progress
from voxelkeep.searches import CANDIDATES, MOST_SCORED_WHOLE, PAPER_CANDIDATES
from voxelkeep.store.places import cache_folder, row_key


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
        sessions = search.loader.sessions(progress.part(0, 0))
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


def _candidates(search: PreparedSearch, progress: Progress) -> Candidates:
    kind = search.records.version.recipe.target
    # At least two, so that likeness always has an image that is not the one seen.
    kept = max(search.request.k, 2)
    taken = first_stage_count(search)
    if taken is None:
        return search.gallery.search_whole(search.trials.brain, search.decoder, kind, kept, progress)
    return search.gallery.search(
        queries=_queries(search, progress.part(0, 0.6)),
        brain=search.trials.brain,
        decoder=search.decoder,
        kind=kind,
        count=max(taken, kept),
        progress=progress.part(0.6, 1),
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
    for rows, shown_key in zip(candidates.rows.tolist(), shown_keys, strict=True):
        is_shown.append([gallery_keys[row] == shown_key for row in rows])
    in_gallery = set(gallery_keys)
    return Retrieved(
        scores=candidates.scores,
        rows=candidates.rows,
        is_shown=torch.tensor(is_shown),
        gallery_has_shown=[shown_key in in_gallery for shown_key in shown_keys],
    )
