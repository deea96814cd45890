"""Masks and atlases: reading and resampling them, and the geometry that they give a subject's voxels."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import nibabel
import numpy as np
import scipy
from nibabel.cifti2.cifti2 import Cifti2Header
from nibabel.cifti2.parse_cifti2 import Cifti2Parser
from nibabel.freesurfer.io import read_annot
from numpy.typing import NDArray

from voxelkeep.errors import Fix, InputError
from voxelkeep.io.betas.neuroimaging import open_neuroimage
from voxelkeep.io.betas.source import Hints, Source
from voxelkeep.io.files import reading, require_start
from voxelkeep.io.naming import Hemisphere, hemisphere, without_labels
from voxelkeep.io.slices import voxels_in_three_planes
from voxelkeep.io.space import Affine, Grid, Indices, Region, VoxelSpace
from voxelkeep.text import some

VISUAL_CORTEX = "visual"  # As a label, it selects the following regions of the Desikan-Killiany atlas.
# By name, their numbers in FreeSurfer's volumes, where the left hemisphere adds 1000 and the right one 2000.
_VISUAL_REGIONS = {
    "cuneus": 5,
    "fusiform": 7,
    "inferiortemporal": 9,
    "lateraloccipital": 11,
    "lingual": 13,
    "parahippocampal": 16,
    "pericalcarine": 21,
}
_FREESURFER_VOLUME = re.compile(r"aparc(?!\.a2009s).*aseg", re.IGNORECASE)
_ROUNDING = 1e-3  # how far a header's scale factor may move a label from a whole number
_LEAST_SHARE_INSIDE = 0.5  # of a mask's volume, after resampling


@dataclass(frozen=True)
class Atlas:
    """A value for each voxel of a grid: a mask, or the labels of regions.

    NSD marks voxels outside the cortex with -1, so a mask is the voxels above zero, and not the non-zero ones.
    """

    title: str
    grid: Grid
    values: NDArray[np.float32]  # one for each voxel of the grid, in C order
    names: dict[int, str]  # by label
    parts: "tuple[Atlas, ...]" = ()  # each file on the whole grid, if the files name their labels differently
    left_size: int | None = None  # the number of left vertices, if two surfaces were joined
    xform_codes: tuple[int, int] | None = None  # as in `Source`

    @property
    def has_labels(self) -> bool:
        """Whether this is a binary mask or an atlas, and not a probability map or an interpolated mask."""
        above_zero = np.unique(self.values[self.values > 0])
        is_whole = (abs(above_zero - above_zero.round()) < _ROUNDING) & (above_zero > 0.5)
        return len(above_zero) == 1 or bool(is_whole.all())

    def regions(self) -> list[Region]:
        """Lists the labels above zero, or nothing unless all the values are whole numbers."""
        if self.parts:
            return [replace(region, key=region.name or region.key) for part in self.parts for region in part.regions()]
        labels, counts = np.unique(self.values[self.values > 0], return_counts=True)
        if (labels % 1).any():
            return []
        sizes = zip(labels.astype(int).tolist(), counts.tolist(), strict=True)
        return [Region(label, self.names.get(label, ""), voxels, key=str(label)) for label, voxels in sizes]

    def _labelled(self, text: str) -> NDArray[np.bool_]:
        """Marks the voxels of a label. A number applies to every file, and a name to whichever has it."""
        wanted = text.strip().casefold()
        chosen = np.zeros(len(self.values), bool)
        for part in self.parts or (self,):
            for region in part.regions():
                name = region.name.casefold()
                is_visual = wanted == VISUAL_CORTEX and re.sub(r"^(ctx-[lr]h-|[lr]_)", "", name) in _VISUAL_REGIONS
                if wanted == str(region.label) or (name and wanted == name) or is_visual:
                    chosen |= part.values == region.label
        if not chosen.any():
            listed = some((_describe(region) for region in self.regions()), 30)
            raise InputError(
                "unknown_region", f"The mask {self.title} has no label '{text}'. It has: {listed or 'no labels'}."
            )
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
                "mask_not_binary",
                f"The mask {self.title} is not binary: its values run up to {highest:.3g}. It has "
                f"{(self.values > 0).sum():,} voxels above 0, and {(self.values > highest / 2).sum():,} above "
                f"{highest / 2:.2g}. Give the threshold above which a voxel is inside.",
                Fix("threshold"),
            )
        if chosen.sum() < 2:
            raise InputError(
                "too_few_voxels", f"The mask {self.title} selects {chosen.sum()} voxels; at least 2 are needed."
            )
        return VoxelSpace(self.grid, np.flatnonzero(chosen))

    def can_select(self, space: VoxelSpace) -> bool:
        """Says whether this is a continuous map from which some threshold selects exactly `space`."""
        if self.has_labels or not self.grid.matches(space.grid):
            return False
        values = np.nan_to_num(self.values)
        return bool(values[space.indices].min() > np.delete(values, space.indices).max(initial=-np.inf))


def _describe(region: Region) -> str:
    title = f"{region.label} {region.name}".strip()
    return f"{title} ({region.voxels:,} voxels)"


def _colour_table_path(path: Path) -> Path | None:
    """Looks for a mask's FreeSurfer colour table (.ctab) beside it, and where an NSD tree keeps it."""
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
    table = _colour_table_path(path)
    if table is None:
        return {}
    with reading(table):
        lines = [line.split() for line in table.read_text("utf-8-sig").splitlines()]
    return {int(words[0]): words[1] for words in lines if len(words) > 1 and words[0].isdigit()}


def _embedded_names(path: Path) -> dict[int, str]:
    """Reads the names of the labels that a GIFTI or CIFTI file carries, or that FreeSurfer gives."""
    if _FREESURFER_VOLUME.search(path.name):
        sides = {"lh": 1000, "rh": 2000}
        return {
            base + own: f"ctx-{side}-{name}" for side, base in sides.items() for name, own in _VISUAL_REGIONS.items()
        }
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
        raise InputError(
            "invalid_shape", f"The mask {path.name} has shape {array.shape}; a volume or a list is needed."
        )
    values = array.ravel().astype(np.float32)
    return Atlas(path.name, Grid.of(array.shape), values, _colour_table_names(path))


def _read_annotation(path: Path) -> Atlas:
    """Reads FreeSurfer's labels of one hemisphere's vertices."""
    labels, _colours, names = read_annot(path)
    by_label = {label: name.decode() for label, name in enumerate(names)}
    return Atlas(path.name, Grid.of(labels.shape), labels.astype(np.float32), by_label)


def _read_one(path: Path) -> Atlas:
    with reading(path):
        if path.suffix.casefold() == ".npy":
            return _read_npy(path)
        if path.suffix.casefold() == ".annot":
            return _read_annotation(path)
        source = open_neuroimage(path, Hints())[0]
        if source.trials != 1:
            raise InputError("not_one_volume", f"The mask {path.name} holds {source.trials} volumes; a mask has one.")
        values = source.read(np.arange(source.grid.size))[0]
        names = _embedded_names(path) | _colour_table_names(path)
        return Atlas(path.name, source.grid, values, names, xform_codes=source.xform_codes)


def _overlaid(atlases: Sequence[Atlas]) -> Atlas:
    """Lays masks or atlases of one grid over each other. A voxel is inside if it is in any of them."""
    first, *others = atlases
    if other := next((atlas for atlas in others if not atlas.grid.matches(first.grid)), None):
        raise InputError("grid_mismatch", f"{first.title} has {first.grid}, but {other.title} has {other.grid}.")
    if not others:
        return first
    parts = tuple(part for atlas in atlases for part in atlas.parts or (atlas,))
    named = {pair for part in parts for pair in part.names.items()}
    return replace(
        first,
        title=" + ".join(atlas.title for atlas in atlases),
        values=np.fmax.reduce([atlas.values for atlas in atlases]),
        names=dict(sorted(named)),
        parts=parts if len(dict(named)) < len(named) else (),
    )


def _padded(atlas: Atlas, before: int, after: int) -> Atlas:
    values = np.pad(atlas.values, (before, after))
    parts = tuple(_padded(part, before, after) for part in atlas.parts)
    return replace(atlas, grid=Grid.of(values.shape), values=values, parts=parts)


def _join_surfaces(left: Atlas, right: Atlas) -> Atlas:
    """Puts two hemispheres' vertices end to end."""
    both = _overlaid([_padded(left, 0, right.grid.size), _padded(right, left.grid.size, 0)])
    return replace(both, left_size=left.grid.size)


def _as_region(atlas: Atlas) -> Atlas:
    """Names a binary mask's one region after its file."""
    labels = [region.label for region in atlas.regions()]
    name = re.sub(r"\.(nii|gii|mg[hz]|npy|func|label|shape|dscalar|gz)\b", "", atlas.title)
    return replace(atlas, names={labels[0]: name}) if len(labels) == 1 and not atlas.names else atlas


def _side_of(path: Path) -> Hemisphere | None:
    """Reads a mask's hemisphere from its GIFTI metadata, or else from its file name."""
    if path.suffix.casefold() != ".gii":
        return hemisphere(path)
    with reading(path):
        return open_neuroimage(path, Hints())[0].side or hemisphere(path)


def read_atlas(paths: Sequence[Path]) -> Atlas:
    """Reads a mask or an atlas. Several files are taken together: hemispheres, or the parts of a region."""
    if len(paths) == 1:
        return _read_one(paths[0])
    sides = [_side_of(path) for path in paths]
    atlases = [_read_one(path) for path in paths]
    if sorted(map(str, sides)) != ["left", "right"]:
        if whole := [path.name for path in paths if re.search(r"brain|^mask\.", without_labels(path))]:
            message = f"{whole[0]} seems to be a mask of the whole brain, beside other masks. Give only the one to use."
            raise InputError("too_many_files", message)
        atlases = list(map(_as_region, atlases))
    if atlases[0].grid.is_volume or atlases[0].grid.places is not None or len(set(sides)) == 1:
        return _overlaid(atlases)
    if None in sides:
        message = f"{paths[sides.index(None)].name} does not say which hemisphere it is of, unlike the other masks."
        raise InputError("too_many_files", message)
    of_side = [[each for each, own in zip(atlases, sides, strict=True) if own == side] for side in ("left", "right")]
    return _join_surfaces(*map(_overlaid, of_side))


# Resampling


def _voxel_volume(grid: Grid) -> float:
    assert grid.affine is not None
    return float(abs(np.linalg.det(grid.affine[:3, :3])))


def _resampled(atlas: Atlas, grid: Grid) -> Atlas:
    assert atlas.grid.affine is not None and grid.affine is not None
    to_atlas = np.linalg.inv(atlas.grid.affine) @ grid.affine
    volume = np.nan_to_num(atlas.values).reshape(atlas.grid.shape)
    values = scipy.ndimage.affine_transform(volume, to_atlas, output_shape=grid.shape, order=0, mode="grid-constant")
    return replace(atlas, grid=grid, values=values.ravel())


def resample_atlas(atlas: Atlas, grid: Grid) -> Atlas:
    """Resamples an atlas to `grid` by nearest neighbour. Both must be in the same space: nothing is registered."""
    if atlas.grid.matches(grid):
        return atlas
    if atlas.grid.affine is None or grid.affine is None or not (grid.is_volume and atlas.grid.is_volume):
        raise InputError(
            "no_affine",
            f"{atlas.title} cannot be resampled to the betas' grid: both must be volumes that say where their "
            "voxels are. "
            f"It has {atlas.grid}, and the betas have {grid}.",
        )
    resampled = _resampled(atlas, grid)
    resampled = replace(resampled, parts=tuple(_resampled(part, grid) for part in atlas.parts))

    before = (atlas.values > 0).sum() * _voxel_volume(atlas.grid)
    after = (resampled.values > 0).sum() * _voxel_volume(grid)
    if after < _LEAST_SHARE_INSIDE * before:
        raise InputError(
            "space_mismatch",
            f"Only {after / before:.0%} of {atlas.title} lies within the betas' grid. The two seem to be in different "
            "spaces, and Voxelkeep does not register one to the other.",
        )
    return resampled


def mean_in_three_planes(source: Source, space: VoxelSpace) -> NDArray[np.float32]:
    """Measures the mean absolute beta in three planes through a mask. Returns a volume that is NaN elsewhere."""
    grid = space.grid
    if not grid.is_volume or not source.grid.matches(grid):
        raise InputError(
            "not_a_volume", f"Only a mask over a volume of betas can be drawn. {source.path.name} has {source.grid}."
        )
    voxels = voxels_in_three_planes(space)
    with reading(source.path):
        betas = source.read(voxels)
    volume = np.full(grid.shape, np.nan, np.float32)
    volume.flat[voxels] = abs(np.nan_to_num(betas, posinf=0, neginf=0)).mean(0)
    return volume


# Geometry


class Regions(NamedTuple):
    """Named parts of a subject's voxels."""

    names: list[str]
    of_voxel: Indices  # for each voxel, its region's index in `names`, or -1


@dataclass(frozen=True)
class Geometry:
    """What is needed, beyond the grid, to write a map in the format of a subject's files. Any field may be unknown."""

    affine: Affine | None = None  # of the betas, where the mask has none
    left_size: int | None = None  # of a surface: the number of left vertices, which come first
    brain_models: Any = None  # of a CIFTI grid: nibabel's axis
    regions: Regions | None = None
    xform_codes: tuple[int, int] | None = None  # of a NIfTI volume: the sform's and the qform's

    def to_bytes(self) -> bytes | None:
        """Serialises the geometry as .npz, without pickles. Returns None if nothing is known."""
        fields = {"affine": self.affine, "left_size": self.left_size, "xform_codes": self.xform_codes}
        arrays: dict[str, Any] = {name: value for name, value in fields.items() if value is not None}
        if self.brain_models is not None:
            header = Cifti2Header.from_axes([self.brain_models])
            arrays["brain_models"] = np.frombuffer(header.to_xml(), np.uint8)
        if self.regions:
            arrays |= self.regions._asdict()
        if not arrays:
            return None
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **arrays)
        return buffer.getvalue()

    @staticmethod
    def from_bytes(data: bytes | None) -> "Geometry":
        if data is None:
            return Geometry()
        with np.load(io.BytesIO(data)) as arrays:
            return Geometry(
                affine=arrays.get("affine"),
                left_size=int(arrays["left_size"]) if "left_size" in arrays else None,
                brain_models=_read_axis(arrays["brain_models"].tobytes()) if "brain_models" in arrays else None,
                regions=Regions(arrays["names"].tolist(), arrays["of_voxel"]) if "names" in arrays else None,
                xform_codes=tuple(arrays["xform_codes"].tolist()) if "xform_codes" in arrays else None,
            )


def _read_axis(xml: bytes) -> Any:
    parser: Any = Cifti2Parser()
    parser.parse(string=xml)
    return parser.header.get_axis(0)


def _values_at(atlas: Atlas, space: VoxelSpace) -> np.ndarray:
    """Returns the atlas's value at each of the space's voxels."""
    if atlas.grid.matches(space.grid):
        return atlas.values[space.indices]
    if atlas.grid.places is not None and space.grid.places is not None:
        by_place = dict(zip(atlas.grid.places.tolist(), atlas.values.tolist(), strict=True))
        return np.array([by_place.get(position, 0) for position in space.grid.places[space.indices].tolist()])
    if not atlas.grid.is_volume and atlas.grid.size == len(space):
        return atlas.values
    raise InputError("grid_mismatch", f"The atlas {atlas.title} has {atlas.grid}, but the subject has {space}.")


def regions_in(atlas: Atlas, space: VoxelSpace) -> Regions:
    """Finds the atlas's regions that hold any of the space's voxels. A volume is first resampled to the space."""
    if atlas.grid.is_volume and space.grid.is_volume:
        atlas = resample_atlas(atlas, space.grid)
    names: list[str] = []
    of_voxel = np.full(len(space), -1)
    for part in atlas.parts or (atlas,):
        labels = np.nan_to_num(_values_at(part, space)).round().astype(int)
        for label in np.unique(labels[labels > 0]).tolist():
            of_voxel[labels == label] = len(names)
            names.append(part.names.get(label) or f"Label {label}")
    return Regions(names, of_voxel)


def _left_size(source: Source, mask: Atlas | None, space: VoxelSpace) -> int | None:
    """Finds where the left hemisphere ends in the space's grid, if that is a surface and a file says so."""
    if space.grid.is_volume:
        return None
    if source.grid.shape != space.grid.shape:  # The betas came already masked.
        return mask.left_size if mask else None
    if source.left_size is not None:
        return source.left_size
    if mask and mask.left_size is not None:
        return mask.left_size
    # In the name of a plain array, or of one trial's file, "left" may be just a word.
    is_surface = source.path.suffix.casefold() in (".gii", ".mgh", ".mgz") and source.trials > 1
    side = source.side or (hemisphere(source.path) if is_surface else None)
    if side is None:
        return None
    return space.grid.size if side == "left" else 0


def _brain_models(grids: dict[Path, Grid], space: VoxelSpace) -> Any:
    """Reads the brain-model axis of the first file that is CIFTI and has the space's grid."""
    for path, grid in grids.items():
        if grid.places is not None and grid.matches(space.grid):
            with reading(path):
                image: Any = nibabel.load(path)
                return image.header.get_axis(1)
    return None


def geometry_of(source: Source, mask_files: Sequence[Path], space: VoxelSpace) -> Geometry:
    """Collects the geometry from a session's first data file, and from its mask if it has one."""
    mask = read_atlas(mask_files) if mask_files else None
    grids = {source.path: source.grid}
    if mask:
        grids[mask_files[0]] = mask.grid
    regions = regions_in(mask, space) if mask and mask.has_labels else None
    lacks_affine = space.grid.is_volume and space.grid.affine is None and source.grid.matches(space.grid)
    return Geometry(
        affine=source.grid.affine if lacks_affine else None,
        left_size=_left_size(source, mask, space),
        brain_models=_brain_models(grids, space),
        regions=regions if regions and len(regions.names) > 1 else None,
        xform_codes=source.xform_codes or (mask.xform_codes if mask else None),
    )
