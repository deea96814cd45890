"""The pictures that were shown: found by the names that tables give them, and known by their pixels."""

import hashlib
import io
import os
import re
import unicodedata
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from voxelkeep.errors import InputError
from voxelkeep.intake.files import reading, some
from voxelkeep.progress import SILENT, Progress

NSD_IMAGES = 73_000
THUMBNAIL_SIZE = 256
_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".gif", ".webp", ".ppm", ".pgm")
_BACKGROUND = (128, 128, 128, 255)


@dataclass(frozen=True)
class Picture:
    name: str
    identity: str
    thumbnail: bytes


def is_image_name(name: str) -> bool:
    return name.casefold().endswith(_SUFFIXES)


def nsd_name(number: int) -> str:
    return f"nsd{number:05d}"


def _nsd_number(name: str) -> int | None:
    """NSD's file names count from 1. Algonauts' have a hyphen, and count from 0."""
    match = re.search(r"nsd(-?)(\d{5})(?!\d)", name.casefold())
    return int(match[2]) + bool(match[1]) if match else None


def identity(image: Image.Image) -> str:
    return hashlib.sha256(f"{image.width}x{image.height}".encode() + image.tobytes()).hexdigest()


class Stimuli(ABC):
    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    @abstractmethod
    def names(self) -> Sequence[str]: ...

    @abstractmethod
    def find(self, label: str) -> str | None:
        """The name of the picture that a table means by `label`."""

    @abstractmethod
    def open(self, name: str) -> Image.Image:
        """Upright, in RGB."""

    def picture(self, name: str) -> Picture:
        image = self.open(name)
        pixels = identity(image)
        image.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
        image.save(jpeg := io.BytesIO(), "JPEG", quality=85)
        return Picture(name, pixels, jpeg.getvalue())

    def pictures(self, names: Sequence[str], progress: Progress = SILENT) -> dict[str, Picture]:
        pictures: dict[str, Picture] = {}
        with ThreadPoolExecutor(4) as pool:
            for start in range(0, len(names), 64):
                progress("Reading images", start / len(names))
                pictures |= {found.name: found for found in pool.map(self.picture, names[start : start + 64])}
        return pictures


def _parts(label: str) -> list[str]:
    parts = [unicodedata.normalize("NFKC", part) for part in re.split(r"[\\/]+", label)]
    return [part for part in parts if part not in ("", ".", "..")] or [label]


def _stem(file_name: str) -> str:
    stem = (file_name.rpartition(".")[0] if is_image_name(file_name) else file_name).casefold()
    return stem.lstrip("0") if stem.isdecimal() else stem  # Spreadsheets drop leading zeros.


class Folder(Stimuli):
    def _walk(self) -> Iterator[str]:
        visited = set()
        for folder, subfolders, files in os.walk(self.path, followlinks=True):
            if (real := Path(folder).resolve()) in visited:
                subfolders.clear()
                continue
            visited.add(real)
            subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__MACOSX")))
            prefix = "".join(f"{part}/" for part in Path(folder).relative_to(self.path).parts)
            yield from (prefix + name for name in files if is_image_name(name) and not name.startswith("."))

    @cached_property
    def names(self) -> list[str]:
        return sorted(self._walk())

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for name in self.names:
            stem = _stem(_parts(name)[-1])
            for key in {stem, nsd_name(number) if (number := _nsd_number(stem)) else stem}:
                index[key].append(name)
        return dict(index)

    def find(self, label: str) -> str | None:
        wanted = _parts(label)
        stem = _stem(wanted[-1])
        candidates = self._by_stem.get(stem, [])
        if not candidates and re.fullmatch(r"nsd\d{5}", stem):
            candidates = self._by_stem.get(stem[3:].lstrip("0"), [])

        def shared_folders(name: str) -> int:
            pairs = list(zip(reversed(_parts(name)[:-1]), reversed(wanted[:-1]), strict=False))
            return len(pairs) if all(a.casefold() == b.casefold() for a, b in pairs) else -1

        def closeness(name: str) -> tuple[int, bool, bool]:
            file_name = _parts(name)[-1]
            return (shared_folders(name), file_name.casefold() == wanted[-1].casefold(), file_name == wanted[-1])

        candidates = [name for name in candidates if shared_folders(name) >= 0]
        best = [name for name in candidates if closeness(name) == max(map(closeness, candidates))]
        if len(best) > 1 and len({identity(self.open(name)) for name in best}) > 1:
            raise InputError(
                f"'{label}' is ambiguous: it could mean {some(best)} in {self.path}. "
                "Give the folder and extension in the table, or remove one of the files."
            )
        return best[0] if best else None

    def open(self, name: str) -> Image.Image:
        if name not in self._by_stem.get(_stem(_parts(name)[-1]), []):
            raise InputError(f"The image {name} is no longer in {self.path}.")
        with reading(self.path / name), Image.open(self.path / name) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, _BACKGROUND), image.convert("RGBA"))
            return image.convert("RGB")


class NsdFile(Stimuli):
    """nsd_stimuli.hdf5, read one image at a time."""

    def __init__(self, path: Path) -> None:
        import h5py

        super().__init__(path)
        with reading(path):
            images = h5py.File(path, "r", locking=False).get("imgBrick") if h5py.is_hdf5(path) else None
        if images is None or images.shape[3:] != (3,):
            raise InputError(f"{path} is neither a folder of images nor NSD's nsd_stimuli.hdf5.")
        self._images = images

    @cached_property
    def names(self) -> list[str]:
        return [nsd_name(row + 1) for row in range(len(self._images))]

    def find(self, label: str) -> str | None:
        number = int(label) if label.isdecimal() else _nsd_number(label)
        if number == 0:
            raise InputError(f"'{label}' is no NSD image: their ids count from 1, not 0.")
        return nsd_name(number) if number and number <= len(self._images) else None

    def open(self, name: str) -> Image.Image:
        if (found := self.find(name)) is None:
            raise InputError(f"The image {name} is not in {self.path}.")
        with reading(self.path):
            return Image.fromarray(self._images[int(found[3:]) - 1])


def open_stimuli(path: Path) -> Stimuli:
    if not path.exists():
        raise InputError(
            f"The images are not at {path}. Connect the drive that holds them, or set their new place in "
            "the study's settings."
        )
    return Folder(path) if path.is_dir() else NsdFile(path)
