"""Stored sessions, targets and weights become tensors."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import psutil
import safetensors.torch
import torch
from torch import Tensor

from voxelkeep.facts import MIN_REFERENCE_TRIALS
from voxelkeep.learning.decoders import Decoder, restore_decoder
from voxelkeep.learning.device import Device, choose_device
from voxelkeep.learning.normalise import z_score
from voxelkeep.learning.trials import Lesson, TrainingSession, Trials
from voxelkeep.progress import Progress
from voxelkeep.settings import Split
from voxelkeep.steps.specs import Material, SessionSpec, VersionSpec
from voxelkeep.store.arrays import Targets, read_betas
from voxelkeep.store.files import StudyFiles

# Training trials held in memory. The rest are read again when they are needed.
MOST_HELD_BYTES = 1_500_000_000


def this_device() -> Device:
    return choose_device(psutil.virtual_memory().total)


@dataclass(frozen=True)
class TestTrials:
    trials: Trials
    sessions: Tensor
    numbers: Tensor


class Loader:
    def __init__(self, files: StudyFiles, material: Material) -> None:
        self.files, self.material = files, material
        self.image_ids = torch.tensor(list(material.splits))
        self._row_of = {image: row for row, image in enumerate(material.splits)}
        self.targets = self._read_targets()

    def _read_targets(self) -> Tensor:
        targets = torch.empty(0)
        for path in self.material.target_files:
            stored = Targets.from_bytes(self.files.read(path))
            if not targets.numel():
                targets = torch.zeros(len(self._row_of), *stored.values.shape[1:], dtype=torch.float16)
            rows = self.rows(stored.images.tolist())
            targets[rows[rows >= 0]] = torch.from_numpy(stored.values)[rows >= 0]
        return targets

    def rows(self, images: Collection[int | None]) -> Tensor:
        """Each image's row in the targets, or -1."""
        return torch.tensor([self._row_of.get(image or 0, -1) for image in images], dtype=torch.int64)

    def showing(self, session: SessionSpec, *splits: Split | None) -> Tensor:
        """Which of the session's trials are kept, and show an image of one of `splits`."""
        found = [self.material.splits.get(image or 0) in splits for image in session.images]
        return torch.tensor(found) & torch.tensor(session.kept)

    def z_scored(self, session: SessionSpec) -> Tensor:
        reference = self.showing(session, "train", "validation", None)
        if reference.sum() < MIN_REFERENCE_TRIALS:
            reference = torch.tensor(session.kept)
        return z_score(torch.from_numpy(read_betas(self.files, session.path)), reference)

    def _training_betas(self, session: SessionSpec) -> Tensor:
        return self.z_scored(session)[self.showing(session, "train")]

    def lesson(self, new_sessions: Collection[int], progress: Progress) -> tuple[Lesson, TestTrials]:
        earlier: list[TrainingSession] = []
        new: list[TrainingSession] = []
        validation, test, test_sessions, test_numbers, held = [], [], [], [], 0
        for index, session in enumerate(self.material.sessions):
            progress("reading sessions", index / len(self.material.sessions))
            trials = Trials(self.z_scored(session), self.rows(session.images))
            training = trials[self.showing(session, "train")]
            held += training.betas.nbytes
            read = training.betas.detach if held <= MOST_HELD_BYTES else partial(self._training_betas, session)
            key = f"{session.id}:{session.path}"
            (new if session.id in new_sessions else earlier).append(
                TrainingSession(key, training.images, session.weight, read)
            )
            validation.append(trials[self.showing(session, "validation")])
            test_rows = self.showing(session, "test").nonzero()[:, 0]
            test.append(trials[test_rows])
            test_numbers.append(test_rows + 1)
            test_sessions.append(torch.full_like(test_rows, session.id))
        lesson = Lesson(earlier, new, Trials.join(validation), self.targets)
        return lesson, TestTrials(Trials.join(test), torch.cat(test_sessions), torch.cat(test_numbers))

    def decoder(self, version: VersionSpec, device: Device) -> Decoder:
        weights = safetensors.torch.load(self.files.read(version.weights))
        tokens, size = self.targets.shape[1:]
        return restore_decoder(version.recipe, weights, self.material.voxels, (tokens, size)).to(device.torch)
