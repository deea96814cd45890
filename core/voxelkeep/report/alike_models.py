"""Finds the models that say the same as another, so that a report shows each finding once."""

from collections.abc import Sequence
from typing import NamedTuple

from voxelkeep.models.curves import ModelCurves
from voxelkeep.recipes import DIRECTIONS
from voxelkeep.scores import Score, Trend

_LARGEST_GAP = 0.01


class Twin(NamedTuple):
    """A model that is only named, and the one that is shown in its place."""

    model: ModelCurves
    same_as: ModelCurves


class ShownModels(NamedTuple):
    """The models that a report shows in full, its headline first, and the others."""

    distinct: list[ModelCurves]
    twins: list[Twin]

    @property
    def every(self) -> list[ModelCurves]:
        return [*self.distinct, *(twin.model for twin in self.twins)]


def _score_alike(first: Score | None, second: Score | None) -> bool:
    if first is None or second is None:
        return first is second
    top1_gap = abs(first.top1.value - second.top1.value)
    two_way_gap = abs(first.two_way.value - second.two_way.value)
    return first.pool == second.pool and max(top1_gap, two_way_gap) <= _LARGEST_GAP


def _forgetting_trend(model: ModelCurves) -> Trend | None:
    forgetting = model.forgetting["brain_to_image"]
    return forgetting.backward_transfer.trend if forgetting else None


def say_the_same(first: ModelCurves, second: ModelCurves) -> bool:
    """Says whether two models know the same sessions, have the same verdicts, and score within a point."""
    one = first.versions[-1]
    other = second.versions[-1]
    if one.sessions != other.sessions or one.verdict != other.verdict:
        return False
    if _forgetting_trend(first) != _forgetting_trend(second):
        return False
    return all(_score_alike(one.record.test[direction], other.record.test[direction]) for direction in DIRECTIONS)


def sort_models(models: Sequence[ModelCurves], headline: ModelCurves) -> ShownModels:
    """Parts the models into those that say something of their own, and those that do not."""
    shown = ShownModels(distinct=[headline], twins=[])
    for model in models:
        if model is headline:
            continue
        same_as = next((other for other in shown.distinct if say_the_same(model, other)), None)
        if same_as:
            shown.twins.append(Twin(model, same_as))
        else:
            shown.distinct.append(model)
    return shown
