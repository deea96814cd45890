"""Where a subject's X'X is kept between steps. It can always be rebuilt, so anything doubtful is ignored."""

import json
import zlib
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch

from voxelkeep.learning.ridge import VoxelProducts
from voxelkeep.store.files import StudyFiles

# Smaller ones are quicker to compute than to read.
FEWEST_VOXELS = 2048


@dataclass(frozen=True)
class ProductsFile:
    """X'X in the study's cache: a line of JSON, the lower triangle row by row, and that triangle's checksum."""

    files: StudyFiles
    relative: str

    def load(self) -> VoxelProducts:
        """Reads the lower triangle of voxels x voxels. A missing or damaged file gives empty products."""
        with suppress(OSError, ValueError, KeyError), self.files.cache_path(self.relative).open("rb") as stream:
            header = json.loads(stream.readline())
            matrix = np.zeros((header["size"], header["size"]), np.float32)
            checksum = 0
            for index, row in enumerate(matrix):
                stream.readinto(row[: index + 1])
                checksum = zlib.crc32(row[: index + 1], checksum)
            if stream.read() == checksum.to_bytes(4):
                return VoxelProducts(header["sessions"], header["voxels"], torch.from_numpy(matrix))
        return VoxelProducts()

    def save(self, products: VoxelProducts) -> None:
        """Writes the products, unless they are too small to be worth it."""
        if len(products.matrix) < FEWEST_VOXELS:
            return
        header = {"sessions": products.sessions, "voxels": products.voxels, "size": len(products.matrix)}
        relative = self.files.own_name(self.relative)
        with self.files.replacing(relative, durable=False) as temporary, temporary.open("wb") as stream:
            stream.write(json.dumps(header).encode() + b"\n")
            checksum = 0
            for index, row in enumerate(products.matrix.cpu().numpy()):
                stream.write(row[: index + 1])
                checksum = zlib.crc32(row[: index + 1], checksum)
            stream.write(checksum.to_bytes(4))


class ProductsInMemory:
    """X'X, kept for the length of one replay."""

    def __init__(self) -> None:
        self._products = VoxelProducts()

    def load(self) -> VoxelProducts:
        return self._products

    def save(self, products: VoxelProducts) -> None:
        self._products = products
