from dataclasses import replace

import numpy as np
import pytest

from tests.support import scanner
from tests.support.scanner import Scan, correlation
from voxelkeep.glm import regression
from voxelkeep.glm.design import Design, Events, clean_run
from voxelkeep.glm.single_trial import fit_betas
from voxelkeep.glm.timing import check_timing

VOXELS = 60


def some_betas(trials=150, mean=1.0):
    return mean + 0.7 * np.random.default_rng(1).normal(size=(trials, VOXELS))


def designs_of(scan):
    return [
        Design(
            times=scan.tr * np.arange(len(series), dtype=float),
            pictures=Events(onsets, np.full(len(onsets), scan.duration)),
            others={},
            confounds=np.zeros((len(series), 0)),
            censored=np.zeros(len(series), bool),
        )
        for series, onsets in zip(scan.series, scan.onsets, strict=True)
    ]


def runs_of(scan, designs=None):
    pairs = zip(designs or designs_of(scan), scan.series, strict=True)
    return [clean_run(design, series.copy()) for design, series in pairs]


def fitted(scan, designs=None):
    return fit_betas(runs_of(scan, designs), VOXELS).betas


@pytest.mark.parametrize("hrf", [scanner.glover, scanner.delayed_gamma, scanner.half_cosines])
def test_clean_series_give_the_true_betas_in_percent_whatever_the_hrf(hrf):
    scan = Scan(some_betas(), hrf=hrf, noise=0.05, shared_noise=0, spacing=8)
    betas = fitted(scan)
    assert scan.agreement(betas) > 0.96
    assert betas.std(0).mean() == pytest.approx(0.7, rel=0.15)


def test_noise_that_quiet_voxels_share_is_taken_out():
    with_quiet = Scan(some_betas(), shared_noise=2, quiet=200)
    alone = Scan(some_betas(), shared_noise=2, quiet=0)
    assert with_quiet.agreement(fitted(with_quiet)) > alone.agreement(fitted(alone)) + 0.15


def test_a_pattern_without_a_mean_response_is_not_taken_for_noise(monkeypatch):
    random = np.random.default_rng(2)
    scan = Scan(0.5 * random.normal(size=(150, 3)) @ random.normal(size=(3, VOXELS)), shared_noise=0)
    with_components = scan.agreement(fitted(scan))
    monkeypatch.setattr(regression, "_MOST_COMPONENTS", 0)
    assert with_components > scan.agreement(fitted(scan)) - 0.03


@pytest.mark.parametrize("factor", [1e-20, 1e20])
def test_the_units_make_no_difference(factor):
    scan = Scan(some_betas())
    expected = fitted(scan)
    scan.series = [series * np.float32(factor) for series in scan.series]
    assert correlation(fitted(scan), expected) > 0.999


def test_other_events_do_not_end_up_in_the_betas():
    scan = Scan(some_betas(), noise=0.3, shared_noise=0)
    designs = []
    for design, series in zip(designs_of(scan), scan.series, strict=True):
        presses = design.pictures.onsets[::5] + 1.5
        hrf = scanner.glover(np.random.default_rng(0))
        series[:, :VOXELS] += 30 * scanner.responses(presses, 0.5, design.times, hrf).sum(1, keepdims=True)
        designs.append(replace(design, others={"press": Events(presses, np.full(len(presses), 0.5))}))
    assert scan.agreement(fitted(scan, designs)) > scan.agreement(fitted(scan)) + 0.15


def test_bright_first_volumes_and_censored_ones_do_no_harm():
    scan = Scan(some_betas())
    expected = fitted(scan)
    designs = designs_of(scan)
    for design, series in zip(designs, scan.series, strict=True):
        series[:2] *= 1.4
        series[40] *= 0.5
        design.censored[40] = True
    assert correlation(fitted(scan, designs), expected) > 0.95


def test_a_voxel_without_data_in_a_run_has_no_betas_there():
    scan = Scan(some_betas())
    scan.series[0][:, 0] = 0
    scan.series[1][5, 1] = np.nan
    missing = np.isnan(fitted(scan))
    assert missing[:50, 0].all() and missing[50:100, 1].all() and missing.sum() == 100


def moved(scan, seconds, runs):
    return [
        replace(design, pictures=design.pictures.moved(seconds)) if run in runs else design
        for run, design in enumerate(designs_of(scan))
    ]


@pytest.mark.parametrize("seconds", [0, -5, 5, 12])
def test_events_that_are_off_are_found_and_by_how_much(seconds):
    scan = Scan(some_betas())
    timing = check_timing(runs_of(scan, moved(scan, seconds, range(3))), VOXELS, early_slack=0)
    assert timing.is_off == bool(seconds) and not timing.runs_off
    assert timing.best_shift == pytest.approx(-seconds, abs=1)


def test_one_run_that_is_off_is_named():
    scan = Scan(some_betas(200), runs=4)
    timing = check_timing(runs_of(scan, moved(scan, 6, [2])), VOXELS, early_slack=0)
    assert not timing.is_off and timing.runs_off == {2: pytest.approx(-6, abs=1)}


@pytest.mark.parametrize("seed", range(5))
def test_pure_noise_is_never_said_to_be_off_or_on_time(seed):
    scan = Scan(np.zeros((150, VOXELS)), seed=seed, shared_noise=1)
    assert check_timing(runs_of(scan), VOXELS, early_slack=0) == (None, False, {})
