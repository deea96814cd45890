import inspect
from pkgutil import resolve_name

import pytest
from pydantic import TypeAdapter

from tests.support.errors import refused
from voxelkeep.learning.estimator import Estimator
from voxelkeep.learning.recipes import MODEL_TYPES, PROTECTIONS, RECIPES, AnyRecipe, named_recipe


@pytest.mark.parametrize("name", MODEL_TYPES)
def test_a_listed_decoder_can_learn_and_be_restored(name):
    assert isinstance(resolve_name(MODEL_TYPES[name].estimator)(), Estimator)


@pytest.mark.parametrize("name", PROTECTIONS)
def test_a_listed_protection_compares_old_with_new(name):
    assert len(inspect.signature(resolve_name(PROTECTIONS[name].distance)).parameters) == 2


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_in_another_record_keeps_all_its_settings(name):
    field = TypeAdapter(AnyRecipe)
    assert field.validate_json(field.dump_json(RECIPES[name])) == RECIPES[name]


def test_an_unknown_encoder_is_refused_with_the_choices():
    with refused("unknown_encoder", "'cnn'.*linear, mlp, dft"):
        named_recipe("mlp", "mlp", {"encoder": "cnn"})
