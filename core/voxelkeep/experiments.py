"""What a comparison can try: the papers' methods and experiments, each as a change to a recipe or to the data."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, Field, PositiveInt, field_validator

from voxelkeep.errors import InputError
from voxelkeep.fields import Paths
from voxelkeep.recipes import RECIPES, Encoder, NetworkRecipe, Recipe, parse_recipe
from voxelkeep.typed import parse_changes

ExperimentName = Literal["continual", "windows", "losses", "depth", "target", "data", "region"]
# One model that goes on from step to step, a new one on all sessions so far, or a new one on the step's own.
Training = Literal["continued", "joint", "window"]


@dataclass(frozen=True)
class Method:
    """`changes` apply to the papers' recipe."""

    description: str
    changes: dict[str, Any] = field(default_factory=dict)
    training: Training = "continued"
    encoder: Encoder | None = None


_PLAIN = {"weighting": "none", "protection": "none"}
_MINDEYE = {"protection": "none", "mixco": 1 / 3, "temperature": 0.006, "direction": "both"}
PAPER_METHODS = {
    "none": Method("Plain contrastive loss, and no protection.", _PLAIN),
    "l2": Method("Plain contrastive loss with L2 (BRAIN's Table 2, row 2).", _PLAIN | {"protection": "l2"}),
    "lwf": Method("Plain contrastive loss with LwF.", _PLAIN | {"protection": "lwf"}),
    "plop": Method(
        "Plain contrastive loss with PLOP, adapted to layers without maps.", _PLAIN | {"protection": "plop"}
    ),
    "rehearsal": Method("DCL, rehearsing 10% of earlier trials (row 5).", {"protection": "none", "rehearsal": 0.1}),
    "joint": Method("Plain contrastive loss on all sessions so far at once (row 1).", _PLAIN, "joint"),
    "dcl-l2": Method("DCL by responses with L2 (row 3).", {"protection": "l2"}),
    "activation-l2": Method("DCL by activation with L2.", {"weighting": "activation", "protection": "l2"}),
    "activation-afm": Method("DCL by activation with AFM (row 4).", {"weighting": "activation"}),
    "brain": Method("DCL by responses with AFM (row 6)."),
    "mindeye": Method("MixCo, then SoftCLIP.", _MINDEYE | {"weighting": "none", "loss": "softclip"}, encoder="mlp"),
    "mixco-dcl": Method("MixCo, then DCL (BRAIN's Table 3).", _MINDEYE, encoder="mlp"),
    "lite-mind": Method(
        "The DFT encoder with a one-way loss.", _PLAIN | {"direction": "brain_to_image"}, encoder="dft"
    ),
}
OWN_METHODS = {
    "linear": "The linear decoder.",
    "default": "Voxelkeep's defaults for the study's encoder.",
    "mlp": "Voxelkeep's defaults for the MLP.",
    "dft": "Voxelkeep's defaults for the DFT encoder.",
}
METHOD_DESCRIPTIONS = {name: method.description for name, method in PAPER_METHODS.items()} | OWN_METHODS


@dataclass(frozen=True)
class Experiment:
    title: str
    methods: tuple[str, ...]
    protocol: tuple[int, int] | None = None  # None is all sessions in one step


EXPERIMENTS: dict[ExperimentName, Experiment] = {
    "continual": Experiment("Ways not to forget", ("none", "lwf", "plop", "brain", "default", "linear"), (20, 5)),
    "windows": Experiment("One model for each window of sessions", ("none", "linear"), (5, 5)),
    "losses": Experiment(
        "Losses", ("mindeye", "mixco-dcl", "brain", "brain direction=brain_to_image", "brain direction=both")
    ),
    "depth": Experiment("Depth of the DFT encoder", ("lite-mind",)),
    "target": Experiment("Targets", ("lite-mind", "linear")),
    "data": Experiment("Amount of data", ("lite-mind", "linear")),
    "region": Experiment("Brain regions", ("lite-mind", "linear")),
}
_DEPTHS = (0, 1, 6, 12, 18)


class Comparison(BaseModel, frozen=True, extra="forbid"):
    """What is to be compared. Empty fields take the experiment's own."""

    subject: str
    experiment: ExperimentName = "continual"
    protocol: tuple[PositiveInt, PositiveInt] | None = None
    methods: tuple[str, ...] = ()
    seeds: int = Field(3, ge=1, le=100)
    changes: dict[str, Any] = Field({}, description="To the recipe of each of the papers' methods.")
    published_size: bool = Field(False, description="The papers' widths, not ones that suit the subject's voxels.")
    atlas: Paths = ()
    labels: tuple[str, ...] = ()

    @field_validator("protocol", mode="before")
    @classmethod
    def _two_numbers(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if not (found := re.fullmatch(r"[\s(]*(\d+)[\s,;]+(\d+)[\s)]*", value)):
            raise InputError(f"'{value}' is no protocol. Give the sessions of the first and of each later step: 20,5.")
        return found.groups()


class Arm(BaseModel, frozen=True):
    """One line of a comparison."""

    label: str
    description: str
    recipe: Recipe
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
