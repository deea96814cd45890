"""Reads a subject's sessions, and measures the noise over their repeats. It needs no model, and no torch."""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from voxelkeep.maps.measures import RepeatMeasures, group_of
from voxelkeep.progress import SILENT, Progress
from voxelkeep.scoring.ceiling import Repeats, Variance, independent_showings, z_scores
from voxelkeep.store.arrays import read_betas
from voxelkeep.store.database import Db
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.lookup import StoredTrial, trials_of
from voxelkeep.store.tables import SessionRow

# With more betas than this, the sessions are read once for each block of voxels.
_MOST_HELD_BETAS = 500_000_000


class Scan(NamedTuple):
    """A session's file, and what each of its trials showed."""

    id: int
    path: str
    images: list[Hashable | None]  # None for a trial that is blank or excluded
    counted: list[Hashable | None]  # None also for one that may share noise with an earlier showing


def _image_of(trial: StoredTrial) -> Hashable | None:
    """Gives a trial's image by its id or, if it had no file, by its name."""
    if trial.exclusion is not None:
        return None
    return trial.image_id or trial.image_name or None


def read_scans(db: Db, sessions: Sequence[int]) -> list[Scan]:
    """Looks up the trials of the sessions with these ids."""
    scans = []
    for session in sessions:
        trials = trials_of(db, session)
        images = [_image_of(trial) for trial in trials]
        counted = independent_showings(images, [trial.run for trial in trials])
        scans.append(Scan(session, db.get_one(SessionRow, session).path, images, counted))
    return scans


def _showings(scans: Sequence[Scan]) -> Counter[Hashable]:
    return Counter(image for scan in scans for image in scan.counted if image is not None)


def _repeats(scans: Sequence[Scan], voxels: int) -> Repeats:
    showings = _showings(scans)
    return Repeats(showings, {image: group_of(image) for image in showings}, voxels)


def _measure_block(
    files: StudyFiles, scans: Sequence[Scan], pooled: Sequence[Scan], block: np.ndarray, progress: Progress
) -> tuple[Variance, Variance]:
    """Measures the voxels `block`: each of them over the pooled sessions, and all of them within each session."""
    across = _repeats(pooled, len(block))
    by_session = Variance.empty(len(scans))
    for place, scan in enumerate(scans):
        progress("Comparing repeats", place / len(scans))
        has_image = np.array([image is not None for image in scan.images])
        if not has_image.any():
            continue
        betas = read_betas(files, scan.path)[:, block[0] : block[-1] + 1]
        scores = z_scores(betas, has_image)
        if scan in pooled:
            across.add(scores, scan.counted)
        within = _repeats([scan], len(block))
        within.add(scores, scan.counted)
        noise = within.variance()
        by_session.left[:, place] = noise.left.sum(1)
        by_session.total[:, place] = noise.total.sum(1)
    return across.variance(), by_session


def measure_repeats(
    files: StudyFiles, scans: Sequence[Scan], pooled_ids: Collection[int], voxels: int, progress: Progress = SILENT
) -> RepeatMeasures:
    """Measures each voxel's noise over the sessions `pooled_ids`, and each session's by itself."""
    pooled = [scan for scan in scans if scan.id in pooled_ids]
    showings = _showings(pooled)
    block_count = max(1, math.ceil(showings.total() * voxels / _MOST_HELD_BETAS))

    by_voxel = Variance.empty(voxels)
    by_session = Variance.empty(len(scans))
    for place, block in enumerate(np.array_split(np.arange(voxels), block_count)):
        block_progress = progress.part(place / block_count, (place + 1) / block_count)
        across, within = _measure_block(files, scans, pooled, block, block_progress)
        by_voxel.left[:, block] = across.left
        by_voxel.total[:, block] = across.total
        by_session.left[:] += within.left
        by_session.total[:] += within.total

    trials = sum(image is not None for scan in pooled for image in scan.images)
    session_repeats = [sum(count > 1 for count in _showings([scan]).values()) for scan in scans]
    return RepeatMeasures(
        showings=np.array(list(showings.values()), np.int64),
        close_repeats=np.array(trials - showings.total()),
        noise=by_voxel.left.astype(np.float32),
        noise_total=by_voxel.total.astype(np.float32),
        session_repeats=np.array(session_repeats),
        session_noise=by_session.left,
        session_noise_total=by_session.total,
    )
