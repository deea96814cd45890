from dataclasses import replace

import pytest
import torch

from tests.learning.lessons import CPU, Course
from voxelkeep.learning import linear, ridge
from voxelkeep.learning.decoders import LinearDecoder
from voxelkeep.learning.linear import fit_linear
from voxelkeep.learning.ridge import Ridge, VoxelProducts
from voxelkeep.progress import SILENT
from voxelkeep.recipes import LinearRecipe
from voxelkeep.store.files import StudyFiles
from voxelkeep.tasks import products_cache

FIXED = LinearRecipe(penalty=1, whitening=2, trust=1)


@pytest.mark.parametrize("voxels", [60, 200, 700], ids=["over voxels", "first over trials", "over trials"])
def test_session_by_session_equals_all_at_once(voxels):
    course = Course(voxels)
    products = VoxelProducts()
    for number in range(1, 5):
        stepwise = fit_linear(course.lesson(number, number), FIXED, CPU.torch, products)
    at_once = course.lesson(1, 4)
    backwards = fit_linear(replace(at_once, new=at_once.new[::-1]), FIXED, CPU.torch)
    assert torch.allclose(course.scores(stepwise.decoder), course.scores(backwards.decoder), atol=2e-3)
    assert course.two_way(stepwise.decoder) > 0.8


@pytest.mark.parametrize("voxels", [60, 700])
def test_both_ways_of_solving_give_ridge_regression(voxels, monkeypatch):
    monkeypatch.setattr(ridge, "_BLOCK", 32)
    sessions = Course(voxels).training
    reduced = torch.randn(300, 5)
    x = torch.cat([session.read_betas() for session in sessions]).double()
    y = torch.cat([reduced[session.images] for session in sessions]).double()
    expected = torch.linalg.solve(x.T @ x + 50 * torch.eye(voxels), x.T @ y)
    solution = Ridge(sessions, reduced, voxels, VoxelProducts(), SILENT).solve(50)
    assert torch.allclose(solution.double(), expected, atol=1e-4)


def test_the_score_is_the_log_likelihood_ratio():
    p = 0.3
    v = -1.2
    r2 = torch.tensor([0.25])
    decoder = LinearDecoder((r2 * (1 - r2)).rsqrt()[None], torch.zeros(1), (r2 / (1 - r2)).sqrt()[None], r2)
    score = decoder.embed_trials(torch.tensor([[p]])) @ decoder.embed_images(torch.tensor([[[v]]])).T
    assert score.item() == pytest.approx((p * v - p**2 / 2 - 0.25 * v**2 / 2) / 0.75)


def test_too_few_validation_trials_choose_nothing():
    lesson = Course().lesson(1, 4)
    few = lesson.validation[:99]
    scrambled = replace(lesson.validation[:99], betas=-lesson.validation.betas[:99])
    fits = [fit_linear(replace(lesson, validation=trials), LinearRecipe(), CPU.torch) for trials in (few, scrambled)]
    assert torch.equal(*(fit.decoder.voxel_weights for fit in fits))


def test_walking_from_the_last_penalty_finds_what_a_full_search_does(monkeypatch):
    course = Course(400, signal=0.25)
    full = fit_linear(course.lesson(1, 4), LinearRecipe(), CPU.torch)
    monkeypatch.setattr(linear, "_FULL_SEARCH_UNKNOWNS", 0)
    assert fit_linear(course.lesson(1, 4), LinearRecipe(), CPU.torch, last_penalty=81.0).penalty == full.penalty


def test_when_voxels_and_trials_are_both_many_the_informative_voxels_are_kept(monkeypatch):
    monkeypatch.setattr(ridge, "MOST_UNKNOWNS", 50)
    course = Course(100, signal=torch.arange(100).lt(40).numpy().astype("float32") * 2)
    fit = fit_linear(course.lesson(1, 4), FIXED, CPU.torch)
    used = fit.decoder.voxel_weights.any(1)
    assert fit.voxels_used == used.sum() == 50
    assert used[:40].sum() >= 36


def test_a_damaged_cache_of_products_is_ignored(tmp_path, monkeypatch):
    monkeypatch.setattr(products_cache, "FEWEST_VOXELS", 0)
    path = tmp_path / "cache/1/voxel-products"
    products = VoxelProducts(["a"], "all", torch.rand(9, 9).tril())
    cache = products_cache.ProductsFile(StudyFiles(tmp_path), "cache/1/voxel-products")
    cache.save(products)
    assert torch.equal(cache.load().matrix, products.matrix)
    path.write_bytes(path.read_bytes()[:-20] + bytes(20))
    assert cache.load().sessions == []
