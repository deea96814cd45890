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
    """NSD marks what is not cortex with -1, so a mask is what lies above zero, never what is non-zero."""

    title: str
    grid: Grid
    values: NDArray[np.float32]
    names: dict[int, str]

    def regions(self) -> list[Region]:
        labels, counts = np.unique(self.values[self.values > 0], return_counts=True)
        if (labels % 1).any():
            return []
        return [Region(int(n), self.names.get(int(n), ""), int(c)) for n, c in zip(labels, counts, strict=True)]

    def select(self, labels: Sequence[str] = ()) -> VoxelSpace:
        chosen = np.isin(self.values, [self._label(text) for text in labels]) if labels else self.values > 0
        if chosen.sum() < 2:
            raise InputError(f"The mask {self.title} selects {chosen.sum()} voxels; at least 2 are needed.")
        return VoxelSpace(self.grid, np.flatnonzero(chosen))

    def _label(self, text: str) -> int:
        regions = self.regions()
        for region in regions:
            if text.strip().casefold() in (str(region.label), region.name.casefold() or None):
                return region.label
        listed = some((f"{r.label} {r.name}".strip() + f" ({r.voxels:,} voxels)" for r in regions), 30)
        raise InputError(f"The mask {self.title} has no label '{text}'. It has: {listed or 'no labels'}.")


def _colour_table(path: Path) -> dict[int, str]:
    """Label names from a .ctab beside the mask, or where an NSD tree keeps it."""
    atlas = re.sub(r"^[lr]h\.|\.(nii|nii\.gz|mgz|mgh|npy)$", "", path.name)
    folders = [path.parent]
    if len(path.parents) > 4 and path.parents[3].name == "ppdata":
        folders += [path.parents[4] / "freesurfer" / who / "label" for who in (path.parents[2].name, "fsaverage")]
    for table in (f / f"{name}.ctab" for f in folders for name in (path.name, atlas, f"{atlas}.mgz")):
        if table.is_file():
            with reading(table):
                lines = [line.split() for line in table.read_text("utf-8-sig").splitlines()]
            return {int(words[0]): words[1] for words in lines if len(words) > 1 and words[0].isdigit()}
    return {}


def _embedded_names(path: Path) -> dict[int, str]:
    image: Any = nibabel.load(path)
    if isinstance(image, nibabel.GiftiImage):
        return dict(image.labeltable.get_labels_as_dict())
    if isinstance(image, nibabel.Cifti2Image) and hasattr(axis := image.header.get_axis(0), "label"):
        return {int(label): name for label, (name, _) in axis.label[0].items()}
    return {}


def _read_one(path: Path) -> Atlas:
    with reading(path):
        if path.suffix.casefold() == ".npy":
            array = np.load(path)
            array = array[..., 0] if array.ndim == 4 and array.shape[3] == 1 else array
            array = array.ravel() if array.size in array.shape else array
            if array.ndim not in (1, 3):
                raise InputError(f"The mask {path.name} has shape {array.shape}; a volume or a list is needed.")
            return Atlas(path.name, Grid.of(array.shape), array.ravel().astype(np.float32), _colour_table(path))
        source = open_neuroimage(path, Hints())[0]
        if source.trials != 1:
            raise InputError(f"The mask {path.name} holds {source.trials} volumes; a mask has one.")
        values = source.read(np.arange(source.grid.size))[0]
        return Atlas(path.name, source.grid, values, _embedded_names(path) | _colour_table(path))


def read_atlas(paths: Sequence[Path]) -> Atlas:
    """One file, or one for each hemisphere."""
    if len(paths) == 1:
        return _read_one(paths[0])
    sides = {hemisphere(path): path for path in paths}
    if len(paths) != 2 or set(sides) != {"left", "right"}:
        raise InputError(f"Give one mask, or one for each hemisphere (lh and rh), not {some(paths)}.")
    left, right = _read_one(sides["left"]), _read_one(sides["right"])
    title, names = f"{left.title} + {right.title}", right.names | left.names
    if not left.grid.is_volume and not right.grid.is_volume:
        values = np.concatenate([left.values, right.values])
        return Atlas(title, Grid.of(values.shape), values, names)
    if not left.grid.matches(right.grid):
        raise InputError(f"{left.title} has {left.grid}, but {right.title} has {right.grid}.")
    return Atlas(title, left.grid, np.fmax(left.values, right.values), names)
