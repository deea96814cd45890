"""A report's Provenance section: a paragraph for a paper's methods, and each model's origin.

Every sentence of the paragraph must be true of the version that it describes.
"""

from collections.abc import Sequence

from voxelkeep.display import wording
from voxelkeep.learning.recipes import (
    MIN_VALIDATION_TRIALS,
    MODEL_TYPES,
    PROTECTIONS,
    LinearRecipe,
    NetworkRecipe,
    Recipe,
    RetiredNetworkRecipe,
)
from voxelkeep.report.document import Block, Paragraph, Section, Table, settings_text
from voxelkeep.store.settings import Settings
from voxelkeep.study.curves import ModelCurves
from voxelkeep.study.models import VersionStatus
from voxelkeep.study.sessions import SessionStatus
from voxelkeep.text import counted
from voxelkeep.vision.catalog import CLIP_MODELS

_LINEAR_SETTINGS = {"penalty": "ridge penalty", "whitening": "whitening floor", "trust": "trust"}
_TARGETS = {
    "class": "the class token",
    "tokens": "all tokens",
    "pooled": "the class token and the spatially pooled middle- and last-layer tokens",
    "layered": "its local contrast on a 7 × 7 grid, and the class token and five layers' patch tokens",
    "layered-0.2": "its local contrast, and the class token and the spatially pooled early, middle and late layers",
}
_GUIDES = {
    "teacher": " that took its image vectors and starting point from a linear encoding model, and was",
    "shortcut": " that adds a correction to a linear decoder,",
    "imitation": " distilled from a linear decoder,",
    "none": "",
}
_EARLIER_DECODER = (
    "a linear decoder (ridge regression onto whitened principal components of the targets, with pairs scored "
    "by their Gaussian log-likelihood ratio), refitted on all sessions at each update"
)


def _model(recipe: Recipe) -> str:
    """Describes what a model is and how it was trained."""
    text = MODEL_TYPES[recipe.encoder].in_methods
    if not isinstance(recipe, NetworkRecipe):
        return text
    text += f"{_GUIDES[recipe.guide]} trained step by step with "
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
    if recipe.guide == "teacher" and recipe.generative_replay:
        text += (
            ". The encoding model also supplied generative replay, which included a Gauss-Newton step of the input "
            "layer towards its read-out at each update"
        )
    return text


def _glm(version: VersionStatus, sessions: Sequence[SessionStatus]) -> list[str]:
    """Describes the single-trial GLM, if Voxelkeep fitted the betas of any of the version's sessions."""
    fitted = [each for each in sessions if each.number in version.sessions and each.imported.fitting]
    if not fitted:
        return []
    which = "" if len(fitted) == len(version.sessions) else f" of {wording.sessions([each.number for each in fitted])}"
    return [
        f"Single-trial betas{which} were fitted without the images' identities, as Gaussian deviations from each "
        "voxel's mean response, with polynomial drift and AR(1) noise. The HRF's peak, the shrinkage and the share of "
        "any confounds and noise components were set for each voxel by marginal likelihood."
    ]


def _preprocessing(version: VersionStatus, sessions: Sequence[SessionStatus], is_simulated: bool) -> str:
    count = counted(len(version.sessions), "simulated session" if is_simulated else "session")
    text = f"Betas from {count} were z-scored by voxel within each session, over the trials that were not test trials"
    learned = [session for session in sessions if session.number in version.sessions]
    over_all = [each.number for each in learned if any(f.code == "z_scored_with_test_trials" for f in each.flags)]
    if over_all:
        text += f" (in {wording.sessions(over_all)}, over all trials, without their labels)"
    text += "."
    if left_out := sum(run.excluded_trials for session in learned for run in session.quality.runs):
        text += f" Left out as empty, as extreme or by the operator: {counted(left_out, 'trial')}."
    if version.record.drift_removed:
        text += " In blocked sessions, the noise that a trial's neighbours predict was subtracted from it."
    return text


def _linear_settings(recipe: LinearRecipe, version: VersionStatus) -> str:
    """Describes how the linear decoder's hyperparameters were chosen."""
    if not version.record.encoding_model:
        if version.validation.trials < MIN_VALIDATION_TRIALS:
            return "There were too few validation trials to choose by, so the linear decoder had fixed settings."
        return "The linear decoder's settings were chosen on the validation images, unless its recipe fixed them."
    fixed = [title for name, title in _LINEAR_SETTINGS.items() if getattr(recipe, name) is not None]
    text = (
        "The linear model's settings kept their starting values unless cross-validation over the images that were "
        "not test images showed a clear gain."
    )
    if fixed:
        text += f" Fixed in advance: {', '.join(fixed)}."
    return text


def _network_settings(recipe: NetworkRecipe, version: VersionStatus) -> str:
    """Describes how a network's hyperparameters and its stopping epoch were chosen."""
    text = "The network's settings were fixed in advance"
    is_correction = isinstance(recipe, RetiredNetworkRecipe) and recipe.guide == "shortcut"
    if is_correction and recipe.keep_best and version.record.encoding_model:
        return f"{text}, and its correction was used only if it clearly helped on the validation images."
    if recipe.guide == "teacher" and recipe.generative_replay and recipe.distillation is None:
        text += ", apart from the weight of generative replay, which was adapted on the validation images"
    if recipe.keep_best and version.validation.trials >= MIN_VALIDATION_TRIALS:
        return f"{text}, and its epoch was chosen on the validation images."
    return f"{text}."


def methods_paragraph(settings: Settings, model: ModelCurves, sessions: Sequence[SessionStatus]) -> str:
    """Describes how a model's latest version was trained and scored. `sessions` are all of its subject's."""
    version = model.versions[-1]
    recipe = model.recipe
    clip = f"OpenAI's CLIP {settings.clip}" if settings.clip in CLIP_MODELS else "a locally supplied CLIP model"
    is_retired_version = isinstance(recipe, LinearRecipe) and not version.record.encoding_model
    sentences = [
        *_glm(version, sessions),
        _preprocessing(version, sessions, settings.simulated),
        f"They were decoded with Voxelkeep {version.record.software['voxelkeep']}.",
        f"Each image was represented by {_TARGETS[recipe.target]} of {clip}.",
        f"The model was {_EARLIER_DECODER if is_retired_version else _model(recipe)}.",
    ]
    if recipe.target == "layered" and recipe.linear_recipe:
        sentences.append("Each voxel's regression was averaged over Gaussian receptive fields by marginal likelihood.")
    if version.record.donors:
        others = counted(len(version.record.donors), "other participant")
        if version.record.retired:
            sentences.append(f"The responses predicted for {others} served as further image features.")
        else:
            sentences.append(f"The feature tuning of {others} served as a prior for the regression.")
    if settings.test_images_listed:
        test_images = "A fixed list of images was"
    else:
        test_images = "About 10% of the images, chosen by a hash of their pixels, were"
    sentences.append(f"{test_images} held out for testing, and about 10% served as validation images.")
    if isinstance(recipe.linear_recipe, LinearRecipe):
        sentences.append(_linear_settings(recipe.linear_recipe, version))
    if isinstance(recipe, NetworkRecipe):
        sentences.append(_network_settings(recipe, version))
    if pool := version.brain_to_image.pool:
        sentences.append(
            f"Accuracy is the exact expectation over draws of distractors for {pool}-way and pairwise retrieval "
            "on single trials, with 95% intervals bootstrapped over images."
        )
    return " ".join(sentences)


def _model_table(model: ModelCurves) -> Table:
    """Tabulates when, how and where a model's latest version was made."""
    version = model.versions[-1]
    parent = version.parent or "scratch"
    rows = [
        ["Version", f"{version.version}, from {parent}, made {version.created:%Y-%m-%d %H:%M} UTC"],
        ["Recipe", settings_text(model.recipe.model_dump())],
        ["Chosen by the fit", settings_text(dict(version.record.chosen))],
        ["Size and time", wording.cost(version.record)],
        ["Software", settings_text(dict(version.record.software))],
    ]
    if version.donors:
        rows.append(["Borrowed from", ", ".join(version.donors)])
    return Table(f"Model {model.name}", header=[], rows=rows)


def provenance_section(methods: str, models: Sequence[ModelCurves]) -> Section:
    blocks: list[Block] = [Paragraph(methods, tone="note", label="Methods")] if methods else []
    blocks += [_model_table(model) for model in models]
    return Section("Provenance", blocks)
