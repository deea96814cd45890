"""Recognises the same betas again, also in other units or saved with less precision."""

import numpy as np
from numpy.typing import NDArray

from voxelkeep.scoring.outliers import robustly_scaled

_FEWEST_TRIALS = 10
_LARGEST_DEVIATION = 5.0  # Two scans with a spike in the same trial are not the same scan.
_SAME = 0.9999


def signature(betas: NDArray[np.float32]) -> NDArray[np.float32]:
    """Sums each trial of `betas` (trials x voxels) into one number, with fixed weights that follow no anatomy."""
    scaled = robustly_scaled(betas, np.ones(len(betas), bool))
    weights = np.sin(np.arange(1, scaled.shape[1] + 1) ** 2)
    sums: NDArray[np.float32] = (scaled.clip(-_LARGEST_DEVIATION, _LARGEST_DEVIATION) @ weights).astype(np.float32)
    return sums


def is_same_scan(first: NDArray[np.float32], second: NDArray[np.float32]) -> bool:
    """Says whether two signatures are of the same betas."""
    if len(first) != len(second) or len(first) < _FEWEST_TRIALS or not first.std() or not second.std():
        return False
    return bool(abs(np.corrcoef(first, second)[0, 1]) > _SAME)
