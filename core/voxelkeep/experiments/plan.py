"""Plans a comparison, or refuses it: each method's recipe and steps, as the experiment varies them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from voxelkeep.errors import InputError
from voxelkeep.experiments.methods import (
    ABLATION_METHODS,
    EXPERIMENTS,
    METHOD_DESCRIPTIONS,
    OWN_METHODS,
    PAPER_METHODS,
    Comparison,
    Training,
)
from voxelkeep.io.masks import Atlas, read_atlas
from voxelkeep.io.space import VoxelSpace
from voxelkeep.learning.recipes import (
    ENCODERS,
    OFFERED_TARGETS,
    RECIPES,
    AnyRecipe,
    Encoder,
    NetworkRecipe,
    Recipe,
    architecture_settings,
    changed_recipe,
    parse_recipe,
)
from voxelkeep.store import lookup
from voxelkeep.store.database import Store, read_settings
from voxelkeep.store.records import USABLE_STATES
from voxelkeep.study.betas import voxel_space
from voxelkeep.text import parse_changes

_DEPTHS = (0, 1, 6, 12, 18)
_PUBLISHED_WIDTH = 257
_SMALL_WIDTH = 64
_MAX_REGIONS = 40


class PlannedMethod(BaseModel, frozen=True):
    """A method as a comparison runs it, with its recipe and steps resolved."""

    label: str
    description: str
    recipe: AnyRecipe
    training: Training
    steps: list[list[int]]  # the session numbers that each step adds
    scored_on_all: bool = False  # else on the test trials of the sessions that its model has learned
    columns: list[int] | None = None  # some of the subject's voxels


def _split_into_steps(sessions: Sequence[int], protocol: tuple[int, int] | None) -> list[list[int]]:
    """Splits sessions by a protocol: how many the first step takes, and each later one. Without one, all are a step."""
    first_size, later_size = protocol or (len(sessions), 1)
    if first_size > len(sessions):
        raise InputError(
            "protocol_too_long",
            f"The first step takes {first_size} sessions, and the subject has {len(sessions)} that are neither held "
            "nor excluded. Choose a shorter protocol.",
        )
    steps = [list(sessions[:first_size])]
    for start in range(first_size, len(sessions), later_size):
        steps.append(list(sessions[start : start + later_size]))
    return steps


def _published(encoder: Encoder, request: Comparison) -> Recipe:
    """Gives the papers' recipe for an encoder, at the size that the comparison asks for."""
    sizes = {} if request.published_size else {"width": None, "stages": None}
    return changed_recipe(RECIPES[f"published-{encoder}"], sizes)


def _chosen_recipe(encoder: Encoder, request: Comparison) -> Recipe:
    return _published(encoder, request) if request.recipe == "published" else RECIPES[encoder]


def _find_method(name: str, request: Comparison, encoder: Encoder, models: Mapping[str, Recipe]) -> tuple[Recipe, str]:
    """Gives the recipe and description for a name: a method of the papers, one of Voxelkeep's, or a subject's model."""
    if method := PAPER_METHODS.get(name):
        published = _published(method.encoder or encoder, request)
        return changed_recipe(published, method.changes | request.changes), method.description
    if name in ABLATION_METHODS and (request.experiment == "ablation" or name not in models):
        method = ABLATION_METHODS[name]
        return changed_recipe(_chosen_recipe(encoder, request), request.changes | method.changes), method.description
    if name in ENCODERS and request.experiment == "encoders":
        # Each encoder gets the MLP's settings and target, so that only the architecture differs.
        architecture = _chosen_recipe(name, request).model_dump(include=architecture_settings())
        recipe = changed_recipe(_chosen_recipe("mlp", request), architecture | request.changes)
        return recipe, f"The {ENCODERS[name].title}."
    if name in OWN_METHODS:
        return RECIPES[encoder if name == "default" else name], OWN_METHODS[name]
    if name in models:
        return models[name], "The recipe of the subject's model."
    known = ", ".join(dict.fromkeys([*METHOD_DESCRIPTIONS, *models]))
    raise InputError("unknown_method", f"There is no method '{name}'. Choose from: {known}.")


def _parse_method(
    text: str, request: Comparison, encoder: Encoder, models: Mapping[str, Recipe], steps: list[list[int]]
) -> PlannedMethod:
    """Reads the name of a method or a model, followed by any changes: `brain protection_weight=30`."""
    label = text.strip()
    name, *settings = re.split(r"\s+(?=\w+=)", label, maxsplit=1)  # before the first `setting=`
    recipe, description = _find_method(name, request, encoder, models)
    training = PAPER_METHODS[name].training if name in PAPER_METHODS else "continued"
    changed = changed_recipe(recipe, parse_changes(*settings))
    if settings or (request.changes and name in PAPER_METHODS):  # The method's own description may no longer be true.
        description = f"The method “{name}”, with changed settings."
    return PlannedMethod(
        label=label,
        description=description,
        recipe=changed,
        training="window" if request.experiment == "windows" else training,
        steps=steps,
    )


def _variant(method: PlannedMethod, name: str, **changes: Any) -> PlannedMethod:
    """Copies a method with some fields changed, and adds `name` to its label."""
    return method.model_copy(update={**changes, "label": f"{method.label}, {name}"})


def _depth_variants(method: PlannedMethod, published_size: bool) -> list[PlannedMethod]:
    """Varies the DFT encoder: one stage of each depth, then the paper's pyramid scaled to the same width."""
    if not isinstance(method.recipe, NetworkRecipe) or method.recipe.encoder != "dft":
        raise InputError(
            "needs_dft_encoder", f"Depth is varied for the DFT encoder, which {method.label} does not use."
        )
    width = _PUBLISHED_WIDTH if published_size else _SMALL_WIDTH
    stages_by_name = {f"depth {depth}": [[width, depth]] for depth in _DEPTHS}
    published_stages = RECIPES["published-dft"].model_dump()["stages"]
    stages_by_name["pyramid"] = [
        [stage_width * width // _PUBLISHED_WIDTH, depth] for stage_width, depth in published_stages
    ]
    return [
        _variant(method, name, recipe=changed_recipe(method.recipe, {"stages": stages}))
        for name, stages in stages_by_name.items()
    ]


def _data_variants(method: PlannedMethod) -> list[PlannedMethod]:
    """Varies what is learned: all sessions, the first half and the first two. Each is scored on all."""
    sessions = [number for step in method.steps for number in step]
    total = len(sessions)
    counts = {total, max(1, total // 2), min(2, total)}
    return [
        _variant(method, f"first {count} of {total}", steps=[sessions[:count]], scored_on_all=True)
        for count in sorted(counts, reverse=True)
    ]


def _variants(method: PlannedMethod, request: Comparison, regions: Mapping[str, list[int]]) -> list[PlannedMethod]:
    """Varies a method as the experiment asks. An experiment that only compares methods leaves it as it is."""
    match request.experiment:
        case "depth":
            return _depth_variants(method, request.published_size)
        case "target":
            kinds = reversed(OFFERED_TARGETS)
            return [_variant(method, kind, recipe=changed_recipe(method.recipe, {"target": kind})) for kind in kinds]
        case "data":
            return _data_variants(method)
        case "region":
            by_region = [_variant(method, name, columns=columns) for name, columns in regions.items()]
            return [_variant(method, "all voxels"), *by_region]
    return [method]


def _atlas_indices(atlas: Atlas, space: VoxelSpace, subject: str) -> NDArray[Any]:
    """Finds each of the subject's voxels in an atlas, which has the subject's grid or one label for each voxel."""
    if atlas.grid.matches(space.grid):
        return space.indices
    if not atlas.grid.is_volume and atlas.grid.size == len(space):
        return np.arange(len(space))
    raise InputError("grid_mismatch", f"{atlas.title} has {atlas.grid}, but subject {subject} has {space}.")


def _region_columns(atlas: Atlas, label: str, atlas_indices: NDArray[Any]) -> list[int]:
    """Finds one region's columns in the subject's betas. Labels joined by + are one region."""
    is_one_name = any(label == region.name for region in atlas.regions())  # A name may have a + in it.
    labels = [label] if is_one_name else label.split("+")
    is_inside = np.isin(atlas_indices, atlas.select(labels).indices)
    return np.flatnonzero(is_inside).tolist()


def _regions(request: Comparison, space: VoxelSpace) -> dict[str, list[int]]:
    """Gives each region's columns in the subject's betas, by its name.

    A region with too few voxels is refused if it was asked for, and otherwise left out.
    """
    needs_atlas = request.experiment == "region"
    has_atlas = bool(request.atlas)
    if needs_atlas != has_atlas or (request.labels and not has_atlas):
        raise InputError("atlas_needed", "The experiment `region` needs an atlas, and no other takes one.")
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
            raise InputError(
                "too_few_voxels", f"Region {label} has {len(columns)} of the subject's voxels; at least 2 are needed."
            )
    if not 1 <= len(regions) <= _MAX_REGIONS:
        raise InputError(
            "too_many_regions",
            f"{atlas.title} has {len(regions)} regions in the subject's mask. Name 1 to {_MAX_REGIONS}.",
        )
    return regions


def plan_comparison(store: Store, request: Comparison) -> tuple[list[int], list[PlannedMethod]]:
    """Gives the numbers of the subject's sessions that are neither held nor excluded, and the methods to run on them.

    Each method is followed by its variants. A label that comes twice is run once.
    """
    with store.read() as db:
        subject = lookup.get_subject(db, request.subject)
        sessions = [session.number for session in subject.sessions if session.state in USABLE_STATES]
        models = {model.name: parse_recipe(model.recipe) for model in subject.models}
        space = voxel_space(subject)
        encoder = read_settings(db).encoder
    if not sessions:
        raise InputError("no_usable_session", f"Every session of {request.subject} is held or excluded.")
    regions = _regions(request, space)
    if request.experiment == "data" and request.protocol:
        raise InputError("conflicting_options", "The amount of data is varied in one step, so it takes no protocol.")

    experiment = EXPERIMENTS[request.experiment]
    steps = _split_into_steps(sessions, request.protocol or experiment.protocol)
    methods = [_parse_method(text, request, encoder, models, steps) for text in request.methods or experiment.methods]
    by_label = {variant.label: variant for method in methods for variant in _variants(method, request, regions)}
    return sessions, list(by_label.values())
