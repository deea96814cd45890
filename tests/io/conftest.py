from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from tests.support.formats import nifti


@dataclass
class Scan:
    folder: Path
    volumes: np.ndarray
    mask: np.ndarray
    mask_file: Path
    table: Path
    names: list

    @property
    def matrix(self):
        return self.volumes[self.mask].T


@pytest.fixture
def scan(lab, tmp_path):
    """Twelve trials on a 5 x 6 x 7 grid, in steps of 1/300 so that every format holds them exactly."""
    random = np.random.default_rng(0)
    folder = tmp_path / "scan"
    folder.mkdir()
    volumes = random.integers(1, 900, (5, 6, 7, 12)).astype(np.float32) / np.float32(300)
    mask = random.uniform(size=(5, 6, 7)) < 0.4
    names = lab.names[100:112]
    (table := folder / "trials.csv").write_text("\n".join(["image", *names]))
    return Scan(folder, volumes, mask, nifti(folder / "mask.nii.gz", mask.astype(np.uint8)), table, names)
