"""A subject's X'X between updates. It can always be rebuilt, so anything doubtful is ignored."""

import json
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from voxelkeep.learning.ridge import VoxelProducts
from voxelkeep.store.files import StudyFiles

# Smaller ones are quicker to compute than to read.
FEWEST_VOXELS = 2048


def read_products(path: Path) -> VoxelProducts:
    with suppress(OSError, ValueError, KeyError), path.open("rb") as stream:
        header = json.loads(stream.readline())
        matrix, checksum = np.zeros((header["size"],) * 2, np.float32), 0
        for index, row in enumerate(matrix):
            stream.readinto(row[: index + 1])
            checksum = zlib.crc32(row[: index + 1], checksum)
        if stream.read() == checksum.to_bytes(4):
            return VoxelProducts(header["sessions"], header["voxels"], torch.from_numpy(matrix))
    return VoxelProducts()


def write_products(files: StudyFiles, relative: str, products: VoxelProducts) -> None:
    """A line of JSON, the lower triangle row by row, and its checksum."""
    if len(products.matrix) < FEWEST_VOXELS:
        return
    header = {"sessions": products.sessions, "voxels": products.voxels, "size": len(products.matrix)}
    with files.replacing(relative, durable=False) as temporary, temporary.open("wb") as stream:
        stream.write(json.dumps(header).encode() + b"\n")
        checksum = 0
        for index, row in enumerate(products.matrix.cpu().numpy()):
            stream.write(row[: index + 1])
            checksum = zlib.crc32(row[: index + 1], checksum)
        stream.write(checksum.to_bytes(4))
