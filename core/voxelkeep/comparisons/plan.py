"""Turns a request to compare into its arms, or refuses it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxelkeep.comparisons.arms import Arm, plan_arms
from voxelkeep.errors import InputError
from voxelkeep.experiments import Comparison
from voxelkeep.intake.masks import Atlas, read_atlas
from voxelkeep.intake.space import VoxelSpace
from voxelkeep.recipes import parse_recipe
from voxelkeep.states import USABLE_STATES
from voxelkeep.store import lookup
from voxelkeep.store.database import Store, read_settings
from voxelkeep.store.spaces import voxel_space

_MOST_REGIONS = 40


class ComparisonPlan(NamedTuple):
    """What a comparison will replay."""

    sessions: list[int]  # their numbers
    arms: list[Arm]


def _atlas_indices(atlas: Atlas, space: VoxelSpace, subject: str) -> NDArray[Any]:
    """Finds each of the subject's voxels in an atlas, which has the subject's grid or one label for each voxel."""
    if atlas.grid.matches(space.grid):
        return space.indices
    if not atlas.grid.is_volume and atlas.grid.size == len(space):
        return np.arange(len(space))
    raise InputError(f"{atlas.title} has {atlas.grid}, but subject {subject} has {space}.")


def _region_columns(atlas: Atlas, label: str, atlas_indices: NDArray[Any]) -> list[int]:
    """Finds one region's places among the subject's voxels. Labels joined by + are one region."""
    is_one_name = any(label == region.name for region in atlas.regions())  # A name may have a + in it.
    labels = [label] if is_one_name else label.split("+")
    is_inside = np.isin(atlas_indices, atlas.select(labels).indices)
    return np.flatnonzero(is_inside).tolist()


def _regions(request: Comparison, space: VoxelSpace) -> dict[str, list[int]]:
    """Gives each region's places among the subject's voxels, by its name.

    A region with too few of them is refused if it was asked for, and otherwise left out.
    """
    needs_atlas = request.experiment == "region"
    has_atlas = bool(request.atlas)
    if needs_atlas != has_atlas or (request.labels and not has_atlas):
        raise InputError("The experiment `region` needs an atlas, and no other takes one.")
    if not has_atlas:
        return {}

    atlas = read_atlas(request.atlas)
    atlas_indices = _atlas_indices(atlas, space, request.subject)
    labels = request.labels or [region.name or str(region.label) for region in atlas.regions() if region.voxels > 1]
    regions = {}
    for label in labels:
        columns = _region_columns(atlas, label, atlas_indices)
        if len(columns) >= 2:
            name = f"region {label}" if label[0].isdigit() else label
            regions[name] = columns
        elif request.labels:
            raise InputError(f"Region {label} has {len(columns)} of the subject's voxels; at least 2 are needed.")
    if not 1 <= len(regions) <= _MOST_REGIONS:
        raise InputError(f"{atlas.title} has {len(regions)} regions in the subject's mask. Name 1 to {_MOST_REGIONS}.")
    return regions


def plan_comparison(store: Store, request: Comparison) -> ComparisonPlan:
    """Plans the arms of a comparison, over the subject's sessions that are neither held nor excluded."""
    with store.read() as db:
        subject = lookup.get_subject(db, request.subject)
        sessions = [session.number for session in subject.sessions if session.state in USABLE_STATES]
        models = {model.name: parse_recipe(model.recipe) for model in subject.models}
        space = voxel_space(subject)
        encoder = read_settings(db).encoder
    if not sessions:
        raise InputError(f"Every session of {request.subject} is held or excluded.")
    regions = _regions(request, space)
    arms = plan_arms(request, sessions=sessions, encoder=encoder, models=models, regions=regions)
    return ComparisonPlan(sessions, arms)
