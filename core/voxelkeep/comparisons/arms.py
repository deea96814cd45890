"""The lines of a comparison: each method's recipe and steps, as its experiment varies them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from voxelkeep.errors import InputError
from voxelkeep.experiments import EXPERIMENTS, METHOD_DESCRIPTIONS, OWN_METHODS, PAPER_METHODS, Comparison, Training
from voxelkeep.parsing import parse_changes
from voxelkeep.recipes import RECIPES, AnyRecipe, Encoder, NetworkRecipe, Recipe, parse_recipe

_DEPTHS = (0, 1, 6, 12, 18)


class Arm(BaseModel, frozen=True):
    """One line of a comparison."""

    label: str
    description: str
    recipe: AnyRecipe
    training: Training
    steps: list[list[int]]  # the session numbers that each step adds
    scored_on_all: bool = False  # else on the test trials of the sessions that its model has learned
    columns: list[int] | None = None  # some of the subject's voxels


def _changed(recipe: Recipe, changes: Mapping[str, Any]) -> Recipe:
    return parse_recipe({**recipe.model_dump(), **changes})


def _steps(sessions: Sequence[int], protocol: tuple[int, int] | None) -> list[list[int]]:
    first, later = protocol or (len(sessions), 1)
    if first > len(sessions):
        raise InputError(
            f"The first step takes {first} sessions, and the subject has {len(sessions)} that are neither held nor "
            "excluded. Choose a shorter protocol."
        )
    return [list(sessions[:first]), *(list(sessions[at : at + later]) for at in range(first, len(sessions), later))]


def _arm(text: str, request: Comparison, encoder: Encoder, models: Mapping[str, Recipe], steps: list[list[int]]) -> Arm:
    """`text` is a method or a model, then any changes: `brain protection_weight=30`."""
    name, *settings = re.split(r"\s+(?=\w+=)", text.strip(), maxsplit=1)
    training: Training = "continued"
    if method := PAPER_METHODS.get(name):
        sized = {} if request.published_size else {"width": None, "stages": None}
        recipe = _changed(RECIPES[f"published-{method.encoder or encoder}"], sized | method.changes | request.changes)
        description, training = method.description, method.training
    elif name in OWN_METHODS:
        recipe, description = RECIPES[encoder if name == "default" else name], OWN_METHODS[name]
    elif name in models:
        recipe, description = models[name], "The recipe of the subject's model."
    else:
        known = ", ".join(dict.fromkeys([*METHOD_DESCRIPTIONS, *models]))
        raise InputError(f"There is no method '{name}'. Choose from: {known}.")
    return Arm(
        label=text.strip(),
        description=description,
        recipe=_changed(recipe, parse_changes(*settings)),
        training="window" if request.experiment == "windows" else training,
        steps=steps,
    )


def _depths(arm: Arm, request: Comparison) -> dict[str, Recipe]:
    if not isinstance(arm.recipe, NetworkRecipe) or arm.recipe.encoder != "dft":
        raise InputError(f"Depth is varied for the DFT encoder, which {arm.label} does not use.")
    width = 257 if request.published_size else 64
    flat = {f"depth {depth}": _changed(arm.recipe, {"stages": [[width, depth]]}) for depth in _DEPTHS}
    paper = RECIPES["published-dft"].model_dump()["stages"]
    return flat | {"pyramid": _changed(arm.recipe, {"stages": [[wide * width // 257, deep] for wide, deep in paper]})}


def _variants(arm: Arm, request: Comparison, regions: Mapping[str, list[int]]) -> dict[str, dict[str, Any]]:
    sessions = [number for step in arm.steps for number in step]
    match request.experiment:
        case "depth":
            return {name: {"recipe": recipe} for name, recipe in _depths(arm, request).items()}
        case "target":
            return {kind: {"recipe": _changed(arm.recipe, {"target": kind})} for kind in ("class", "tokens", "pooled")}
        case "data":
            counts = sorted({len(sessions), max(1, len(sessions) // 2), min(2, len(sessions))}, reverse=True)
            return {f"first {n} of {len(sessions)}": {"steps": [sessions[:n]], "scored_on_all": True} for n in counts}
        case "region":
            return {"all voxels": {}} | {name: {"columns": columns} for name, columns in regions.items()}
    return {"": {}}


def plan_arms(
    request: Comparison,
    sessions: Sequence[int],
    encoder: Encoder,
    models: Mapping[str, Recipe],
    regions: Mapping[str, list[int]],
) -> list[Arm]:
    if request.experiment == "data" and request.protocol:
        raise InputError("The amount of data is varied in one step, so it takes no protocol.")
    experiment = EXPERIMENTS[request.experiment]
    steps = _steps(sessions, request.protocol or experiment.protocol)
    arms = [_arm(text, request, encoder, models, steps) for text in request.methods or experiment.methods]
    varied = [
        arm.model_copy(update=changes | {"label": f"{arm.label}, {name}" if name else arm.label})
        for arm in arms
        for name, changes in _variants(arm, request, regions).items()
    ]
    return list({arm.label: arm for arm in varied}.values())
