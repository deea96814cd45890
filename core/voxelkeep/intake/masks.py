"""Masks and atlases: which voxels are a subject's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.typing import NDArray

from voxelkeep.errors import InputError
from voxelkeep.intake.betas.neuroimaging import open_neuroimage
from voxelkeep.intake.betas.source import Hints
from voxelkeep.intake.files import hemisphere, reading, some
from voxelkeep.intake.space import Grid, Region, VoxelSpace


@dataclass(frozen=True)
class Atlas:
    """A value for each voxel of a grid: a mask, or the labels of regions.

    NSD marks what is not cortex with -1, so a mask is what lies above zero, never what is non-zero.
    """

    title: str
    grid: Grid
    values: NDArray[np.float32]  # one for each voxel of the grid, in C order
    names: dict[int, str]  # by label

    def regions(self) -> list[Region]:
        """Lists the labels above zero. Values that are not all whole numbers are no labels, and give none."""
        labels, counts = np.unique(self.values[self.values > 0], return_counts=True)
        if (labels % 1).any():
            return []
        regions = []
        for label, count in zip(labels, counts, strict=True):
            name = self.names.get(int(label), "")
            regions.append(Region(int(label), name, int(count)))
        return regions

    def select(self, labels: Sequence[str] = ()) -> VoxelSpace:
        """Chooses the voxels of `labels`, given by number or name. Without any, it chooses all above zero."""
        if labels:
            numbers = [self._label_number(text) for text in labels]
            chosen = np.isin(self.values, numbers)
        else:
            chosen = self.values > 0
        if chosen.sum() < 2:
            raise InputError(f"The mask {self.title} selects {chosen.sum()} voxels; at least 2 are needed.")
        return VoxelSpace(self.grid, np.flatnonzero(chosen))

    def _label_number(self, text: str) -> int:
        wanted = text.strip().casefold()
        regions = self.regions()
        for region in regions:
            if wanted == str(region.label) or (region.name and wanted == region.name.casefold()):
                return region.label
        listed = some((_describe(region) for region in regions), 30)
        raise InputError(f"The mask {self.title} has no label '{text}'. It has: {listed or 'no labels'}.")


def _describe(region: Region) -> str:
    title = f"{region.label} {region.name}".strip()
    return f"{title} ({region.voxels:,} voxels)"


def _find_colour_table(path: Path) -> Path | None:
    """Looks for a mask's .ctab beside it, and where an NSD tree keeps it."""
    atlas_name = re.sub(r"^[lr]h\.|\.(nii|nii\.gz|mgz|mgh|npy)$", "", path.name)
    folders = [path.parent]
    if len(path.parents) > 4 and path.parents[3].name == "ppdata":  # nsddata/ppdata/<subject>/<space>/roi/<mask>
        subject = path.parents[2].name
        freesurfer = path.parents[4] / "freesurfer"
        folders += [freesurfer / subject / "label", freesurfer / "fsaverage" / "label"]
    for folder in folders:
        for name in (path.name, atlas_name, f"{atlas_name}.mgz"):
            table = folder / f"{name}.ctab"
            if table.is_file():
                return table
    return None


def _colour_table_names(path: Path) -> dict[int, str]:
    """Reads the names of a mask's labels from its .ctab, if it has one."""
    table = _find_colour_table(path)
    if table is None:
        return {}
    with reading(table):
        lines = [line.split() for line in table.read_text("utf-8-sig").splitlines()]
    return {int(words[0]): words[1] for words in lines if len(words) > 1 and words[0].isdigit()}


def _embedded_names(path: Path) -> dict[int, str]:
    """Reads the names of the labels that a GIFTI or CIFTI file carries within it."""
    image: Any = nibabel.load(path)
    if isinstance(image, nibabel.GiftiImage):
        return dict(image.labeltable.get_labels_as_dict())
    if isinstance(image, nibabel.Cifti2Image):
        axis = image.header.get_axis(0)
        if hasattr(axis, "label"):
            return {int(label): name for label, (name, _colour) in axis.label[0].items()}
    return {}


def _read_npy(path: Path) -> Atlas:
    array = np.load(path)
    if array.ndim == 4 and array.shape[3] == 1:
        array = array[..., 0]
    if array.size in array.shape:  # All its values lie along one axis.
        array = array.ravel()
    if array.ndim not in (1, 3):
        raise InputError(f"The mask {path.name} has shape {array.shape}; a volume or a list is needed.")
    values = array.ravel().astype(np.float32)
    return Atlas(path.name, Grid.of(array.shape), values, _colour_table_names(path))


def _read_neuroimage(path: Path) -> Atlas:
    source = open_neuroimage(path, Hints())[0]
    if source.trials != 1:
        raise InputError(f"The mask {path.name} holds {source.trials} volumes; a mask has one.")
    values = source.read(np.arange(source.grid.size))[0]
    names = _embedded_names(path) | _colour_table_names(path)
    return Atlas(path.name, source.grid, values, names)


def _read_one(path: Path) -> Atlas:
    with reading(path):
        if path.suffix.casefold() == ".npy":
            return _read_npy(path)
        return _read_neuroimage(path)


def _join_hemispheres(left: Atlas, right: Atlas) -> Atlas:
    """Puts two surfaces end to end, or lays two volumes over each other."""
    title = f"{left.title} + {right.title}"
    names = right.names | left.names
    if not left.grid.is_volume and not right.grid.is_volume:
        values = np.concatenate([left.values, right.values])
        return Atlas(title, Grid.of(values.shape), values, names)
    if not left.grid.matches(right.grid):
        raise InputError(f"{left.title} has {left.grid}, but {right.title} has {right.grid}.")
    return Atlas(title, left.grid, np.fmax(left.values, right.values), names)


def read_atlas(paths: Sequence[Path]) -> Atlas:
    """Reads a mask or an atlas from one file, or from one for each hemisphere."""
    if len(paths) == 1:
        return _read_one(paths[0])
    by_side = {hemisphere(path): path for path in paths}
    if len(paths) != 2 or set(by_side) != {"left", "right"}:
        raise InputError(f"Give one mask, or one for each hemisphere (lh and rh), not {some(paths)}.")
    left = _read_one(by_side["left"])
    right = _read_one(by_side["right"])
    return _join_hemispheres(left, right)
