"""Puts a mask onto the betas' grid, and draws it over them so that the operator can check it."""

import io
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from scipy.ndimage import affine_transform, binary_erosion

from voxelkeep.errors import InputError
from voxelkeep.intake.betas.source import Source
from voxelkeep.intake.files import reading
from voxelkeep.intake.masks import Atlas
from voxelkeep.intake.space import Grid, VoxelSpace

_LEAST_SHARE_INSIDE = 0.5
_PANEL = 280  # pixels
_OUTLINE = (255, 90, 40)
_AXIS_ENDS = (("L", "R"), ("P", "A"), ("I", "S"))


def _voxel_volume(grid: Grid) -> float:
    assert grid.affine is not None
    return float(abs(np.linalg.det(grid.affine[:3, :3])))


def _resampled(atlas: Atlas, grid: Grid) -> Atlas:
    assert atlas.grid.affine is not None and grid.affine is not None
    to_atlas = np.linalg.inv(atlas.grid.affine) @ grid.affine
    volume = np.nan_to_num(atlas.values).reshape(atlas.grid.shape)
    values = affine_transform(volume, to_atlas, output_shape=grid.shape, order=0, mode="grid-constant")
    return replace(atlas, grid=grid, values=values.ravel())


def on_grid(atlas: Atlas, grid: Grid) -> Atlas:
    """Gives each voxel of `grid` the value of the atlas's nearest voxel. Both must be in the same space."""
    if atlas.grid.matches(grid):
        return atlas
    if atlas.grid.affine is None or grid.affine is None or not (grid.is_volume and atlas.grid.is_volume):
        raise InputError(
            f"{atlas.title} cannot be put onto the betas' grid: both must be volumes that say where their voxels are. "
            f"It has {atlas.grid}, and the betas have {grid}."
        )
    resampled = _resampled(atlas, grid)
    if atlas.sides:
        resampled = replace(resampled, sides=(_resampled(atlas.sides[0], grid), _resampled(atlas.sides[1], grid)))

    before = (atlas.values > 0).sum() * _voxel_volume(atlas.grid)
    after = (resampled.values > 0).sum() * _voxel_volume(grid)
    if after < _LEAST_SHARE_INSIDE * before:
        raise InputError(
            f"Only {after / before:.0%} of {atlas.title} lies within the betas' grid. The two seem to be in different "
            "spaces, and Voxelkeep does not register one to the other."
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
    picture = np.array(Image.fromarray(np.rot90(grey)).resize(pixels, Image.Resampling.NEAREST).convert("RGB"))
    inside = np.array(Image.fromarray(np.rot90(mask)).resize(pixels, Image.Resampling.NEAREST))
    picture[inside & ~binary_erosion(inside, iterations=2)] = _OUTLINE

    panel = Image.fromarray(picture)
    canvas = ImageDraw.Draw(panel)
    for text, x, anchor in ((ends[0], 4, "lm"), (ends[1], panel.width - 4, "rm")):
        canvas.text(
            (x, panel.height / 2), text, fill="white", anchor=anchor, font_size=16, stroke_width=2, stroke_fill=0
        )
    return panel


def mask_picture(source: Source, space: VoxelSpace) -> bytes:
    """Draws the outline of the voxels over the size of the betas, in three slices through the mask. Gives a PNG."""
    from nibabel.orientations import apply_orientation, io_orientation

    grid = space.grid
    if not grid.is_volume or not source.grid.matches(grid):
        raise InputError(f"Only a mask over a volume of betas can be drawn. {source.path.name} has {source.grid}.")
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
        place = int(in_slices.all(axis=(across, upwards)).argmax())
        ends = ("", "") if grid.affine is None else _AXIS_ENDS[across]
        panel = _panel(background.take(place, axis), mask.take(place, axis), (extents[across], extents[upwards]), ends)
        sheet.paste(panel, (axis * (_PANEL + 10), (_PANEL - panel.height) // 2))
    sheet.save(png := io.BytesIO(), "PNG")
    return png.getvalue()
