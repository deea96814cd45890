"""Retrieves each trial's images from the gallery, and marks the one that was seen."""

from typing import NamedTuple

import torch
from torch import Tensor

from voxelkeep.galleries.preparing import PreparedSearch
from voxelkeep.galleries.queries import diffusion_queries, linear_queries
from voxelkeep.learning.trials import Lesson
from voxelkeep.progress import Progress
from voxelkeep.searches import CANDIDATES
from voxelkeep.store.places import cache_folder, row_key


class Retrieved(NamedTuple):
    """Each trial's candidates, best first. The tensors are trials x candidates."""

    scores: Tensor
    rows: Tensor  # in the gallery
    is_shown: Tensor  # whether a candidate is the image that the trial showed
    gallery_has_shown: list[bool]  # for each trial, whether that image is in the gallery at all


def _candidate_count(search: PreparedSearch) -> int:
    """Decides how many images each trial takes by class token."""
    default = CANDIDATES if search.records.gallery_row else len(search.records.pool)
    # At least two, so that likeness always has an image that is not the one seen.
    return max(search.request.candidates or default, search.request.k, 2)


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


def retrieve(search: PreparedSearch, progress: Progress) -> Retrieved:
    """Searches the gallery with every trial.

    The image that was seen is recognised by its pixels, or by its name in a gallery without pictures.
    """
    queries = _queries(search, progress.part(0, 0.6))
    candidates = search.gallery.search(
        queries=queries,
        brain=search.trials.brain,
        decoder=search.decoder,
        kind=search.records.version.recipe.target,
        count=_candidate_count(search),
        progress=progress.part(0.6, 1),
    )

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
