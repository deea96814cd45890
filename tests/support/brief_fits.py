"""Shortens every fit, for the many tests that are about what happens around a model, and not how well it learns.

Tests of accuracy, chance and leaks ask for the fixture `full_fits`.
"""

from contextlib import contextmanager

import pytest

from voxelkeep.learning.encoding import fitting, receptive_fields
from voxelkeep.learning.networks import teacher
from voxelkeep.learning.recipes import NetworkRecipe

_BRIEF = {
    (fitting, "_components"): lambda recipe, voxels: min(recipe.components, 48),
    (fitting.HyperparameterSearch, "_walk"): lambda search, name, values: False,
    (fitting, "_ENOUGH_HELD_OUT_BETAS"): 0,
    (receptive_fields, "_CHEAP_REGRESSIONS"): 0,
    (teacher, "_TRIALS_FOR_SLOPES"): 2,
    (teacher, "_AXES_AT_ONCE"): 64,
    (NetworkRecipe, "epochs_for"): lambda recipe, voxels: recipe.epochs or 2,
}
_FULL = {place: getattr(*place) for place in _BRIEF}


def are_brief():
    return all(getattr(*place) is value for place, value in _BRIEF.items())


@contextmanager
def fits(brief):
    """A context in which fits in this process are brief, or else as the product makes them."""
    with pytest.MonkeyPatch.context() as patch:
        for (owner, name), value in (_BRIEF if brief else _FULL).items():
            patch.setattr(owner, name, value)
        yield
