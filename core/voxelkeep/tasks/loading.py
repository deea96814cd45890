"""Stored sessions, targets and weights become tensors."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

import psutil
import safetensors.torch
import torch
from torch import Tensor

from voxelkeep.learning.decoders import Decoder, restore_decoder
from voxelkeep.learning.device import Device, choose_device
from voxelkeep.learning.normalise import z_score
from voxelkeep.learning.trials import Lesson, TrainingSession, Trials
from voxelkeep.progress import Progress
from voxelkeep.records import MIN_REFERENCE_TRIALS
from voxelkeep.states import Split
from voxelkeep.store.arrays import Targets, read_betas
from voxelkeep.store.files import StudyFiles
from voxelkeep.tasks.specs import SessionSpec, TaskData, VersionSpec

# Training trials held in memory. The rest are read again when they are needed.
MOST_HELD_BYTES = 1_500_000_000


def this_device() -> Device:
    allotted = int(os.environ.get("SLURM_MEM_PER_NODE") or 0) * 2**20
    return choose_device(allotted or psutil.virtual_memory().total)


@dataclass(frozen=True)
class TestTrials:
    trials: Trials
    sessions: Tensor
    numbers: Tensor


@dataclass(frozen=True)
class Sessions:
    """Sessions by id, each parted by its images' splits."""

    training: dict[int, TrainingSession]
    validation: dict[int, Trials]
    test: dict[int, TestTrials]
    targets: Tensor

    def lesson(self, earlier: Sequence[int], new: Sequence[int]) -> Lesson:
        validation = Trials.join([self.validation[session] for session in (*earlier, *new)])
        return Lesson([self.training[s] for s in earlier], [self.training[s] for s in new], validation, self.targets)

    def test_trials(self, sessions: Sequence[int]) -> TestTrials:
        parts = [self.test[session] for session in sessions]
        return TestTrials(
            Trials.join([part.trials for part in parts]),
            torch.cat([part.sessions for part in parts]),
            torch.cat([part.numbers for part in parts]),
        )


class Loader:
    def __init__(self, files: StudyFiles, data: TaskData) -> None:
        self.files, self.data = files, data
        self.image_ids = torch.tensor(list(data.splits))
        self._row_of = {image: row for row, image in enumerate(data.splits)}
        self.targets = self._read_targets()

    def _read_targets(self) -> Tensor:
        targets = torch.empty(0)
        for path in self.data.target_files:
            stored = Targets.from_bytes(self.files.read(path))
            if not targets.numel():
                targets = torch.zeros(len(self._row_of), *stored.values.shape[1:], dtype=torch.float16)
            rows = self.rows(stored.images.tolist())
            targets[rows[rows >= 0]] = torch.from_numpy(stored.values)[rows >= 0]
        return targets

    @property
    def target_shape(self) -> tuple[int, int]:
        return self.targets.shape[1], self.targets.shape[2]

    def rows(self, images: Collection[int | None]) -> Tensor:
        """Each image's row in the targets, or -1."""
        return torch.tensor([self._row_of.get(image or 0, -1) for image in images], dtype=torch.int64)

    def showing(self, session: SessionSpec, *splits: Split | None) -> Tensor:
        """Which of the session's trials are kept, and show an image of one of `splits`."""
        found = [self.data.splits.get(image or 0) in splits for image in session.images]
        return torch.tensor(found) & torch.tensor(session.kept)

    def z_scored(self, session: SessionSpec) -> Tensor:
        reference = self.showing(session, "train", "validation", None)
        if reference.sum() < MIN_REFERENCE_TRIALS:
            reference = torch.tensor(session.kept)
        betas, columns = torch.from_numpy(read_betas(self.files, session.path)), self.data.columns
        return z_score(betas if columns is None else betas[:, columns], reference)

    def _training_betas(self, session: SessionSpec) -> Tensor:
        return self.z_scored(session)[self.showing(session, "train")]

    def sessions(self, progress: Progress) -> Sessions:
        found, held = Sessions({}, {}, {}, self.targets), 0
        for index, session in enumerate(self.data.sessions):
            progress("reading sessions", index / len(self.data.sessions))
            trials = Trials(self.z_scored(session), self.rows(session.images))
            training = trials[self.showing(session, "train")]
            held += training.betas.nbytes
            read = training.betas.detach if held <= MOST_HELD_BYTES else partial(self._training_betas, session)
            found.training[session.id] = TrainingSession(
                f"{session.id}:{session.path}", training.images, session.weight, read, session.activation_weight
            )
            found.validation[session.id] = trials[self.showing(session, "validation")]
            rows = self.showing(session, "test").nonzero()[:, 0]
            found.test[session.id] = TestTrials(trials[rows], torch.full_like(rows, session.id), rows + 1)
        return found

    def lesson(self, new: Sequence[int], progress: Progress) -> tuple[Lesson, TestTrials]:
        """Gives the lesson and the test trials of all the task's sessions."""
        sessions = self.sessions(progress)
        every = list(sessions.training)
        return sessions.lesson([session for session in every if session not in new], new), sessions.test_trials(every)

    def decoder(self, version: VersionSpec, device: Device) -> Decoder:
        weights = safetensors.torch.load(self.files.read(version.weights))
        return restore_decoder(version.recipe, weights, self.data.voxels, self.target_shape).to(device.torch)
