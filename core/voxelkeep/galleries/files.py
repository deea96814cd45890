"""A gallery's two files: its class tokens, of unit length and fit to be mapped, and what each row is."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from voxelkeep.store.files import StudyFiles


class Catalogue(BaseModel, frozen=True):
    """Which image each row of a gallery is: its name, and the identity of its pixels."""

    names: list[str]
    identities: list[str] | None = None  # None for embeddings that came without pictures


class GalleryPaths(NamedTuple):
    """Where a gallery's files are, relative to the study."""

    vectors: str
    names: str


def write_gallery(
    files: StudyFiles, catalogue: Catalogue, size: int, chunks: Iterable[NDArray[np.float32]]
) -> GalleryPaths:
    """Writes a gallery's files. The class tokens come in `chunks` (rows x `size`), so they need not fit in memory."""

    def fill(path: Path) -> None:
        # Written, not mapped: a full disk kills a process that writes through a map.
        with path.open("wb") as stream:
            header = {"descr": "<f4", "fortran_order": False, "shape": (len(catalogue.names), size)}
            np.lib.format.write_array_header_1_0(stream, header)
            for chunk in chunks:
                stream.write(chunk.astype("<f4").tobytes())

    vectors = files.write_large("galleries/vectors", ".npy", fill)
    names = files.write("galleries/names", ".json", catalogue.model_dump_json().encode())
    return GalleryPaths(vectors, names)


def read_catalogue(files: StudyFiles, names: str) -> Catalogue:
    """Reads which images a gallery has, from its file of names alone."""
    return Catalogue.model_validate_json(files.read(names))


def read_gallery(files: StudyFiles, vectors: str, names: str) -> tuple[NDArray[np.float32], Catalogue]:
    """Checks and maps a gallery's class tokens (images x size), and reads its catalogue."""
    # Copy on write, since torch takes no read-only array.
    tokens = np.load(files.checked(vectors), mmap_mode="c")
    return tokens, read_catalogue(files, names)
