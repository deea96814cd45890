import subprocess
import sys

import numpy as np
import pytest

from tests.support import scanner
from tests.support.errors import refused
from tests.support.scanner import Scan, correlation
from voxelkeep.glm import SingleTrialGLM, noise

VOXELS = 60


def some_betas(trials=150, mean=1.0):
    return mean + 0.7 * np.random.default_rng(1).normal(size=(trials, VOXELS))


def fit(scan, **changes):
    mask = np.arange(scan.series[0].shape[1]) < VOXELS
    arguments = {"series": scan.series, "onsets": scan.onsets, "durations": scan.duration, "mask": mask}
    return SingleTrialGLM(scan.tr, slice_time_corrected=True).fit(**arguments | changes)


def fitted(scan, **changes):
    return fit(scan, **changes).betas_


@pytest.mark.parametrize("hrf", [scanner.glover, scanner.delayed_gamma, scanner.half_cosines])
def test_clean_series_give_the_true_betas_in_percent_whatever_the_hrf(hrf):
    scan = Scan(some_betas(), hrf=hrf, noise=0.05, shared_noise=0, spacing=8)
    betas = fitted(scan)
    assert scan.agreement(betas) > 0.96
    assert betas.std(0).mean() == pytest.approx(0.7, rel=0.15)


def test_noise_that_the_noise_pool_shares_is_taken_out():
    with_pool = Scan(some_betas(), shared_noise=2, noise_voxels=200)
    alone = Scan(some_betas(), shared_noise=2, noise_voxels=0)
    assert with_pool.agreement(fitted(with_pool)) > alone.agreement(fitted(alone)) + 0.15


def test_a_pattern_without_a_mean_response_is_not_taken_for_noise(monkeypatch):
    random = np.random.default_rng(2)
    scan = Scan(0.5 * random.normal(size=(150, 3)) @ random.normal(size=(3, VOXELS)), shared_noise=0)
    with_components = scan.agreement(fitted(scan))
    monkeypatch.setattr(noise, "_MAX_COMPONENTS", 0)
    assert with_components > scan.agreement(fitted(scan)) - 0.03


@pytest.mark.parametrize("factor", [1e-20, 1e20])
def test_the_units_make_no_difference(factor):
    scan = Scan(some_betas())
    expected = fitted(scan)
    scan.series = [series * np.float32(factor) for series in scan.series]
    assert correlation(fitted(scan), expected) > 0.999


def test_other_events_do_not_end_up_in_the_betas():
    scan = Scan(some_betas(), noise=0.3, shared_noise=0)
    presses = [onsets[::5] + 1.5 for onsets in scan.onsets]
    hrf = scanner.glover(np.random.default_rng(0))
    for onsets, series in zip(presses, scan.series, strict=True):
        times = scan.tr * np.arange(len(series))
        series[:, :VOXELS] += 30 * scanner.responses(onsets, 0.5, times, hrf).sum(1, keepdims=True)
    modelled = fitted(scan, other_events=[{"press": (onsets, 0.5)} for onsets in presses])
    assert scan.agreement(modelled) > scan.agreement(fitted(scan)) + 0.15


def test_bright_first_volumes_and_censored_ones_do_no_harm():
    scan = Scan(some_betas())
    expected = fitted(scan)
    for series in scan.series:
        series[:2] *= 1.4
        series[40] *= 0.5
    model = fit(scan, censored=[np.arange(len(series)) == 40 for series in scan.series])
    assert correlation(model.betas_, expected) > 0.95
    assert np.flatnonzero(model.censored_[0]).tolist() == [0, 1, 40]


def test_a_voxel_without_data_in_a_run_has_no_betas_there():
    scan = Scan(some_betas())
    scan.series[0][:, 0] = 0
    scan.series[1][5, 1] = np.nan
    missing = np.isnan(fitted(scan))
    assert missing[:50, 0].all() and missing[50:100, 1].all() and missing.sum() == 100


def timing_with_shift(scan, seconds, runs):
    return fit(scan, onsets=[onsets + seconds * (run in runs) for run, onsets in enumerate(scan.onsets)]).timing_


@pytest.mark.parametrize("seconds", [0, -5, 5, 12])
def test_events_that_are_off_are_found_and_by_how_much(seconds):
    timing = timing_with_shift(Scan(some_betas()), seconds, range(3))
    assert timing.is_off == bool(seconds) and not timing.runs_off
    assert timing.best_shift == pytest.approx(-seconds, abs=1)


def test_one_run_that_is_off_is_named():
    timing = timing_with_shift(Scan(some_betas(200), runs=4), 6, [2])
    assert not timing.is_off and timing.runs_off == {2: pytest.approx(-6, abs=1)}


@pytest.mark.parametrize("seed", range(5))
def test_pure_noise_is_never_said_to_be_off_or_on_time(seed):
    assert fit(Scan(np.zeros((150, VOXELS)), seed=seed, shared_noise=1)).timing_ == (None, False, {})


def test_one_run_needs_no_list_and_its_series_is_left_as_it_was():
    scan = Scan(some_betas(50), runs=1)
    before = scan.series[0].copy()
    expected = fitted(scan)
    assert np.array_equal(scan.series[0], before)
    assert np.array_equal(fitted(scan, series=before.astype(float), onsets=scan.onsets[0].tolist()), expected)


def test_the_mask_may_choose_any_columns_and_the_noise_pool_lies_outside_it():
    scan = Scan(some_betas(), noise_voxels=100)
    expected = fit(scan)
    mask = np.arange(160) >= 100
    model = fit(scan, series=[np.roll(series, 100, axis=1) for series in scan.series], mask=mask)
    assert np.array_equal(model.betas_, expected.betas_)
    assert model.noise_pool_[~mask].mean() > 0.8 and not model.noise_pool_[mask].any()
    assert model.hrf_peaks_.shape == (VOXELS,) and 4 < np.median(model.hrf_peaks_) < 6


@pytest.mark.parametrize(
    ("name", "change", "code"),
    [
        ("series", lambda series: series[:, 0], "invalid_shape"),
        ("series", lambda series: series[:10], "invalid_run_length"),
        ("series", lambda series: series.astype(str), "invalid_dtype"),
        ("series", np.ones_like, "no_data_in_mask"),
        ("onsets", lambda onsets: 1000 * onsets, "onset_after_run"),
        ("onsets", lambda onsets: onsets - 100, "onset_before_run"),
        ("onsets", lambda onsets: onsets / 2, "onsets_in_volumes"),
        ("onsets", lambda onsets: onsets[[0, 0, 1]], "duplicate_onset"),
        ("onsets", lambda onsets: [], "missing_events"),
        ("onsets", lambda onsets: [1, np.nan], "not_finite"),
        ("durations", lambda _: -1, "negative_duration"),
        ("durations", lambda _: 2000, "durations_in_milliseconds"),
        ("durations", lambda _: [1, 2], "invalid_shape"),
        ("confounds", lambda _: np.zeros((5, 6)), "invalid_shape"),
        ("other_events", lambda _: {"press": [1, 2, 3]}, "invalid_argument"),
        ("censored", lambda _: [3, 4], "invalid_shape"),
        ("mask", lambda _: np.arange(120), "invalid_dtype"),
        ("mask", lambda _: np.zeros(120), "empty_mask"),
    ],
)
def test_bad_arrays_are_refused(name, change, code):
    scan = Scan(some_betas(50), runs=1)
    arguments = {"series": scan.series[0], "onsets": scan.onsets[0]}
    with refused(code):
        fit(scan, **arguments | {name: change(arguments.get(name))})


def test_settings_and_lists_that_do_not_fit_the_runs_are_refused():
    scan = Scan(some_betas())
    with refused("run_count_mismatch", "onsets"):
        fit(scan, onsets=scan.onsets[:2])
    with refused("invalid_shape", "index 1"):
        fit(scan, series=[scan.series[0], scan.series[1][:, 1:], scan.series[2]])
    with refused("invalid_tr"):
        SingleTrialGLM(2000).fit(scan.series, scan.onsets, 2)
    with refused("invalid_start_time"):
        SingleTrialGLM(2, start_time=3).fit(scan.series, scan.onsets, 2)


def test_the_glm_and_the_metrics_load_neither_torch_nor_a_database():
    program = (
        "import sys; from voxelkeep.glm import SingleTrialGLM; from voxelkeep.metrics import *;"
        "sys.exit(bool({'torch', 'sqlalchemy'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
