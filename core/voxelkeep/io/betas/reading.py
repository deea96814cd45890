"""Turns a session's files of betas, in any format, into one trials x voxels matrix.

Each file's reader lists the ways in which it could be read. The mask and the number of trials then decide among them.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np

from voxelkeep.errors import Fix, InputError
from voxelkeep.handover import Layout
from voxelkeep.io import files
from voxelkeep.io.betas.containers import open_hdf5, open_mat, open_npy, open_npz
from voxelkeep.io.betas.neuroimaging import open_neuroimage
from voxelkeep.io.betas.source import NSD_SCALE, Hints, Matrix, Source
from voxelkeep.io.files import reading, refuse_above
from voxelkeep.io.naming import FileName, hemisphere, sorted_by_name
from voxelkeep.io.space import Grid, Indices, VoxelSpace, describe_affine, is_same_affine
from voxelkeep.progress import SILENT, Progress
from voxelkeep.text import some

# The reader of each file ending. The package's docstring says how to add one.
READERS: dict[str, Callable[[Path, Hints], list[Source]]] = {
    **dict.fromkeys((".nii", ".nii.gz", ".hdr", ".head", ".mgh", ".mgz", ".gii"), open_neuroimage),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), open_hdf5),
    ".npy": open_npy,
    ".npz": open_npz,
    ".mat": open_mat,
}
# For formats of two files: the ending of the data file, and that of its header.
_COMPANIONS = {".brik": ".HEAD", ".brik.gz": ".HEAD", ".img": ".hdr"}
ANY_COUNT = range(files.MAX_TRIALS + 1)
_MAX_OPEN_FILES = 100
_SHORTEST_ZERO_TAIL = 8


def ending(path: Path, endings: Collection[str]) -> str | None:
    """Returns the first of `endings` that a file's name ends in, whatever its letter case."""
    return next((end for end in endings if path.name.casefold().endswith(end)), None)


def _refuse_zero_tail(source: Source, matrix: Matrix) -> None:
    """Refuses trials x voxels that end in zeros, unless the file's checksum shows that it is complete.

    Some copy tools allocate the whole file first, and most formats then load without complaint. A single last trial
    of zeros is accepted, because a GLM gives that for a trial that came too late to be estimated.
    """
    if source.has_checksum:
        return
    filled_trials = np.flatnonzero(matrix.any(axis=1))
    end_of_filled = filled_trials[-1] + 1 if len(filled_trials) else 0
    empty_trials = len(matrix) - end_of_filled
    tails = matrix[:end_of_filled, -_SHORTEST_ZERO_TAIL:]
    if empty_trials > 1:
        symptom = f"its last {empty_trials} of {len(matrix)} trials are all zeros"
    elif len(tails) > 2 and not tails[-1].any() and tails[-3:-1].all():  # The two trials before have no zeros there.
        symptom = "its last trial ends in zeros"
    else:
        return
    message = f"{source.path.name} looks incomplete: {symptom}. It may still be being copied."
    raise InputError("incomplete_file", message)


def _refuse_copies(sources: Sequence[Source], matrices: Sequence[Matrix]) -> None:
    """Refuses two files with the same betas, since one of them probably stands in for a missing file."""
    first_with: dict[bytes, Path] = {}
    for source, matrix in zip(sources, matrices, strict=True):
        if np.nan_to_num(matrix[0]).any():
            first = first_with.setdefault(hashlib.sha256(np.ascontiguousarray(matrix).data).digest(), source.path)
            if first != source.path:
                raise InputError(
                    "duplicate_betas", f"{first.name} and {source.path.name} hold the same betas. Leave the copy out."
                )


# Joining hemispheres


def _are_same_trials(left: Source, right: Source, is_one_of_several: bool) -> bool:
    """Says whether two hemispheres can be of the same run and trials, going by their names and labels."""
    left_name = FileName(left.path)
    right_name = FileName(right.path)
    if (left_name.run, left_name.series) != (right_name.run, right_name.series):
        return False
    if is_one_of_several and left_name.template == right_name.template and left_name.numbers != right_name.numbers:
        return False
    return left.labels == right.labels or sorted(left.labels) != sorted(right.labels)


def _joined(left: Source, right: Source) -> Source | None:
    """Joins two hemispheres into one list of vertices, the left first. Returns None if they do not belong together."""
    if left.trials != right.trials or left.grid.is_volume or right.grid.is_volume:
        return None

    def read(indices: Indices) -> Matrix:
        on_left = indices < left.grid.size
        matrices = []
        for half, half_indices in ((left, indices[on_left]), (right, indices[~on_left] - left.grid.size)):
            if len(half_indices):
                with reading(half.path):
                    matrix = half.read(half_indices) / np.float32(half.divisor)
                _refuse_zero_tail(half, matrix)
                matrices.append(matrix)
        return np.hstack(matrices)

    grid = Grid.of((left.grid.size + right.grid.size,))
    return replace(left, grid=grid, read=read, divisor=1, has_checksum=True, left_size=left.grid.size)


def _are_named_apart(lefts: list[Source], rights: list[Source]) -> bool:
    """Says whether several single-trial files have names that differ in more than "left" and "right"."""
    if len(lefts) < 2 or any(source.side or source.trials > 1 for source in (*lefts, *rights)):
        return False
    return {FileName(left.path).template for left in lefts} != {FileName(right.path).template for right in rights}


def _join_hemispheres(sources: list[Source]) -> list[Source] | None:
    """Joins each left hemisphere to its right one, if there are both. Returns None if some file has no partner."""
    lefts = [source for source in sources if (source.side or hemisphere(source.path)) == "left"]
    rights = [source for source in sources if (source.side or hemisphere(source.path)) == "right"]
    # Among files named for their images, "left" and "right" are just words.
    are_words = 2 * (len(lefts) + len(rights)) <= len(sources) or _are_named_apart(lefts, rights)
    if not lefts or not rights or are_words:
        return sources
    if len(lefts) != len(rights) or len(lefts) + len(rights) != len(sources):
        return None
    joined = []
    for left, right in zip(lefts, rights, strict=True):
        if not _are_same_trials(left, right, is_one_of_several=len(lefts) > 1):
            raise InputError(
                "not_two_hemispheres",
                f"{left.path.name} and {right.path.name} are not two hemispheres of the same trials.",
            )
        both = _joined(left, right)
        if both is None:
            return None
        joined.append(both)
    return joined


# Opening and reading a session's files


@dataclass(frozen=True)
class Betas:
    """A session's files of betas, opened and checked for their shape, but not yet read."""

    sources: list[Source]  # in the order of their trials
    space: VoxelSpace
    columns: Indices  # the indices of the space's voxels in each source's grid
    non_trials: list[str]  # the labels of the other regressors and statistics in the files

    @property
    def trials(self) -> int:
        return sum(source.trials for source in self.sources)

    @property
    def places(self) -> Indices | None:
        """The CIFTI ids of the space's grid (see `Grid.places`), if the mask or the files have them."""
        grid = self.sources[0].grid
        if self.space.grid.places is None and grid.shape == self.space.grid.shape:
            return grid.places
        return self.space.grid.places

    def describe(self) -> list[str]:
        """Lists what was assumed about the files, as notes for the operator."""
        first = self.sources[0]
        notes = []
        if first.layout not in (None, "trials,voxels"):
            notes.append(f"The betas' axes were read as {first.layout}.")
        if first.divisor != 1:
            notes.append(f"NSD's integer betas were divided by {NSD_SCALE} to give percent signal change.")
        is_surface = first.path.suffix.casefold() in (".gii", ".mgh", ".mgz") and first.trials > 1
        if is_surface and first.left_size is None and (side := first.side or hemisphere(first.path)):
            notes.append(f"The files have only the {side} hemisphere.")
        if any(source.is_cut for source in self.sources):
            notes.append(
                "The data have a different field of view in the same space, and were cropped to the mask's voxels."
            )
        if self.non_trials:
            notes.append(f"Other regressors and statistics were left out: {some(dict.fromkeys(self.non_trials), 8)}.")
        return notes

    def read(self, rows: Sequence[int] | None = None) -> Matrix:
        """Reads all trials, or those at `rows`, as trials x voxels. Infinities become NaN."""
        matrices = []
        for source in self.sources:
            with reading(source.path):
                matrix = source.read(self.columns)
            _refuse_zero_tail(source, matrix)
            matrix /= np.float32(source.divisor)
            matrices.append(matrix)
        if len(matrices) > 1:
            _refuse_copies(self.sources, matrices)
        betas = matrices[0] if len(matrices) == 1 else np.concatenate(matrices)
        betas[np.isinf(betas)] = np.nan
        if rows is None or list(rows) == list(range(len(betas))):
            return betas
        return betas[list(rows)]


def _file_to_open(path: Path) -> Path:
    """Returns the header for the data file of a two-file format, and any other path as it is."""
    end = ending(path, _COMPANIONS)
    return path.with_name(path.name[: -len(end)] + _COMPANIONS[end]) if end else path


def _open(path: Path, hints: Hints) -> list[Source]:
    """Lists the ways in which one file could be read."""
    with reading(path):
        end = ending(path, READERS)
        if end is None:
            raise InputError(
                "unknown_format",
                f"{path.name} is not in a supported format for betas. The supported formats are: {', '.join(READERS)}.",
            )
        sources = READERS[end](path, hints)
    if (sources[0].trials == 0 and not sources[0].non_trials) or sources[0].grid.size == 0:
        raise InputError("no_betas", f"{path.name} holds no betas.")
    return sources


def _read_again(path: Path, hints: Hints, index: int, indices: Indices) -> Matrix:
    return _open(path, hints)[index].read(indices)


def _open_all(paths: Sequence[Path], hints: Hints, most_open: int = _MAX_OPEN_FILES) -> list[list[Source]]:
    """Lists, for each file, the ways in which it could be read."""
    by_file = []
    for path, part in hints.progress.each(paths):
        file_hints = replace(hints, progress=part)
        options = _open(path, file_hints)
        if len(paths) > most_open:  # The system limits open files, so each is closed until it is read.
            read_again = partial(_read_again, path, file_hints)
            options = [replace(source, read=partial(read_again, index)) for index, source in enumerate(options)]
        by_file.append(options)
    return by_file


def _arrangement(by_file: list[list[Source]], layout: Layout) -> list[Source] | None:
    """Returns the session's sources if every file is read as `layout`, or None if they then disagree."""
    picked = [source for options in by_file for source in options if source.layout in (None, layout)]
    sources = _join_hemispheres(picked) if len(picked) == len(by_file) else None
    if sources is None or not all(source.grid.matches(sources[0].grid) for source in sources):
        return None
    return sources


def _arrangements(by_file: list[list[Source]], layout: Layout | None, unit: str = "trials") -> list[list[Source]]:
    """Lists the ways in which the files fit together. There must be at least one."""
    layouts = [layout] if layout else get_args(Layout)
    if not any(options[0].layout for options in by_file):
        layouts = layouts[:1]  # The formats fix their axes, so every layout would give the same arrangement.
    if arrangements := [sources for choice in layouts if (sources := _arrangement(by_file, choice))]:
        return arrangements

    examples: dict[str, str] = {}
    for source, *_ in by_file:
        shape = f"{source.trials} {unit} of {source.grid}"
        examples.setdefault(shape, f"{source.path.name} has {shape}")
    as_layout = f" as {layout}" if layout else ""
    raise InputError("shape_mismatch", f"The files have incompatible shapes{as_layout}: {some(examples.values())}.")


def _region_key(name: str) -> str:
    return name.casefold().removeprefix("roi_")


def _select_regions(source: Source, labels: Sequence[str]) -> VoxelSpace:
    """Chooses voxels by the regions that the file of betas itself names."""
    regions = {_region_key(name): indices for name, indices in source.regions.items()}
    if unknown := [label for label in labels if _region_key(label) not in regions]:
        listed = some((f"{name} ({len(indices):,} voxels)" for name, indices in source.regions.items()), 30)
        advice = f"Its regions are: {listed}." if listed else "Give the atlas as the mask."
        raise InputError("unknown_region", f"{source.path.name} has no region {some(unknown)}. {advice}")
    chosen = np.concatenate([regions[_region_key(label)] for label in labels])
    return VoxelSpace(source.grid, np.unique(chosen))


def _columns_in_cifti(places: Indices, known_places: Indices, wanted: Indices) -> Indices | None:
    """Finds the `wanted` entries of one CIFTI layout in another that contains it, as 91k contains the cortex."""
    shared = np.flatnonzero(np.isin(places, known_places))
    if np.array_equal(places[shared], known_places):
        return shared[wanted]
    # A smaller file also fits if it has the subject's voxels, such as the cortex under a whole-brain atlas.
    shared = np.flatnonzero(np.isin(places, known_places[wanted]))
    is_smaller = len(places) < len(known_places)
    return shared if is_smaller and np.array_equal(places[shared], known_places[wanted]) else None


def _cut_to(source: Source, space: VoxelSpace | None) -> Source:
    """Presents a volume with another field of view on the space's grid, if it has all of the space's voxels."""
    offset = source.grid.offset_of(space.grid) if space else None
    if space is None or offset is None:
        return source

    def locate(indices: Indices) -> tuple[Indices, np.ndarray]:
        positions = np.column_stack(np.unravel_index(indices, space.grid.shape)) + offset
        is_inside = np.asarray(((positions >= 0) & (positions < source.grid.shape)).all(1))
        return np.ravel_multi_index(tuple(positions[is_inside].T), source.grid.shape), is_inside

    def read(indices: Indices) -> Matrix:
        in_file, is_inside = locate(indices)
        values = np.full((source.trials, len(indices)), np.nan, np.float32)
        values[:, is_inside] = source.read(in_file)
        return values

    has_every_voxel = locate(space.indices)[1].all()
    return replace(source, grid=space.grid, read=read, is_cut=True) if has_every_voxel else source


def _columns(grid: Grid, space: VoxelSpace | None) -> Indices | None:
    """Finds the space's voxels in a file's grid. Returns None if the two do not fit."""
    if space is None:
        return np.arange(min(grid.size, files.MAX_VOXELS + 1))  # One too many is enough to be refused.
    if grid.matches(space.grid):
        return space.indices
    if grid.places is not None and space.grid.places is not None:
        return _columns_in_cifti(grid.places, space.grid.places, space.indices)
    already_masked = not grid.is_volume and grid.size == len(space)
    return np.arange(grid.size) if already_masked else None


def _refuse_other_cifti_volume(sources: Sequence[Source], space: VoxelSpace, columns: Indices, space_name: str) -> None:
    """Refuses CIFTI files whose voxels in the mask lie in another volume than the space's. Vertices have none."""
    for source in sources:
        grid = source.grid
        has_voxels = source.is_voxel is not None and source.is_voxel[columns].any()
        if has_voxels and not is_same_affine(grid.affine, space.grid.affine):
            raise InputError(
                "grid_mismatch",
                f"The volume in {source.path.name} has {describe_affine(grid.affine)}, but that of {space_name} has "
                f"{describe_affine(space.grid.affine)}.",
            )


def _grid_mismatch(source: Source, space: VoxelSpace | None, space_name: str) -> InputError:
    """Returns the error for a file whose grid does not fit the space, with the likely cause or fix."""
    grid = source.grid
    message = f"{source.path.name} has {grid}, but {space_name} has {space}."
    fixes = []
    if space and grid.places is not None and space.grid.places is not None:
        message += " Their brain models list different vertices or voxels, or list them in a different order."
    elif space and space.is_fixed:
        message += (
            " All sessions of a subject must have the same voxels. Preprocess this session like the earlier ones."
        )
    elif space and grid.is_volume and grid.affine is not None and space.grid.affine is not None:
        message += " A mask in the same space can be resampled to the data's grid."
        fixes.append(Fix("resample_mask", True))
    return InputError("grid_mismatch", message, *fixes)


def _candidates(
    arrangements: list[list[Source]], space: VoxelSpace | None, space_name: str, non_trials: list[str]
) -> list[Betas]:
    """Keeps the arrangements whose grid fits the space. There must be at least one."""
    candidates = []
    for sources in arrangements:
        columns = _columns(sources[0].grid, space)
        if columns is not None:
            candidates.append(Betas(sources, space or VoxelSpace(sources[0].grid, columns), columns, non_trials))
            _refuse_other_cifti_volume(sources, candidates[-1].space, columns, space_name)
    if not candidates:
        raise _grid_mismatch(arrangements[0][0], space, space_name)
    return candidates


def _ordered(paths: Sequence[Path], in_order: bool) -> list[Path]:
    if len(paths) > 2 * files.MAX_TRIALS:
        raise InputError(
            "over_limit", f"There are {len(paths):,} files of betas; the limit is {files.MAX_TRIALS:,} trials."
        )
    if repeated := [path.name for path, count in Counter(paths).items() if count > 1]:
        raise InputError("duplicate_file", f"{some(repeated)} is given twice.")
    to_open = list(dict.fromkeys(map(_file_to_open, paths)))  # A header and its data file count once.
    return to_open if in_order else sorted_by_name(to_open)


def grid_of(paths: Sequence[Path], array: str | None) -> Grid:
    """Returns the grid of the first file of betas."""
    return _open(_file_to_open(paths[0]), Hints(array))[0].grid


def _within_limits(betas: Betas, asked_for: VoxelSpace | None) -> Betas:
    first = betas.sources[0]
    voxels = len(betas.columns)
    if voxels > files.MAX_VOXELS:
        raise InputError(
            "over_limit",
            f"{first.path.name} has {asked_for or first.grid}; the limit is {files.MAX_VOXELS:,} voxels. "
            "Give a mask of the voxels to use.",
        )
    if voxels < 2:
        raise InputError("too_few_voxels", f"{first.path.name} has {voxels} voxel; at least 2 are needed.")
    refuse_above(files.MAX_TRIALS, betas.trials, first.path, "trials")
    refuse_above(files.MAX_BETAS, betas.trials * voxels, first.path, "values in the mask")
    return betas


def _differ_in_singleton_axes(candidates: Sequence[Betas]) -> bool:
    """Says whether every layout reads the same list of voxels, as those of trials x 1 x 1 x voxels do."""
    sources = [betas.sources[0] for betas in candidates]
    return all(max(source.grid.shape) == source.grid.size != source.trials for source in sources)


def open_betas(
    paths: Sequence[Path],
    trial_counts: Collection[int] = ANY_COUNT,
    space: VoxelSpace | None = None,
    space_name: str = "the mask",
    progress: Progress = SILENT,
    array: str | None = None,
    layout: Layout | None = None,
    labels: Sequence[str] = (),
    in_order: bool = False,
) -> Betas:
    """Opens a session's files of betas, and decides how to read them.

    If the axes are ambiguous, the mask and the possible `trial_counts` must leave exactly one layout. The voxels are
    those of the file's own regions `labels`, else those of `space`, else all. Messages call the space `space_name`.
    The files are sorted by the numbers in their names, unless they are `in_order` as given.
    """
    paths = _ordered(paths, in_order)
    hints = Hints(array, progress, mask_grid=space.grid if space else None)
    by_file = _open_all(paths, hints)
    if not any(options[0].trials for options in by_file):
        by_file = _open_all(paths, replace(hints, has_own_regressors=True))
    non_trials = [name for options in by_file for name in options[0].non_trials]
    by_file = [[_cut_to(source, space) for source in options] for options in by_file if options[0].trials]
    if not by_file:
        raise InputError(
            "no_betas", f"{paths[0].name} holds no trials, only other regressors or statistics: {some(non_trials)}."
        )

    arrangements = _arrangements(by_file, layout)
    if labels:
        space = _select_regions(arrangements[0][0], labels)
    candidates = _candidates(arrangements, space, space_name, non_trials)
    matching = [betas for betas in candidates if betas.trials in trial_counts]
    if len({betas.trials for betas in matching}) == 1 and _differ_in_singleton_axes(matching):
        matching = [min(matching, key=lambda betas: len(betas.sources[0].grid.shape))]
    if len(matching) > 1:
        layouts = " or ".join(str(betas.sources[0].layout) for betas in matching)
        message = f"The axes of {paths[0].name} could be {layouts}. Choose the order of the axes."
        raise InputError("ambiguous_layout", message, Fix("layout"))
    # If none matches, the caller refuses the first candidate, since it can explain the table's count.
    return _within_limits((matching or candidates)[0], space)


def open_time_series(
    paths: Sequence[Path], space: VoxelSpace | None, space_name: str, progress: Progress, in_order: bool
) -> Betas:
    """Opens a session's time series as `open_betas` opens its betas, with volumes in the place of trials."""
    paths = _ordered(paths, in_order)
    for path in paths:
        if READERS.get(ending(path, READERS) or "") is not open_neuroimage:
            raise InputError(
                "unknown_format",
                f"{path.name} is not in a supported format for time series, such as NIfTI, CIFTI or GIFTI.",
            )
    by_file = _open_all(paths, Hints(progress=progress), most_open=0)  # An open GIFTI file is all in memory.
    by_file = [[_cut_to(source, space) for source in options] for options in by_file]
    candidates = _candidates(_arrangements(by_file, None, "volumes"), space, space_name, non_trials=[])
    return _within_limits(candidates[0], space)
