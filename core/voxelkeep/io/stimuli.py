"""The images that were shown. They are found by the labels in a table, and identified by their pixels."""

import hashlib
import io
import os
import re
import unicodedata
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from voxelkeep.errors import Fix, InputError
from voxelkeep.io.files import open_hdf5_file, reading, wrong_kind
from voxelkeep.io.image_copies import perceptual_signature
from voxelkeep.processes import computed_ahead
from voxelkeep.progress import SILENT, Progress
from voxelkeep.text import natural_key, some

NSD_IMAGES = 73_000
_THUMBNAIL_SIZE = 256
_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".gif", ".webp", ".ppm", ".pgm")
_BACKGROUND = (128, 128, 128, 255)  # grey, behind what is transparent
_FLOAT_RANGES = ((0, 1), (-1, 1), (0, 256))
_WHOLE_RANGES = ((0, 256), (0, 1024), (0, 4096), (0, 65536))
_ASK_FOR_OFFSET = "Choose whether the ids count from 0 or from 1."


@dataclass(frozen=True)
class StimulusImage:
    """What a study keeps of an image."""

    name: str
    identity: str  # a hash of its pixels
    thumbnail: bytes  # a JPEG
    look: bytes  # a perceptual signature, by which its copies are found


def is_image_name(name: str) -> bool:
    """Says whether a name has the extension of a known image format."""
    return name.casefold().endswith(_SUFFIXES)


def nsd_name(number: int) -> str:
    """Names an NSD image by its id, which counts from 1: nsd00042."""
    return f"nsd{number:05d}"


def _nsd_number(name: str) -> int | None:
    """Reads an NSD id from a file's name. NSD's names count from 1. Algonauts' have a hyphen, and count from 0."""
    match = re.search(r"nsd(-?)(\d{5})(?!\d)", name.casefold())
    if match is None:
        return None
    hyphen, digits = match.groups()
    return int(digits) + 1 if hyphen else int(digits)


def identity(image: Image.Image) -> str:
    """Hashes an image's size and pixels, so that it is recognised under any name."""
    return hashlib.sha256(f"{image.width}x{image.height}".encode() + image.tobytes()).hexdigest()


def thumbnail_of(image: Image.Image) -> bytes:
    """Makes the small JPEG that a study keeps of an image."""
    small = image.copy()
    small.thumbnail((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE))
    jpeg = io.BytesIO()
    small.save(jpeg, "JPEG", quality=85)
    return jpeg.getvalue()


class Stimuli(ABC):
    """A collection of images, each with a name."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    @abstractmethod
    def names(self) -> Sequence[str]:
        """Every image's name, as `open` takes it."""

    @abstractmethod
    def find(self, label: str) -> str | None:
        """Finds the name of the image that a table means by `label`."""

    @abstractmethod
    def open(self, name: str) -> Image.Image:
        """Reads an image, upright and in RGB."""

    @abstractmethod
    def label_at(self, index: int) -> str:
        """Returns a label for the image at a zero-based index. There may be no such image."""

    def load(self, name: str) -> StimulusImage:
        """Reads an image, and computes its identity, thumbnail and signature."""
        image = self.open(name)
        thumbnail = thumbnail_of(image)
        return StimulusImage(name, identity(image), thumbnail, perceptual_signature(thumbnail))

    def load_many(self, names: Sequence[str], progress: Progress = SILENT) -> dict[str, StimulusImage]:
        """Loads many images in parallel, and returns them by name."""
        loaded = progress.track(computed_ahead(self.load, names), "Reading images", len(names))
        return dict(zip(names, loaded, strict=True))


def _split_path(label: str) -> list[str]:
    """Splits a path from any system into its folders and its file's name, in one Unicode form."""
    steps = [unicodedata.normalize("NFKC", step) for step in re.split(r"[\\/]+", label)]
    named_steps = [step for step in steps if step not in ("", ".", "..")]
    return named_steps or [label]


def _stem(label: str) -> str:
    """Reduces a path to what a table and a folder must agree on: no folders, image extension or letter case."""
    file_name = _split_path(label)[-1]
    if is_image_name(file_name):
        file_name = file_name.rpartition(".")[0]
    stem = file_name.casefold()
    return stem.lstrip("0") if stem.isdecimal() else stem  # Spreadsheets drop leading zeros.


def _closeness(name: str, label: str) -> tuple[int, bool, bool] | None:
    """Ranks a file against a label with the same stem. Greater is closer, and None means that their folders differ."""
    *folders, file_name = _split_path(name)
    *wanted_folders, wanted_name = _split_path(label)
    shared_folders = list(zip(reversed(folders), reversed(wanted_folders), strict=False))
    if any(folder.casefold() != wanted.casefold() for folder, wanted in shared_folders):
        return None
    return len(shared_folders), file_name.casefold() == wanted_name.casefold(), file_name == wanted_name


def _closest(names: Sequence[str], label: str) -> list[str]:
    """Picks the files that fit a label best. There are several if they tie."""
    by_closeness = defaultdict(list)
    for name in names:
        closeness = _closeness(name, label)
        if closeness is not None:
            by_closeness[closeness].append(name)
    return by_closeness[max(by_closeness)] if by_closeness else []


def _open_file(path: Path) -> Image.Image:
    try:
        return Image.open(path)
    except UnidentifiedImageError as error:
        raise wrong_kind(path, "an image in a supported format") from error
    except Image.DecompressionBombError as error:
        raise InputError(
            "over_limit", f"{path.name} exceeds the limit of 178 million pixels. Scale the image down."
        ) from error


def _eight_bits(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Scales 16-bit or float grey to 0–255, from the smallest usual range that holds it, or else from its own range."""
    values = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
    are_whole = not (values % 1).any()
    ranges = _WHOLE_RANGES if are_whole and values.max() > 1 else _FLOAT_RANGES
    fitting = [(low, high) for low, high in ranges if low <= values.min() and values.max() <= high]
    low, high = fitting[0] if fitting else (values.min(), values.max())
    levels: NDArray[np.uint8] = (256 * (values - low) / ((high - low) or 1)).clip(0, 255).astype(np.uint8)
    return levels


def upright_rgb(stored: Image.Image) -> Image.Image:
    """Returns an image as it is displayed: upright, with eight bits for each colour, and without transparency."""
    image = ImageOps.exif_transpose(stored)
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, _BACKGROUND), image.convert("RGBA"))
    return image.convert("RGB")


def read_image(path: Path) -> Image.Image:
    """Reads an image file, upright and in RGB."""
    with reading(path), _open_file(path) as stored:
        return upright_rgb(stored)


class Folder(Stimuli):
    """The image files in a folder and below it. An image's name is its path from there."""

    def _walk(self) -> Iterator[str]:
        """Yields the name of every image that is not hidden. Links are followed, but into no folder twice."""
        visited = set()
        for folder, subfolders, files in os.walk(self.path, followlinks=True):
            real_folder = Path(folder).resolve()
            if real_folder in visited:
                subfolders.clear()
                continue
            visited.add(real_folder)
            subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__MACOSX")))
            prefix = "".join(f"{step}/" for step in Path(folder).relative_to(self.path).parts)
            for name in files:
                if is_image_name(name) and not name.startswith("."):
                    yield prefix + name

    @cached_property
    def names(self) -> list[str]:
        return sorted(self._walk())

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        """The images' names by their stem, and also by their NSD name if they have an NSD id."""
        index = defaultdict(list)
        for name in self.names:
            stem = _stem(name)
            index[stem].append(name)
            number = _nsd_number(stem)
            if number and nsd_name(number) != stem:
                index[nsd_name(number)].append(name)
        return dict(index)

    def find(self, label: str) -> str | None:
        stem = _stem(label)
        candidates = self._by_stem.get(stem, [])
        if not candidates and re.fullmatch(r"nsd\d{5}", stem):
            bare_id = stem.removeprefix("nsd").lstrip("0")
            candidates = self._by_stem.get(bare_id, [])

        best = _closest(candidates, label)
        if len(best) > 1 and len({identity(self.open(name)) for name in best}) > 1:
            raise InputError(
                "ambiguous_image",
                f"'{label}' is ambiguous: it could mean {some(best)} in {self.path}. "
                "Give the folder and extension in the table, or remove one of the files.",
            )
        return best[0] if best else None

    @cached_property
    def _in_natural_order(self) -> list[str]:
        return sorted(self.names, key=natural_key)

    def label_at(self, index: int) -> str:
        if _nsd_number(self.names[0] if self.names else ""):
            return nsd_name(index + 1)
        if "1" in self._by_stem or (self.names and _stem(self.names[0]).isdecimal()):
            has_file_zero = "" in self._by_stem
            return str(index if has_file_zero else index + 1)
        return self._in_natural_order[index] if index < len(self.names) else f"position {index + 1}"

    def open(self, name: str) -> Image.Image:
        if name not in self._by_stem.get(_stem(name), []):
            raise InputError("missing_images", f"The image {name} is no longer in {self.path}.")
        return read_image(self.path / name)


class NsdFile(Stimuli):
    """nsd_stimuli.hdf5, read one image at a time."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        images = None
        with reading(path):
            if h5py.is_hdf5(path):
                images = open_hdf5_file(path).get("imgBrick")
        if images is None or images.shape[3:] != (3,):
            raise InputError("invalid_stimuli", f"{path} is neither a folder of images nor NSD's nsd_stimuli.hdf5.")
        self._images = images  # images x height x width x 3

    @cached_property
    def names(self) -> list[str]:
        return [nsd_name(row + 1) for row in range(len(self._images))]

    def find(self, label: str) -> str | None:
        number = int(label) if label.isdecimal() else _nsd_number(label)
        if number == 0:
            raise InputError(
                "id_offset",
                f"'{label}' is not an NSD image: NSD's ids count from 1, not 0. If your ids count from 0, choose that "
                "option.",
                Fix("ids_from", 0),
            )
        if number is None or number > len(self._images):
            return None
        return nsd_name(number)

    def label_at(self, index: int) -> str:
        return nsd_name(index + 1)

    def open(self, name: str) -> Image.Image:
        name_in_file = self.find(name)
        if name_in_file is None:
            raise InputError("missing_images", f"The image {name} is not in {self.path}.")
        row = int(name_in_file.removeprefix("nsd")) - 1
        with reading(self.path):
            return Image.fromarray(self._images[row])


def open_stimuli(path: Path) -> Stimuli:
    """Opens a folder of images, or NSD's nsd_stimuli.hdf5."""
    if not path.exists():
        raise InputError(
            "stimuli_unreachable",
            f"The images are not at {path}. Connect the drive that holds them, or set their new location in the "
            "study's settings.",
        )
    return Folder(path) if path.is_dir() else NsdFile(path)


# From a table's labels to images


def label_of_id(label: str, ids_from: int, stimuli: Stimuli) -> str:
    """Turns an id that counts from `ids_from` into a label that `stimuli.find` accepts."""
    if not label.isdecimal() or int(label) < ids_from:
        raise InputError(
            "invalid_image_id", f"The table's ids are set to count from {ids_from}, but one of them is '{label}'."
        )
    return stimuli.label_at(int(label) - ids_from)


def _refuse_ids_off_by_one(names: dict[str, str | None], stimuli: Stimuli) -> None:
    """Refuses ids that overshoot the numbered files by one, since every id would then fetch its neighbour's image."""
    missing = [int(label) for label, name in names.items() if name is None]
    if missing == [0] and stimuli.find("1"):
        raise InputError(
            "id_offset",
            f"The table has the id 0, but the images are numbered from 1. {_ASK_FOR_OFFSET}",
            Fix("ids_from"),
        )
    ids = [int(label) for label in names]
    if missing == [max(ids)] and min(ids) > 0 and stimuli.find("0") and stimuli.find(str(max(ids) - 1)):
        raise InputError(
            "id_offset",
            f"The table's ids go up to {max(ids)}, but the images are numbered from 0 to {max(ids) - 1}. "
            f"{_ASK_FOR_OFFSET}",
            Fix("ids_from"),
        )


def find_images(labels: Iterable[str], stimuli: Stimuli, are_ids_settled: bool) -> dict[str, str | None]:
    """Returns the name of each label's image, or None if there is no such image."""
    names = {label: stimuli.find(label) for label in dict.fromkeys(labels) if label}
    if not are_ids_settled and all(label.isdecimal() for label in names):
        _refuse_ids_off_by_one(names, stimuli)
    return names


def refuse_missing(names: dict[str, str | None], stimuli: Stimuli, may_skip: bool) -> None:
    """Refuses labels that have no image. With `may_skip`, it refuses only if none of them has one."""
    missing = [label for label, name in names.items() if name is None]
    has_any = len(missing) < len(names)
    if not missing or (may_skip and has_any):
        return
    message = (
        f"{len(missing):,} of the table's {len(names):,} images are not in {stimuli.path}: {some(missing)}. That "
        f"location holds {len(stimuli.names):,} images, such as {some(stimuli.names[:2]) or 'none'}."
    )
    fixes = []
    if has_any:
        message += " Add the missing images, or skip their trials."
        fixes.append(Fix("skip_missing_images", True))
    elif all(label.isdecimal() for label in missing):
        message += f" The numbers may be positions in the list of images, sorted by name. {_ASK_FOR_OFFSET}"
        fixes.append(Fix("ids_from"))
    raise InputError("missing_images", message, *fixes)
