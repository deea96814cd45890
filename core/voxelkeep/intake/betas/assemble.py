"""A session's files, whatever their format, become one trials x voxels matrix."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import numpy as np

from voxelkeep.errors import InputError
from voxelkeep.handover import Layout
from voxelkeep.intake import files
from voxelkeep.intake.betas.containers import open_hdf5, open_mat, open_npy, open_npz
from voxelkeep.intake.betas.neuroimaging import open_neuroimage
from voxelkeep.intake.betas.source import NSD_SCALE, Hints, Matrix, Source
from voxelkeep.intake.files import hemisphere, reading, refuse_above, some
from voxelkeep.intake.space import Grid, Indices, VoxelSpace
from voxelkeep.progress import Progress

READERS: dict[str, Callable[[Path, Hints], list[Source]]] = {
    **dict.fromkeys((".nii", ".nii.gz", ".hdr", ".head", ".mgh", ".mgz", ".gii"), open_neuroimage),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), open_hdf5),
    ".npy": open_npy,
    ".npz": open_npz,
    ".mat": open_mat,
}
# The data halves of two-file formats, and the header that goes with each.
COMPANIONS = {".brik": ".HEAD", ".brik.gz": ".HEAD", ".img": ".hdr"}
_SHORTEST_ZERO_TAIL = 8


def ending(path: Path, endings: Collection[str]) -> str | None:
    return next((end for end in endings if path.name.casefold().endswith(end)), None)


@dataclass(frozen=True)
class Betas:
    """Opened and measured, but not yet read."""

    parts: list[Source]
    space: VoxelSpace
    columns: Indices

    @property
    def trials(self) -> int:
        return sum(part.trials for part in self.parts)

    def describe(self) -> list[str]:
        notes = []
        if self.parts[0].layout not in (None, "trials,voxels"):
            notes.append(f"The betas' axes were read as {self.parts[0].layout}.")
        if self.parts[0].divisor != 1:
            notes.append(f"NSD's integers were divided by {NSD_SCALE}, to percent signal change.")
        return notes

    def read(self, rows: Sequence[int] | None = None) -> Matrix:
        refuse_above(files.MOST_BETAS, self.trials * len(self.space), self.parts[0].path, "betas in the mask")
        matrices = []
        for part in self.parts:
            with reading(part.path):
                matrix = part.read(self.columns)
            _refuse_zero_tail(part.path, matrix)
            matrix /= np.float32(part.divisor)
            matrices.append(matrix)
        betas = matrices[0] if len(matrices) == 1 else np.concatenate(matrices)
        betas[np.isinf(betas)] = np.nan
        return betas if rows is None else betas[list(rows)]


def _refuse_zero_tail(path: Path, matrix: Matrix) -> None:
    """Some copies reserve the whole size first, and most formats then load without complaint."""
    filled = np.flatnonzero(matrix.any(axis=1))
    if empty := len(matrix) - (filled[-1] + 1 if len(filled) else 0):
        what = f"its last {empty} of {len(matrix)} trials are all zeros"
    elif len(matrix) > 2 and not matrix[-1, -_SHORTEST_ZERO_TAIL:].any() and matrix[-3:-1, -_SHORTEST_ZERO_TAIL:].all():
        what = "its last trial ends in zeros"
    else:
        return
    raise InputError(f"{path.name} looks incomplete: {what}. It may still be being copied.")


def _open(path: Path, hints: Hints) -> list[Source]:
    with reading(path):
        if (end := ending(path, READERS)) is None:
            raise InputError(f"{path.name} is in no format known for betas: {', '.join(READERS)}.")
        sources = READERS[end](path, hints)
    if sources[0].trials == 0 or sources[0].grid.size == 0:
        raise InputError(f"{path.name} holds no betas.")
    return sources


def _side_by_side(left: Source, right: Source) -> Source | None:
    if left.trials != right.trials or left.grid.is_volume or right.grid.is_volume:
        return None

    def read(indices: Indices) -> Matrix:
        halves = []
        on_left = indices < left.grid.size
        for half, own in ((left, indices[on_left]), (right, indices[~on_left] - left.grid.size)):
            if len(own):
                with reading(half.path):
                    halves.append(half.read(own) / np.float32(half.divisor))
                _refuse_zero_tail(half.path, halves[-1])
        return np.hstack(halves)

    return replace(left, grid=Grid.of((left.grid.size + right.grid.size,)), read=read, divisor=1)


def _arrangement(opened: list[list[Source]], layout: Layout) -> list[Source] | None:
    """The session's consecutive parts if every file is read as `layout`, or None if they then disagree."""
    picked = [source for sources in opened for source in sources if source.layout in (None, layout)]
    if len(picked) != len(opened):
        return None
    left, right = ([s for s in picked if hemisphere(s.path) == side] for side in ("left", "right"))
    if left and right:
        if len(left) != len(right) or 2 * len(left) != len(picked):
            return None
        picked = [pair for pair in map(_side_by_side, left, right) if pair]
        if len(picked) != len(left):
            return None
    return picked if all(part.grid.matches(picked[0].grid) for part in picked) else None


def _columns(grid: Grid, space: VoxelSpace | None) -> Indices | None:
    if space is None:
        return np.arange(min(grid.size, files.MOST_VOXELS + 1))
    if grid.matches(space.grid):
        return space.indices
    already_masked = not grid.is_volume and grid.size == len(space)
    return np.arange(grid.size) if already_masked else None


def _own_regions(source: Source, labels: Sequence[str]) -> VoxelSpace:
    regions = {name.casefold().removeprefix("roi_"): indices for name, indices in source.regions.items()}
    wanted = [label.casefold().removeprefix("roi_") for label in labels]
    if unknown := [label for label, key in zip(labels, wanted, strict=True) if key not in regions]:
        known = some((f"{name} ({len(at):,} voxels)" for name, at in source.regions.items()), 30)
        cure = f"It has: {known}." if known else "Give the atlas as the mask."
        raise InputError(f"{source.path.name} has no region {some(unknown)}. {cure}")
    return VoxelSpace(source.grid, np.unique(np.concatenate([regions[key] for key in wanted])))


def open_betas(
    paths: Sequence[Path],
    trial_counts: Collection[int],
    space: VoxelSpace | None,
    space_name: str,
    progress: Progress,
    array: str | None = None,
    layout: Layout | None = None,
    labels: Sequence[str] = (),
) -> Betas:
    """Where the axes could mean several things, the mask and the table's `trial_counts` decide, or nobody."""
    headers = [
        p.with_name(p.name[: -len(end)] + COMPANIONS[end]) if (end := ending(p, COMPANIONS)) else p for p in paths
    ]
    if repeated := [path.name for index, path in enumerate(paths) if path in paths[:index]]:
        raise InputError(f"{some(repeated)} is given twice among the betas.")
    paths = list(dict.fromkeys(headers))
    opened = [
        _open(path, Hints(array, progress.part(i / len(paths), (i + 1) / len(paths)), space.grid if space else None))
        for i, path in enumerate(paths)
    ]
    layouts = [layout] if layout else get_args(Layout)
    open_to_choice = any(sources[0].layout for sources in opened)
    readings = [p for choice in layouts[: None if open_to_choice else 1] if (p := _arrangement(opened, choice))]
    if not readings:
        shapes = dict.fromkeys((s[0].trials, str(s[0].grid)) for s in opened)
        examples = [next(s[0] for s in opened if (s[0].trials, str(s[0].grid)) == shape) for shape in shapes]
        listed = some(f"{source.path.name} has {source.trials} trials of {source.grid}" for source in examples)
        raise InputError(f"The betas do not fit together{f' as {layout}' if layout else ''}: {listed}.")
    if labels:
        space = _own_regions(readings[0][0], labels)

    fitting = [(parts, at) for parts in readings if (at := _columns(parts[0].grid, space)) is not None]
    if not fitting:
        first = readings[0][0]
        raise InputError(f"{first.path.name} has {first.grid}, but {space_name} has {space}.")
    matching = [(parts, at) for parts, at in fitting if sum(part.trials for part in parts) in trial_counts]
    if len(matching) > 1:
        options = " or ".join(str(parts[0].layout) for parts, _ in matching)
        raise InputError(f"The axes of {paths[0].name} could be {options}. Which is it? Say so with --layout.")
    parts, columns = (matching or fitting)[0]
    if len(columns) > files.MOST_VOXELS:
        raise InputError(
            f"{paths[0].name} has {space or parts[0].grid}; the limit is {files.MOST_VOXELS:,} voxels. "
            "Give a mask of the voxels to use."
        )
    if len(columns) < 2:
        raise InputError(f"{paths[0].name} has {len(columns)} voxel; at least 2 are needed.")
    betas = Betas(parts, space or VoxelSpace(parts[0].grid, columns), columns)
    refuse_above(files.MOST_TRIALS, betas.trials, paths[0], "trials")
    return betas
