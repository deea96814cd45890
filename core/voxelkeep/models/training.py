"""A network's training record as charts and words, the same in the window and the report."""

from collections.abc import Sequence

from voxelkeep import wording
from voxelkeep.charts import Chart, Point, Series
from voxelkeep.models.curves import ModelCurves
from voxelkeep.models.status import VersionStatus
from voxelkeep.recipes import PROTECTIONS, NetworkRecipe
from voxelkeep.sessions.status import SessionStatus

_NO_RECORD = "Only a network keeps a training record. The linear decoder is refitted on all sessions at each update."
_LAYER_NAMES = ("early layer", "middle layer", "late layer")


def _term_names(recipe: NetworkRecipe) -> tuple[str, str, str]:
    contrastive = "contrastive" if recipe.weighting == "none" else "DCL"
    protection = PROTECTIONS[recipe.protection].title if recipe.protection in PROTECTIONS else ""
    return "SoftCLIP" if recipe.loss == "softclip" else contrastive, protection, "replay"


def loss_chart(model: ModelCurves, version: VersionStatus) -> Chart:
    """Charts the weighted terms of a version's loss over its training steps."""
    series = []
    if (record := version.training) and isinstance(model.recipe, NetworkRecipe):
        terms = (record.contrastive, record.protection, record.replay)
        for name, values in zip(_term_names(model.recipe), terms, strict=True):
            series.append(Series(name, [Point(step, value) for step, value in zip(record.steps, values, strict=False)]))
    return Chart(
        title=f"Loss terms of version {version.version}",
        caption="Each term is shown with its weight. Training lowers their sum.",
        x_label="Training step",
        y_label="Loss",
        series=series,
        is_percent=False,
        when_empty="This version has no training record." if model.is_network else _NO_RECORD,
    )


def angle_chart(model: ModelCurves) -> Chart:
    """Charts how far each update moved the three layers that AFM holds."""
    series = [Series(name, []) for name in _LAYER_NAMES]
    for version in model.versions:
        angles = version.training.angles if version.training else []
        for layer, angle in zip(series, angles, strict=False):
            layer.points.append(Point(version.version, angle, session=version.sessions[-1]))
    return Chart(
        title="Layer movement",
        caption="The mean angle between a layer's features before and after each update. AFM penalises it.",
        x_label="Version",
        y_label="Degrees",
        series=series,
        is_percent=False,
        when_empty="It is measured from a network's second version on." if model.is_network else _NO_RECORD,
    )


def _weight_sentence(recipe: NetworkRecipe, weights: list[float], new_sessions: list[SessionStatus]) -> str:
    """Words the weights that the new sessions had in the loss, and where they came from."""
    if recipe.weighting == "none":
        return "Every session had the same weight."
    if recipe.weighting == "responses" and [session.weight for session in new_sessions] == weights[:1]:
        return f"Its DCL weight was {new_sessions[0].weight_in_words}."
    text = f"DCL weights were {min(weights):.3f} to {max(weights):.3f}."
    by_activation = [
        each for each in new_sessions if recipe.weighting == "activation" or each.response_accuracy is None
    ]
    if any(session.quality.arrived_z_scored for session in by_activation):
        text += " Those from voxel activation carry no information here, because the betas arrived z-scored."
    return text


def training_summary(model: ModelCurves, version: VersionStatus, sessions: Sequence[SessionStatus]) -> str:
    """Words what a version learned, at what cost, and with which weights. `sessions` are all of its subject's."""
    numbers = version.new_sessions or version.sessions
    sentences = [f"Version {version.version} learned {wording.sessions(numbers)}: {wording.cost(version.record)}."]
    if (record := version.training) and isinstance(model.recipe, NetworkRecipe):
        new_sessions = [session for session in sessions if session.number in numbers]
        sentences.append(_weight_sentence(model.recipe, record.session_weights, new_sessions))
        if record.angles:
            early, middle, late = record.angles
            sentences.append(f"Its three layers moved by {early:.1f}°, {middle:.1f}° and {late:.1f}°.")
    return " ".join(sentences)
