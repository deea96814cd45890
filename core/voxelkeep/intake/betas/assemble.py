"""A session's files, whatever their format, become one trials x voxels matrix."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, get_args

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
    """Gives the first of `endings` that a file's name ends in, whatever its letter case."""
    return next((end for end in endings if path.name.casefold().endswith(end)), None)


@dataclass(frozen=True)
class Betas:
    """A session's betas: opened and measured, but not yet read."""

    sources: list[Source]  # in the order of their trials
    space: VoxelSpace
    columns: Indices  # where the space's voxels are in each source's grid

    @property
    def trials(self) -> int:
        return sum(source.trials for source in self.sources)

    def describe(self) -> list[str]:
        """Notes for the operator what was assumed about the files."""
        first = self.sources[0]
        notes = []
        if first.layout not in (None, "trials,voxels"):
            notes.append(f"The betas' axes were read as {first.layout}.")
        if first.divisor != 1:
            notes.append(f"NSD's integers were divided by {NSD_SCALE}, to percent signal change.")
        return notes

    def read(self, rows: Sequence[int] | None = None) -> Matrix:
        """Reads all trials, or those at `rows`, as trials x voxels. Infinities become NaN."""
        refuse_above(files.MOST_BETAS, self.trials * len(self.space), self.sources[0].path, "betas in the mask")
        matrices = []
        for source in self.sources:
            with reading(source.path):
                matrix = source.read(self.columns)
            _refuse_zero_tail(source.path, matrix)
            matrix /= np.float32(source.divisor)
            matrices.append(matrix)
        betas = matrices[0] if len(matrices) == 1 else np.concatenate(matrices)
        betas[np.isinf(betas)] = np.nan
        return betas if rows is None else betas[list(rows)]


def _last_trial_ends_in_zeros(matrix: Matrix) -> bool:
    """Says whether the last voxels are all zeros in the last trial, but never zero in the two trials before it."""
    tails = matrix[:, -_SHORTEST_ZERO_TAIL:]
    return bool(len(tails) > 2 and not tails[-1].any() and tails[-3:-1].all())


def _refuse_zero_tail(path: Path, matrix: Matrix) -> None:
    """Refuses trials x voxels that end in zeros.

    Some copies reserve the whole size first, and most formats then load without complaint.
    """
    filled_trials = np.flatnonzero(matrix.any(axis=1))
    end_of_filled = filled_trials[-1] + 1 if len(filled_trials) else 0
    empty_trials = len(matrix) - end_of_filled
    if empty_trials:
        symptom = f"its last {empty_trials} of {len(matrix)} trials are all zeros"
    elif _last_trial_ends_in_zeros(matrix):
        symptom = "its last trial ends in zeros"
    else:
        return
    raise InputError(f"{path.name} looks incomplete: {symptom}. It may still be being copied.")


def _file_to_open(path: Path) -> Path:
    """Gives the header for the data half of a two-file format, and any other file as it is."""
    end = ending(path, COMPANIONS)
    if end is None:
        return path
    return path.with_name(path.name[: -len(end)] + COMPANIONS[end])


def _files_to_open(paths: Sequence[Path]) -> list[Path]:
    """Refuses a file that is given twice. Both halves of a two-file format may be given, and count once."""
    if repeated := [path.name for index, path in enumerate(paths) if path in paths[:index]]:
        raise InputError(f"{some(repeated)} is given twice among the betas.")
    return list(dict.fromkeys(_file_to_open(path) for path in paths))


def _open(path: Path, hints: Hints) -> list[Source]:
    """Lists the ways in which one file could be read."""
    with reading(path):
        end = ending(path, READERS)
        if end is None:
            raise InputError(f"{path.name} is in no format known for betas: {', '.join(READERS)}.")
        reader = READERS[end]
        sources = reader(path, hints)
    if sources[0].trials == 0 or sources[0].grid.size == 0:
        raise InputError(f"{path.name} holds no betas.")
    return sources


def _side_by_side(left: Source, right: Source) -> Source | None:
    """Joins two hemispheres into one list of vertices, the left first. Gives None if they do not belong together."""
    if left.trials != right.trials or left.grid.is_volume or right.grid.is_volume:
        return None

    def read(indices: Indices) -> Matrix:
        on_left = indices < left.grid.size
        left_indices = indices[on_left]
        right_indices = indices[~on_left] - left.grid.size
        matrices = []
        for half, half_indices in ((left, left_indices), (right, right_indices)):
            if len(half_indices):
                with reading(half.path):
                    matrix = half.read(half_indices) / np.float32(half.divisor)
                _refuse_zero_tail(half.path, matrix)
                matrices.append(matrix)
        return np.hstack(matrices)

    return replace(left, grid=Grid.of((left.grid.size + right.grid.size,)), read=read, divisor=1)


def _join_hemispheres(sources: list[Source]) -> list[Source] | None:
    """Joins each left hemisphere to its right one, if there are both. Gives None if some file has no partner."""
    lefts = [source for source in sources if hemisphere(source.path) == "left"]
    rights = [source for source in sources if hemisphere(source.path) == "right"]
    if not lefts or not rights:
        return sources
    if len(lefts) != len(rights) or len(lefts) + len(rights) != len(sources):
        return None
    joined = []
    for left, right in zip(lefts, rights, strict=True):
        both = _side_by_side(left, right)
        if both is None:
            return None
        joined.append(both)
    return joined


def _arrangement(offers: list[list[Source]], layout: Layout) -> list[Source] | None:
    """Gives the session's consecutive sources if every file is read as `layout`, or None if they then disagree."""
    picked = []
    for offer in offers:
        picked += [source for source in offer if source.layout in (None, layout)]
    if len(picked) != len(offers):
        return None
    sources = _join_hemispheres(picked)
    if sources is None or not all(source.grid.matches(sources[0].grid) for source in sources):
        return None
    return sources


def _describe_shapes(offers: list[list[Source]]) -> str:
    """Describes the first file of each shape, for a message."""
    examples: dict[str, str] = {}
    for offer in offers:
        source = offer[0]
        shape = f"{source.trials} trials of {source.grid}"
        examples.setdefault(shape, f"{source.path.name} has {shape}")
    return some(examples.values())


def _arrangements(offers: list[list[Source]], layout: Layout | None) -> list[list[Source]]:
    """Lists the ways in which the files fit together. `offers` has, for each file, the ways to read it."""
    layouts = [layout] if layout else get_args(Layout)
    is_open_to_choice = any(offer[0].layout for offer in offers)
    if not is_open_to_choice:
        layouts = layouts[:1]  # Every layout would give the same arrangement.

    arrangements = []
    for choice in layouts:
        if sources := _arrangement(offers, choice):
            arrangements.append(sources)
    if not arrangements:
        as_layout = f" as {layout}" if layout else ""
        raise InputError(f"The betas do not fit together{as_layout}: {_describe_shapes(offers)}.")
    return arrangements


def _region_key(name: str) -> str:
    return name.casefold().removeprefix("roi_")


def _select_regions(source: Source, labels: Sequence[str]) -> VoxelSpace:
    """Chooses voxels by the regions that the file of betas itself names."""
    regions = {_region_key(name): indices for name, indices in source.regions.items()}
    if unknown := [label for label in labels if _region_key(label) not in regions]:
        listed = some((f"{name} ({len(indices):,} voxels)" for name, indices in source.regions.items()), 30)
        cure = f"It has: {listed}." if listed else "Give the atlas as the mask."
        raise InputError(f"{source.path.name} has no region {some(unknown)}. {cure}")
    chosen = np.concatenate([regions[_region_key(label)] for label in labels])
    return VoxelSpace(source.grid, np.unique(chosen))


def _columns(grid: Grid, space: VoxelSpace | None) -> Indices | None:
    """Finds the space's voxels in a file's grid. Gives None if the two do not fit."""
    if space is None:
        return np.arange(min(grid.size, files.MOST_VOXELS + 1))  # One too many is enough to be refused.
    if grid.matches(space.grid):
        return space.indices
    already_masked = not grid.is_volume and grid.size == len(space)
    return np.arange(grid.size) if already_masked else None


class _Fit(NamedTuple):
    """An arrangement of the files in which the wanted voxels can be found."""

    sources: list[Source]
    columns: Indices

    @property
    def trials(self) -> int:
        return sum(source.trials for source in self.sources)


def _fits(arrangements: list[list[Source]], space: VoxelSpace | None, space_name: str) -> list[_Fit]:
    """Keeps the arrangements whose grid fits the space. There must be one."""
    fits = []
    for sources in arrangements:
        columns = _columns(sources[0].grid, space)
        if columns is not None:
            fits.append(_Fit(sources, columns))
    if not fits:
        first = arrangements[0][0]
        raise InputError(f"{first.path.name} has {first.grid}, but {space_name} has {space}.")
    return fits


def _choose_fit(fits: list[_Fit], trial_counts: Collection[int], file_name: str) -> _Fit:
    """Picks the fit that has one of `trial_counts`. If none has, it gives the first, for the table to refuse."""
    matching = [fit for fit in fits if fit.trials in trial_counts]
    if len(matching) > 1:
        options = " or ".join(str(fit.sources[0].layout) for fit in matching)
        raise InputError(f"The axes of {file_name} could be {options}. Which is it? Say so with --layout.")
    return matching[0] if matching else fits[0]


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
    """Opens a session's files of betas, and settles how they are to be read.

    Where the axes could mean several things, the mask and the table's `trial_counts` decide, or nobody.
    The voxels are those of the file's own regions `labels`, else those of `space`, else all.
    """
    paths = _files_to_open(paths)
    mask_grid = space.grid if space else None
    offers = []
    for index, path in enumerate(paths):
        file_progress = progress.part(index / len(paths), (index + 1) / len(paths))
        offers.append(_open(path, Hints(array, file_progress, mask_grid)))

    arrangements = _arrangements(offers, layout)
    if labels:
        space = _select_regions(arrangements[0][0], labels)
    fits = _fits(arrangements, space, space_name)
    sources, columns = _choose_fit(fits, trial_counts, paths[0].name)

    grid = sources[0].grid
    if len(columns) > files.MOST_VOXELS:
        raise InputError(
            f"{paths[0].name} has {space or grid}; the limit is {files.MOST_VOXELS:,} voxels. "
            "Give a mask of the voxels to use."
        )
    if len(columns) < 2:
        raise InputError(f"{paths[0].name} has {len(columns)} voxel; at least 2 are needed.")
    betas = Betas(sources, space or VoxelSpace(grid, columns), columns)
    refuse_above(files.MOST_TRIALS, betas.trials, paths[0], "trials")
    return betas
