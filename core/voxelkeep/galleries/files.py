"""A gallery's two files: its class tokens, of unit length and fit to be mapped, and what each row is."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from voxelkeep.store.files import StudyFiles


class Catalogue(BaseModel, frozen=True):
    names: list[str]
    identities: list[str] | None = None  # None for embeddings that came without pictures


def write_gallery(
    files: StudyFiles, catalogue: Catalogue, size: int, chunks: Iterable[NDArray[np.float32]]
) -> tuple[str, str]:
    def fill(path: Path) -> None:
        # Written, not mapped: a full disk kills a process that writes through a map.
        with path.open("wb") as stream:
            header = {"descr": "<f4", "fortran_order": False, "shape": (len(catalogue.names), size)}
            np.lib.format.write_array_header_1_0(stream, header)
            for chunk in chunks:
                stream.write(chunk.astype("<f4").tobytes())

    vectors = files.write_large("galleries/vectors", ".npy", fill)
    return vectors, files.write("galleries/names", ".json", catalogue.model_dump_json().encode())


def read_catalogue(files: StudyFiles, names: str) -> Catalogue:
    return Catalogue.model_validate_json(files.read(names))


def read_gallery(files: StudyFiles, vectors: str, names: str) -> tuple[NDArray[np.float32], Catalogue]:
    # Copy on write, since torch takes no read-only array.
    return np.load(files.checked(vectors), mmap_mode="c"), read_catalogue(files, names)
