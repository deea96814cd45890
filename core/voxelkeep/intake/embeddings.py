"""A gallery's class tokens, computed elsewhere."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxelkeep.errors import InputError
from voxelkeep.intake.files import reading, some
from voxelkeep.intake.stimuli import open_stimuli
from voxelkeep.intake.tables.name_list import read_name_list

_ROWS = 16_384


def open_embeddings(path: Path, size: int) -> NDArray[Any]:
    """Images x size, mapped. Of images x tokens x size, the first token is the class token."""
    if path.suffix.casefold() != ".npy":
        raise InputError(f"{path.name} is not an .npy file. Save the embeddings with numpy.save.")
    with reading(path):
        array: NDArray[Any] = np.load(path, mmap_mode="r")
    if array.ndim not in (2, 3) or array.shape[-1] != size or not array.size or array.dtype.kind != "f":
        raise InputError(
            f"{path.name} holds {array.dtype} of shape {array.shape}. The study's CLIP needs images x {size} floats."
        )
    return array if array.ndim == 2 else array[:, 0]


def unit_rows(embeddings: NDArray[Any], name: str) -> Iterator[NDArray[np.float32]]:
    for start in range(0, len(embeddings), _ROWS):
        rows = embeddings[start : start + _ROWS].astype(np.float64)
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        if len(broken := np.flatnonzero(~np.isfinite(lengths) | (lengths == 0))):
            raise InputError(f"Row {start + broken[0] + 1:,} of {name} is all zeros, or not finite.")
        yield (rows / lengths).astype(np.float32)


def row_names(count: int, listing: Path | None, images: Path | None) -> list[str]:
    if listing is None:
        if images:
            raise InputError("Give the list of names that says which image each row of the embeddings is.")
        return [str(row) for row in range(1, count + 1)]
    names = read_name_list(listing)
    if len(names) != count:
        raise InputError(f"{listing.name} has {len(names):,} different names, but there are {count:,} embeddings.")
    if images is None:
        return names
    stimuli = open_stimuli(images)
    found = [stimuli.find(name) for name in names]
    if missing := [name for name, file in zip(names, found, strict=True) if file is None]:
        raise InputError(f"{len(missing):,} names in {listing.name} are not in {images}: {some(missing)}.")
    return [file for file in found if file]
