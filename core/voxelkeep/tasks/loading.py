"""Reads a task's stored sessions, targets and weights into tensors, and keeps them in memory for the next task."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor

from voxelkeep.learning.algebra import evenly_spaced
from voxelkeep.learning.data import TrainingData, TrainingSession, Trials
from voxelkeep.learning.decoders import Decoder, Tuning, restore_decoder
from voxelkeep.learning.device import Device
from voxelkeep.learning.estimator import FitResult
from voxelkeep.learning.loop import under_prefix
from voxelkeep.learning.preprocessing import Drift, is_blocked, z_score
from voxelkeep.learning.recipes import Recipe
from voxelkeep.metrics.scores import Split
from voxelkeep.processes import computed_ahead
from voxelkeep.progress import Progress
from voxelkeep.store.arrays import Targets, read_betas
from voxelkeep.store.files import StudyFiles
from voxelkeep.tasks.scratch import ScratchFile
from voxelkeep.tasks.specs import DonorSpec, SessionSpec, TaskData, VersionSpec

_MAX_HOST_BYTES = 50_000_000  # of training trials. The rest wait in a scratch file.
_GPU_SHARE = 1 / 3  # of a GPU's free memory may hold data
_FLOAT16_BYTES = 2
_SAMPLED_ENTRIES = 2048  # of a target are enough to tell how similar two images are

# The permutation test in `fair_pool`
_MAX_COMPARED_IMAGES = 600
_PERMUTATIONS = 300
_MAX_Z = 4.5


@dataclass
class DataPlacement:
    """Where a task's betas and targets are kept: on a GPU that has room for them all, or else on the host.

    On a GPU it also keeps the contents of the target files, so that no later step reads them again.
    """

    device: torch.device = torch.device("cpu")  # noqa: RUF009 (it cannot be changed)
    gpu_bytes: int = 0  # set aside for the data
    _targets: dict[str, tuple[list[int], Tensor]] = field(default_factory=dict)  # by path

    @staticmethod
    def choose(
        files: StudyFiles, data: TaskData, device: Device, earlier: DataPlacement | None = None
    ) -> DataPlacement:
        """Places the data of a task that runs on `device`. Targets that an `earlier` placement has read are kept."""
        if device.for_algebra.type == "cpu":
            return DataPlacement()
        betas = _FLOAT16_BYTES * data.voxels * sum(len(session.images) for session in data.sessions)
        targets = sum(files.size(path) for path in data.target_files)
        # Training copies rows out of both. The targets are also kept a third time, as they are in their files.
        needed = 2 * betas + 3 * targets
        if needed > _GPU_SHARE * device.room:
            return DataPlacement()
        known = earlier._targets if earlier else {}
        return DataPlacement(device.torch, needed, {path: known[path] for path in data.target_files if path in known})

    def read_targets(self, files: StudyFiles, paths: Sequence[str]) -> Iterator[tuple[list[int], Tensor]]:
        """Yields the ids of each file's images, and their targets (images x tokens x size) on this device."""
        yield from (self._targets[path] for path in paths if path in self._targets)
        unread = [path for path in paths if path not in self._targets]
        contents = computed_ahead(lambda path: Targets.from_bytes(files.read(path)), unread)
        for path, stored in zip(unread, contents, strict=True):
            content = stored.images.tolist(), torch.from_numpy(stored.values).to(self.device)
            if self.gpu_bytes:
                self._targets[path] = content
            yield content


@dataclass(frozen=True)
class TestTrials:
    """Test trials, each with its session's id and its number in that session."""

    trials: Trials
    sessions: Tensor
    numbers: Tensor


@dataclass(frozen=True)
class _SessionBetas:
    """A session's z-scored betas in each split, as trials x voxels. A later step can reuse them."""

    inputs: tuple[object, ...]  # everything that their values depend on
    training: Tensor | Callable[[], Tensor] | None  # if there was no room, what reads them back, or else None
    validation: Tensor
    test: Tensor
    drift: Drift | None

    def to(self, device: torch.device) -> _SessionBetas:
        training = self.training.to(device) if isinstance(self.training, Tensor) else self.training
        return replace(self, training=training, validation=self.validation.to(device), test=self.test.to(device))


class LoadedSessions:
    """The training, validation and test trials of a task's sessions, each by session id."""

    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        self.betas: dict[int, _SessionBetas] = {}
        self.training: dict[int, TrainingSession] = {}
        self.validation: dict[int, Trials] = {}
        self.test: dict[int, TestTrials] = {}

    def add(self, session: SessionSpec, betas: _SessionBetas) -> None:
        loader = self.loader
        images = loader.rows(session.images)
        self.betas[session.id] = betas
        # `detach` serves as a function that holds the betas and gives them without a copy.
        read_betas = betas.training.detach if isinstance(betas.training, Tensor) else betas.training
        self.training[session.id] = TrainingSession(
            images=images[loader.trial_mask(session, "train")],
            weight=session.weight,
            read_betas=read_betas or partial(loader.training_betas, session),
            activation_weight=session.activation_weight,
        )
        self.validation[session.id] = Trials(betas.validation, images[loader.trial_mask(session, "validation")])
        test_rows = loader.scored_mask(session, "test").nonzero()[:, 0]
        self.test[session.id] = TestTrials(
            trials=Trials(betas.test, images[test_rows]),
            sessions=torch.full_like(test_rows, session.id),
            numbers=test_rows + 1,
        )

    def training_data(self, earlier: Sequence[int], new: Sequence[int]) -> TrainingData:
        """Gives the training data for learning the `new` sessions after the `earlier` ones. Validation uses both."""
        return TrainingData(
            earlier=[self.training[session] for session in earlier],
            new=[self.training[session] for session in new],
            validation=Trials.join([self.validation[session] for session in (*earlier, *new)]),
            targets=self.loader.targets,
            keys=torch.tensor(self.loader.data.keys),
            has_places=self.loader.has_places,
        )

    def scored_validation(self) -> Trials:
        """Joins the validation trials of the sessions that may be scored."""
        specs = self.loader.data.sessions
        return Trials.join([self.validation[spec.id][: None if spec.is_scored else 0] for spec in specs])

    def test_trials(self, sessions: Sequence[int] | None = None) -> TestTrials:
        """Joins the test trials of some sessions in the order given, or else of all."""
        tests = [self.test[session] for session in (self.test if sessions is None else sessions)]
        return TestTrials(
            trials=Trials.join([test.trials for test in tests]),
            sessions=torch.cat([test.sessions for test in tests]),
            numbers=torch.cat([test.numbers for test in tests]),
        )

    def all_training_data(self, new: Sequence[int] = ()) -> TrainingData:
        """Gives the training data for learning the `new` sessions after all the others."""
        return self.training_data([session for session in self.training if session not in new], new)


class Loader:
    """Reads a task's data from the study's files. The targets are read at once, and the betas when asked for."""

    def __init__(
        self,
        files: StudyFiles,
        data: TaskData,
        placement: DataPlacement | None = None,
        scratch: ScratchFile | None = None,
    ) -> None:
        """Without a `placement`, the targets and the sessions are kept on the host."""
        self._scratch = scratch or ScratchFile()
        self.files = files
        self.data = data
        self.placement = placement or DataPlacement()
        self.image_ids = torch.tensor(list(data.splits))
        self._row_of = {image: row for row, image in enumerate(data.splits)}
        self.targets = self._read_targets()
        self.drifts: dict[int, Drift | None] = {}  # by session

    def _read_targets(self) -> Tensor:
        """Reads the targets of the task's images, as images x tokens x size, in the order of `image_ids`."""
        targets = torch.empty(0)
        for images, values in self.placement.read_targets(self.files, self.data.target_files):
            if not targets.numel():
                targets = values.new_zeros(len(self._row_of), *values.shape[1:], dtype=torch.float16)
            rows = self.rows(images)
            is_needed = rows >= 0
            targets[rows[is_needed]] = values[is_needed]
        return targets

    @property
    def target_shape(self) -> tuple[int, int]:
        return self.targets.shape[1], self.targets.shape[2]  # tokens, size

    def rows(self, images: Collection[int | None]) -> Tensor:
        """Gives each image's row in the targets, or -1."""
        return torch.from_numpy(np.array([self._row_of.get(image or 0, -1) for image in images], np.int64))

    def sampled_targets(self, rows: Tensor) -> Tensor:
        """Gives an even sample of the entries of some rows of the targets, as rows x entries, on the host."""
        flat = self.targets.flatten(1)
        step = 1 + flat.shape[1] // _SAMPLED_ENTRIES
        return flat[:, ::step][rows].cpu().float()

    def trial_mask(self, session: SessionSpec, *splits: Split | None) -> Tensor:
        """Marks the session's trials that are kept, and show an image of one of `splits`."""
        in_splits = [self.data.splits.get(image or 0) in splits for image in session.images]
        return torch.from_numpy(np.logical_and(in_splits, session.kept))

    def scored_mask(self, session: SessionSpec, split: Split) -> Tensor:
        """Marks the session's trials of a split that may be scored. A confounded session has none."""
        return self.trial_mask(session, split) & session.is_scored

    def _fit_drift(self, session: SessionSpec, z_scores: Tensor) -> Drift | None:
        """Fits the drift of a blocked session, on trials that are not test trials. Other sessions need none."""
        trials = self.trial_mask(session, "train", "validation").nonzero()[:, 0]
        images = self.rows(session.images)[trials]
        targets = self.sampled_targets(images)
        if not is_blocked(images, targets):
            return None
        return Drift.fit(z_scores[trials].cpu(), trials, torch.tensor(session.runs)[trials], targets)

    def z_scored(self, session: SessionSpec) -> Tensor:
        """Reads a session's betas, as trials x voxels, and z-scores each voxel. A blocked session loses its drift."""
        return self._z_scores_of(session, read_betas(self.files, session.path))

    def _z_scores_of(self, session: SessionSpec, stored: NDArray[np.float32]) -> Tensor:
        betas = torch.from_numpy(stored).to(self.placement.device)
        if self.data.columns is not None:
            betas = betas[:, self.data.columns]
        z_scores = z_score(betas, torch.tensor(session.reference))

        if session.id not in self.drifts:
            self.drifts[session.id] = self._fit_drift(session, z_scores)
        drift = self.drifts[session.id]
        if drift is None:
            return z_scores
        not_test = self.trial_mask(session, "train", "validation", None).nonzero()[:, 0]
        test = self.trial_mask(session, "test").nonzero()[:, 0]
        return drift.removed(z_scores.cpu(), torch.cat([not_test, test]), torch.tensor(session.runs)).to(betas.device)

    @property
    def blocked_sessions(self) -> list[int]:
        """The ids of the sessions read so far whose drift was removed."""
        return [session for session, drift in self.drifts.items() if drift]

    @property
    def has_places(self) -> bool:
        """Whether the tokens of a target are locations in the image."""
        return self.data.target == "layered"

    def training_betas(self, session: SessionSpec) -> Tensor:
        return self.z_scored(session)[self.trial_mask(session, "train")]

    def _inputs(self, session: SessionSpec) -> tuple[object, ...]:
        splits = [self.data.splits.get(image or 0) for image in session.images]
        return session, splits, self.data.target, self.data.columns

    def _split_betas(self, session: SessionSpec, stored: NDArray[np.float32]) -> _SessionBetas:
        z_scores = self._z_scores_of(session, stored)
        return _SessionBetas(
            inputs=self._inputs(session),
            training=z_scores[self.trial_mask(session, "train")],
            validation=z_scores[self.trial_mask(session, "validation")],
            test=z_scores[self.scored_mask(session, "test")],
            drift=self.drifts[session.id],
        )

    def sessions(self, progress: Progress, known: Mapping[int, _SessionBetas] | None = None) -> LoadedSessions:
        """Reads every session that is not `known`, and splits its trials into training, validation and test."""
        known = known or {}
        specs = self.data.sessions
        valid = {spec.id for spec in specs if spec.id in known and known[spec.id].inputs == self._inputs(spec)}
        stored = computed_ahead(partial(read_betas, self.files), [spec.path for spec in specs if spec.id not in valid])

        loaded = LoadedSessions(self)
        training_bytes = 0
        for session in progress.track(specs, "reading sessions"):
            betas = known[session.id] if session.id in valid else self._split_betas(session, next(stored))
            self.drifts[session.id] = betas.drift
            if isinstance(betas.training, Tensor):
                training_bytes += betas.training.nbytes
                if training_bytes > (self.placement.gpu_bytes or _MAX_HOST_BYTES):
                    betas = replace(betas, training=self._scratch.hold(betas.training))
            loaded.add(session, betas.to(self.placement.device))
        return loaded

    def decoder(self, version: VersionSpec, device: Device) -> Decoder:
        weights = safetensors.torch.load(self.files.read(version.weights))
        return restore_decoder(version.recipe, weights, self.data.voxels, self.target_shape).to(device.torch)

    def tuning(self, weights_path: str) -> Tuning:
        """Reads the transfer weights from a version of another subject's encoding model."""
        weights = safetensors.torch.load(self.files.read(weights_path))
        return Tuning(**under_prefix(weights, "tuning."))


class SessionCache:
    """Keeps one update's data for the next, which trains another model on the same sessions or has one more."""

    def __init__(self) -> None:
        self._sessions: LoadedSessions | None = None
        self._scratch: ScratchFile | None = None  # One file serves all of a subject's steps.
        # By recipe and donors. A network needs its guide's patterns, which no version stores, and would else refit it.
        self.linear_fits: dict[tuple[Recipe, tuple[DonorSpec, ...]], FitResult] = {}

    def clear(self) -> None:
        self._sessions = None
        self._scratch = None
        self.linear_fits = {}

    def read(self, files: StudyFiles, data: TaskData, device: Device, progress: Progress) -> LoadedSessions:
        """Gives a task's sessions, and reads only those that the previous task did not read."""
        previous = self._sessions
        if previous and previous.loader.data == data:
            return previous
        known = {}
        if previous:
            known = {spec.id: previous.betas[spec.id] for spec in data.sessions if spec.id in previous.betas}
        placement = DataPlacement.choose(files, data, device, previous.loader.placement if previous else None)
        scratch = self._scratch if known else ScratchFile()
        del previous  # Two tasks' data would not fit in memory.
        self.clear()
        self._scratch = scratch
        self._sessions = Loader(files, data, placement, scratch).sessions(progress, known)
        return self._sessions


def _z_of_first(values: Tensor) -> Tensor:
    """Gives the z-score of the first of `values` among the others."""
    return (values[0] - values[1:].mean()) / (values[1:].std() + 1e-12)


def _have_same_distribution(first: Tensor, second: Tensor) -> bool:
    """Says whether two sets of targets (each images x entries) could be drawn from one collection.

    This is a permutation test of their energy distance, and of the difference in their distance from the centroid.
    """
    targets = torch.cat([first, second])
    contrast = torch.cat([torch.full((len(first),), 1 / len(first)), torch.full((len(second),), -1 / len(second))])
    random = torch.Generator().manual_seed(0)
    permuted = [contrast[torch.randperm(len(contrast), generator=random)] for _ in range(_PERMUTATIONS)]
    contrasts = torch.stack([contrast, *permuted])

    targets -= targets.mean(0)
    energies = -(contrasts @ torch.cdist(targets, targets) * contrasts).sum(1)
    radii = contrasts @ targets.norm(dim=1)
    return bool(max(_z_of_first(energies), _z_of_first(radii).abs()) < _MAX_Z)


def fair_pool(loader: Loader, pool: list[int]) -> list[int]:
    """Drops from a pool the images that the sessions did not show, if they differ in kind from the images shown.

    A model would rule out such images without any brain data.
    """
    shown = {image for session in loader.data.sessions for image in session.shown}
    fillers = [image for image in pool if image not in shown]
    if not fillers:
        return pool
    shown_rows = evenly_spaced(loader.rows(shown).sort().values, _MAX_COMPARED_IMAGES)
    filler_rows = loader.rows(fillers).sort().values
    if _have_same_distribution(loader.sampled_targets(shown_rows), loader.sampled_targets(filler_rows)):
        return pool
    return [image for image in pool if image in shown]
