"""Asserts errors by their code, so that their wording can change."""

import re
from contextlib import contextmanager

import pytest

from voxelkeep.errors import InputError


@contextmanager
def refused(code, facts="", fix=None, kind=InputError):
    """Expects an error of this kind and code. Its message must match the pattern `facts`, and it must offer `fix`."""
    with pytest.raises(kind) as caught:
        yield caught
    error = caught.value
    assert error.code == code, error.message
    assert re.search(facts, error.message), error.message
    assert fix is None or fix in error.fixes, error.fixes
