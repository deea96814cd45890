import inspect

import pytest
from pydantic import TypeAdapter

from tests.support.errors import refused
from voxelkeep.learning import ContinualNetwork, EncodingModel, factory
from voxelkeep.learning.networks.registry import ENCODER_BUILDERS, LAYER_PROTECTIONS, LOGIT_PROTECTIONS
from voxelkeep.learning.recipes import ENCODERS, MODEL_TYPES, PROTECTIONS, RECIPES, AnyRecipe, named_recipe


@pytest.mark.parametrize("name", MODEL_TYPES)
def test_a_listed_model_has_its_estimator(name):
    assert isinstance(factory._new_estimator(RECIPES[name]), ContinualNetwork if name in ENCODERS else EncodingModel)


def test_the_registry_has_code_for_exactly_the_names_that_recipes_offer():
    assert sorted(ENCODER_BUILDERS) == sorted(ENCODERS)
    assert sorted([*LAYER_PROTECTIONS, *LOGIT_PROTECTIONS]) == sorted(PROTECTIONS)


@pytest.mark.parametrize("name", PROTECTIONS)
def test_a_listed_protection_compares_old_with_new(name):
    assert len(inspect.signature((LAYER_PROTECTIONS | LOGIT_PROTECTIONS)[name]).parameters) == 2


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_in_another_record_keeps_all_its_settings(name):
    field = TypeAdapter(AnyRecipe)
    assert field.validate_json(field.dump_json(RECIPES[name])) == RECIPES[name]


def test_an_unknown_encoder_is_refused_with_the_choices():
    with refused("unknown_encoder", "'cnn'.*linear, mlp, dft"):
        named_recipe("mlp", "mlp", {"encoder": "cnn"})
