"""A session's files, whatever their format, become one trials x voxels matrix."""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np

from voxelkeep.errors import Fix, InputError
from voxelkeep.handover import Layout
from voxelkeep.io import files
from voxelkeep.io.betas.containers import open_hdf5, open_mat, open_npy, open_npz
from voxelkeep.io.betas.neuroimaging import open_neuroimage
from voxelkeep.io.betas.source import NSD_SCALE, Hints, Matrix, Source
from voxelkeep.io.files import reading, refuse_above
from voxelkeep.io.naming import FileName, hemisphere, in_named_order
from voxelkeep.io.space import Grid, Indices, VoxelSpace
from voxelkeep.progress import Progress
from voxelkeep.text import some

# -- Refuses betas that read without an error, and yet are not what was meant to be copied.


_SHORTEST_ZERO_TAIL = 8


def _last_trial_ends_in_zeros(matrix: Matrix) -> bool:
    """Says whether the last voxels are all zeros in the last trial, but never zero in the two trials before it."""
    tails = matrix[:, -_SHORTEST_ZERO_TAIL:]
    return bool(len(tails) > 2 and not tails[-1].any() and tails[-3:-1].all())


def refuse_zero_tail(source: Source, matrix: Matrix) -> None:
    """Refuses trials x voxels that end in zeros, unless the file's checksum shows it to be whole.

    Some copies reserve the whole size first, and most formats then load without complaint. One last trial of zeros
    is no sign of that: a GLM gives it for a trial that came too late to be estimated.
    """
    if source.has_checksum:
        return
    filled_trials = np.flatnonzero(matrix.any(axis=1))
    end_of_filled = filled_trials[-1] + 1 if len(filled_trials) else 0
    empty_trials = len(matrix) - end_of_filled
    if empty_trials > 1:
        symptom = f"its last {empty_trials} of {len(matrix)} trials are all zeros"
    elif _last_trial_ends_in_zeros(matrix[:end_of_filled]):
        symptom = "its last trial ends in zeros"
    else:
        return
    raise InputError(
        "incomplete_file", f"{source.path.name} looks incomplete: {symptom}. It may still be being copied."
    )


def refuse_copies(sources: Sequence[Source], matrices: Sequence[Matrix]) -> None:
    """Refuses two files with the same betas. One of them stands in for a file that is missing."""
    first_with: dict[bytes, Path] = {}
    for source, matrix in zip(sources, matrices, strict=True):
        if np.nan_to_num(matrix[0]).any():
            first = first_with.setdefault(hashlib.sha256(np.ascontiguousarray(matrix).data).digest(), source.path)
            if first != source.path:
                raise InputError(
                    "duplicate_betas", f"{first.name} and {source.path.name} hold the same betas. Leave the copy out."
                )


# -- Joins the files of two hemispheres into one list of vertices.


def _are_halves(left: Source, right: Source, is_one_of_several: bool) -> bool:
    """Says whether nothing in two files' names or labels says that they are of different runs or trials."""
    left_name = FileName(left.path)
    right_name = FileName(right.path)
    if (left_name.run, left_name.series) != (right_name.run, right_name.series):
        return False
    if is_one_of_several and left_name.template == right_name.template and left_name.numbers != right_name.numbers:
        return False
    return left.labels == right.labels or sorted(left.labels) != sorted(right.labels)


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
                refuse_zero_tail(half, matrix)
                matrices.append(matrix)
        return np.hstack(matrices)

    grid = Grid.of((left.grid.size + right.grid.size,))
    return replace(left, grid=grid, read=read, divisor=1, has_checksum=True, left_size=left.grid.size)


def _are_named_apart(lefts: list[Source], rights: list[Source]) -> bool:
    """Says whether several files that are each one trial have names that differ in more than their side."""
    if len(lefts) < 2 or any(source.side or source.trials > 1 for source in (*lefts, *rights)):
        return False
    return {FileName(left.path).template for left in lefts} != {FileName(right.path).template for right in rights}


def join_hemispheres(sources: list[Source]) -> list[Source] | None:
    """Joins each left hemisphere to its right one, if there are both. Gives None if some file has no partner."""
    lefts = [source for source in sources if (source.side or hemisphere(source.path)) == "left"]
    rights = [source for source in sources if (source.side or hemisphere(source.path)) == "right"]
    # Among files named for their pictures, "left" and "right" are just words.
    are_words = 2 * (len(lefts) + len(rights)) <= len(sources) or _are_named_apart(lefts, rights)
    if not lefts or not rights or are_words:
        return sources
    if len(lefts) != len(rights) or len(lefts) + len(rights) != len(sources):
        return None
    joined = []
    for left, right in zip(lefts, rights, strict=True):
        if not _are_halves(left, right, is_one_of_several=len(lefts) > 1):
            raise InputError(
                "not_two_hemispheres",
                f"{left.path.name} and {right.path.name} are not two hemispheres of the same trials.",
            )
        both = _side_by_side(left, right)
        if both is None:
            return None
        joined.append(both)
    return joined


# -- A session's files, whatever their format, become one trials x voxels matrix.


READERS: dict[str, Callable[[Path, Hints], list[Source]]] = {
    **dict.fromkeys((".nii", ".nii.gz", ".hdr", ".head", ".mgh", ".mgz", ".gii"), open_neuroimage),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), open_hdf5),
    ".npy": open_npy,
    ".npz": open_npz,
    ".mat": open_mat,
}
# The data halves of two-file formats, and the header that goes with each.
COMPANIONS = {".brik": ".HEAD", ".brik.gz": ".HEAD", ".img": ".hdr"}
_MOST_OPEN_FILES = 100


def ending(path: Path, endings: Collection[str]) -> str | None:
    """Gives the first of `endings` that a file's name ends in, whatever its letter case."""
    return next((end for end in endings if path.name.casefold().endswith(end)), None)


@dataclass(frozen=True)
class Betas:
    """A session's betas: opened and measured, but not yet read."""

    sources: list[Source]  # in the order of their trials
    space: VoxelSpace
    columns: Indices  # where the space's voxels are in each source's grid
    others: list[str]  # the regressors and statistics in the files that are no trials

    @property
    def trials(self) -> int:
        return sum(source.trials for source in self.sources)

    @property
    def places(self) -> Indices | None:
        """The places of the space's grid, if it or the files say them."""
        grid = self.sources[0].grid
        if self.space.grid.places is None and grid.shape == self.space.grid.shape:
            return grid.places
        return self.space.grid.places

    def describe(self) -> list[str]:
        """Notes for the operator what was assumed about the files."""
        first = self.sources[0]
        notes = []
        if first.layout not in (None, "trials,voxels"):
            notes.append(f"The betas' axes were read as {first.layout}.")
        if first.divisor != 1:
            notes.append(f"NSD's integers were divided by {NSD_SCALE}, to percent signal change.")
        if self.others:
            notes.append(f"Other regressors and statistics were left out: {some(dict.fromkeys(self.others), 8)}.")
        return notes

    def read(self, rows: Sequence[int] | None = None) -> Matrix:
        """Reads all trials, or those at `rows`, as trials x voxels. Infinities become NaN."""
        matrices = []
        for source in self.sources:
            with reading(source.path):
                matrix = source.read(self.columns)
            refuse_zero_tail(source, matrix)
            matrix /= np.float32(source.divisor)
            matrices.append(matrix)
        if len(matrices) > 1:
            refuse_copies(self.sources, matrices)
        betas = matrices[0] if len(matrices) == 1 else np.concatenate(matrices)
        betas[np.isinf(betas)] = np.nan
        if rows is None or list(rows) == list(range(len(betas))):
            return betas
        return betas[list(rows)]


def _file_to_open(path: Path) -> Path:
    """Gives the header for the data half of a two-file format, and any other file as it is."""
    end = ending(path, COMPANIONS)
    if end is None:
        return path
    return path.with_name(path.name[: -len(end)] + COMPANIONS[end])


def _files_to_open(paths: Sequence[Path]) -> list[Path]:
    """Refuses a file that is given twice. Both halves of a two-file format may be given, and count once."""
    if repeated := [path.name for path, count in Counter(paths).items() if count > 1]:
        raise InputError("duplicate_file", f"{some(repeated)} is given twice.")
    return list(dict.fromkeys(_file_to_open(path) for path in paths))


def _open(path: Path, hints: Hints) -> list[Source]:
    """Lists the ways in which one file could be read."""
    with reading(path):
        end = ending(path, READERS)
        if end is None:
            raise InputError("unknown_format", f"{path.name} is in no format known for betas: {', '.join(READERS)}.")
        reader = READERS[end]
        sources = reader(path, hints)
    if (sources[0].trials == 0 and not sources[0].others) or sources[0].grid.size == 0:
        raise InputError("no_betas", f"{path.name} holds no betas.")
    return sources


def _read_again(path: Path, hints: Hints, place: int, indices: Indices) -> Matrix:
    return _open(path, hints)[place].read(indices)


def _closed(sources: list[Source], hints: Hints) -> list[Source]:
    """Lets go of a file until it is read, since a system allows only so many to be open."""
    return [
        replace(source, read=partial(_read_again, source.path, hints, place)) for place, source in enumerate(sources)
    ]


def _open_all(paths: Sequence[Path], hints: Hints, most_open: int = _MOST_OPEN_FILES) -> list[list[Source]]:
    """Lists, for each file, the ways in which it could be read. With over `most_open` files, none is kept open."""
    offers = []
    for path, part in hints.progress.each(paths):
        file_hints = replace(hints, progress=part)
        offer = _open(path, file_hints)
        offers.append(_closed(offer, file_hints) if len(paths) > most_open else offer)
    return offers


def _arrangement(offers: list[list[Source]], layout: Layout) -> list[Source] | None:
    """Gives the session's consecutive sources if every file is read as `layout`, or None if they then disagree."""
    picked = []
    for offer in offers:
        picked += [source for source in offer if source.layout in (None, layout)]
    if len(picked) != len(offers):
        return None
    sources = join_hemispheres(picked)
    if sources is None or not all(source.grid.matches(sources[0].grid) for source in sources):
        return None
    return sources


def _describe_shapes(offers: list[list[Source]], unit: str) -> str:
    """Describes the first file of each shape, for a message."""
    examples: dict[str, str] = {}
    for offer in offers:
        source = offer[0]
        shape = f"{source.trials} {unit} of {source.grid}"
        examples.setdefault(shape, f"{source.path.name} has {shape}")
    return some(examples.values())


def _arrangements(offers: list[list[Source]], layout: Layout | None, unit: str = "trials") -> list[list[Source]]:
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
        raise InputError(
            "shape_mismatch", f"The files do not fit together{as_layout}: {_describe_shapes(offers, unit)}."
        )
    return arrangements


def _region_key(name: str) -> str:
    return name.casefold().removeprefix("roi_")


def _select_regions(source: Source, labels: Sequence[str]) -> VoxelSpace:
    """Chooses voxels by the regions that the file of betas itself names."""
    regions = {_region_key(name): indices for name, indices in source.regions.items()}
    if unknown := [label for label in labels if _region_key(label) not in regions]:
        listed = some((f"{name} ({len(indices):,} voxels)" for name, indices in source.regions.items()), 30)
        cure = f"It has: {listed}." if listed else "Give the atlas as the mask."
        raise InputError("unknown_region", f"{source.path.name} has no region {some(unknown)}. {cure}")
    chosen = np.concatenate([regions[_region_key(label)] for label in labels])
    return VoxelSpace(source.grid, np.unique(chosen))


def _among_more_places(places: Indices, known_places: Indices, wanted: Indices) -> Indices | None:
    """Finds the `wanted` entries of one CIFTI layout in another that has all of it, in order, as 91k has the cortex."""
    shared = np.flatnonzero(np.isin(places, known_places))
    if np.array_equal(places[shared], known_places):
        return shared[wanted]
    # A subject's voxels alone, or the cortex where the atlas has the whole brain, will do too.
    shared = np.flatnonzero(np.isin(places, known_places[wanted]))
    is_smaller = len(places) < len(known_places)
    return shared if is_smaller and np.array_equal(places[shared], known_places[wanted]) else None


def _columns(grid: Grid, space: VoxelSpace | None) -> Indices | None:
    """Finds the space's voxels in a file's grid. Gives None if the two do not fit."""
    if space is None:
        return np.arange(min(grid.size, files.MOST_VOXELS + 1))  # One too many is enough to be refused.
    if grid.matches(space.grid):
        return space.indices
    if grid.places is not None and space.grid.places is not None:
        return _among_more_places(grid.places, space.grid.places, space.indices)
    already_masked = not grid.is_volume and grid.size == len(space)
    return np.arange(grid.size) if already_masked else None


class _Fit(NamedTuple):
    """An arrangement of the files in which the wanted voxels can be found."""

    sources: list[Source]
    columns: Indices

    @property
    def trials(self) -> int:
        return sum(source.trials for source in self.sources)


def _grid_mismatch(source: Source, space: VoxelSpace | None, space_name: str) -> InputError:
    """Makes the error for a file whose grid does not fit the space, with the cause or what may be done about it."""
    grid = source.grid
    message = f"{source.path.name} has {grid}, but {space_name} has {space}."
    fixes = []
    if space and grid.places is not None and space.grid.places is not None:
        message += " Their brain models list other vertices or voxels, or list them in another order."
    elif space and grid.affine is not None and space.grid.affine is not None:
        message += " A new subject's mask in the same space can be put onto the data's grid."
        fixes.append(Fix("resample_mask", True))
    return InputError("grid_mismatch", message, *fixes)


def _fits(arrangements: list[list[Source]], space: VoxelSpace | None, space_name: str) -> list[_Fit]:
    """Keeps the arrangements whose grid fits the space. There must be one."""
    fits = []
    for sources in arrangements:
        columns = _columns(sources[0].grid, space)
        if columns is not None:
            fits.append(_Fit(sources, columns))
    if not fits:
        raise _grid_mismatch(arrangements[0][0], space, space_name)
    return fits


def _choose_fit(fits: list[_Fit], trial_counts: Collection[int], file_name: str) -> _Fit:
    """Picks the fit that has one of `trial_counts`. If none has, it gives the first, for the table to refuse."""
    matching = [fit for fit in fits if fit.trials in trial_counts]
    if len(matching) > 1:
        options = " or ".join(str(fit.sources[0].layout) for fit in matching)
        raise InputError(
            "ambiguous_layout", f"The axes of {file_name} could be {options}. Say which it is.", Fix("layout")
        )
    return matching[0] if matching else fits[0]


def _ordered(paths: Sequence[Path], in_order: bool) -> list[Path]:
    if len(paths) > 2 * files.MOST_TRIALS:
        raise InputError(
            "over_limit", f"There are {len(paths):,} files of betas; the limit is {files.MOST_TRIALS:,} trials."
        )
    to_open = _files_to_open(paths)
    return to_open if in_order else in_named_order(to_open)


def grid_of(paths: Sequence[Path], array: str | None) -> Grid:
    """Gives the grid of the first file of betas."""
    return _open(_file_to_open(paths[0]), Hints(array))[0].grid


def _within_limits(betas: Betas, asked_for: VoxelSpace | None) -> Betas:
    first = betas.sources[0]
    voxels = len(betas.columns)
    if voxels > files.MOST_VOXELS:
        raise InputError(
            "over_limit",
            f"{first.path.name} has {asked_for or first.grid}; the limit is {files.MOST_VOXELS:,} voxels. "
            "Give a mask of the voxels to use.",
        )
    if voxels < 2:
        raise InputError("too_few_voxels", f"{first.path.name} has {voxels} voxel; at least 2 are needed.")
    refuse_above(files.MOST_TRIALS, betas.trials, first.path, "trials")
    refuse_above(files.MOST_BETAS, betas.trials * voxels, first.path, "values in the mask")
    return betas


def open_betas(
    paths: Sequence[Path],
    trial_counts: Collection[int],
    space: VoxelSpace | None,
    space_name: str,
    progress: Progress,
    array: str | None = None,
    layout: Layout | None = None,
    labels: Sequence[str] = (),
    in_order: bool = False,
) -> Betas:
    """Opens a session's files of betas, and settles how they are to be read.

    Where the axes could mean several things, the mask and the table's `trial_counts` decide, or nobody.
    The voxels are those of the file's own regions `labels`, else those of `space`, else all. The files are put in the
    order of their names, unless they are `in_order` as given.
    """
    paths = _ordered(paths, in_order)
    hints = Hints(array, progress, mask_grid=space.grid if space else None)
    offers = _open_all(paths, hints)
    if not any(offer[0].trials for offer in offers):
        offers = _open_all(paths, replace(hints, has_own_regressors=True))
    others = [name for offer in offers for name in offer[0].others]
    offers = [offer for offer in offers if offer[0].trials]
    if not offers:
        raise InputError(
            "no_betas", f"{paths[0].name} holds no trials, only other regressors or statistics: {some(others)}."
        )

    arrangements = _arrangements(offers, layout)
    if labels:
        space = _select_regions(arrangements[0][0], labels)
    fits = _fits(arrangements, space, space_name)
    sources, columns = _choose_fit(fits, trial_counts, paths[0].name)

    return _within_limits(Betas(sources, space or VoxelSpace(sources[0].grid, columns), columns, others), space)


def open_time_series(
    paths: Sequence[Path], space: VoxelSpace | None, space_name: str, progress: Progress, in_order: bool
) -> Betas:
    """Opens a session's time series as `open_betas` opens its betas. Each volume stands in a trial's place."""
    paths = _ordered(paths, in_order)
    for path in paths:
        if READERS.get(ending(path, READERS) or "") is not open_neuroimage:
            raise InputError(
                "unknown_format", f"{path.name} is in no format known for time series, such as NIfTI, CIFTI or GIFTI."
            )
    offers = _open_all(paths, Hints(progress=progress), most_open=0)  # An open GIFTI file is all in memory.
    sources, columns = _fits(_arrangements(offers, None, "volumes"), space, space_name)[0]
    return _within_limits(Betas(sources, space or VoxelSpace(sources[0].grid, columns), columns, []), space)
