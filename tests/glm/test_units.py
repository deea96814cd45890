"""A run's noise and betas are comparable with the other runs', whether or not its series came with a mean."""

import numpy as np
import pytest

from tests.support.scanner import Scan
from voxelkeep.glm import SingleTrialGLM


def fitted(scan, demeaned):
    series = [each - each.mean(0) * (run in demeaned) for run, each in enumerate(scan.series)]
    return SingleTrialGLM(t_r=scan.tr).fit(series, scan.onsets, scan.duration)


@pytest.fixture
def scan():
    return Scan(1 + np.random.default_rng(0).normal(size=(90, 40)))


def test_demeaned_series_show_a_noisy_run(scan):
    scan.series[1] += 120 * np.random.default_rng(1).normal(size=scan.series[1].shape).astype(np.float32)
    as_scanned = fitted(scan, demeaned=()).noise_levels_
    assert as_scanned[1] > 5 and fitted(scan, demeaned=(0, 1, 2)).noise_levels_ == pytest.approx(as_scanned, rel=0.02)


def test_one_demeaned_run_gives_the_betas_that_it_would_with_its_mean(scan):
    assert fitted(scan, demeaned=(1,)).betas_ == pytest.approx(fitted(scan, demeaned=()).betas_, abs=0.1)
