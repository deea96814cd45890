import inspect

import pytest

from voxelkeep import Study

_PUBLIC = ["__init__", *(name for name in vars(Study) if not name.startswith("_"))]


@pytest.mark.parametrize("name", _PUBLIC)
def test_a_public_member_of_study_documents_its_arguments_and_its_result(name):
    member = getattr(Study, name)
    assert member.__doc__
    if isinstance(member, property):
        return
    signature = inspect.signature(member)
    arguments = set(signature.parameters) - {"self", "overwrite"}  # The class explains that one.
    assert {argument for argument in arguments if f"`{argument}`" not in member.__doc__} == set()
    assert signature.return_annotation == "None" or "returns" in member.__doc__.casefold()
