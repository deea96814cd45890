"""What a look inside a version leaves in the cache."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from voxelkeep.store.arrays import Bundle, Integers


@dataclass(frozen=True)
class Insight(Bundle):
    """A look inside one version."""

    images: Integers  # some test images, each with one of its trials
    similarity: NDArray[np.float32]  # those trials x those images
    brain_map: NDArray[np.float32]  # those trials x 2; no rows with fewer than three images
    image_map: NDArray[np.float32]  # those images x 2, likewise
    filters: NDArray[np.float32]  # blocks x frequencies x channels; NaN past a narrower block's width
    voxel_signal: NDArray[np.float32]  # a correlation for each voxel; NaN with too few validation trials
