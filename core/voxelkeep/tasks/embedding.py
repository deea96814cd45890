"""Images become targets. A per-user cache spares other studies the work."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from voxelkeep.errors import InputError
from voxelkeep.intake.stimuli import identity, open_stimuli
from voxelkeep.learning.device import Device
from voxelkeep.progress import Progress
from voxelkeep.recipes import TargetKind
from voxelkeep.store.arrays import Targets
from voxelkeep.store.files import write_whole
from voxelkeep.store.places import cached_target_name, cached_targets_folder
from voxelkeep.vision.clip import Clip
from voxelkeep.vision.weights import class_size, weights_key

_BATCH = 32
_Named = tuple[str, str]  # an image's identity and name


class Embedder:
    """Loads CLIP, and looks for the images, only when the cache does not have a target."""

    def __init__(self, source: str | Path, device: Device) -> None:
        self._source, self._device = source, device
        self.stimuli = cache(open_stimuli)

    @cached_property
    def key(self) -> str:
        return weights_key(self._source)

    @property
    def class_size(self) -> int:
        return class_size(self._source)

    @cached_property
    def clip(self) -> Clip:
        return Clip(self._source, self._device.torch)

    def _cache_file(self, kind: TargetKind, pixels: str) -> Path:
        return cached_targets_folder() / self.key / kind / cached_target_name(pixels)

    def _open(self, place: Path, pixels: str, name: str) -> Image.Image:
        image = self.stimuli(place).open(name)
        if identity(image) != pixels:
            raise InputError(f"{name} in {place} is no longer the picture that was imported. Put the original back.")
        return image

    def _compute(self, kind: TargetKind, place: Path, images: Sequence[_Named]) -> NDArray[np.float16]:
        """The class token is cached too: it is small, and galleries and comparisons ask for it."""
        opened = [self._open(place, *image) for image in images]
        found = {each: values.half().numpy() for each, values in self.clip.targets(opened).items()}
        for each in found.keys() & {kind, "class"}:
            for (pixels, _), target in zip(images, found[each], strict=True):
                with suppress(OSError):
                    write_whole(self._cache_file(each, pixels), Targets.of([0], target[None]).to_bytes())
        return found[kind]

    def embed(self, kind: TargetKind, place: Path, images: Sequence[_Named], progress: Progress) -> NDArray[np.float16]:
        targets = {}
        for pixels, _ in images:
            if cached := Targets.from_cache(self._cache_file(kind, pixels)):
                targets[pixels] = cached.values[0]
        missing = [image for image in images if image[0] not in targets]
        if missing and "clip" not in vars(self):
            progress("Loading CLIP (its weights are downloaded the first time)", 0)
        for start in range(0, len(missing), _BATCH):
            batch = missing[start : start + _BATCH]
            targets |= zip((pixels for pixels, _ in batch), self._compute(kind, place, batch), strict=True)
            progress("Embedding images with CLIP", (start + len(batch)) / len(missing))
        return np.stack([targets[pixels] for pixels, _ in images])
