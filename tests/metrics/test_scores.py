from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support.errors import refused
from voxelkeep.metrics import retrieval_accuracy
from voxelkeep.metrics.ranking import brain_to_image, image_to_brain
from voxelkeep.metrics.retrieval import Ranks, estimate, forgetting, paired_change, score
from voxelkeep.metrics.scores import Estimate, judge


def ranks(values, candidates, images=None):
    return Ranks(np.array(values), np.full(len(values), candidates), np.array(images or range(len(values))))


@given(st.lists(st.integers(0, 4), min_size=2, max_size=9), st.data())
def test_n_way_accuracy_equals_brute_force_with_ties_as_misses(scores, data):
    pool = data.draw(st.integers(2, len(scores)))
    top = data.draw(st.integers(1, 5))
    draws = list(combinations(scores[1:], pool - 1))
    expected = np.mean([sum(rival >= scores[0] for rival in draw) < top for draw in draws])
    found = brain_to_image(torch.tensor([scores]).float(), torch.tensor([0]))
    assert found.hits(pool, top)[0] == pytest.approx(expected)


def test_the_two_directions_differ_on_an_asymmetric_matrix():
    scores = torch.tensor([[1.0, 0, 0], [2, 3, 0], [4, 5, 6]])
    shown = torch.arange(3)
    assert brain_to_image(scores, shown).rank.tolist() == [1, 1, 1]
    assert image_to_brain(scores, shown).rank.tolist() == [3, 2, 1]


def test_repeats_are_not_rivals_for_their_image():
    found = image_to_brain(torch.tensor([[9.0, 0], [5, 0], [1, 7]]), torch.tensor([0, 0, 1]))
    assert (found.rank.tolist(), found.candidates.tolist()) == ([1, 1, 1], [2, 2, 3])


@pytest.mark.parametrize("value", [0.0, float("nan")])
@pytest.mark.parametrize("direction", [brain_to_image, image_to_brain])
def test_a_model_that_says_nothing_scores_nothing(value, direction):
    assert score(direction(torch.full((4, 4), value), torch.arange(4))).two_way.value == 0


def test_a_score_states_its_real_pool_and_is_none_without_trials():
    found = score(ranks([1, 12], 12))
    assert (found.pool, found.trials, found.top1.value, found.chance("top1")) == (12, 2, pytest.approx(0.5), 1 / 12)
    assert score(ranks([1], 1000)).pool == 200
    assert score(ranks([], 200)) is None


@pytest.mark.parametrize("pool", [10, 200])
def test_the_accuracy_of_an_array_is_a_studys_score_also_with_ties_and_nan(pool):
    random = np.random.default_rng(0)
    shown = random.integers(40, size=90)
    scores = random.integers(5, size=(90, 40)) + 3.0 * np.eye(40)[shown]
    scores[random.random(scores.shape) < 0.05] = np.nan
    found = retrieval_accuracy(scores, shown.tolist(), pool)
    assert found == score(brain_to_image(torch.tensor(scores), torch.tensor(shown)), pool)
    assert (found.pool, found.trials) == (min(pool, 40), 90)
    assert retrieval_accuracy(np.ones((4, 4)), range(4)).two_way.value == 0


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"scores": np.zeros(3)}, "invalid_shape"),
        ({"scores": np.zeros((3, 1))}, "invalid_shape"),
        ({"scores": [[1, 2], [3]]}, "invalid_array"),
        ({"true_columns": [0, 1]}, "invalid_shape"),
        ({"true_columns": ["a", "b", "c"]}, "invalid_dtype"),
        ({"true_columns": [1, 2, 3]}, "invalid_column"),
        ({"true_columns": [0, -1, 1]}, "invalid_column"),
        ({"true_columns": [0, 0.5, 1]}, "invalid_column"),
        ({"true_columns": [True, False, True]}, "invalid_column"),
        ({"pool": 1}, "invalid_argument"),
    ],
)
def test_bad_arrays_are_refused(changes, code):
    with refused(code):
        retrieval_accuracy(**{"scores": np.eye(3), "true_columns": [0, 1, 2]} | changes)


def test_intervals_resample_images_so_repeats_do_not_narrow_them():
    values = np.arange(30) % 2 * 1.0
    images = np.arange(30)
    assert estimate(values.repeat(5), images.repeat(5)) == estimate(values, images)


def test_nothing_but_misses_still_has_an_interval():
    assert score(ranks([50] * 10, 200)).top1.high == pytest.approx(0.3085, abs=1e-4)


def test_an_update_is_worse_only_if_it_is_so_beyond_doubt():
    change = paired_change(ranks([1] * 100, 11), ranks([2, 4] * 50, 11))
    assert change.value == pytest.approx(-0.2)
    assert (judge(change, images=5), judge(change, images=4)) == ("worse", "too_early")
    assert judge(Estimate(value=-0.1, low=-0.3, high=0.01), 500) == "same"
    assert judge(Estimate(value=-0.02, low=-0.035, high=-0.005), 500) == "same"
    assert judge(Estimate(value=-0.002, low=-0.0021, high=-0.0019), 500) == "same"


@pytest.mark.parametrize("images", [3, 5, 8, 30])
def test_an_interval_keeps_its_error_rate_with_few_images(images):
    random = np.random.default_rng(images)
    of_trial = np.repeat(np.arange(images), 20)
    changes = [estimate(random.normal(size=images)[of_trial], of_trial) for _ in range(600)]
    assert 0.02 < np.mean([change.trend != "same" for change in changes]) < 0.075


def test_best_minus_last_is_never_below_zero():
    assert forgetting([[ranks([4], 11), ranks([1], 11)]]).best_minus_last == 0


def test_backward_transfer_is_last_minus_first_and_leaves_out_the_newest_session():
    found = forgetting([[ranks([3], 11), ranks([1], 11), ranks([4], 11)], [ranks([11], 11)]])
    assert (found.trials, found.backward_transfer.value, found.best_minus_last) == pytest.approx((1, -0.1, 0.3))
