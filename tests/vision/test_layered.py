import numpy as np
import pytest
import torch

from voxelkeep.learning.feature_grid import CONTRAST_CHANNELS, gaussian_windows, is_grid_width
from voxelkeep.vision.clip import layered_features

CLASS = torch.arange(8.0)[None]
BLANK = torch.zeros(1, 3, 224, 224)


def layers(side=7, depth=12, width=8):
    return torch.randn(depth, 1, side * side, width, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("side", "depth", "width"), [(7, 12, 768), (16, 24, 1024), (4, 2, 64)])
def test_any_clip_gives_the_same_grid_and_a_width_that_shows_it(side, depth, width):
    features = layered_features(BLANK, list(layers(side, depth, width)), torch.ones(1, width))
    assert features.shape == (1, 50, width + CONTRAST_CHANNELS) and is_grid_width(features.numel())


@pytest.mark.parametrize(
    "width", [49, 512, 768, 28 * 28, 112 * 112, 224 * 224 * 3, 50 * 512, 50 * 768, 1000, 5000, 10_000]
)
def test_usual_features_of_other_kinds_are_not_taken_for_the_grid(width):
    assert not is_grid_width(width)


def test_a_change_at_the_top_right_shows_where_the_window_for_the_top_right_looks():
    marked, changed = BLANK.clone(), layers()
    marked[..., 40:56, 168:184] = 1
    changed[:, :, 1 * 7 + 5] *= -1
    before = layered_features(BLANK, list(layers()), CLASS)[0]
    window = gaussian_windows(np.array([[2 / 7, 2 / 7, 0.1]], np.float32))[0]
    for after in (layered_features(marked, list(layers()), CLASS), layered_features(BLANK, list(changed), CLASS)):
        assert (after[0] - before).norm(dim=1).argmax() == window.argmax() == 1 * 7 + 5
