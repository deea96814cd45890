import numpy as np
import pytest
import torch
from PIL import Image

from voxelkeep.metrics import ranking
from voxelkeep.metrics.ranking import class_scores
from voxelkeep.metrics.retrieval import estimate
from voxelkeep.vision.similarity import pixel_similarity


@pytest.mark.parametrize(("rows", "count"), [(1000, 16), (70, 100), (65, 5)])
def test_chunked_search_is_exact(rows, count, monkeypatch):
    monkeypatch.setattr(ranking, "_GALLERY_ROWS_AT_ONCE", 64)
    monkeypatch.setattr(ranking, "_BLOCK_COLUMNS", 3)
    torch.manual_seed(0)
    queries = torch.randn(7, 12)
    gallery = torch.randn(rows, 12)
    assert torch.equal(
        ranking.nearest(queries, gallery, count)[1], (queries @ gallery.T).argsort(descending=True)[:, :count]
    )


def test_always_naming_the_commonest_class_is_at_chance():
    scores = torch.tensor([[6.0, 5, 4, 3, 2, 1]] * 10)
    truth = torch.tensor([0] * 7 + [1, 1, 5])
    found = {
        name: (value.value, chance) for name, (value, chance) in class_scores(scores, truth, torch.arange(10)).items()
    }
    assert found == {
        "top-1": (0.7, 0.7),
        "top-5": (0.9, pytest.approx(1)),
        "balanced top-1": pytest.approx((1 / 3, 1 / 3)),
    }


def test_seeds_that_disagree_widen_an_interval():
    found = estimate(np.array([[-1.0] * 50, [2.0] * 50, [2.0] * 50]), np.arange(50))
    assert found.value == 1 and found.low <= 0 and found.high == pytest.approx(2, abs=0.1)


def test_pixel_similarity_by_hand():
    ramp = Image.linear_gradient("L").convert("RGB")
    assert pixel_similarity(ramp, ramp) == pytest.approx((1, 1))
    assert pixel_similarity(ramp, ramp.rotate(180))[0] == pytest.approx(-1, abs=1e-3)
    dark, light = (Image.new("RGB", (9, 9), (level,) * 3) for level in (51, 204))
    assert pixel_similarity(dark, light) == pytest.approx(
        (0, (2 * 0.2 * 0.8 + 1e-4) / (0.2**2 + 0.8**2 + 1e-4)), abs=1e-3
    )
