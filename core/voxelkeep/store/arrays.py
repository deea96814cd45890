"""The formats of stored betas, targets, rankings and inspections."""

import hashlib
import io
from dataclasses import KW_ONLY, MISSING, dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from voxelkeep.errors import DamagedStudy
from voxelkeep.learning.recipes import Direction
from voxelkeep.metrics.retrieval import Ranks
from voxelkeep.store.files import StudyFiles

Integers = NDArray[np.int64]


KEPT_TOP = 20  # the retrieved candidates that a version keeps for each test trial
MAX_TOP = 1000  # the most candidates that can be asked for
EXPLAINED_TOP = 5  # the candidates whose spatial evidence is kept


def content_hash(betas: NDArray[np.float32]) -> str:
    """Hashes the values of betas (trials x voxels), so that the same ones are recognised from any file."""
    digest = hashlib.sha256()
    for row in betas:
        digest.update(np.nan_to_num(row + 0).tobytes())  # Zeros and NaNs have several bit patterns.
    return digest.hexdigest()


def write_betas(files: StudyFiles, stem: str, betas: NDArray[np.float32]) -> str:
    """Stores betas (trials x voxels) as HDF5, and returns the name to record."""
    import h5py  # Here, so that the window opens without it.

    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        file.create_dataset("betas", data=betas, track_times=False)
    return files.write(stem, ".h5", buffer.getvalue())


def read_betas(files: StudyFiles, relative: str) -> NDArray[np.float32]:
    """Reads stored betas (trials x voxels). It refuses an HDF5 file whose values are stored in other files."""
    import h5py  # Here, so that the window opens without it.

    with h5py.File(io.BytesIO(files.read(relative)), "r") as file:
        is_in_this_file = isinstance(file.get("betas", getlink=True), h5py.HardLink)
        if not is_in_this_file or file["betas"].external or file["betas"].is_virtual:
            raise DamagedStudy(f"The study's file {relative} does not hold its betas itself.")
        betas: NDArray[np.float32] = file["betas"][()]
    return betas


@dataclass(frozen=True)
class Bundle:
    """A dataclass of arrays, stored as .npz without pickles. A field with a default may be missing from the file."""

    def to_bytes(self, *others: "Bundle") -> bytes:
        """Serialises the arrays, followed by those of `others`, which must have different names."""
        arrays = {field.name: getattr(bundle, field.name) for bundle in (self, *others) for field in fields(bundle)}
        buffer = io.BytesIO()
        np.savez(buffer, **{name: array for name, array in arrays.items() if array is not None})
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        with np.load(io.BytesIO(data)) as archive:
            names = [field.name for field in fields(cls) if field.default is MISSING or field.name in archive]
            return cls(**{name: archive[name] for name in names})

    @classmethod
    def from_cache(cls, path: Path) -> Self | None:
        """Reads a cached bundle. Returns None if the file is missing or damaged."""
        try:
            return cls.from_bytes(path.read_bytes())
        except (OSError, BadZipFile, EOFError, ValueError, KeyError):
            return None


@dataclass(frozen=True)
class Targets(Bundle):
    """The targets of some images, with those images' ids."""

    images: Integers
    values: NDArray[np.float16]  # images x tokens x size

    @classmethod
    def of(cls, images: list[int], values: NDArray[np.float16]) -> Self:
        return cls(np.array(images, np.int64), values)


@dataclass(frozen=True)
class _TrialRanks(Bundle):
    """For each trial, the rank of the image shown among its candidates. Each array has one value for each trial."""

    session: Integers
    trial: Integers
    image: Integers
    rank: Integers
    candidates: Integers


@dataclass(frozen=True)
class ImageRankings(_TrialRanks):
    """For each trial, the images that a version retrieves."""

    top_images: NDArray[np.int32]  # trials x top
    top_scores: NDArray[np.float32]  # trials x top
    _: KW_ONLY
    # A version from format 0001 or 0002 has no probabilities, and only spatial features give evidence.
    probability: NDArray[np.float32] | None = None  # of the image shown
    top_probabilities: NDArray[np.float32] | None = None  # trials x top
    evidence: NDArray[np.float16] | None = None  # trials x 7 x 7, for the image shown
    top_evidence: NDArray[np.float16] | None = None  # trials x `EXPLAINED_TOP` x 7 x 7


@dataclass(frozen=True)
class TestRanks(_TrialRanks):
    """The small part of `TestRankings` that curves need."""

    trial_rank: Integers  # image to brain: one for each trial
    trial_candidates: Integers
    pool: Integers  # the ids of the candidate images
    averaged_rank: Integers  # with repeats averaged: one for each of the distinct images, in ascending order

    @cached_property
    def distinct_images(self) -> Integers:
        """The ids of the images that were shown, in ascending order."""
        return np.unique(self.image)

    def averaged(self) -> Ranks:
        """Returns the brain-to-image rank of each distinct image, with its repeats averaged."""
        candidates = np.full(len(self.averaged_rank), len(self.pool))
        return Ranks(self.averaged_rank, candidates, self.distinct_images)

    def ranks(self, direction: Direction) -> Ranks:
        """Returns the rank of each single trial."""
        if direction == "brain_to_image":
            return Ranks(self.rank, self.candidates, self.image)
        return Ranks(self.trial_rank, self.trial_candidates, self.image)


@dataclass(frozen=True)
class TestRankings(TestRanks, ImageRankings):
    """What a version keeps about its test trials, so that curves and reports outlive its weights."""

    # Image to brain. `top_trials` are rows of this bundle, and -1 where there are no more.
    top_trials: NDArray[np.int32]  # trials x top
    top_trial_scores: NDArray[np.float32]  # trials x top
    averaged_top_images: NDArray[np.int32]  # distinct images x top
    averaged_top_scores: NDArray[np.float32]  # distinct images x top
    _: KW_ONLY
    trial_probability: NDArray[np.float32] | None = None
    top_trial_probabilities: NDArray[np.float32] | None = None
    averaged_probability: NDArray[np.float32] | None = None
    averaged_top_probabilities: NDArray[np.float32] | None = None


@dataclass(frozen=True)
class HeldOutRanks(Bundle):
    """The cross-validated rank of each training trial, among the images of the fold that held its image out.

    It is stored with the version's `TestRankings`. Each array has one value for each trial.
    """

    held_out_session: Integers
    held_out_trial: Integers
    held_out_image: Integers
    held_out_rank: Integers
    held_out_candidates: Integers

    def ranks(self) -> Ranks:
        return Ranks(self.held_out_rank, self.held_out_candidates, self.held_out_image)


@dataclass(frozen=True)
class StepRanks(TestRanks):
    """What a comparison keeps of one step."""

    averaged_trial_rank: Integers  # image to brain: one for each of the distinct images
    cost: NDArray[np.float64]  # parameters, operations for one trial, and seconds
    device: NDArray[np.str_]

    def averaged_ranks(self, direction: Direction) -> Ranks:
        """Returns the rank of each distinct image, with its repeats averaged."""
        forward = self.averaged()
        if direction == "brain_to_image":
            return forward
        candidates = np.full(len(forward), len(forward))
        return Ranks(self.averaged_trial_rank, candidates, forward.image)


@dataclass(frozen=True)
class InspectionArrays(Bundle):
    """The cached arrays from inspecting one version."""

    images: Integers  # some test images, each with one of its trials
    similarity: NDArray[np.float32]  # those trials x those images
    brain_map: NDArray[np.float32]  # those trials x 2; no rows with fewer than three images
    image_map: NDArray[np.float32]  # those images x 2, likewise
    filters: NDArray[np.float32]  # blocks x frequencies x channels; NaN past a narrower block's width
    voxel_signal: NDArray[np.float32]  # a correlation for each voxel; NaN with too few validation trials
