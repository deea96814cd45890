"""Where a report's figures came from, and a paragraph for a paper's methods."""

from collections.abc import Sequence

from voxelkeep.models.curves import ModelCurves
from voxelkeep.recipes import MODEL_TYPES, PROTECTIONS, NetworkRecipe, Recipe
from voxelkeep.report.document import Block, Paragraph, Section, Table
from voxelkeep.sessions.status import SessionStatus
from voxelkeep.settings import CLIP_MODELS, Settings

_TARGETS = {
    "class": "the class token",
    "tokens": "all tokens",
    "pooled": "the class token and the spatially pooled middle- and last-layer tokens",
}


def settings_text(values: dict[str, object]) -> str:
    return ", ".join(
        f"{key} {value:.4g}" if isinstance(value, float) else f"{key} {value}"
        for key, value in values.items()
        if value is not None
    )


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
    version = model.versions[-1]
    clip = f"OpenAI's CLIP {settings.clip}" if settings.clip in CLIP_MODELS else "a locally supplied CLIP model"
    test = (
        "A fixed list of images"
        if settings.test_images_listed
        else "About 10% of the images, chosen by a hash of their pixels,"
    )
    return (
        f"Single-trial betas from {len(version.sessions)} {'simulated ' * settings.simulated}sessions were "
        "z-scored by voxel "
        f"within each session and decoded with Voxelkeep {version.facts.software['voxelkeep']}. Each image was "
        "represented "
        f"by {_TARGETS[recipe.target]} of {clip}. The model was {_method(recipe)}. {test} was held out for "
        "testing, and "
        "about 10% for validation, on which all settings were chosen. Accuracy is the exact expectation over draws of "
        f"distractors for {version.brain_to_image.pool or 'N'}-way and two-way retrieval on single trials, with "
        "95% intervals "
        "bootstrapped over images."
    )


def provenance_section(
    settings: Settings,
    session: SessionStatus | None,
    models: Sequence[ModelCurves],
    recipes: dict[str, Recipe],
    headline: ModelCurves | None,
) -> Section:
    blocks: list[Block] = []
    if headline:
        blocks.append(Paragraph(methods_paragraph(settings, recipes[headline.name], headline), "plain", "Methods"))
    for model in models:
        version = model.versions[-1]
        rows = [
            [
                "Version",
                f"{version.version}, from {version.parent or 'scratch'}, made {version.created:%Y-%m-%d %H:%M} UTC",
            ],
            ["Recipe", settings_text(recipes[model.name].model_dump())],
            ["Settled on", settings_text(dict(version.facts.chosen))],
            [
                "Ran on",
                f"{version.device} in {version.facts.seconds:.0f} s; {settings_text(dict(version.facts.software))}",
            ],
        ]
        blocks.append(Table(f"Model {model.name}", [], rows))
    if session:
        blocks.append(Table("Input files, by SHA-256", [], [list(source) for source in session.imported.sources]))
    return Section("Provenance", blocks)
