"""Reads files that describe images: lists of names, tables of true classes, and precomputed CLIP embeddings."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxelkeep.errors import Fix, InputError
from voxelkeep.io.files import reading
from voxelkeep.io.stimuli import nsd_name, open_stimuli
from voxelkeep.io.tables.columns import NSD_IMAGE_COLUMNS, image_column_keys
from voxelkeep.io.tables.formats import Row, Sheet, column_key, is_missing, read_sheet, read_text
from voxelkeep.text import some

_CLASS = ("class", "true_class", "class_name", "category", "label")
_WORDS_THAT_MAY_BE_CLASSES = ("none", "null")
_TRIAL = ("trial", "trial_number")
_ROWS_AT_ONCE = 16_384


def read_name_list(path: Path) -> list[str]:
    """Reads distinct names, one on each line, without comments or a header. Under NSD's header, numbers are NSD ids."""
    lines = [line.strip().strip("\t,;").strip("\"' ") for line in read_text(path).splitlines()]
    names = [line for line in lines if line and not line.startswith("# ")]

    header = column_key(names[0]) if names else ""
    if header in image_column_keys(()):
        names = names[1:]
    if header in NSD_IMAGE_COLUMNS:
        names = [nsd_name(int(name) + 1 - NSD_IMAGE_COLUMNS[header]) if name.isdecimal() else name for name in names]

    if not names:
        raise InputError("no_images", f"{path.name} lists no images.")
    return list(dict.fromkeys(names))


@dataclass(frozen=True)
class TrueClasses:
    """The class of each image by its label, or of each trial by its number. Only one of the two is filled."""

    by_label: dict[str, str]
    by_trial: dict[int, str]

    @property
    def names(self) -> list[str]:
        """The classes, each once, in alphabetical order."""
        return sorted({*self.by_label.values(), *self.by_trial.values()}, key=str.casefold)


def _class_column(sheet: Sheet, label_column: str, wanted: str | None) -> str:
    """Finds the column of classes: the one `wanted`, else one with a known name, else the only other one."""
    if wanted:
        column = sheet.first(column_key(wanted))
    else:
        column = sheet.first(*_CLASS)
        others = [name for name in sheet.header if name and name != label_column]
        if not column and len(others) == 1:
            column = others[0]
    if not column:
        raise InputError(
            "missing_column",
            f"{sheet.path.name} has no column named {wanted or 'class or category'}. Its columns are: "
            f"{some(sheet.header, 12)}. Choose the column that holds the classes.",
            Fix("class_column"),
        )
    return column


def _label(row: Row, column: str, is_by_image: bool) -> str:
    """Reads which image or trial a row is about: an image's label, or a trial's number as text."""
    if is_by_image and column_key(column) not in NSD_IMAGE_COLUMNS:
        return row.text(column)
    first = NSD_IMAGE_COLUMNS.get(column_key(column), 1)
    number = row.ordinal(column)
    if number is None or number < first:
        raise row.refuse(column, f"a number from {first}")
    return nsd_name(number + 1 - first) if is_by_image else str(number)


def _read_classes(sheet: Sheet, label_column: str, class_column: str, is_by_image: bool) -> dict[str, str]:
    """Reads each label's class. Classes that differ only in letter case are one, spelled as it first was."""
    classes: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for row in sheet.rows:
        name = " ".join(row.written(class_column).split())
        if is_missing(name) and name.casefold() not in _WORDS_THAT_MAY_BE_CLASSES:
            continue
        if not row.text(label_column):
            raise InputError("class_without_trial", f"{row.location} gives the class {name}, but no {label_column}.")
        label = _label(row, label_column, is_by_image)
        name = spellings.setdefault(name.casefold(), name)
        if label in classes and classes[label] != name:
            message = f"{row.location}: {label_column} {label} is listed as both {classes[label]} and {name}."
            raise InputError("conflicting_classes", message)
        classes[label] = name
    return classes


def read_true_classes(path: Path, column: str | None, has_images: bool) -> TrueClasses:
    """Reads classes by image, if the trials have images and the table names them, and otherwise by trial.

    `column` names the column of classes, where it cannot be recognised.
    """
    image_keys = image_column_keys(())
    sheet = read_sheet(path, {*image_keys, *_TRIAL, *_CLASS})
    image_column = sheet.first(*(key for key in sheet.keys if key in image_keys)) if has_images else None
    label_column = image_column or sheet.first(*_TRIAL)
    if label_column is None:
        needed = "image or trial" if has_images else "trial (numbered from 1)"
        raise InputError(
            "missing_column", f"{path.name} needs a column named {needed}. Its columns are: {some(sheet.header, 12)}."
        )
    class_column = _class_column(sheet, label_column, column)

    classes = _read_classes(sheet, label_column, class_column, is_by_image=bool(image_column))
    if not classes:
        raise InputError("no_classes", f"{path.name} lists no classes.")
    if image_column:
        return TrueClasses(by_label=classes, by_trial={})
    return TrueClasses(by_label={}, by_trial={int(label): name for label, name in classes.items()})


def open_embeddings(path: Path, size: int) -> NDArray[Any]:
    """Memory-maps embeddings as images x size. Of images x tokens x size, it takes the first (class) token."""
    if path.suffix.casefold() != ".npy":
        raise InputError("wrong_file_type", f"{path.name} is not an .npy file. Save the embeddings with numpy.save.")
    with reading(path):
        array: NDArray[Any] = np.load(path, mmap_mode="r")
    if array.ndim not in (2, 3) or array.shape[-1] != size or not array.size or array.dtype.kind != "f":
        raise InputError(
            "invalid_shape",
            f"{path.name} holds {array.dtype} of shape {array.shape}, but embeddings from the study's CLIP model are "
            f"images x {size} floats.",
        )
    return array if array.ndim == 2 else array[:, 0]


def unit_rows(embeddings: NDArray[Any], name: str) -> Iterator[NDArray[np.float32]]:
    """Scales the embeddings to unit length, a block at a time. `name` is their file's name, for messages."""
    for start in range(0, len(embeddings), _ROWS_AT_ONCE):
        rows = embeddings[start : start + _ROWS_AT_ONCE].astype(np.float64)
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        broken = np.flatnonzero(~np.isfinite(lengths) | (lengths == 0))
        if len(broken):
            raise InputError(
                "invalid_embedding", f"Row {start + broken[0] + 1:,} of {name} is all zeros, or not finite."
            )
        yield (rows / lengths).astype(np.float32)


def row_names(count: int, listing: Path | None, images: Path | None) -> list[str]:
    """Names each row of the embeddings: by its file among `images`, else as `listing` does, else by its number."""
    if listing is None:
        if images:
            raise InputError("missing_option", "Give a list of image names, with one line per row of the embeddings.")
        return [str(row) for row in range(1, count + 1)]

    names = read_name_list(listing)
    if len(names) != count:
        raise InputError(
            "name_count_mismatch",
            f"{listing.name} has {len(names):,} different names, but there are {count:,} embeddings.",
        )
    if images is None:
        return names

    stimuli = open_stimuli(images)
    files = [stimuli.find(name) for name in names]
    if missing := [name for name, file in zip(names, files, strict=True) if file is None]:
        raise InputError(
            "missing_images", f"{len(missing):,} names in {listing.name} are not in {images}: {some(missing)}."
        )
    return [file for file in files if file]
