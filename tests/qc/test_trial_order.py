import numpy as np
import pytest

from voxelkeep.qc.trial_order import find_confound

RUNS = np.repeat(np.arange(4), 96)


def confound(kinds, seed, runs=RUNS, images=None):
    random = np.random.default_rng(seed)
    images = np.arange(len(kinds)) if images is None else images
    features = random.normal(size=(kinds.max() + 1, 50))[kinds] + 1.5 * random.normal(size=(len(kinds), 50))[images]
    problem = find_confound(images, features.astype(np.float32), runs)
    return problem and problem.details


@pytest.mark.parametrize("seed", range(10))
def test_randomised_orders_are_not_confounded(seed):
    random = np.random.default_rng(seed)
    balanced = np.concatenate([random.permutation(8) for _ in range(48)])
    one_order = np.tile(random.permutation(96), 4)
    assert confound(random.integers(8, size=384), seed) is None
    assert confound(balanced, seed) is None
    assert confound(balanced[:32].repeat(12), seed) is None
    assert confound(one_order % 8, seed, images=one_order) is None


@pytest.mark.parametrize(("kinds", "block"), [(2, 1), (8, 1), (4, 6)])
def test_a_cycle_is_found_also_of_blocks(kinds, block):
    found = confound(np.arange(384) // block % kinds, 0)
    assert found["confound"] == "cycle" and abs(found["period"] - kinds * block) <= block // 2


def test_the_same_order_of_categories_in_runs_of_other_lengths_is_found():
    order = np.random.default_rng(0).integers(8, size=120)
    runs = np.repeat([1, 2], [120, 100])
    assert confound(np.r_[order, order[:100]], 0, runs) == {"confound": "place"}
