"""Stand-in targets, for sizes at which drawing and embedding real images would take too long."""

import numpy as np
from numpy.typing import NDArray

_FEATURES = 256


def synthetic_images(
    count: int, shape: tuple[int, int], seed: int = 0
) -> tuple[NDArray[np.float32], NDArray[np.float16]]:
    """Features that drive the voxels, and targets of `shape` that reflect them imperfectly."""
    random = np.random.default_rng(seed)
    spectrum = np.arange(1, _FEATURES + 1, dtype=np.float32) ** -0.5
    features = random.standard_normal((count, _FEATURES), dtype=np.float32) * spectrum
    size = shape[0] * shape[1]
    targets = features @ random.standard_normal((_FEATURES, size), dtype=np.float32)
    targets += 2 * random.standard_normal(targets.shape, dtype=np.float32)
    targets += 3 * random.standard_normal(size, dtype=np.float32)
    return features, (targets / np.sqrt(size)).astype(np.float16).reshape(count, *shape)
