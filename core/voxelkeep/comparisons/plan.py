"""Turns a request to compare into its arms, or refuses it."""

import numpy as np

from voxelkeep.comparisons.arms import Arm, plan_arms
from voxelkeep.errors import InputError
from voxelkeep.experiments import Comparison
from voxelkeep.intake.masks import read_atlas
from voxelkeep.intake.space import VoxelSpace
from voxelkeep.recipes import parse_recipe
from voxelkeep.states import USABLE_STATES
from voxelkeep.store import lookup
from voxelkeep.store.database import Store, read_settings
from voxelkeep.store.spaces import voxel_space

_MOST_REGIONS = 40


def _regions(request: Comparison, space: VoxelSpace) -> dict[str, list[int]]:
    """Each region's places among the subject's voxels. Labels joined by + are one region."""
    if (request.experiment == "region") != bool(request.atlas) or (request.labels and not request.atlas):
        raise InputError("The experiment `region` needs an atlas, and no other takes one.")
    if not request.atlas:
        return {}
    atlas = read_atlas(request.atlas)
    if atlas.grid.matches(space.grid):
        indices = space.indices
    elif not atlas.grid.is_volume and atlas.grid.size == len(space):
        indices = np.arange(len(space))
    else:
        raise InputError(f"{atlas.title} has {atlas.grid}, but subject {request.subject} has {space}.")
    found = {}
    for label in request.labels or [r.name or str(r.label) for r in atlas.regions() if r.voxels > 1]:
        is_known = any(label == region.name for region in atlas.regions())
        selected = atlas.select([label] if is_known else label.split("+")).indices
        columns = np.flatnonzero(np.isin(indices, selected)).tolist()
        if len(columns) >= 2:
            found[f"region {label}" if label[0].isdigit() else label] = columns
        elif request.labels:
            raise InputError(f"Region {label} has {len(columns)} of the subject's voxels; at least 2 are needed.")
    if not 1 <= len(found) <= _MOST_REGIONS:
        raise InputError(f"{atlas.title} has {len(found)} regions in the subject's mask. Name 1 to {_MOST_REGIONS}.")
    return found


def plan_comparison(store: Store, request: Comparison) -> tuple[list[int], list[Arm]]:
    """The numbers of the sessions to replay, and the arms."""
    with store.read() as db:
        subject = lookup.get_subject(db, request.subject)
        sessions = [session.number for session in subject.sessions if session.state in USABLE_STATES]
        models = {model.name: parse_recipe(model.recipe) for model in subject.models}
        space, encoder = voxel_space(subject), read_settings(db).encoder
    if not sessions:
        raise InputError(f"Every session of {request.subject} is held or excluded.")
    return sessions, plan_arms(request, sessions, encoder, models, _regions(request, space))
