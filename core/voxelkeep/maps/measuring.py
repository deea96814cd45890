"""The job that measures a subject's noise ceiling and a version's share of it, and caches both."""

import hashlib
import math
import zlib
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from voxelkeep.errors import InputError
from voxelkeep.jobs.lease import Lease
from voxelkeep.jobs.queue import JobRequest
from voxelkeep.metrics.ceiling import (
    GROUPS,
    Floats,
    RepeatNoise,
    Variance,
    count_presentations,
    independent_presentations,
    z_scores,
)
from voxelkeep.processes import computed_ahead
from voxelkeep.progress import SILENT, Progress
from voxelkeep.store.arrays import Bundle, Integers, read_betas
from voxelkeep.store.database import Db
from voxelkeep.store.deleting import delete_if_own
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.layout import cache_folder, row_key
from voxelkeep.store.lookup import StoredTrial, trials_of, weights_path
from voxelkeep.store.tables import SessionRow, SubjectRow, VersionRow
from voxelkeep.study.models import best_version, choose_version

# Raise it when the measuring changes, or earlier results will be read from the cache.
_CACHE_FORMAT = 3
_KEPT_RESULTS = 3  # Every new session and version has a result of its own, so older ones are deleted.
# With more betas than this, the sessions are read once for each block of voxels.
_MAX_HELD_BETAS = 500_000_000


class MeasureRequest(JobRequest, frozen=True):
    """Measure a subject's noise ceiling, and what a version explains of it. All are ids of rows."""

    kind = "measure"

    sessions: list[int]  # each gets a ceiling of its own
    pooled: list[int]  # those that the subject's ceiling is pooled over
    version: int | None


def _version(subject: SubjectRow, model: str | None, number: int | None) -> VersionRow | None:
    if model is None and number is None:
        return best_version(subject)
    version = choose_version(subject, model, number)
    weights_path(version)  # It refuses a version that was pruned.
    return version


def plan_measuring(subject: SubjectRow, model: str | None = None, number: int | None = None) -> MeasureRequest:
    """Pools the sessions that the version was trained on, so that it is compared with the ceiling of the same data.

    Without such a version, it pools the sessions that are not held.
    """
    sessions = [session for session in subject.sessions if session.state != "excluded"]
    if not sessions:
        raise InputError(
            "no_usable_session", f"All sessions of {subject.name} are excluded, so there is no noise ceiling."
        )
    ids = [session.id for session in sessions]
    version = _version(subject, model, number)
    if version and (learned := [session for session in ids if session in version.sessions]):
        return MeasureRequest(sessions=ids, pooled=learned, version=version.id)
    not_held = [session.id for session in sessions if session.state != "held"]
    return MeasureRequest(sessions=ids, pooled=not_held, version=None)


def _cache_name(db: Db, request: MeasureRequest) -> str:
    """Names the file in the subject's cache that holds the answer to a request."""
    sessions = [db.get_one(SessionRow, session) for session in request.sessions]
    keys = [row_key(session.id, session.added) for session in sessions]
    if request.version:
        version = db.get_one(VersionRow, request.version)
        keys.append(row_key(version.id, version.created))
    digest = hashlib.sha256(repr((_CACHE_FORMAT, keys, request.pooled)).encode()).hexdigest()
    return f"{cache_folder(sessions[0].subject_id)}/maps-{digest[:24]}.npz"


def group_of(image: Hashable) -> int:
    """Assigns an image, by its id or else its name, to its jackknife group, for the ceiling and the model alike."""
    if isinstance(image, int):
        return image % GROUPS
    return zlib.crc32(str(image).encode()) % GROUPS


@dataclass(frozen=True)
class RepeatMeasures(Bundle):
    """The noise over repeats. Each pair of arrays is a `Variance`."""

    # The presentations that count, for each image of the pooled sessions. The store knows its files by this name.
    showings: Integers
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


class Measures(NamedTuple):
    repeats: RepeatMeasures
    model: ModelMeasures | None


class SessionImages(NamedTuple):
    """A session's file of betas, and the image of each of its trials."""

    id: int
    path: str
    images: list[Hashable | None]  # None for a trial that is blank or excluded
    counted: list[Hashable | None]  # None also for one that may share noise with an earlier presentation


def _image_of(trial: StoredTrial) -> Hashable | None:
    """Identifies a trial's image by its id or, if it had no file, by its name."""
    if trial.exclusion is not None:
        return None
    return trial.image_id or trial.image_name or None


def read_session_images(db: Db, ids: Sequence[int]) -> list[SessionImages]:
    sessions = []
    for session in ids:
        trials = trials_of(db, session)
        images = [_image_of(trial) for trial in trials]
        counted = independent_presentations(images, [trial.run for trial in trials])
        row = db.get_one(SessionRow, session)
        if row.confound in ("cycle", "place"):  # Its repeats share the phase of any rhythm in the noise.
            counted = [None] * len(images)
        sessions.append(SessionImages(session, row.path, images, counted))
    return sessions


def _repeat_noise(sessions: Sequence[SessionImages], voxels: int) -> RepeatNoise:
    presentations = count_presentations(session.counted for session in sessions)
    return RepeatNoise(presentations, {image: group_of(image) for image in presentations}, voxels)


def _measure_session(files: StudyFiles, voxels: slice, session: SessionImages) -> tuple[Floats, Variance]:
    """Z-scores some of a session's voxels, and measures their noise over the repeats within the session."""
    has_image = np.array([image is not None for image in session.images])
    scores = z_scores(read_betas(files, session.path)[:, voxels], has_image)
    within = _repeat_noise([session], scores.shape[1])
    within.add(scores, session.counted)
    return scores, within.variance()


def measure_repeats(
    files: StudyFiles,
    sessions: Sequence[SessionImages],
    pooled_ids: Collection[int],
    voxels: int,
    progress: Progress = SILENT,
) -> RepeatMeasures:
    """Measures each voxel's noise over the sessions `pooled_ids`, and each session's noise over all voxels."""
    pooled = [session for session in sessions if session.id in pooled_ids]
    presentations = count_presentations(session.counted for session in pooled)
    block_count = max(1, math.ceil(presentations.total() * voxels / _MAX_HELD_BETAS))

    by_voxel = Variance.empty(voxels)
    by_session = Variance.empty(len(sessions))
    for block, comparing in progress.each(np.array_split(np.arange(voxels), block_count)):
        across = _repeat_noise(pooled, len(block))
        measured = computed_ahead(partial(_measure_session, files, slice(block[0], block[-1] + 1)), sessions)
        for index, (scores, noise) in enumerate(comparing.track(measured, "Comparing repeats", len(sessions))):
            if sessions[index] in pooled:
                across.add(scores, sessions[index].counted)
            by_session.left[:, index] += noise.left.sum(1)
            by_session.total[:, index] += noise.total.sum(1)
        noise = across.variance()
        by_voxel.left[:, block] = noise.left
        by_voxel.total[:, block] = noise.total

    trials = sum(image is not None for session in pooled for image in session.images)
    repeats = [sum(count > 1 for count in count_presentations([each.counted]).values()) for each in sessions]
    return RepeatMeasures(
        showings=np.array(list(presentations.values()), np.int64),
        close_repeats=np.array(trials - presentations.total()),
        noise=by_voxel.left.astype(np.float32),
        noise_total=by_voxel.total.astype(np.float32),
        session_repeats=np.array(repeats),
        session_noise=by_session.left,
        session_noise_total=by_session.total,
    )


def measure_ceiling(db: Db, files: StudyFiles, subject: SubjectRow, request: MeasureRequest) -> Measures:
    """Measures the ceiling in this process, and writes nothing. The model is left out, as only a job can run one."""
    sessions = read_session_images(db, request.sessions)
    return Measures(measure_repeats(files, sessions, request.pooled, subject.voxels), None)


def cached_measures(db: Db, files: StudyFiles, request: MeasureRequest) -> Measures | None:
    """Reads what a job measured for a request. Returns None until one has."""
    path = files.cache_path(_cache_name(db, request))
    repeats = RepeatMeasures.from_cache(path)
    model = ModelMeasures.from_cache(path) if request.version else None
    if repeats is None or (request.version and model is None):
        return None
    return Measures(repeats, model)


def _delete_old_results(files: StudyFiles, folder: PurePosixPath) -> None:
    oldest_first = sorted(files.path(str(folder)).glob("maps-*.npz"), key=lambda path: path.lstat().st_mtime_ns)
    for path in oldest_first[:-_KEPT_RESULTS]:
        delete_if_own(files, str(folder / path.name), keep_folder=True)


def run_measuring(request: MeasureRequest, lease: Lease, progress: Progress) -> None:
    """Measures what a job asks for, and writes the result to the cache."""
    files = lease.store.files
    with lease.store.read() as db:
        cache = _cache_name(db, request)
        sessions = read_session_images(db, request.sessions)
        voxels = db.get_one(SessionRow, request.sessions[0]).subject.voxels
    comparing, predicting = progress.split(1, 1)
    repeats = measure_repeats(files, sessions, request.pooled, voxels, comparing)
    of_model = []
    if request.version:
        from voxelkeep.maps.explained_variance import measure_model  # It loads torch, which the ceiling does not need.

        of_model.append(measure_model(request, lease, predicting))
    _delete_old_results(files, PurePosixPath(cache).parent)
    files.write_cache(cache, repeats.to_bytes(*of_model))
