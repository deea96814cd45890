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

_ROWS_AT_ONCE = 16_384


def open_embeddings(path: Path, size: int) -> NDArray[Any]:
    """Maps a file of embeddings into memory, as images x size.

    If it holds images x tokens x size, the first token is the class token.
    """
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
    """Scales the rows of images x size to unit length, a block at a time. `name` is their file's, for messages."""
    for start in range(0, len(embeddings), _ROWS_AT_ONCE):
        rows = embeddings[start : start + _ROWS_AT_ONCE].astype(np.float64)
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        broken = np.flatnonzero(~np.isfinite(lengths) | (lengths == 0))
        if len(broken):
            raise InputError(f"Row {start + broken[0] + 1:,} of {name} is all zeros, or not finite.")
        yield (rows / lengths).astype(np.float32)


def row_names(count: int, listing: Path | None, images: Path | None) -> list[str]:
    """Names each row of the embeddings: by its file among `images`, else as `listing` does, else by its number."""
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
    files = [stimuli.find(name) for name in names]
    if missing := [name for name, file in zip(names, files, strict=True) if file is None]:
        raise InputError(f"{len(missing):,} names in {listing.name} are not in {images}: {some(missing)}.")
    return [file for file in files if file]
