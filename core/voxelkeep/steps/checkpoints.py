"""Lets a long update go on from where it was stopped."""

import hashlib
import time
from contextlib import suppress

import safetensors.torch
from torch import Tensor

from voxelkeep.errors import DamagedStudy
from voxelkeep.learning.device import Device
from voxelkeep.steps.specs import UpdateSpec
from voxelkeep.store.files import StudyFiles

SECONDS_BETWEEN = 120.0


class CheckpointFile:
    """A subject has at most one. It serves only the very same update, on the same device."""

    def __init__(self, files: StudyFiles, spec: UpdateSpec, device: Device) -> None:
        self._files, self._folder = files, spec.cache
        key = hashlib.sha256((spec.model_dump_json() + device.name).encode()).hexdigest()[:16]
        self._stem = f"checkpoint-{key}"
        self._saved_at = time.monotonic()

    def load(self) -> dict[str, Tensor] | None:
        for path in self._files.path(self._folder).glob(f"{self._stem}.*"):
            with suppress(DamagedStudy):
                return safetensors.torch.load(self._files.read(f"{self._folder}/{path.name}"))
        return None

    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= SECONDS_BETWEEN

    def save(self, tensors: dict[str, Tensor]) -> None:
        latest = self._files.write(f"{self._folder}/{self._stem}", ".tensors", safetensors.torch.save(tensors))
        for path in set(self._files.path(self._folder).glob("checkpoint-*")) - {self._files.path(latest)}:
            path.unlink(missing_ok=True)
        self._saved_at = time.monotonic()

    def discard(self) -> None:
        for path in self._files.path(self._folder).glob(f"{self._stem}.*"):
            path.unlink(missing_ok=True)
