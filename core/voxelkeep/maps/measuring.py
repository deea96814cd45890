"""The job that measures a subject's noise ceiling and a version's share of it, and caches both."""

from __future__ import annotations

import hashlib
import math
import zlib
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from voxelkeep import maps
from voxelkeep.errors import InputError
from voxelkeep.jobs.lease import Lease
from voxelkeep.jobs.queue import submit
from voxelkeep.jobs.scheduling import JobRequest
from voxelkeep.metrics.ceiling import GROUPS, Floats, Repeats, Variance, independent_showings, z_scores
from voxelkeep.progress import SILENT, Progress
from voxelkeep.store.arrays import Bundle, Integers, read_betas
from voxelkeep.store.database import Db
from voxelkeep.store.deleting import delete_if_own
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.layout import cache_folder, row_key
from voxelkeep.store.lookup import StoredTrial, trials_of, weights_path
from voxelkeep.store.tables import SessionRow, SubjectRow, VersionRow
from voxelkeep.study.models import best_version, choose_version

# -- Decides which sessions and which version a subject's maps are about, and queues their measurement.


# Raise it when the measuring changes, or earlier results will be read from the cache.
_CACHE_FORMAT = 2


class MeasureRequest(JobRequest, frozen=True):
    """Measure a subject's noise ceiling, and what a version explains of it. All are ids of rows."""

    kind = "measure"

    sessions: list[int]  # each gets a ceiling of its own
    pooled: list[int]  # those of them that the subject's ceiling is over
    version: int | None


def _version(subject: SubjectRow, model: str | None, number: int | None) -> VersionRow | None:
    if model is None and number is None:
        return best_version(subject)
    version = choose_version(subject, model, number)
    weights_path(version)  # It refuses a version that was pruned.
    return version


def plan(subject: SubjectRow, model: str | None = None, number: int | None = None) -> MeasureRequest:
    """Pools the sessions that the version learned, so that it is held against the ceiling of the same data.

    Before any is learned, it pools those that are not held.
    """
    sessions = [session for session in subject.sessions if session.state != "excluded"]
    if not sessions:
        raise InputError(
            "no_usable_session", f"{subject.name} has no session that is not excluded, and so no noise ceiling."
        )
    ids = [session.id for session in sessions]
    version = _version(subject, model, number)
    if version and (learned := [session for session in ids if session in version.sessions]):
        return MeasureRequest(sessions=ids, pooled=learned, version=version.id)
    not_held = [session.id for session in sessions if session.state != "held"]
    return MeasureRequest(sessions=ids, pooled=not_held, version=None)


def cache_name(db: Db, request: MeasureRequest) -> str:
    """Names the file in the subject's cache that holds the answer to a request."""
    sessions = [db.get_one(SessionRow, session) for session in request.sessions]
    keys = [row_key(session.id, session.added) for session in sessions]
    if request.version:
        version = db.get_one(VersionRow, request.version)
        keys.append(row_key(version.id, version.created))
    digest = hashlib.sha256(repr((_CACHE_FORMAT, keys, request.pooled)).encode()).hexdigest()
    return f"{cache_folder(sessions[0].subject_id)}/maps-{digest[:24]}.npz"


def queue_measuring(db: Db, request: MeasureRequest, subject: str) -> int:
    """Queues the measurement, and returns the job's id."""
    return submit(db, request, f"Measure the noise ceiling of {subject}", subject)


# -- What is measured of a subject's repeats and of a version, as the cache holds it.


def group_of(image: Hashable) -> int:
    """Deals an image, which is its id or else its name, into a group. It is the same for the ceiling and the model."""
    if isinstance(image, int):
        return image % GROUPS
    return zlib.crc32(str(image).encode()) % GROUPS


@dataclass(frozen=True)
class RepeatMeasures(Bundle):
    """The noise over repeats. Each pair of arrays is a `Variance`."""

    showings: Integers  # for each image of the pooled sessions, how many of its trials count
    close_repeats: Integers  # one number: the trials that do not count, as they may share noise with an earlier one
    noise: Floats  # groups x voxels
    noise_total: Floats
    session_repeats: Integers  # for each session, the images that it repeats
    session_noise: Floats  # groups x sessions
    session_noise_total: Floats

    @property
    def repeated_images(self) -> int:
        return int((self.showings > 1).sum())

    @property
    def by_voxel(self) -> Variance:
        return Variance(self.noise, self.noise_total)

    @property
    def by_session(self) -> Variance:
        return Variance(self.session_noise, self.session_noise_total)


@dataclass(frozen=True)
class ModelMeasures(Bundle):
    """A version's errors in predicting the voxels of test trials. Each pair of arrays is a `Variance`."""

    test_trials: Integers  # one number
    test_images: Integers  # likewise
    errors: Floats  # groups x voxels
    errors_total: Floats
    session_test_images: Integers  # for each session; 0 if it is not pooled
    session_errors: Floats  # groups x sessions
    session_errors_total: Floats
    contribution: Floats  # for each voxel, as a multiple of the average voxel's. NaN where it cannot be told
    receptive_fields: Floats  # voxels x 3: x, y and size. NaN where there is none

    @property
    def by_voxel(self) -> Variance:
        return Variance(self.errors, self.errors_total)

    @property
    def by_session(self) -> Variance:
        return Variance(self.session_errors, self.session_errors_total)


# -- Reads a subject's sessions, and measures the noise over their repeats. It needs no model, and no torch.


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
    for place, scan in enumerate(progress.track(scans, "Comparing repeats")):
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
    for block, part in progress.each(np.array_split(np.arange(voxels), block_count)):
        across, within = _measure_block(files, scans, pooled, block, part)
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


# -- The job that measures a subject's noise ceiling and a version's share of it, and caches both.


_KEPT_RESULTS = 3


def _delete_old_results(files: StudyFiles, folder: PurePosixPath) -> None:
    """Keeps the newest few, since every new session and version has one of its own."""
    oldest_first = sorted(files.path(str(folder)).glob("maps-*.npz"), key=lambda path: path.lstat().st_mtime_ns)
    for path in oldest_first[:-_KEPT_RESULTS]:
        delete_if_own(files, str(folder / path.name), keep_folder=True)


def run_measuring(request: MeasureRequest, lease: Lease, progress: Progress) -> None:
    """Measures what a job asks for, and writes the result to the cache."""
    files = lease.store.files
    with lease.store.read() as db:
        cache = cache_name(db, request)
        scans = read_scans(db, request.sessions)
        voxels = db.get_one(SessionRow, request.sessions[0]).subject.voxels
    comparing, predicting = progress.split(1, 1)
    repeats = measure_repeats(files, scans, request.pooled, voxels, comparing)
    of_model = []
    if request.version:
        of_model.append(maps.measure_model(request, lease, predicting))
    _delete_old_results(files, PurePosixPath(cache).parent)
    files.write_cache(cache, repeats.to_bytes(*of_model))
