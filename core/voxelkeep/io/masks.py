"""Masks and atlases: reading, resampling and drawing them, and the geometry that they give a subject's voxels."""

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
from nibabel.orientations import apply_orientation, io_orientation
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from voxelkeep.errors import Fix, InputError
from voxelkeep.io.betas.neuroimaging import open_neuroimage
from voxelkeep.io.betas.source import Hints, Source
from voxelkeep.io.files import reading, require_start
from voxelkeep.io.naming import Hemisphere, hemisphere
from voxelkeep.io.space import Affine, Grid, Indices, Region, VoxelSpace
from voxelkeep.text import some

_ROUNDING = 1e-3  # how far a header's scale factor may move a label from a whole number
_LEAST_SHARE_INSIDE = 0.5  # of a mask's volume, after resampling
_PANEL = 280  # pixels
_OUTLINE = (255, 90, 40)
_AXIS_ENDS = (("L", "R"), ("P", "A"), ("I", "S"))


@dataclass(frozen=True)
class Atlas:
    """A value for each voxel of a grid: a mask, or the labels of regions.

    NSD marks voxels outside the cortex with -1, so a mask is the voxels above zero, and not the non-zero ones.
    """

    title: str
    grid: Grid
    values: NDArray[np.float32]  # one for each voxel of the grid, in C order
    names: dict[int, str]  # by label
    sides: "tuple[Atlas, Atlas] | None" = None  # each hemisphere on the whole grid, if their label names differ
    left_size: int | None = None  # the number of left vertices, if two surfaces were joined

    @property
    def has_labels(self) -> bool:
        """Whether this is a binary mask or an atlas, and not a probability map or an interpolated mask."""
        above_zero = np.unique(self.values[self.values > 0])
        is_whole = (abs(above_zero - above_zero.round()) < _ROUNDING) & (above_zero > 0.5)
        return len(above_zero) == 1 or bool(is_whole.all())

    def regions(self) -> list[Region]:
        """Lists the labels above zero, or nothing unless all the values are whole numbers."""
        if self.sides:
            return [replace(region, key=region.name or region.key) for side in self.sides for region in side.regions()]
        labels, counts = np.unique(self.values[self.values > 0], return_counts=True)
        if (labels % 1).any():
            return []
        sizes = zip(labels.astype(int).tolist(), counts.tolist(), strict=True)
        return [Region(label, self.names.get(label, ""), voxels, key=str(label)) for label, voxels in sizes]

    def _labelled(self, text: str) -> NDArray[np.bool_]:
        """Marks the voxels of a label. A number applies to both hemispheres, and a name to whichever has it."""
        wanted = text.strip().casefold()
        chosen = np.zeros(len(self.values), bool)
        for part in self.sides or (self,):
            for region in part.regions():
                if wanted == str(region.label) or (region.name and wanted == region.name.casefold()):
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
                f"{highest / 2:.2g}. Say above which value a voxel is inside.",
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
        raise InputError(
            "invalid_shape", f"The mask {path.name} has shape {array.shape}; a volume or a list is needed."
        )
    values = array.ravel().astype(np.float32)
    return Atlas(path.name, Grid.of(array.shape), values, _colour_table_names(path))


def _read_one(path: Path) -> Atlas:
    with reading(path):
        if path.suffix.casefold() == ".npy":
            return _read_npy(path)
        source = open_neuroimage(path, Hints())[0]
        if source.trials != 1:
            raise InputError("not_one_volume", f"The mask {path.name} holds {source.trials} volumes; a mask has one.")
        values = source.read(np.arange(source.grid.size))[0]
        return Atlas(path.name, source.grid, values, _embedded_names(path) | _colour_table_names(path))


def _join_hemispheres(left: Atlas, right: Atlas) -> Atlas:
    """Puts two surfaces end to end, or lays two volumes over each other."""
    left_size = None
    if not left.grid.is_volume and not right.grid.is_volume:
        left_size = left.grid.size
        grid = Grid.of((left.grid.size + right.grid.size,))
        left = replace(left, grid=grid, values=np.pad(left.values, (0, len(right.values))))
        right = replace(right, grid=grid, values=np.pad(right.values, (grid.size - len(right.values), 0)))
    elif not left.grid.matches(right.grid):
        raise InputError("grid_mismatch", f"{left.title} has {left.grid}, but {right.title} has {right.grid}.")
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
    """Reads a mask's hemisphere from its GIFTI metadata, or else from its file name."""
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
        raise InputError("too_many_files", f"Give one mask, or one for each hemisphere (lh and rh), not {some(paths)}.")
    return _join_hemispheres(_read_one(by_side["left"]), _read_one(by_side["right"]))


# Resampling, and a drawing by which the operator can check it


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
            f"{atlas.title} cannot be put onto the betas' grid: both must be volumes that say where their voxels are. "
            f"It has {atlas.grid}, and the betas have {grid}.",
        )
    resampled = _resampled(atlas, grid)
    if atlas.sides:
        resampled = replace(resampled, sides=(_resampled(atlas.sides[0], grid), _resampled(atlas.sides[1], grid)))

    before = (atlas.values > 0).sum() * _voxel_volume(atlas.grid)
    after = (resampled.values > 0).sum() * _voxel_volume(grid)
    if after < _LEAST_SHARE_INSIDE * before:
        raise InputError(
            "space_mismatch",
            f"Only {after / before:.0%} of {atlas.title} lies within the betas' grid. The two seem to be in different "
            "spaces, and Voxelkeep does not register one to the other.",
        )
    return resampled


def _panel(
    background: NDArray[np.float64], mask: NDArray[np.bool_], size: tuple[float, float], ends: tuple[str, str]
) -> Image.Image:
    """Draws one slice, whose first axis runs to the right and second upwards. `size` is in millimetres."""
    scale = _PANEL / max(size)
    pixels = (max(1, round(size[0] * scale)), max(1, round(size[1] * scale)))
    brightest = np.quantile(background, 0.99) or 1
    grey = (255 * (background / brightest).clip(0, 1)).astype(np.uint8)
    rgb = np.array(Image.fromarray(np.rot90(grey)).resize(pixels, Image.Resampling.NEAREST).convert("RGB"))
    inside = np.array(Image.fromarray(np.rot90(mask)).resize(pixels, Image.Resampling.NEAREST))
    rgb[inside & ~scipy.ndimage.binary_erosion(inside, iterations=2)] = _OUTLINE

    panel = Image.fromarray(rgb)
    canvas = ImageDraw.Draw(panel)
    for text, x, anchor in ((ends[0], 4, "lm"), (ends[1], panel.width - 4, "rm")):
        canvas.text(
            (x, panel.height / 2), text, fill="white", anchor=anchor, font_size=16, stroke_width=2, stroke_fill=0
        )
    return panel


def draw_mask_outline(source: Source, space: VoxelSpace) -> bytes:
    """Draws the mask's outline over the mean absolute beta, in three slices through the mask. Returns a PNG."""
    grid = space.grid
    if not grid.is_volume or not source.grid.matches(grid):
        raise InputError(
            "not_a_volume", f"Only a mask over a volume of betas can be drawn. {source.path.name} has {source.grid}."
        )
    mask = np.zeros(grid.shape, bool)
    mask.flat[space.indices] = True
    in_slices = np.zeros(grid.shape, bool)
    for axis, positions in enumerate(np.unravel_index(space.indices, grid.shape)):
        np.moveaxis(in_slices, axis, 0)[np.bincount(positions).argmax()] = True
    with reading(source.path):
        betas = source.read(np.flatnonzero(in_slices))
    background = np.zeros(grid.shape)
    background[in_slices] = abs(np.nan_to_num(betas, posinf=0, neginf=0)).mean(0)

    affine = np.eye(4) if grid.affine is None else grid.affine
    orientation = io_orientation(affine)
    extents = np.zeros(3)
    extents[orientation[:, 0].astype(int)] = np.linalg.norm(affine[:3, :3], axis=0) * grid.shape
    mask, in_slices, background = (apply_orientation(each, orientation) for each in (mask, in_slices, background))

    sheet = Image.new("RGB", (3 * _PANEL + 20, _PANEL))
    for axis in range(3):
        across, upwards = (other for other in range(3) if other != axis)
        position = int(in_slices.all(axis=(across, upwards)).argmax())
        ends = ("", "") if grid.affine is None else _AXIS_ENDS[across]
        panel = _panel(
            background.take(position, axis), mask.take(position, axis), (extents[across], extents[upwards]), ends
        )
        sheet.paste(panel, (axis * (_PANEL + 10), (_PANEL - panel.height) // 2))
    sheet.save(png := io.BytesIO(), "PNG")
    return png.getvalue()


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

    def to_bytes(self) -> bytes | None:
        """Serialises the geometry as .npz, without pickles. Returns None if nothing is known."""
        fields = {"affine": self.affine, "left_size": self.left_size}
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
    for part in atlas.sides or (atlas,):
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
    lacks_affine = space.grid.affine is None and source.grid.matches(space.grid)
    return Geometry(
        affine=source.grid.affine if lacks_affine else None,
        left_size=_left_size(source, mask, space),
        brain_models=_brain_models(grids, space),
        regions=regions if regions and len(regions.names) > 1 else None,
    )
