"""Embeds images with CLIP to give the targets. A per-user cache lets other studies reuse them."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from voxelkeep.errors import InputError
from voxelkeep.io.image_copies import is_same_image
from voxelkeep.io.stimuli import identity, open_stimuli, thumbnail_of
from voxelkeep.learning.device import Device
from voxelkeep.learning.recipes import RETIRED_TARGET, TargetKind
from voxelkeep.processes import computed_ahead
from voxelkeep.progress import Progress
from voxelkeep.store.arrays import Targets
from voxelkeep.store.files import write_atomically
from voxelkeep.store.layout import cached_target_name, cached_targets_folder
from voxelkeep.vision.catalog import CLIP_MODELS
from voxelkeep.vision.clip import CLIP_BATCH_SIZE, Clip
from voxelkeep.vision.weights import class_size, weights_key

_CACHE_FORMAT = 2  # Raise it when a kind of target is computed in another way.
_NamedImage = tuple[str, str]  # an image's identity and name


class Embedder:
    """Makes targets. It loads CLIP, and looks for the images, only when the cache does not have one."""

    def __init__(
        self, source: str | Path, device: Callable[[], Device], read_thumbnail: Callable[[str], bytes | None]
    ) -> None:
        """Takes the CLIP to use. `read_thumbnail` gives the study's thumbnail of an identity, if it has one."""
        self._read_thumbnail = read_thumbnail
        self._source = source
        self._device = device
        self.stimuli = cache(open_stimuli)

    @cached_property
    def key(self) -> str:
        """The key that identifies these CLIP weights."""
        return weights_key(self._source)

    @property
    def class_size(self) -> int:
        return class_size(self._source)

    @cached_property
    def clip(self) -> Clip:
        device = self._device()
        # A GPU is fast enough in float32, and a lab's own weights may not bear the rounding.
        bfloat16 = device.is_cpu and device.bfloat16 and self._source in CLIP_MODELS
        return Clip(self._source, device.torch, bfloat16)

    def _cache_file(self, kind: TargetKind, image_identity: str) -> Path:
        return cached_targets_folder() / self.key / f"{kind}-{_CACHE_FORMAT}" / cached_target_name(image_identity)

    def _open(self, place: Path, image_identity: str, name: str) -> Image.Image:
        """Opens an image, and refuses if the file shows something other than what was imported."""
        image = self.stimuli(place).open(name)
        if identity(image) == image_identity:
            return image
        thumbnail = self._read_thumbnail(image_identity)
        if not thumbnail or not is_same_image(thumbnail, thumbnail_of(image)):
            raise InputError(
                "images_changed",
                f"{name} in {place} is no longer the image that was imported. Restore the original file.",
            )
        return image

    def first_available(self, place: Path, copies: Sequence[_NamedImage]) -> _NamedImage:
        """Chooses the first of an image's copies whose file is unchanged, or else the first."""
        if len(copies) > 1:
            for image_identity, name in copies:
                with suppress(InputError):
                    self._open(place, image_identity, name)
                    return image_identity, name
        return copies[0]

    def _compute(self, kind: TargetKind, images: Mapping[str, Image.Image]) -> dict[str, NDArray[np.float16]]:
        """Runs CLIP on a batch of images, by identity, and caches their targets. Each is tokens x size.

        The class token is cached too: it is small, and galleries and comparisons ask for it.
        """
        made = self.clip.targets(list(images.values()), retired=kind == RETIRED_TARGET)
        by_kind = {
            each: dict(zip(images, made[each].half().numpy(), strict=True)) for each in made.keys() & {kind, "class"}
        }
        for cached_kind, targets in by_kind.items():
            for image_identity, target in targets.items():
                with suppress(OSError):
                    path = self._cache_file(cached_kind, image_identity)
                    write_atomically(path, Targets.of([0], target[None]).to_bytes())
        return by_kind[kind]

    def prepare(self, kind: TargetKind, place: Path, names: Sequence[str], progress: Progress) -> list[str]:
        """Caches the targets of images that the study may not know yet. Returns the names of unreadable ones."""
        stimuli = self.stimuli(place)
        unreadable = []

        def open_if_uncached(name: str) -> dict[str, Image.Image]:
            try:
                image = stimuli.open(name)
            except InputError:
                unreadable.append(name)
                return {}
            image_identity = identity(image)
            return {} if self._cache_file(kind, image_identity).exists() else {image_identity: image}

        opened = computed_ahead(open_if_uncached, names)
        for batch, part in progress.batches(names, CLIP_BATCH_SIZE):
            part("Embedding images with CLIP")
            if images := dict(ChainMap(*islice(opened, len(batch)))):
                self._compute(kind, images)
            if not all(self._cache_file(kind, image_identity).exists() for image_identity in images):
                raise InputError(
                    "cache_not_writable",
                    f"The features could not be saved in {cached_targets_folder()}. Free some disk space, or set "
                    "VOXELKEEP_CACHE to another folder.",
                )
        return sorted(unreadable)

    def embed(
        self, kind: TargetKind, place: Path, images: Sequence[_NamedImage], progress: Progress
    ) -> NDArray[np.float16]:
        """Gives the targets of images that are stored at `place`, as images x tokens x size."""
        targets = {}
        for image_identity, _ in images:
            if cached := Targets.from_cache(self._cache_file(kind, image_identity)):
                targets[image_identity] = cached.values[0]

        missing = [(image_identity, name) for image_identity, name in images if image_identity not in targets]
        is_clip_loaded = "clip" in vars(self)  # That is where a cached property keeps its value.
        if missing and not is_clip_loaded:
            progress("Loading CLIP (its weights are downloaded the first time)")
        opened = computed_ahead(lambda image: self._open(place, *image), missing)
        for batch, part in progress.batches(missing, CLIP_BATCH_SIZE):
            targets |= self._compute(kind, {image_identity: next(opened) for image_identity, _ in batch})
            part("Embedding images with CLIP", 1)
        return np.stack([targets[image_identity] for image_identity, _ in images])
