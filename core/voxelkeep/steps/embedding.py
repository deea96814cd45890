"""Images become targets. A per-user cache spares other studies the work."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import platformdirs
from numpy.typing import NDArray
from PIL import Image

from voxelkeep.errors import InputError
from voxelkeep.intake.stimuli import Stimuli, identity, open_stimuli
from voxelkeep.learning.device import Device
from voxelkeep.progress import Progress
from voxelkeep.recipes import TargetKind
from voxelkeep.store.arrays import Targets
from voxelkeep.store.files import replacing
from voxelkeep.vision.clip import Clip
from voxelkeep.vision.weights import weights_key

_BATCH = 32


class Embedder:
    """Loads CLIP, and looks for the images, only when the cache does not have a target."""

    def __init__(self, source: str | Path, images: Path, device: Device) -> None:
        self._source, self._images, self._device = source, images, device

    @cached_property
    def key(self) -> str:
        return weights_key(self._source)

    @cached_property
    def _clip(self) -> Clip:
        return Clip(self._source, self._device.torch)

    @cached_property
    def _stimuli(self) -> Stimuli:
        return open_stimuli(self._images)

    def _cache_file(self, kind: TargetKind, pixels: str) -> Path:
        root = Path(os.environ.get("VOXELKEEP_CACHE") or platformdirs.user_cache_dir("voxelkeep"))
        return root / "targets" / self.key / kind / f"{bytes.fromhex(pixels).hex()}.npz"

    def _open(self, pixels: str, name: str) -> Image.Image:
        image = self._stimuli.open(name)
        if identity(image) != pixels:
            raise InputError(
                f"{name} in {self._images} is no longer the picture that was imported. Put the original back."
            )
        return image

    def _compute(
        self, kind: TargetKind, images: Sequence[tuple[str, str]], opened: list[Image.Image]
    ) -> NDArray[np.float16]:
        """The class token is cached too: it is small, and galleries and comparisons ask for it."""
        found = {each: values.half().numpy() for each, values in self._clip.targets(opened).items()}
        for each in (kind,) if kind == "class" else (kind, "class"):
            for (pixels, _), target in zip(images, found[each], strict=True):
                with suppress(OSError), replacing(self._cache_file(each, pixels), durable=False) as path:
                    path.write_bytes(Targets.of([0], target[None]).to_bytes())
        return found[kind]

    def embed(self, kind: TargetKind, images: Sequence[tuple[str, str]], progress: Progress) -> NDArray[np.float16]:
        """`images` are pairs of identity and name."""
        targets = {}
        for pixels, _ in images:
            if cached := Targets.from_cache(self._cache_file(kind, pixels)):
                targets[pixels] = cached.values[0]
        missing = [image for image in images if image[0] not in targets]
        if missing:
            progress("Loading CLIP (its weights are downloaded the first time)", 0)
        for start in range(0, len(missing), _BATCH):
            batch = missing[start : start + _BATCH]
            opened = [self._open(*image) for image in batch]
            targets |= zip((pixels for pixels, _ in batch), self._compute(kind, batch, opened), strict=True)
            progress("Embedding images with CLIP", (start + len(batch)) / len(missing))
        return np.stack([targets[pixels] for pixels, _ in images])
