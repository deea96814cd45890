"""NIfTI, AFNI, MGH, GIFTI and CIFTI."""

import math
import re
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip
from nibabel.openers import ImageOpener

from voxelkeep.errors import InputError
from voxelkeep.intake.betas.arrays import array_sources
from voxelkeep.intake.betas.source import Hints, Matrix, Source, nsd_divisor
from voxelkeep.intake.files import MOST_BYTES_UNSTREAMED, MOST_GRID_POINTS, refuse_above
from voxelkeep.intake.space import Grid, Indices


def open_neuroimage(path: Path, hints: Hints) -> list[Source]:
    if path.suffix.casefold() == ".gii":
        refuse_above(MOST_BYTES_UNSTREAMED, path.stat().st_size, path, "bytes")
    image: Any = nibabel.load(path)
    if isinstance(image, nibabel.GiftiImage):
        maps = np.column_stack([array.data for array in image.darrays])
        return array_sources(path, maps, hints, "voxels,trials")
    if isinstance(image, nibabel.Cifti2Image):
        return array_sources(path, image.dataobj, hints, "trials,voxels")
    if isinstance(image, nibabel.brikhead.AFNIImage):
        labels = image.header.get_volume_labels() or []
        if statistic := next((label for label in labels if re.search("[TF]stat", label)), None):
            raise InputError(
                f"{path.name} mixes betas with statistics such as '{statistic}'. Hand over the betas alone."
            )
    return [_volumes(path, image, hints)]


def _volumes(path: Path, image: Any, hints: Hints) -> Source:
    proxy = image.dataobj
    shape = (*map(int, proxy.shape), 1, 1)[:3]
    trials = math.prod(map(int, proxy.shape[3:]))
    if sum(length > 1 for length in proxy.shape[3:]) > 1 or proxy.dtype.kind not in "iuf":
        raise InputError(f"{path.name} holds {proxy.dtype} of shape {proxy.shape}, not one volume a trial.")
    refuse_above(MOST_GRID_POINTS, math.prod(shape), path, "voxels in its grid")
    header = image.header
    unoriented = isinstance(header, nibabel.Nifti1Header) and not (header["sform_code"] or header["qform_code"])
    grid = Grid.of(shape, None if unoriented else image.affine)

    def read(indices: Indices) -> Matrix:
        in_file = np.ravel_multi_index(np.unravel_index(indices, shape), shape, order="F")
        betas = np.empty((trials, len(indices)), np.float32)
        size = grid.size * proxy.dtype.itemsize
        # ISA-L inflates over twice as fast as zlib, and inflating is most of an import.
        opener: Any = igzip.open if str(proxy.file_like).casefold().endswith((".gz", ".mgz")) else ImageOpener
        with opener(proxy.file_like) as stream:
            stream.seek(proxy.offset)
            for trial in range(trials):
                hints.progress(f"Reading {path.name}", trial / trials)
                volume = stream.read(size)
                if len(volume) < size:
                    raise EOFError(f"it ends in volume {trial + 1} of {trials}")
                betas[trial] = np.frombuffer(volume, proxy.dtype)[in_file]
            while stream.read(1 << 20):  # A gzip's checksum is only tested at its very end.
                pass
        if (per_volume := getattr(proxy, "scaling", None)) is not None:
            betas *= np.asarray(per_volume, np.float32)[:, None]
        betas *= np.float32(proxy.slope)
        betas += np.float32(proxy.inter)
        return betas

    divisor = nsd_divisor(path, proxy.dtype) if proxy.slope == 1 else 1
    return Source(path, trials, grid, read, divisor=divisor)
