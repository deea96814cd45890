"""Masks and atlases: which voxels are a subject's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.typing import NDArray

from voxelkeep.errors import InputError
from voxelkeep.intake.betas.neuroimaging import open_neuroimage
from voxelkeep.intake.betas.source import Hints
from voxelkeep.intake.files import reading, require_start, some
from voxelkeep.intake.naming import Hemisphere, hemisphere
from voxelkeep.intake.space import Grid, Region, VoxelSpace

_ROUNDING = 1e-3  # what a header's scale factor may leave of a whole number


@dataclass(frozen=True)
class Atlas:
    """A value for each voxel of a grid: a mask, or the labels of regions.

    NSD marks what is not cortex with -1, so a mask is what lies above zero, never what is non-zero.
    """

    title: str
    grid: Grid
    values: NDArray[np.float32]  # one for each voxel of the grid, in C order
    names: dict[int, str]  # by label
    sides: "tuple[Atlas, Atlas] | None" = None  # its hemispheres on its own grid, if they name a label differently
    left_size: int | None = None  # of two surfaces that were joined: how many vertices the left has

    @property
    def has_labels(self) -> bool:
        """Whether it is a mask or an atlas, and not a map of probabilities or one that was interpolated."""
        above_zero = np.unique(self.values[self.values > 0])
        is_whole = (abs(above_zero - above_zero.round()) < _ROUNDING) & (above_zero > 0.5)
        return len(above_zero) == 1 or bool(is_whole.all())

    def regions(self) -> list[Region]:
        """Lists the labels above zero. Values that are not all whole numbers are no labels, and give none."""
        if self.sides:
            return [replace(region, key=region.name or region.key) for side in self.sides for region in side.regions()]
        labels, counts = np.unique(self.values[self.values > 0], return_counts=True)
        if (labels % 1).any():
            return []
        regions = []
        for label, count in zip(labels.astype(int).tolist(), counts.tolist(), strict=True):
            regions.append(Region(label, self.names.get(label, ""), count, key=str(label)))
        return regions

    def _labelled(self, text: str) -> NDArray[np.bool_]:
        """Marks the voxels of a label. A number is that of both hemispheres, and a name of whichever has it."""
        wanted = text.strip().casefold()
        chosen = np.zeros(len(self.values), bool)
        for part in self.sides or (self,):
            for region in part.regions():
                if wanted == str(region.label) or (region.name and wanted == region.name.casefold()):
                    chosen |= part.values == region.label
        if not chosen.any():
            listed = some((_describe(region) for region in self.regions()), 30)
            raise InputError(f"The mask {self.title} has no label '{text}'. It has: {listed or 'no labels'}.")
        return chosen

    def select(self, labels: Sequence[str] = (), threshold: float | None = None) -> VoxelSpace:
        """Chooses the voxels of `labels`, given by number or name, or else those above `threshold`, or above zero."""
        if labels:
            chosen = np.any([self._labelled(text) for text in labels], axis=0)
        elif threshold is not None or self.has_labels:
            chosen = self.values > (threshold or 0)
        else:
            highest = np.nanmax(self.values)
            raise InputError(
                f"The mask {self.title} is not binary: its values run up to {highest:.3g}. It has "
                f"{(self.values > 0).sum():,} voxels above 0, and {(self.values > highest / 2).sum():,} above "
                f"{highest / 2:.2g}. Say above which value a voxel is inside (--threshold)."
            )
        if chosen.sum() < 2:
            raise InputError(f"The mask {self.title} selects {chosen.sum()} voxels; at least 2 are needed.")
        return VoxelSpace(self.grid, np.flatnonzero(chosen))

    def gives(self, space: VoxelSpace) -> bool:
        """Says whether it is not binary, and some threshold chooses exactly this space."""
        if self.has_labels or not self.grid.matches(space.grid):
            return False
        values = np.nan_to_num(self.values)
        return bool(values[space.indices].min() > np.delete(values, space.indices).max(initial=-np.inf))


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
    require_start(path, np.lib.format.MAGIC_PREFIX, "a NumPy array")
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
    left_size = None
    if not left.grid.is_volume and not right.grid.is_volume:
        left_size = left.grid.size
        grid = Grid.of((left.grid.size + right.grid.size,))
        left = replace(left, grid=grid, values=np.pad(left.values, (0, len(right.values))))
        right = replace(right, grid=grid, values=np.pad(right.values, (grid.size - len(right.values), 0)))
    elif not left.grid.matches(right.grid):
        raise InputError(f"{left.title} has {left.grid}, but {right.title} has {right.grid}.")
    names_differ = any(left.names[label] != right.names[label] for label in left.names.keys() & right.names.keys())
    return Atlas(
        title=f"{left.title} + {right.title}",
        grid=left.grid,
        values=np.fmax(left.values, right.values),
        names=right.names | left.names,
        sides=(left, right) if names_differ else None,
        left_size=left_size,
    )


def _side_of(path: Path) -> Hemisphere | None:
    """Reads the hemisphere that a mask's file says it is, or else that its name does."""
    if path.suffix.casefold() != ".gii":
        return hemisphere(path)
    with reading(path):
        return open_neuroimage(path, Hints())[0].side or hemisphere(path)


def read_atlas(paths: Sequence[Path]) -> Atlas:
    """Reads a mask or an atlas from one file, or from one for each hemisphere."""
    if len(paths) == 1:
        return _read_one(paths[0])
    by_side = {_side_of(path): path for path in paths}
    if len(paths) != 2 or set(by_side) != {"left", "right"}:
        raise InputError(f"Give one mask, or one for each hemisphere (lh and rh), not {some(paths)}.")
    left = _read_one(by_side["left"])
    right = _read_one(by_side["right"])
    return _join_hemispheres(left, right)
