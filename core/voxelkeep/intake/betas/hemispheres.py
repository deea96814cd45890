"""Joins the files of two hemispheres into one list of vertices."""

from dataclasses import replace

import numpy as np

from voxelkeep.errors import InputError
from voxelkeep.intake.betas.source import Matrix, Source
from voxelkeep.intake.betas.wholeness import refuse_zero_tail
from voxelkeep.intake.files import reading
from voxelkeep.intake.naming import FileName, hemisphere
from voxelkeep.intake.space import Grid, Indices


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
            raise InputError(f"{left.path.name} and {right.path.name} are not two hemispheres of the same trials.")
        both = _side_by_side(left, right)
        if both is None:
            return None
        joined.append(both)
    return joined
