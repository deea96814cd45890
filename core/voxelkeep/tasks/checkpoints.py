"""Tensors in the study's cache, which let long work resume where it was stopped."""

import hashlib
import os
import time
from contextlib import suppress

import safetensors.torch
from torch import Tensor

from voxelkeep.errors import DamagedStudy
from voxelkeep.learning.device import Device
from voxelkeep.store.deleting import delete_if_own
from voxelkeep.store.files import StudyFiles


def tensors_to_bytes(tensors: dict[str, Tensor]) -> bytes:
    """Gives tensors, from any device, in the safetensors format."""
    return safetensors.torch.save({name: value.cpu().contiguous() for name, value in tensors.items()})


class CachedTensors:
    """Named tensors in one file of the study's cache. A damaged file counts as missing."""

    def __init__(self, files: StudyFiles, folder: str, stem: str) -> None:
        self._files = files
        self._folder = folder
        self._stem = stem

    def _names(self, pattern: str) -> list[str]:
        """Lists the folder's files whose stem matches `pattern`, relative to the study."""
        paths = self._files.path(self._folder).glob(f"{pattern}.*.tensors")
        return [f"{self._folder}/{path.name}" for path in paths]

    def exists(self) -> bool:
        return bool(self._names(self._stem))

    def load(self) -> dict[str, Tensor] | None:
        """Reads the tensors, or gives None if there is no sound file."""
        for name in self._names(self._stem):
            with suppress(DamagedStudy):
                return safetensors.torch.load(self._files.read(name))
        return None

    def save(self, tensors: dict[str, Tensor]) -> None:
        """Writes the tensors in place of those saved before."""
        self._write(tensors, replacing=self._stem)

    def _write(self, tensors: dict[str, Tensor], replacing: str) -> None:
        """Writes the tensors, and only then deletes the other files whose stem matches `replacing`."""
        latest = self._files.write(f"{self._folder}/{self._stem}", ".tensors", tensors_to_bytes(tensors))
        for name in set(self._names(replacing)) - {latest}:
            delete_if_own(self._files, name, keep_folder=True)

    def discard(self) -> None:
        for name in self._names(self._stem):
            delete_if_own(self._files, name, keep_folder=True)


class CheckpointFile(CachedTensors):
    """The state of a training under way.

    A folder has at most one. It serves only the very same `work`, on the same kind of device.
    """

    def __init__(self, files: StudyFiles, folder: str, work: str, device: Device) -> None:
        key = hashlib.sha256((work + device.torch.type).encode()).hexdigest()[:16]
        super().__init__(files, folder, stem=f"checkpoint-{key}")
        self._saved_at = time.monotonic()

    def is_due(self) -> bool:
        """Says whether enough time has passed to save again."""
        interval = float(os.environ.get("VOXELKEEP_CHECKPOINT_SECONDS", 120))
        return time.monotonic() - self._saved_at >= interval

    def save(self, tensors: dict[str, Tensor]) -> None:
        """Writes the tensors in place of any checkpoint in the folder, even that of other work."""
        self._write(tensors, replacing="checkpoint-*")
        self._saved_at = time.monotonic()
