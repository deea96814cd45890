"""Runs a version on all of a session's trials, for retrievals that the version does not keep."""

import numpy as np
import torch

from voxelkeep.compute.context import JobContext
from voxelkeep.compute.gathering import session_spec, version_spec
from voxelkeep.jobs.lease import Lease
from voxelkeep.learning.decoders import Decoder
from voxelkeep.models.requests import RankRequest
from voxelkeep.models.retrieval import rankings_cache
from voxelkeep.progress import Progress
from voxelkeep.scoring.ranking import brain_to_image
from voxelkeep.store.arrays import MOST_TOP, ImageRankings
from voxelkeep.store.tables import SessionRow, VersionRow
from voxelkeep.tasks.evaluation import score_pairs, top_columns
from voxelkeep.tasks.loading import Loader


def run_ranking(request: RankRequest, lease: Lease, progress: Progress) -> None:
    """Ranks the images for each trial of a session, and caches the rankings."""
    files = lease.store.files
    with lease.store.read() as db:
        version_row = db.get_one(VersionRow, request.version)
        session_row = db.get_one(SessionRow, request.session)
        version, session = version_spec(version_row), session_spec(db, session_row)
        pool = version_row.pool
        voxels, cache = session_row.subject.voxels, rankings_cache(version_row, session_row)
    decoder, loader = JobContext(lease).load(version, voxels, [session], pool, progress)
    files.write_cache(cache, rank_session(decoder, loader, pool).to_bytes())


def rank_session(decoder: Decoder, loader: Loader, pool: list[int]) -> ImageRankings:
    """Every used trial of the loader's one session, among the pool and its own image."""
    (session,) = loader.data.sessions
    used = loader.showing(session, "train", "validation", "test")
    shown = loader.rows(session.images)[used]
    scores = score_pairs(decoder, loader.z_scored(session)[used], loader.targets)
    allowed = torch.zeros_like(scores, dtype=torch.bool)
    allowed[:, loader.rows(pool)] = True
    allowed[torch.arange(len(shown)), shown] = True
    scores = scores.masked_fill(~allowed, -torch.inf)
    top_images, top_scores = top_columns(scores, loader.image_ids, min(MOST_TOP, len(pool) + 1))
    return ImageRankings(
        session=np.full(len(shown), session.id),
        trial=used.nonzero()[:, 0].numpy() + 1,
        image=loader.image_ids[shown].numpy(),
        rank=brain_to_image(scores, shown).rank,
        candidates=allowed.sum(1).numpy(),
        top_images=top_images.numpy(),
        top_scores=top_scores.numpy(),
    )
