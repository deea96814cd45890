"""Loads, while a worker stands by, what an update would otherwise load at its first use."""

import numpy as np

from voxelkeep.learning.continual_network import ContinualNetwork
from voxelkeep.learning.feature_grid import TOKENS

_IMAGES = 100
_VOXELS = 200
_CHANNELS = 32


def warm_up(opens_device: bool) -> None:
    """Imports CLIP's library, and trains on a little noise, since torch loads its kernels when they are first run."""
    import open_clip  # noqa: F401

    random = np.random.default_rng(0)
    betas = random.standard_normal((_IMAGES, _VOXELS))
    features = random.standard_normal((_IMAGES, TOKENS * _CHANNELS))
    ContinualNetwork(receptive_fields=True, device="auto" if opens_device else "cpu").fit(betas, features)
