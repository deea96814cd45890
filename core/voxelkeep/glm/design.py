"""Puts a run's time series into common units, and takes out its drift."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

# -- What the GLM is given: for each run, its time series and when things happened in it.


Doubles = NDArray[np.float64]
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Events:
    """Onsets and durations, in seconds from the start of a run's first volume."""

    onsets: Doubles
    durations: Doubles

    def __len__(self) -> int:
        return len(self.onsets)

    def moved(self, seconds: float) -> "Events":
        """Gives the same events, that much later."""
        return Events(self.onsets + seconds, self.durations)


@dataclass(frozen=True)
class Design:
    """All that is known of a run besides its time series."""

    times: Doubles  # at which each volume was sampled
    pictures: Events  # Each gets a beta.
    others: dict[str, Events]  # by kind. The events of a kind share one response
    confounds: Doubles  # volumes x any number, without gaps
    censored: Mask  # the volumes that are not to be fitted


# -- Puts a run's time series into common units, and takes out its drift.


_SECONDS_FOR_A_DEGREE = 120  # of the drift's polynomial
_LOWEST_DEGREE = 3
# A voxel whose mean is less than this many times its spread has no meaningful percent signal change.
_LOWEST_TSNR = 3.0
_MOST_UNSTEADY_VOLUMES = 10
_UNSTEADY_DEVIATIONS = 8.0
_UNSTEADY_SHARE = 0.02


@dataclass(frozen=True)
class Run:
    """A run that is ready to be fitted."""

    design: Design
    series: Floats  # volumes x voxels, in percent of each voxel's mean, without drift. Zeros where there is no data
    drift: Doubles  # volumes x terms, orthonormal: the polynomials, and a term for each censored volume
    means: Floats  # by voxel, as scanned
    tsnr: Floats  # by voxel: its mean over its spread
    has_data: Mask  # by voxel

    @property
    def freedom(self) -> int:
        """The number of volumes that the drift leaves."""
        return len(self.drift) - len(self.drift.T)

    def without_drift(self, columns: Doubles) -> Doubles:
        """Takes the drift out of `columns` (volumes x any number)."""
        return columns - self.drift @ (self.drift.T @ columns)

    def median_tsnr(self, voxels: slice) -> float | None:
        """Gives the typical temporal SNR of `voxels`, or None if the series came without its mean."""
        tsnr = self.tsnr[voxels][self.has_data[voxels]]
        if not len(tsnr) or np.median(tsnr) < _LOWEST_TSNR:
            return None
        return float(np.median(tsnr))


def _unsteady_volumes(series: Floats) -> int:
    """Counts the first volumes that are far brighter than the rest, as they are before the magnetisation settles."""
    brightness = series.mean(1, dtype=np.float64)
    usual = np.median(brightness)
    spread = 1.4826 * np.median(abs(brightness - usual))
    is_bright = brightness - usual > max(_UNSTEADY_DEVIATIONS * spread, _UNSTEADY_SHARE * abs(usual))
    return int(np.cumprod(is_bright[:_MOST_UNSTEADY_VOLUMES]).sum())


def _drift_terms(design: Design) -> Doubles:
    volumes = len(design.times)
    degree = max(_LOWEST_DEGREE, round(np.ptp(design.times) / _SECONDS_FOR_A_DEGREE))
    polynomials = np.polynomial.legendre.legvander(np.linspace(-1, 1, volumes), degree)
    spikes = np.eye(volumes)[:, design.censored]
    orthonormal, _ = np.linalg.qr(np.hstack([polynomials, spikes]))
    return orthonormal


def clean_run(design: Design, series: Floats) -> Run:
    """Prepares a run's `series` (volumes x voxels), which it overwrites."""
    is_finite = np.isfinite(series)
    is_lost = ~is_finite.any(1)
    censored = design.censored | is_lost
    series[:, ~is_finite[~censored].all(0)] = 0
    series[~is_finite] = 0
    censored[: _unsteady_volumes(series)] = True
    design = replace(design, censored=censored)

    means = series[~censored].mean(0, dtype=np.float64)
    largest = abs(series[~censored]).max(0).clip(min=np.finfo(np.float32).tiny)
    series -= means
    series[censored] = 0
    series /= largest  # Their squares are then within range, whatever the units.
    drift = _drift_terms(design)
    terms = drift.astype(np.float32)
    series -= terms @ (terms.T @ series)

    spreads = np.sqrt(np.square(series).sum(0) / (len(drift) - drift.shape[1]))
    has_data = spreads > 1e-6
    relative_means = means / largest
    baselines = np.maximum(abs(relative_means), _LOWEST_TSNR * spreads)
    series *= 100 / np.where(has_data, baselines, np.inf)
    tsnr = relative_means / np.where(has_data, spreads, np.inf)
    return Run(design, series, drift, means.astype(np.float32), tsnr.astype(np.float32), has_data)
