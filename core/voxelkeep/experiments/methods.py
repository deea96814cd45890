"""What a comparison can try: the papers' methods and experiments, each as a change to a recipe or to the data."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, Field, PositiveInt, field_validator

from voxelkeep.arguments import Paths, Several
from voxelkeep.errors import InputError
from voxelkeep.learning.recipes import DECODERS, ENCODERS, Encoder

ExperimentName = Literal["continual", "ablation", "encoders", "windows", "losses", "depth", "target", "data", "region"]
TAKING_A_RECIPE = ("ablation", "encoders")  # the experiments that start from `Comparison.recipe`
# At each step, the model continues training, or a new one is trained on all sessions so far, or on the step's own.
Training = Literal["continued", "joint", "window"]


@dataclass(frozen=True)
class _Method:
    """A named method, defined by its `changes` to a base recipe."""

    description: str
    changes: dict[str, Any] = field(default_factory=dict)
    training: Training = "continued"
    encoder: Encoder | None = None


_PLAIN = {"weighting": "none", "protection": "none"}
_MINDEYE = {"protection": "none", "mixco": 1 / 3, "temperature": 0.006, "direction": "both"}
# These change the papers' recipe.
PAPER_METHODS = {
    "none": _Method("Plain contrastive loss, and no protection.", _PLAIN),
    "l2": _Method("Plain contrastive loss with L2 (BRAIN's Table 2, row 2).", _PLAIN | {"protection": "l2"}),
    "lwf": _Method("Plain contrastive loss with LwF.", _PLAIN | {"protection": "lwf"}),
    "plop": _Method(
        "Plain contrastive loss with PLOP, adapted to layers without maps.", _PLAIN | {"protection": "plop"}
    ),
    "rehearsal": _Method("DCL, rehearsing 10% of earlier trials (row 5).", {"protection": "none", "rehearsal": 0.1}),
    "joint": _Method("Plain contrastive loss on all sessions so far at once (row 1).", _PLAIN, "joint"),
    "dcl-l2": _Method("DCL by responses with L2 (row 3).", {"protection": "l2"}),
    "activation-l2": _Method("DCL by activation with L2.", {"weighting": "activation", "protection": "l2"}),
    "activation-afm": _Method("DCL by activation with AFM (row 4).", {"weighting": "activation"}),
    "brain": _Method("DCL by responses with AFM (row 6)."),
    "mindeye": _Method("MixCo, then SoftCLIP.", _MINDEYE | {"weighting": "none", "loss": "softclip"}, encoder="mlp"),
    "mixco-dcl": _Method("MixCo, then DCL (BRAIN's Table 3).", _MINDEYE, encoder="mlp"),
    "lite-mind": _Method(
        "The DFT encoder with a one-way loss.", _PLAIN | {"direction": "brain_to_image"}, encoder="dft"
    ),
}
# These change the recipe that the comparison names, which may be Voxelkeep's own.
ABLATION_METHODS = {
    "neither": _Method("Every session counts alike, and nothing holds the network near its last version.", _PLAIN),
    "dcl": _Method("DCL's session weights, without AFM.", {"protection": "none"}),
    "afm": _Method("AFM, without DCL's session weights.", {"weighting": "none"}),
    "both": _Method("DCL's session weights and AFM."),
    "fine-tuning": _Method(
        "The network is trained on each new session alone, without replay, DCL or AFM.",
        _PLAIN | {"replay": 0.0, "generative_replay": 0},
    ),
}
OWN_METHODS = {
    **{name: f"The {decoder.title}." for name, decoder in DECODERS.items()},
    "default": "Voxelkeep's defaults for the study's encoder.",
    **{name: f"Voxelkeep's defaults for the {encoder.title}." for name, encoder in ENCODERS.items()},
}
METHOD_DESCRIPTIONS = {
    name: method.description for name, method in (PAPER_METHODS | ABLATION_METHODS).items()
} | OWN_METHODS


@dataclass(frozen=True)
class Experiment:
    """An experiment, with the methods and protocol that it takes by default."""

    title: str
    methods: tuple[str, ...]
    protocol: tuple[int, int] | None = None  # None is all sessions in one step


EXPERIMENTS: dict[ExperimentName, Experiment] = {
    "continual": Experiment(
        "Methods against forgetting", ("none", "lwf", "plop", "brain", "default", "linear"), (20, 5)
    ),
    "ablation": Experiment("What DCL and AFM do", ("neither", "dcl", "afm", "both"), (1, 1)),
    "encoders": Experiment("MLP against DFT encoder", ("mlp", "dft", "linear"), (1, 1)),
    "windows": Experiment("One model for each window of sessions", ("none", "linear"), (5, 5)),
    "losses": Experiment(
        "Losses", ("mindeye", "mixco-dcl", "brain", "brain direction=brain_to_image", "brain direction=both")
    ),
    "depth": Experiment("Depth of the DFT encoder", ("lite-mind",)),
    "target": Experiment("Targets", ("lite-mind", "linear")),
    "data": Experiment("Amount of data", ("lite-mind", "linear")),
    "region": Experiment("Brain regions", ("lite-mind", "linear")),
}


class Comparison(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    """What is to be compared. Empty fields take the experiment's defaults."""

    subject: str
    experiment: ExperimentName = "continual"
    protocol: tuple[PositiveInt, PositiveInt] | None = None
    methods: Several[str] = ()
    seeds: int = Field(3, ge=1, le=100)
    recipe: Literal["default", "published"] | None = Field(
        None, description="What the ablation's methods and the experiment `encoders` start from. Empty: the study's."
    )
    changes: dict[str, Any] = Field({}, description="To the recipe of those, and of each of the papers' methods.")
    published_size: bool = Field(False, description="The papers' widths, not ones that suit the subject's voxels.")
    atlas: Paths = ()
    labels: Several[str] = ()

    @field_validator("protocol", mode="before")
    @classmethod
    def _parse_protocol(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        match = re.fullmatch(r"[\s(]*(\d+)[\s,;]+(\d+)[\s)]*", value)
        if match is None:
            raise InputError(
                "invalid_protocol",
                f"'{value}' is no protocol. Give the sessions of the first and of each later step: 20,5.",
            )
        return match.groups()
