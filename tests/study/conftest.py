import numpy as np
import pytest

from tests.support.nothing import add, write_pictures
from voxelkeep import Study


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    return folder, *write_pictures(folder, 600)


class Scanner:
    """A study of smooth pictures, and a brain that responds to them."""

    def __init__(self, pictures, clip, path):
        folder, names, features = pictures
        self.study = Study.create(path, folder, clip=clip)
        self.random = np.random.default_rng(0)
        self.names = np.array(names)
        self.responses = features @ self.random.normal(size=(48, 100)) / 7

    def add(self, number, trials, noise=1.5, shift=0, signal=1, change=lambda betas: betas, **options):
        shown = self.random.permutation(600)[:trials]
        betas = signal * self.responses[shown] + noise * self.random.normal(size=(trials, 100))
        add(self.study, number, change(np.roll(betas, shift, 0)), self.names[shown], runs=4, **options)
        return self.study.check("s1", number)

    @property
    def subject(self):
        return self.study.status().subject("s1")


@pytest.fixture
def scanner(pictures, lab, tmp_path):
    return Scanner(pictures, lab.clip, tmp_path / "study")
