"""A simulated participant whose voxels have known receptive fields."""

import numpy as np
from scipy.ndimage import gaussian_filter

CHANNELS = 84  # With 50 tokens, that is a width that `embed_images` could give.


def features_of(grid):
    """Lays images x 7 x 7 x channels out in rows. The token for the whole image is a function of all the places."""
    places = grid.reshape(len(grid), 49, -1)
    return np.concatenate([places, abs(places).mean(1, keepdims=True) * 20], 1).reshape(len(grid), -1).astype("f4")


class Participant:
    """Each voxel reads its own channels through a Gaussian window. `x` is to the right, and `y` upwards."""

    def __init__(self, images=500, voxels=80, noise=1.0, seed=0):
        self.random = np.random.default_rng(seed)
        self.noise = noise
        grid = self.random.normal(size=(images, 7, 7, CHANNELS)) / np.arange(1, CHANNELS + 1)
        self.grid = gaussian_filter(grid, (0, 0.6, 0.6, 0))
        self.features = features_of(self.grid)
        self.x, self.y = self.random.uniform(-0.43, 0.43, (2, voxels))
        columns = (np.arange(7) - 3) / 7
        distances = (columns[None, :, None] - self.x) ** 2 + (-columns[:, None, None] - self.y) ** 2
        weights = np.exp(-distances / (2 * 0.1**2))[:, :, None] * self.random.normal(size=(CHANNELS, voxels))
        signal = self.grid.reshape(images, -1) @ weights.reshape(-1, voxels)
        self.signal = signal / signal.std(0)

    def betas(self, images):
        signal = self.signal[images]
        return signal + self.noise * self.random.normal(size=signal.shape)
