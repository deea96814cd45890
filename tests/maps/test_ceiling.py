from collections import Counter

import numpy as np
import pytest

from tests.support.errors import refused
from voxelkeep.maps.ceiling import figures_of
from voxelkeep.metrics import noise_ceiling
from voxelkeep.metrics.ceiling import (
    GROUPS,
    RepeatNoise,
    Variance,
    ceiling_of_averages,
    independent_presentations,
    ncsnr,
    z_scores,
)


def measure(*sessions):
    """Each session is its betas, and the image of each trial."""
    presentations = Counter(image for _, images in sessions for image in images if image is not None)
    groups = {image: place % GROUPS for place, image in enumerate(presentations)}
    repeats = RepeatNoise(presentations, groups, sessions[0][0].shape[1])
    for betas, images in sessions:
        repeats.add(z_scores(betas.astype(np.float32), np.ones(len(betas), bool)), images)
    return repeats.variance()


def simulate(random, ceilings, images=600, sessions=3):
    """Shows each image once a session. Every session has its own gain and offset."""
    responses = random.normal(size=(images, len(ceilings))) * np.sqrt(ceilings)
    for session in range(sessions):
        noise = random.normal(size=responses.shape) * np.sqrt(1 - ceilings)
        yield (responses + noise) * (1 + session) + 10 * session, list(range(images))


def test_a_case_worked_by_hand():
    # The betas have mean 10 and variance 32/8 = 4, so a z-score is (beta - 10) / 2.
    betas = np.array([[13], [13], [11], [7], [9], [9], [9], [9]])
    assert (betas.mean(), betas.var()) == (10, 4)
    # Image a: 1.5, 1.5, 0.5 has variance 1/3. Image b: -1.5, -0.5 has 1/2. Image c has 0, and d is shown once.
    # Their mean is 5/18. NSD z-scores by the unbiased variance, 32/7, so the noise is 7/8 of that: 35/144.
    # The signal is 109/144, and so ncsnr² = 109/35.
    single = measure((betas, list("aaabbccd"))).explained().value
    ratio = ncsnr(single)
    assert single == pytest.approx([109 / 144])
    assert ratio**2 == pytest.approx([109 / 35])
    assert ceiling_of_averages(ratio, [1]) == pytest.approx([109 / (109 + 35)])
    assert ceiling_of_averages(ratio, [3]) == pytest.approx([109 / (109 + 35 / 3)])
    # A = 1, B = 2 and C = 1, so 1/n = (1/3 + 2/2 + 1) / 4 = 7/12.
    assert ceiling_of_averages(ratio, [3, 2, 2, 1]) == pytest.approx([109 / (109 + 35 * 7 / 12)])


def test_a_known_ceiling_is_found_in_each_voxel():
    truth = np.linspace(0, 0.8, 200)
    found = measure(*simulate(np.random.default_rng(0), truth)).explained()
    assert abs((found.value - truth).mean()) < 0.005
    assert abs(found.value - truth).max() < 0.1
    assert (abs(found.value - truth) <= found.margin).mean() > 0.92


@pytest.mark.parametrize("truth", [0.1, 0.8])
def test_the_interval_holds_a_known_ceiling_about_as_often_as_it_says(truth):
    found = measure(*simulate(np.random.default_rng(5), np.full(1000, truth), images=100)).explained()
    assert 0.92 < (abs(found.value - truth) <= found.margin).mean() < 0.98


def test_noise_alone_has_no_ceiling_though_half_the_voxels_seem_to():
    noise = measure(*simulate(np.random.default_rng(1), np.zeros(2000), images=60, sessions=2))
    assert noise.explained().value.clip(min=0).mean() > 0.04
    assert figures_of(noise.pooled(), 60).ceiling.value < 0.01


def test_noise_that_a_run_shares_does_not_pass_for_signal():
    random = np.random.default_rng(2)
    runs = np.repeat(np.arange(12), 40)
    # Each image is shown twice running, in each of two runs.
    images = [f"{run // 2}-{image}" for run in range(12) for image in random.permutation(20).repeat(2)]
    shared = np.repeat(random.normal(size=(240, 300)), 2, axis=0)
    betas = shared + random.normal(size=(480, 300))
    assert measure((betas, images)).pooled().explained().value > 0.12
    counted = independent_presentations(images, runs.tolist())
    assert abs(measure((betas, counted)).pooled().explained().value) < 0.02


def test_noise_has_no_ceiling_in_a_short_session_either():
    images = np.random.default_rng(0).permutation(np.arange(60) % 20).tolist()
    noise = measure((np.random.default_rng(1).normal(size=(60, 4000)), images))
    assert abs(noise.pooled().explained().value) < 0.008


def test_a_fixed_order_of_the_runs_and_copied_betas_give_no_ceiling():
    random = np.random.default_rng(0)
    runs = np.repeat([1, 2, 3], 40)
    course = np.tile(random.normal(size=(40, 50)), (3, 1))
    with refused("too_few_repeats"):
        noise_ceiling(course + random.normal(size=(120, 50)), np.arange(120) % 40, runs)
    shuffled = np.concatenate([random.permutation(40) for _ in range(3)])
    with refused("too_few_repeats"):
        noise_ceiling(course[shuffled], shuffled, runs)


def test_without_runs_only_distant_repeats_count():
    images = ["a", "a", *range(40), "a"]
    counted = independent_presentations(images, [1] * len(images))
    assert (counted[:2], counted[-1]) == (["a", None], "a")


def test_a_voxel_without_data_in_a_session_is_judged_on_the_others():
    sessions = list(simulate(np.random.default_rng(3), np.full(4, 0.5)))
    sessions[0][0][:, 0] = 0
    sessions[1][0][::2, 1] = np.nan
    for betas, _ in sessions:
        betas[:, 3] = np.nan
    found = measure(*sessions).explained().value
    assert found[:3] == pytest.approx([0.5] * 3, abs=0.08)
    assert np.isnan(found[3])


def test_no_share_is_given_of_a_ceiling_that_may_be_zero():
    random = np.random.default_rng(4)
    total = np.ones((GROUPS, 1))
    errors = Variance(0.9 * total + random.normal(0, 0.01, total.shape), total)
    clear = Variance(0.6 * total + random.normal(0, 0.01, total.shape), total)
    unclear = Variance(0.97 * total + random.normal(0, 0.3, total.shape), total)
    assert figures_of(clear, 100, errors, 100).share.value == pytest.approx(0.25, abs=0.02)
    assert figures_of(unclear, 100, errors, 100).share is None
    assert figures_of(clear, 100, errors, 19).share is None
    assert figures_of(clear, 19, errors, 100).ceiling is None


def test_on_arrays_each_session_is_z_scored_and_trials_without_an_image_are_left_out():
    truth = np.linspace(0, 0.8, 200)
    by_session = list(simulate(np.random.default_rng(0), truth))
    betas = np.vstack([*(betas for betas, _ in by_session), np.full((2, 200), 1e6)])
    images = [*(f"{image}.png" for _, images in by_session for image in images), None, np.nan]
    found = noise_ceiling(betas, images, sessions=[*np.repeat(["a", "b", "c"], 600), "a", "d"])
    assert found.ceiling == pytest.approx(measure(*by_session).explained().value.clip(min=0))
    assert found.repeated_images == 600 and found.overall.low < truth.mean() < found.overall.high
    assert found.averaged_ceiling == pytest.approx(found.ncsnr**2 / (found.ncsnr**2 + 1 / 3))


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"betas": np.zeros(90)}, "invalid_shape"),
        ({"betas": np.full((90, 2), np.inf)}, "not_finite"),
        ({"images": np.arange(89)}, "invalid_shape"),
        ({"images": np.arange(90)}, "too_few_repeats"),
        ({"images": np.arange(90) // 3}, "too_few_repeats"),
        ({"runs": np.arange(90) % 2}, "too_few_repeats"),
        ({"sessions": 1}, "invalid_shape"),
    ],
)
def test_bad_arrays_are_refused(changes, code):
    arguments = {"betas": np.random.default_rng(0).normal(size=(90, 2)), "images": np.arange(90) % 30}
    assert noise_ceiling(**arguments).overall
    with refused(code):
        noise_ceiling(**arguments | changes)
