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
from voxelkeep.intake.space import Affine, Grid, Indices


def open_neuroimage(path: Path, hints: Hints) -> list[Source]:
    """Opens any file that nibabel reads. These formats fix their axes, so there is one way to read each."""
    if path.suffix.casefold() == ".gii":
        refuse_above(MOST_BYTES_UNSTREAMED, path.stat().st_size, path, "bytes")
    image: Any = nibabel.load(path)
    if isinstance(image, nibabel.GiftiImage):
        maps = np.column_stack([array.data for array in image.darrays])
        return array_sources(path, maps, hints, "voxels,trials")
    if isinstance(image, nibabel.Cifti2Image):
        return array_sources(path, image.dataobj, hints, "trials,voxels")
    if isinstance(image, nibabel.brikhead.AFNIImage):
        _refuse_afni_statistics(path, image)
    return [_volumes(path, image, hints)]


def _refuse_afni_statistics(path: Path, image: Any) -> None:
    for label in image.header.get_volume_labels() or []:
        if re.search("[TF]stat", label):
            raise InputError(f"{path.name} mixes betas with statistics such as '{label}'. Hand over the betas alone.")


def _affine(image: Any) -> Affine | None:
    """Gives an image's affine, or None for a NIfTI file that states no orientation."""
    header = image.header
    if isinstance(header, nibabel.Nifti1Header) and not (header["sform_code"] or header["qform_code"]):
        return None
    affine: Affine | None = image.affine
    return affine


def _open_stream(file_name: Any) -> Any:
    is_gzipped = str(file_name).casefold().endswith((".gz", ".mgz"))
    # ISA-L inflates over twice as fast as zlib, and inflating is most of an import.
    opener: Any = igzip.open if is_gzipped else ImageOpener
    return opener(file_name)


def _scale_in_place(betas: Matrix, proxy: Any) -> None:
    """Applies a header's scale factors to trials x voxels. AFNI has one for each volume."""
    per_volume = getattr(proxy, "scaling", None)
    if per_volume is not None:
        betas *= np.asarray(per_volume, np.float32)[:, None]
    betas *= np.float32(proxy.slope)
    betas += np.float32(proxy.inter)


def _volumes(path: Path, image: Any, hints: Hints) -> Source:
    """Offers X x Y x Z x trials, to be read one volume at a time."""
    proxy = image.dataobj
    lengths = [int(length) for length in proxy.shape]
    shape = (*lengths, 1, 1)[:3]
    later_lengths = lengths[3:]
    trials = math.prod(later_lengths)
    if sum(length > 1 for length in later_lengths) > 1 or proxy.dtype.kind not in "iuf":
        raise InputError(f"{path.name} holds {proxy.dtype} of shape {proxy.shape}, not one volume a trial.")
    refuse_above(MOST_GRID_POINTS, math.prod(shape), path, "voxels in its grid")
    grid = Grid.of(shape, _affine(image))

    def read(indices: Indices) -> Matrix:
        indices_in_file = np.ravel_multi_index(np.unravel_index(indices, shape), shape, order="F")
        betas = np.empty((trials, len(indices)), np.float32)
        volume_bytes = grid.size * proxy.dtype.itemsize
        with _open_stream(proxy.file_like) as stream:
            stream.seek(proxy.offset)
            for trial in range(trials):
                hints.progress(f"Reading {path.name}", trial / trials)
                volume = stream.read(volume_bytes)
                if len(volume) < volume_bytes:
                    raise EOFError(f"it ends in volume {trial + 1} of {trials}")
                betas[trial] = np.frombuffer(volume, proxy.dtype)[indices_in_file]
            while stream.read(1 << 20):  # A gzip's checksum is only tested at its very end.
                pass
        _scale_in_place(betas, proxy)
        return betas

    divisor = nsd_divisor(path, proxy.dtype) if proxy.slope == 1 else 1
    return Source(path=path, trials=trials, grid=grid, read=read, divisor=divisor)
