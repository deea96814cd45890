"""Where a report's figures came from, and a paragraph for a paper's methods."""

from collections.abc import Sequence

from voxelkeep import wording
from voxelkeep.models.curves import ModelCurves
from voxelkeep.recipes import MODEL_TYPES, PROTECTIONS, LinearRecipe, NetworkRecipe, Recipe
from voxelkeep.report.document import Block, Paragraph, Section, Table
from voxelkeep.sessions.status import SessionStatus
from voxelkeep.settings import CLIP_MODELS, Settings

_TARGETS = {
    "class": "the class token",
    "tokens": "all tokens",
    "pooled": "the class token and the spatially pooled middle- and last-layer tokens",
    "layered": "its local contrast, and the class token and the spatially pooled early, middle and late layers",
}
_EARLIER_DECODER = (
    "a linear decoder (ridge regression onto whitened principal components of the targets, with pairs scored "
    "by their Gaussian log-likelihood ratio), refitted on all sessions at each update"
)


def settings_text(values: dict[str, object]) -> str:
    """Words settings as "epochs 30, dropout 0.5". Those that are None are left out."""
    phrases = []
    for key, value in values.items():
        if isinstance(value, float):
            phrases.append(f"{key} {value:.4g}")
        elif value is not None:
            phrases.append(f"{key} {value}")
    return ", ".join(phrases)


def _method(recipe: Recipe) -> str:
    """Words what a model is and how it was trained."""
    text = MODEL_TYPES[recipe.encoder].in_methods
    if not isinstance(recipe, NetworkRecipe):
        return text
    if recipe.guide == "shortcut":
        text += " that adds a correction to a linear decoder,"
    elif recipe.guide == "teacher":
        text += " distilled from a linear decoder,"
    text += " trained step by step with "
    if recipe.mixco > 0:
        text += "MixCo and then "
    if recipe.loss == "softclip":
        text += "SoftCLIP (MindEye)"
    elif recipe.weighting == "none":
        text += "a contrastive loss"
    else:
        text += "de-bias contrastive learning (BRAIN)"
    if recipe.protection != "none":
        text += f" and {PROTECTIONS[recipe.protection].in_methods}"
    if recipe.replay > 0 or recipe.rehearsal > 0:
        text += ", with replay of earlier sessions"
    return text


def methods_paragraph(settings: Settings, recipe: Recipe, model: ModelCurves) -> str:
    """Words how a model's latest version was trained and scored, for a paper."""
    version = model.versions[-1]
    sessions = "simulated sessions" if settings.simulated else "sessions"
    clip = f"OpenAI's CLIP {settings.clip}" if settings.clip in CLIP_MODELS else "a locally supplied CLIP model"
    pool = version.brain_to_image.pool or "N"
    if settings.test_images_listed:
        test_images = "A fixed list of images"
    else:
        test_images = "About 10% of the images, chosen by a hash of their pixels,"
    method = _method(recipe)
    if version.record.encoding_model:
        validation = ". Settings were chosen by cross-validation over the other images"
        if isinstance(recipe, NetworkRecipe) and recipe.keep_best:
            validation += ", and the network's epoch and use on about 10% of all images, which it was not trained on"
    else:
        validation = ", and about 10% for validation, on which all settings were chosen"
        if isinstance(recipe, LinearRecipe):
            method = _EARLIER_DECODER
    if version.record.donors:
        others = wording.counted(len(version.record.donors), "other participant")
        method += f". The responses predicted for {others} served as further image features"
    return (
        f"Single-trial betas from {len(version.sessions)} {sessions} were z-scored by voxel within each session "
        f"and decoded with Voxelkeep {version.record.software['voxelkeep']}. "
        f"Each image was represented by {_TARGETS[recipe.target]} of {clip}. "
        f"The model was {method}. "
        f"{test_images} was held out for testing{validation}. "
        f"Accuracy is the exact expectation over draws of distractors for {pool}-way and two-way retrieval "
        "on single trials, with 95% intervals bootstrapped over images."
    )


def _model_table(model: ModelCurves, recipe: Recipe) -> Table:
    """Tabulates when, how and where a model's latest version was made."""
    version = model.versions[-1]
    parent = version.parent or "scratch"
    software = settings_text(dict(version.record.software))
    rows = [
        ["Version", f"{version.version}, from {parent}, made {version.created:%Y-%m-%d %H:%M} UTC"],
        ["Recipe", settings_text(recipe.model_dump())],
        ["Settled on", settings_text(dict(version.record.chosen))],
        ["Ran on", f"{version.device} in {version.record.seconds:.0f} s; {software}"],
    ]
    if version.donors:
        rows.append(["Borrowed from", ", ".join(version.donors)])
    return Table(f"Model {model.name}", header=[], rows=rows)


def provenance_section(
    settings: Settings,
    session: SessionStatus | None,
    models: Sequence[ModelCurves],
    recipes: dict[str, Recipe],
    headline: ModelCurves | None,
) -> Section:
    """Gives the headline model's methods, each model's origin, and the session's input files."""
    blocks: list[Block] = []
    if headline:
        methods = methods_paragraph(settings, recipes[headline.name], headline)
        blocks.append(Paragraph(methods, label="Methods"))
    for model in models:
        blocks.append(_model_table(model, recipes[model.name]))
    if session:
        sources = [list(source) for source in session.imported.sources]
        blocks.append(Table("Input files, by SHA-256", header=[], rows=sources))
    return Section("Provenance", blocks)
