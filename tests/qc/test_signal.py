import doctest

import numpy as np
import pytest

from tests.support.errors import refused
from tests.support.lab import exported
from voxelkeep.qc import signal, signal_test
from voxelkeep.store.lookup import get_session
from voxelkeep.vision import embed_images

TRIALS = 420
RUNS = np.arange(TRIALS) // 70 + 1
RANDOM = np.random.default_rng(0)
FEATURES = RANDOM.normal(size=(300, 10))[RANDOM.permutation(TRIALS) % 300]
NOISE = 3 * RANDOM.normal(size=(TRIALS, 60))
BETAS = FEATURES @ RANDOM.normal(size=(10, 60)) + NOISE


def test_the_example_runs():
    outcome = doctest.testmod(signal)
    assert outcome.attempted and not outcome.failed


def test_a_signal_is_found_in_any_units_and_the_arrays_are_left_alone():
    betas, features = BETAS.copy(), FEATURES.copy()
    result = signal_test(betas, features, RUNS)
    assert (result.signal, result.basis, result.trials, result.problem) == ("present", "images", TRIALS, None)
    assert (result.shift, result.swapped_runs) == (None, None)
    assert np.array_equal(betas, BETAS) and np.array_equal(features, FEATURES)
    assert signal_test(1e20 * BETAS + 5e20, 1e-20 * FEATURES, list(RUNS)).z == pytest.approx(result.z, rel=0.01)


def test_noise_has_no_signal_once_there_are_enough_trials():
    result = signal_test(NOISE, FEATURES, RUNS)
    assert (result.signal, result.problem.code) == ("absent", "no_signal")
    few = signal_test(NOISE[:100], FEATURES[:100])
    assert (few.signal, few.basis, few.problem) == ("unknown", "too_few", None)


def test_drift_in_a_blocked_design_is_not_taken_for_a_signal():
    random = np.random.default_rng(1)
    features = np.repeat(random.normal(size=(TRIALS // 20, 10)), 20, axis=0) + 0.3 * random.normal(size=(TRIALS, 10))
    result = signal_test(NOISE + random.normal(size=NOISE.shape).cumsum(0), features, RUNS)
    assert (result.signal, result.basis) == ("unknown", "regular_order")


@pytest.mark.parametrize("shift", [1, -3])
def test_a_shifted_table_is_located(shift):
    result = signal_test(np.roll(BETAS, shift, axis=0), FEATURES, RUNS)
    assert (result.signal, result.basis, result.shift) == ("absent", "problem", shift)


def test_a_shift_in_part_of_the_table_is_located():
    result = signal_test(np.r_[BETAS[:300], np.roll(BETAS[300:], 1, axis=0)], FEATURES, RUNS)
    assert result.shift == 1 and result.problem.details["first_row"] == pytest.approx(300, abs=5)


def test_swapped_runs_are_located():
    order = np.concatenate([np.flatnonzero(run == RUNS) for run in (1, 5, 3, 4, 2, 6)])
    result = signal_test(BETAS[order], FEATURES, RUNS)
    assert (result.swapped_runs, result.shift) == ((2, 5), None)


def test_trials_that_are_not_usable_make_no_difference():
    usable = np.arange(TRIALS) % 7 > 0
    result = signal_test(BETAS, FEATURES, RUNS, usable=usable)
    assert result.trials == usable.sum()
    assert signal_test(np.where(usable[:, None], BETAS, 1e3), FEATURES, RUNS, usable=usable) == result


def test_it_gives_the_z_of_a_study(study, lab):
    lab.add(study, 1)
    study.check("s1", 1)
    with study._store.read() as db:
        stored = get_session(db, "s1", 1).evidence
    trials = exported(study)
    features = embed_images([lab.images / name for name in trials["images"]], lab.clip)
    result = signal_test(trials["betas"], features, trials["runs"], usable=trials["splits"] != "test")
    assert (result.signal, result.trials) == (stored["signal"], stored["trials"])
    assert result.z == pytest.approx(stored["strength"], rel=1e-3)


@pytest.mark.parametrize(
    ("code", "arguments"),
    [
        ("invalid_shape", {"betas": BETAS[0]}),
        ("invalid_dtype", {"features": FEATURES.astype(str)}),
        ("not_finite", {"features": FEATURES * np.nan}),
        ("trial_count_mismatch", {"features": FEATURES[1:]}),
        ("too_few_images", {"features": np.ones_like(FEATURES)}),
        ("constant_betas", {"betas": np.ones_like(BETAS)}),
        ("too_few_trials", {"usable": np.arange(TRIALS) < 9}),
        ("invalid_shape", {"runs": RUNS[1:]}),
        ("invalid_array", {"runs": [[1], [1, 2]]}),
        ("invalid_dtype", {"runs": RUNS / 2}),
        ("invalid_dtype", {"usable": np.arange(TRIALS)}),
    ],
)
def test_bad_input_is_refused(code, arguments):
    with refused(code):
        signal_test(**{"betas": BETAS, "features": FEATURES} | arguments)
