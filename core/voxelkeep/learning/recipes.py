"""Recipes: every setting that decides how a model learns, with its label, range and help.

The window reads this file, so it must not import torch.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    SerializeAsAny,
    ValidationError,
    model_validator,
)

from voxelkeep.arguments import explain
from voxelkeep.errors import InputError

TargetKind = Literal["layered", "pooled", "tokens", "class", "layered-0.2"]
RETIRED_TARGET: TargetKind = "layered-0.2"  # Versions that release 0.2 stored still run on it.
OFFERED_TARGETS = [kind for kind in get_args(TargetKind) if kind != RETIRED_TARGET]
Weighting = Literal["responses", "activation", "none"]
RetiredGuide = Literal["shortcut", "imitation"]
Direction = Literal["brain_to_image", "image_to_brain"]
Mode = Direction | Literal["repeats_averaged"]  # of a retrieval
DIRECTIONS: tuple[Direction, Direction] = ("brain_to_image", "image_to_brain")

# With fewer validation trials than this, nothing is chosen by them.
MIN_VALIDATION_TRIALS = 100


class Description(NamedTuple):
    """How a model or a method is named to users."""

    title: str
    in_methods: str  # in the methods paragraph of a report


# The code for each encoder and protection is listed in `networks/registry.py`, under the same name.
ENCODERS = {
    "mlp": Description("MLP", "a residual MLP (MindEye)"),
    "dft": Description("DFT encoder", "a DFT encoder (Lite-Mind)"),
}
PROTECTIONS = {
    "afm": Description("AFM", "angular-based forgetting mitigation (BRAIN)"),
    "l2": Description("L2", "an L2 penalty on the drift of its features"),
    "lwf": Description("LwF", "Learning without Forgetting"),
    "plop": Description("PLOP", "an adaptation of PLOP"),
}
DECODERS = {
    "linear": Description(
        "linear model",
        "a linear model (ridge regression from the image features to each voxel, with a low-rank model of the noise, "
        "voxels weighted by their predictability, and pairs scored by their Gaussian log-likelihood ratio), refitted "
        "on all sessions at each update",
    )
}
MODEL_TYPES = DECODERS | ENCODERS

if TYPE_CHECKING:
    Encoder = str
    Protection = str
else:  # Settings and forms offer exactly the names in the tables above.
    Encoder = Literal[*ENCODERS]
    Protection = Literal[*PROTECTIONS, "none"]


def _setting(default: Any, title: str, description: str, only_for: str | None = None, **limits: Any) -> Any:
    """Declares a setting with its label and help. With `only_for`, a form shows it only for that encoder."""
    extra: dict[str, Any] = {"only_for": only_for} if only_for else {}
    return Field(default, title=title, description=description, json_schema_extra=extra, **limits)


class Recipe(BaseModel):
    """The settings that every model has. `LinearRecipe` and `NetworkRecipe` add their own."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    target: TargetKind = Field(
        default="layered",
        title="Target",
        description=(
            "The image features to use. layered: CLIP's early to late layers and local contrast on a 7 × 7 grid, "
            "which gives each voxel a receptive field. pooled: CLIP's middle and last layers on a 3 × 3 grid. "
            "tokens: CLIP's last layer. class: CLIP's class token."
        ),
        json_schema_extra={"enum": OFFERED_TARGETS},
    )
    encoder: str  # a name in `DECODERS` or `ENCODERS`

    @property
    def teacher_recipe(self) -> "Recipe | None":
        """The recipe of the decoder that this one builds on, if there is one."""
        return None

    @property
    def linear_recipe(self) -> "Recipe | None":
        """The recipe of the linear model that this one is or builds on, if there is one."""
        return self if isinstance(self, LinearRecipe) else self.teacher_recipe


class LinearRecipe(Recipe):
    """The settings of the linear model."""

    encoder: Literal["linear"] = "linear"
    components: int = _setting(
        512,
        "Components",
        "The maximum number of principal components of the image features in the regression.",
        ge=1,
        le=2048,
    )
    axes: int = _setting(
        128, "Axes", "The maximum number of dimensions in which trials and images are compared.", ge=1, le=2048
    )
    penalty: float | None = _setting(
        None,
        "Ridge penalty",
        "The penalty of the regression from images to voxels. Empty: chosen by cross-validation.",
        gt=0,
    )
    whitening: float | None = _setting(
        None,
        "Whitening floor",
        "The multiple of the voxels' noise that is added to it before whitening. Empty: chosen by cross-validation.",
        gt=0,
    )
    trust: float | None = _setting(
        None,
        "Trust",
        "The fraction of a predicted response that is expected in a new trial. Empty: chosen by cross-validation.",
        gt=0,
    )


class NetworkRecipe(Recipe):
    """The settings of a network, whichever its encoder."""

    encoder: Encoder = "mlp"
    guide: Literal["teacher", "none"] = _setting(
        "teacher",
        "Use of the encoding model",
        "teacher: the encoding model supplies the image vectors, the initial weights and synthetic trials, and the "
        "network then decodes trials by itself. none: the network predicts CLIP's embedding directly, as in the "
        "papers.",
    )
    generative_replay: int = _setting(
        64,
        "Generative replay",
        "The number of synthetic trials of training images in each batch. With 0, the encoding model supplies only "
        "the image vectors and the first version's initial weights.",
        ge=0,
    )
    distillation: float | None = _setting(
        None,
        "Generative replay weight",
        "The weight of the squared distance from the encoding model's output on synthetic trials. Empty: the weight "
        "is lowered while the network beats the encoding model on validation images.",
        ge=0,
    )
    width: int | None = _setting(
        None,
        "MLP width",
        "The units in each layer of the MLP. Empty: chosen to suit the data.",
        only_for="mlp",
        ge=8,
        le=8192,
    )
    stages: tuple[tuple[PositiveInt, int], ...] | None = _setting(
        None, "DFT stages", "The width and depth of each DFT stage. Empty: chosen to suit the data.", only_for="dft"
    )
    patches: int = _setting(
        8, "DFT patches", "The maximum number of patches that the voxels are split into.", only_for="dft", ge=1, le=4096
    )
    filter: Literal["complex", "power"] = _setting(
        "complex", "DFT filter", "A complex product, or Lite-Mind's equation 4 on the power spectrum.", only_for="dft"
    )
    dropout: float = _setting(0.0, "Dropout", "The dropout rate after the encoder's first layer.", ge=0, lt=1)
    input_noise: float = _setting(
        0.0, "Input noise", "Standard deviation of noise added to the z-scored betas in training.", ge=0
    )
    batch_size: int = _setting(128, "Batch size", "The number of real trials in one training step.", ge=2)
    epochs: int | None = _setting(
        None,
        "Epochs",
        "The number of passes over the new sessions. Empty: 8, or as few as 2 if there are many voxels.",
        ge=1,
    )
    replay: float = _setting(
        0.75, "Replay", "The maximum fraction of a batch's real trials that comes from earlier sessions.", ge=0, lt=1
    )
    learning_rate: float = _setting(2e-3, "Learning rate", "AdamW's learning rate, with cosine decay.", gt=0)
    weight_decay: float = _setting(0.1, "Weight decay", "AdamW's weight decay.", ge=0)
    loss: Literal["dcl", "softclip"] = _setting(
        "dcl", "Loss", "dcl: only the trial's own image counts as correct. softclip: similar images count too."
    )
    mixco: float = _setting(
        0.0, "MixCo", "The fraction of epochs, at the start, that train on mixed trials.", ge=0, le=1
    )
    weighting: Weighting = _setting(
        "responses",
        "Session weighting",
        "responses: sessions are weighted by response accuracy, or by voxel activation if there are no responses. "
        "none: all sessions have equal weight.",
    )
    temperature: float = _setting(1.0, "Temperature", "Divides the similarities in the loss.", gt=0)
    direction: Direction | Literal["both"] = _setting(
        "both", "Direction of the loss", "BRAIN's equation 5 is image_to_brain; Lite-Mind's is brain_to_image."
    )
    protection: Protection = _setting(
        "afm", "Protection from forgetting", "The regulariser that keeps the model close to its previous version."
    )
    protection_weight: float = _setting(
        100.0, "Protection weight", "The weight of that regulariser (lambda in BRAIN).", ge=0
    )
    rehearsal: float = _setting(
        0.0,
        "Rehearsal",
        "The fraction of each earlier session that is kept and trained on again at every step.",
        ge=0,
        le=1,
    )
    keep_best: bool = _setting(
        False, "Stop on validation", "Keep the weights that scored best on validation images during training."
    )
    patience: int | None = _setting(
        None,
        "Patience",
        "If the best weights are kept, training ends after this many epochs without a better score.",
        ge=1,
    )
    seed: int = _setting(0, "Seed", "The same inputs, recipe and seed give the same version.", ge=0)

    @property
    def teacher_recipe(self) -> Recipe | None:
        if self.guide == "none":
            return None
        return LinearRecipe(target=self.target)

    def epochs_for(self, voxels: int) -> int:
        """Returns the number of epochs for a subject with this many voxels."""
        return self.epochs or min(max(2, round(40_000 / voxels)), 8)

    @model_validator(mode="after")
    def _stages_have_blocks(self) -> Self:
        if self.stages is not None and (not self.stages or any(depth < 0 for _, depth in self.stages)):
            raise ValueError("DFT stages need at least one pair, and no depth below 0")
        return self


class RetiredNetworkRecipe(NetworkRecipe):
    """The recipe of a stored version whose kind of network can be run, but not trained.

    A `shortcut` adds a correction to the linear model. An `imitation` learned its output, without a linear path.
    """

    guide: RetiredGuide  # type: ignore[assignment]


_PUBLISHED: dict[str, Any] = {
    "guide": "none",
    "generative_replay": 0,
    "batch_size": 16,
    "epochs": 50,
    "replay": 0.0,
    "learning_rate": 2.5e-4,
    "weight_decay": 0.01,
    "temperature": 0.1,
    "direction": "image_to_brain",
    "protection_weight": 1.0,
    "keep_best": False,
}

RECIPES: dict[str, Recipe] = {
    "linear": LinearRecipe(encoder="linear"),
    **{name: NetworkRecipe(encoder=name) for name in ENCODERS},
    **{
        f"published-{name}": NetworkRecipe(encoder=name, target="class", dropout=0.1, **_PUBLISHED) for name in ENCODERS
    },
    # The papers' own encoders also have their sizes.
    "published-mlp": NetworkRecipe(encoder="mlp", target="class", width=4096, dropout=0.5, **_PUBLISHED),
    "published-dft": NetworkRecipe(
        encoder="dft",
        target="tokens",
        stages=((512, 2), (256, 10), (128, 2), (257, 4)),
        patches=32,
        dropout=0.1,
        **_PUBLISHED,
    ),
}


def architecture_settings() -> set[str]:
    """Lists the settings that choose or shape a network's encoder."""
    settings = NetworkRecipe.model_json_schema()["properties"]
    return {"encoder", *(name for name, schema in settings.items() if "only_for" in schema)}


def parse_recipe(values: dict[str, Any]) -> Recipe:
    """Reads a recipe as the class that its `encoder` calls for, or refuses it."""
    name = str(values.get("encoder"))
    if name not in MODEL_TYPES:
        raise InputError(
            "unknown_encoder", f"The recipe is not valid. encoder: '{name}' is not one of {', '.join(MODEL_TYPES)}."
        )
    recipe_class: type[Recipe] = LinearRecipe
    if name in ENCODERS:
        recipe_class = RetiredNetworkRecipe if values.get("guide") in get_args(RetiredGuide) else NetworkRecipe
    try:
        return recipe_class.model_validate(values)
    except ValidationError as error:
        raise InputError("invalid_setting", f"The recipe is not valid. {explain(error)}") from error


def _as_recipe(value: object) -> object:
    return parse_recipe(value) if isinstance(value, dict) else value


# The type for a recipe inside another record, so that it is read and written as its own subclass.
AnyRecipe = Annotated[SerializeAsAny[Recipe], BeforeValidator(_as_recipe)]


def changed_recipe(base: Recipe, changes: Mapping[str, Any]) -> Recipe:
    """Copies a recipe with some settings changed, and refuses the result unless it can be trained."""
    recipe = parse_recipe({**base.model_dump(), **changes})
    if isinstance(recipe, RetiredNetworkRecipe):
        raise InputError(
            "retired_setting",
            f"guide={recipe.guide} can no longer be trained. Leave the setting out to get a network that decodes "
            "trials by itself, or use the linear model.",
        )
    if recipe.target == RETIRED_TARGET:
        raise InputError(
            "retired_setting",
            f"target={RETIRED_TARGET} can no longer be trained. Use one of {', '.join(OFFERED_TARGETS)}.",
        )
    return recipe


def named_recipe(name: str, encoder: Encoder, changes: dict[str, Any] | None = None) -> Recipe:
    """Returns a built-in recipe with `changes`. The name `published` means the papers' settings for `encoder`."""
    base = RECIPES.get(f"published-{encoder}" if name == "published" else name)
    if base is None:
        raise InputError(
            "unknown_recipe", f"There is no recipe '{name}'. Choose from: published, {', '.join(RECIPES)}."
        )
    return changed_recipe(base, changes or {})
