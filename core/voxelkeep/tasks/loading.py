"""Stored sessions, targets and weights become tensors."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from voxelkeep.learning.algebra import evenly_spaced
from voxelkeep.learning.data import Lesson, TrainingSession, Trials
from voxelkeep.learning.decoders import Decoder, Tuning, restore_decoder
from voxelkeep.learning.device import Device
from voxelkeep.learning.estimator import Learned
from voxelkeep.learning.loop import under_prefix
from voxelkeep.learning.preprocessing import Drift, is_blocked, z_score
from voxelkeep.learning.recipes import Recipe
from voxelkeep.metrics.scores import Split
from voxelkeep.progress import Progress
from voxelkeep.store.arrays import Targets, read_betas
from voxelkeep.store.files import StudyFiles
from voxelkeep.tasks.specs import DonorSpec, SessionSpec, TaskData, VersionSpec

# -- Where a task's betas and targets lie while it runs: on a GPU that has room for them all, or else on the host.


_MOST_HOST_BYTES = 1_500_000_000  # of training trials. The rest are read again when they are needed.
_SHARE_OF_A_GPU = 1 / 3  # of its room
_FLOAT16_BYTES = 2


@dataclass
class Holding:
    """The place of one task's data. On a GPU it keeps the files of targets too, so that no later step reads them."""

    device: torch.device = torch.device("cpu")  # noqa: RUF009 (it cannot be changed)
    gpu_bytes: int = 0  # set aside for the data
    _targets: dict[str, tuple[list[int], Tensor]] = field(default_factory=dict)  # by path

    @staticmethod
    def choose(files: StudyFiles, data: TaskData, device: Device, earlier: "Holding | None" = None) -> "Holding":
        """Chooses the place for a task on `device`, and takes over what an `earlier` holding has read of its data."""
        if device.for_algebra.type == "cpu":
            return Holding()
        betas = _FLOAT16_BYTES * data.voxels * sum(len(session.images) for session in data.sessions)
        targets = sum(files.size(path) for path in data.target_files)
        # Learning picks a copy out of each. The targets are also there as their files have them.
        needed = 2 * betas + 3 * targets
        if needed > _SHARE_OF_A_GPU * device.room:
            return Holding()
        known = earlier._targets if earlier else {}
        return Holding(device.torch, needed, {path: known[path] for path in data.target_files if path in known})

    def has_room_for(self, training_bytes: int) -> bool:
        """Says whether so many bytes of training trials may stay in memory."""
        return training_bytes <= (self.gpu_bytes or _MOST_HOST_BYTES)

    def read_targets(self, files: StudyFiles, path: str) -> tuple[list[int], Tensor]:
        """Gives the ids of a file's images, and their targets (images x tokens x size) in this place."""
        if path in self._targets:
            return self._targets[path]
        stored = Targets.from_bytes(files.read(path))
        content = stored.images.tolist(), torch.from_numpy(stored.values).to(self.device)
        if self.gpu_bytes:
            self._targets[path] = content
        return content


# -- Stored sessions, targets and weights become tensors.


_SAMPLED_ENTRIES = 2048  # of a target: enough to tell how alike two pictures are


@dataclass(frozen=True)
class TestTrials:
    """Test trials, each with its session's id and its number in that session."""

    trials: Trials
    sessions: Tensor
    numbers: Tensor


@dataclass(frozen=True)
class SessionBetas:
    """A session's z-scored betas, each part as trials x voxels. A later step can use them again."""

    basis: tuple[object, ...]  # all that decides their values
    training: Tensor | None  # None if there was no room to hold them
    validation: Tensor
    test: Tensor
    drift: Drift | None

    def to(self, device: torch.device) -> "SessionBetas":
        """Gives the same betas on `device`."""
        training = None if self.training is None else self.training.to(device)
        return replace(self, training=training, validation=self.validation.to(device), test=self.test.to(device))


@dataclass(frozen=True)
class Sessions:
    """Sessions by id, each parted by its images' splits."""

    betas: dict[int, SessionBetas]
    training: dict[int, TrainingSession]
    validation: dict[int, Trials]
    test: dict[int, TestTrials]
    targets: Tensor  # images x tokens x size
    keys: Tensor  # of the images
    has_places: bool

    def lesson(self, earlier: Sequence[int], new: Sequence[int]) -> Lesson:
        """Gives the lesson of learning the `new` sessions after the `earlier` ones. It is validated on both."""
        return Lesson(
            earlier=[self.training[session] for session in earlier],
            new=[self.training[session] for session in new],
            validation=Trials.join([self.validation[session] for session in (*earlier, *new)]),
            targets=self.targets,
            keys=self.keys,
            has_places=self.has_places,
        )

    def test_trials(self, sessions: Sequence[int]) -> TestTrials:
        """Joins the test trials of some sessions, in the order given."""
        tests = [self.test[session] for session in sessions]
        return TestTrials(
            trials=Trials.join([test.trials for test in tests]),
            sessions=torch.cat([test.sessions for test in tests]),
            numbers=torch.cat([test.numbers for test in tests]),
        )

    def parted(self, new: Sequence[int]) -> tuple[Lesson, TestTrials]:
        """Gives the lesson of learning the `new` sessions after all the others, and the test trials of them all."""
        all_ids = list(self.training)
        earlier = [session for session in all_ids if session not in new]
        return self.lesson(earlier, new), self.test_trials(all_ids)


class Loader:
    """Reads a task's data from the study's files. The targets are read at once, and the betas when asked for."""

    def __init__(self, files: StudyFiles, data: TaskData, holding: Holding | None = None) -> None:
        """`holding` says where the targets and the sessions will lie. Without one, that is the host."""
        self.files = files
        self.data = data
        self.holding = holding or Holding()
        self.image_ids = torch.tensor(list(data.splits))
        self._row_of = {image: row for row, image in enumerate(data.splits)}
        self.targets = self._read_targets()
        self._drifts: dict[int, Drift | None] = {}  # by session

    def _read_targets(self) -> Tensor:
        """Reads the targets of the task's images, as images x tokens x size, in the order of `image_ids`."""
        targets = torch.empty(0)
        for path in self.data.target_files:
            images, values = self.holding.read_targets(self.files, path)
            if not targets.numel():
                targets = values.new_zeros(len(self._row_of), *values.shape[1:], dtype=torch.float16)
            rows = self.rows(images)
            is_needed = rows >= 0
            targets[rows[is_needed]] = values[is_needed]
        return targets

    @property
    def target_shape(self) -> tuple[int, int]:
        """The tokens and the size of one target."""
        return self.targets.shape[1], self.targets.shape[2]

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

    def _fit_drift(self, session: SessionSpec, z_scores: Tensor) -> Drift | None:
        """Fits the drift of a blocked session, on trials that are not test trials. Other sessions need none."""
        places = self.trial_mask(session, "train", "validation").nonzero()[:, 0]
        images = self.rows(session.images)[places]
        targets = self.sampled_targets(images)
        if not is_blocked(images, targets):
            return None
        return Drift.fit(z_scores[places], places, torch.tensor(session.runs)[places], targets)

    def z_scored(self, session: SessionSpec) -> Tensor:
        """Reads a session's betas, as trials x voxels, and z-scores each voxel. A blocked session loses its drift."""
        betas = torch.from_numpy(read_betas(self.files, session.path))
        if self.data.columns is not None:
            betas = betas[:, self.data.columns]
        z_scores = z_score(betas, torch.tensor(session.reference))

        if session.id not in self._drifts:
            self._drifts[session.id] = self._fit_drift(session, z_scores)
        drift = self._drifts[session.id]
        if drift is None:
            return z_scores
        not_test = self.trial_mask(session, "train", "validation", None).nonzero()[:, 0]
        test = self.trial_mask(session, "test").nonzero()[:, 0]
        return drift.removed(z_scores, torch.cat([not_test, test]), torch.tensor(session.runs))

    @property
    def blocked_sessions(self) -> list[int]:
        """The ids of the sessions read so far whose drift was taken out."""
        return [session for session, drift in self._drifts.items() if drift]

    @property
    def has_places(self) -> bool:
        """Whether the tokens of a target are places in the image."""
        return self.data.target == "layered"

    def _training_betas(self, session: SessionSpec) -> Tensor:
        return self.z_scored(session)[self.trial_mask(session, "train")]

    def _session_betas(self, session: SessionSpec, known: SessionBetas | None) -> SessionBetas:
        """Reads a session and parts its betas, unless those that are `known` still hold."""
        splits = [self.data.splits.get(image or 0) for image in session.images]
        basis = (session, splits, self.data.target, self.data.columns)
        if known and known.basis == basis:
            self._drifts[session.id] = known.drift
            return known
        z_scores = self.z_scored(session)
        return SessionBetas(
            basis=basis,
            training=z_scores[self.trial_mask(session, "train")],
            validation=z_scores[self.trial_mask(session, "validation")],
            test=z_scores[self.trial_mask(session, "test")],
            drift=self._drifts[session.id],
        )

    def _add(self, loaded: Sessions, session: SessionSpec, betas: SessionBetas) -> None:
        """Adds a session's training, validation and test trials to those that are `loaded`."""
        images = self.rows(session.images)
        loaded.betas[session.id] = betas
        loaded.training[session.id] = TrainingSession(
            images=images[self.trial_mask(session, "train")],
            weight=session.weight,
            # `detach` serves as a function that holds the betas and gives them without a copy.
            read_betas=partial(self._training_betas, session) if betas.training is None else betas.training.detach,
            activation_weight=session.activation_weight,
        )
        loaded.validation[session.id] = Trials(betas.validation, images[self.trial_mask(session, "validation")])
        test_rows = self.trial_mask(session, "test").nonzero()[:, 0]
        loaded.test[session.id] = TestTrials(
            trials=Trials(betas.test, images[test_rows]),
            sessions=torch.full_like(test_rows, session.id),
            numbers=test_rows + 1,
        )

    def sessions(self, progress: Progress, known: Mapping[int, SessionBetas] | None = None) -> Sessions:
        """Reads every session that is not `known`, and parts its trials into training, validation and test."""
        keys = torch.tensor(self.data.keys)
        loaded = Sessions(
            {}, training={}, validation={}, test={}, targets=self.targets, keys=keys, has_places=self.has_places
        )
        training_bytes = 0
        for session in progress.track(self.data.sessions, "reading sessions"):
            betas = self._session_betas(session, known.get(session.id) if known else None)
            if betas.training is not None:
                training_bytes += betas.training.nbytes
            if not self.holding.has_room_for(training_bytes):
                betas = replace(betas, training=None)
            self._add(loaded, session, betas.to(self.holding.device))
        return loaded

    def decoder(self, version: VersionSpec, device: Device) -> Decoder:
        """Restores a version's decoder from its weights, on `device`."""
        weights = safetensors.torch.load(self.files.read(version.weights))
        return restore_decoder(version.recipe, weights, self.data.voxels, self.target_shape).to(device.torch)

    def tuning(self, weights_path: str) -> Tuning:
        """Reads what a version of another subject's encoding model lends."""
        weights = safetensors.torch.load(self.files.read(weights_path))
        return Tuning(**under_prefix(weights, "tuning."))


# -- Keeps the data of one update for the next, which is another model's on the same sessions, or has one session more.


class ReadData(NamedTuple):
    """A task's data in memory."""

    loader: Loader
    sessions: Sessions
    # By recipe and donors. A network needs its guide's patterns, which no version keeps, and would else fit again.
    linear_fits: dict[tuple[Recipe, tuple[DonorSpec, ...]], Learned]


class LastRead:
    """Reads a task's data, as far as the last task did not read it."""

    def __init__(self) -> None:
        self._last: ReadData | None = None

    def forget(self) -> None:
        self._last = None

    def read(self, files: StudyFiles, data: TaskData, device: Device, progress: Progress) -> ReadData:
        if self._last and self._last.loader.data == data:
            return self._last
        earlier = self._last.sessions.betas if self._last else {}
        known = {session.id: earlier[session.id] for session in data.sessions if session.id in earlier}
        holding = Holding.choose(files, data, device, self._last.loader.holding if self._last else None)
        del earlier  # Two tasks' data would not fit in memory.
        self.forget()
        loader = Loader(files, data, holding)
        self._last = ReadData(loader, loader.sessions(progress, known), linear_fits={})
        return self._last


# -- Keeps pictures of another kind out of the pool. A model would rule them out without any brain data.


_MOST_SHOWN = 600
_SHUFFLES = 300
_CLEAR_DIFFERENCE = 4.5  # standard deviations of what shuffling gives


def _stands_out(values: Tensor) -> Tensor:
    """Measures the first of `values` against the others, in their standard deviations."""
    return (values[0] - values[1:].mean()) / (values[1:].std() + 1e-12)


def are_of_one_kind(first: Tensor, second: Tensor) -> bool:
    """Says whether two sets of targets (each images x entries) could be drawn from one collection.

    They are compared with shuffled sets, by their energy distance and by how far from the middle they lie.
    """
    targets = torch.cat([first, second])
    contrast = torch.cat([torch.full((len(first),), 1 / len(first)), torch.full((len(second),), -1 / len(second))])
    random = torch.Generator().manual_seed(0)
    shuffles = [contrast[torch.randperm(len(contrast), generator=random)] for _ in range(_SHUFFLES)]
    contrasts = torch.stack([contrast, *shuffles])

    targets -= targets.mean(0)
    energies = -(contrasts @ torch.cdist(targets, targets) * contrasts).sum(1)
    radii = contrasts @ targets.norm(dim=1)
    return bool(max(_stands_out(energies), _stands_out(radii).abs()) < _CLEAR_DIFFERENCE)


def fair_pool(loader: Loader, pool: list[int]) -> list[int]:
    """Drops from a pool the images that the loader's sessions did not show, if they are unlike those that they did."""
    shown = {image for session in loader.data.sessions for image in session.shown}
    fillers = [image for image in pool if image not in shown]
    if not fillers:
        return pool
    shown_rows = evenly_spaced(loader.rows(shown).sort().values, _MOST_SHOWN)
    filler_rows = loader.rows(fillers).sort().values
    if are_of_one_kind(loader.sampled_targets(shown_rows), loader.sampled_targets(filler_rows)):
        return pool
    return [image for image in pool if image in shown]
