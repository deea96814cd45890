import pytest

from tests.support.brief_fits import fits


@pytest.fixture(scope="module", autouse=True)
def _full_fits():
    with fits(brief=False):
        yield
