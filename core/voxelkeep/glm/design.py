"""One run as the GLM takes it: its events and confounds, and its time series in percent, without drift."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

MIN_VOLUMES = 20
MAX_VOLUMES = 3000  # The GLM holds matrices of volumes x volumes.
MAX_REPETITION_TIME = 30.0  # seconds
LONGEST_RESPONSE_SECONDS = 15.0

_MIN_USABLE_VOLUMES = 15
_SECONDS_PER_DRIFT_ORDER = 120
_MIN_DRIFT_ORDER = 3
# A voxel whose mean is less than this many standard deviations has no meaningful percent signal change.
MIN_TSNR = 3.0
# A non-steady-state volume is among the first, and brighter than the median by both of these margins.
_MAX_NON_STEADY_VOLUMES = 10
_NON_STEADY_DEVIATIONS = 8.0
_NON_STEADY_FRACTION = 0.02


class Events(NamedTuple):
    """Onsets and durations, in seconds from the start of a run's first volume."""

    onsets: Doubles
    durations: Doubles

    def shifted(self, seconds: float) -> "Events":
        return Events(self.onsets + seconds, self.durations)


@dataclass(frozen=True)
class Design:
    """All that is known of a run besides its time series."""

    frame_times: Doubles  # when each volume was sampled
    trials: Events  # Each gets a beta.
    other_events: dict[str, Events]  # by condition. The events of a condition share one regressor
    confounds: Doubles  # volumes x confounds
    censored: Mask  # the volumes that are not fitted

    @property
    def t_r(self) -> float:
        return float(self.frame_times[1] - self.frame_times[0])


@dataclass(frozen=True)
class Run:
    """A run that is ready to be fitted."""

    design: Design
    series: Floats  # volumes x voxels, in percent of each voxel's mean, without drift. Zero where there is no data
    drift: Doubles  # volumes x terms, orthonormal: the polynomials, and a spike for each censored volume
    means: Floats  # by voxel, as scanned
    baselines: Doubles  # by voxel: what counts as 100%, in the scanner's units
    tsnr: Floats  # by voxel
    has_data: Mask  # by voxel

    @property
    def dof(self) -> int:
        """The degrees of freedom that the drift terms leave."""
        return len(self.drift) - len(self.drift.T)

    def without_drift(self, columns: Doubles) -> Doubles:
        return columns - self.drift @ (self.drift.T @ columns)

    def median_tsnr(self, n_voxels: int) -> float | None:
        """Returns the median temporal SNR of the first `n_voxels`, or None if the series came without its mean."""
        tsnr = self.tsnr[:n_voxels][self.has_data[:n_voxels]]
        if not len(tsnr) or np.median(tsnr) < MIN_TSNR:
            return None
        return float(np.median(tsnr))


def has_enough_data(series: Floats, censored: Mask) -> bool:
    """Says whether a series (volumes x voxels) varies at all, and has enough volumes that can be fitted."""
    is_usable = np.isfinite(series).any(1) & ~censored
    return bool(is_usable.sum() >= _MIN_USABLE_VOLUMES and (series[1:] != series[0]).any())


def _count_non_steady_volumes(series: Floats) -> int:
    """Counts the first volumes that are far brighter than the rest, as they are before the magnetisation is steady."""
    brightness = series.mean(1, dtype=np.float64)
    median = np.median(brightness)
    robust_std = 1.4826 * np.median(abs(brightness - median))
    is_bright = brightness - median > max(_NON_STEADY_DEVIATIONS * robust_std, _NON_STEADY_FRACTION * abs(median))
    return int(np.cumprod(is_bright[:_MAX_NON_STEADY_VOLUMES]).sum())


def _drift_terms(design: Design) -> Doubles:
    volumes = len(design.frame_times)
    order = max(_MIN_DRIFT_ORDER, round(np.ptp(design.frame_times) / _SECONDS_PER_DRIFT_ORDER))
    polynomials = np.polynomial.legendre.legvander(np.linspace(-1, 1, volumes), order)
    spikes = np.eye(volumes)[:, design.censored]
    orthonormal, _ = np.linalg.qr(np.hstack([polynomials, spikes]))
    return orthonormal


def clean_run(design: Design, series: Floats) -> Run:
    """Censors, detrends and scales a run's `series` (volumes x voxels), in place."""
    is_finite = np.isfinite(series)
    censored = design.censored | ~is_finite.any(1)
    series[:, ~is_finite[~censored].all(0)] = 0
    series[~is_finite] = 0
    censored[: _count_non_steady_volumes(series)] = True
    design = replace(design, censored=censored)

    means = series[~censored].mean(0, dtype=np.float64)
    largest = abs(series[~censored]).max(0).clip(min=np.finfo(np.float32).tiny)
    series -= means
    series[censored] = 0
    series /= largest  # This keeps the squares within the range of float32, whatever the units.
    drift = _drift_terms(design)
    terms = drift.astype(np.float32)
    series -= terms @ (terms.T @ series)

    stds = np.sqrt(np.square(series).sum(0) / (len(drift) - drift.shape[1]))
    has_data = stds > 1e-6
    relative_means = means / largest
    baselines = np.maximum(abs(relative_means), MIN_TSNR * stds)
    series *= 100 / np.where(has_data, baselines, np.inf)
    tsnr = relative_means / np.where(has_data, stds, np.inf)
    return Run(design, series, drift, means.astype(np.float32), baselines * largest, tsnr.astype(np.float32), has_data)


def in_common_units(runs: Sequence[Run], n_voxels: int) -> list[Run]:
    """Rescales, in place, the runs that came without their mean to the baselines of those that have one.

    `clean_run` could only scale such a run by its own noise, which would hide how noisy it is. If no run has a mean,
    all get the same baselines.
    """
    with_mean = [run for run in runs if run.median_tsnr(n_voxels)]
    if len(with_mean) == len(runs):
        return list(runs)
    known = np.array([np.where(run.has_data, run.baselines, np.nan) for run in with_mean or runs])
    is_known = np.isfinite(known).any(0)
    typical = np.nanmedian(known[:, is_known], axis=0)
    rescaled = []
    for run in runs:
        common = run.baselines.copy()
        if not run.median_tsnr(n_voxels):
            common[is_known] = typical
            run.series[:, run.has_data] *= run.baselines[run.has_data] / common[run.has_data]
        rescaled.append(replace(run, baselines=common))
    return rescaled
