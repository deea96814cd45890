"""Finds ruined runs, extreme trials, and the same scan imported twice.

Everything is measured by medians and median absolute deviations (MAD), which the outliers themselves cannot move.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

_RUINED_RUN = 2.0  # times the typical run's spread, or that much less
_MIN_TRIALS_IN_RUN = 8
_EXTREME_TRIAL = 3.0  # times the typical trial's size, which is its root mean square
_EXTREME_DEVIATIONS = 8.0  # MADs of the log sizes
_MAX_VOXELS = 2000
_LARGEST_DEVIATION = 40.0  # Without a cap, one unruly voxel would make its trial extreme.
_MIN_TRIALS_TO_COMPARE = 10
_SIGNATURE_CLIP = 5.0  # Two scans with a spike in the same trial are not the same scan.
_SAME_SCAN_CORRELATION = 0.9999


class Outliers(NamedTuple):
    """What stands out in a session."""

    run_spreads: dict[int, float]  # by run, as a multiple of the typical run's. Short runs have none
    ruined_runs: list[int]
    extreme_trials: Mask  # an entry for each trial. None is in a ruined run


def _robustly_scaled(betas: NDArray[np.float32], reference: Mask) -> Floats:
    """Gives (x - median) / MAD for a sample of the voxels, as trials x voxels."""
    step = 1 + betas.shape[1] // _MAX_VOXELS
    values = betas[:, ::step].astype(np.float64)
    is_mostly_there = np.isfinite(values[reference]).mean(0) > 0.5
    values = values[:, is_mostly_there]
    if not values.size:
        return values
    deviations = values - np.nanmedian(values[reference], axis=0)
    scales = np.nanmedian(abs(deviations[reference]), axis=0)
    varies = scales > 0
    scaled: Floats = np.nan_to_num(deviations[:, varies] / scales[varies])
    return scaled


def _root_mean_square(deviations: Floats) -> Floats:
    sizes: Floats = np.sqrt(np.square(deviations).mean(1)) + 1e-6  # never zero, since its log is taken
    return sizes


def _run_spreads(scaled: Floats, runs: NDArray[np.int64], reference: Mask) -> tuple[dict[int, float], list[int]]:
    """Measures how much each run varies about its own median, against the typical run. Also lists the ruined ones."""
    spreads = {}
    errors = {}
    for run in dict.fromkeys(runs.tolist()):
        own = scaled[reference & (runs == run)]
        if len(own) >= _MIN_TRIALS_IN_RUN:
            sizes = _root_mean_square(own - np.median(own, axis=0))
            spreads[run] = float(np.median(sizes))
            errors[run] = float(np.median(abs(np.log(sizes / spreads[run]))) / np.sqrt(len(own)))
    if len(spreads) < 2:
        return {}, []

    # Of two middle runs the calmer is taken, since damage mostly adds to a run's spread.
    typical = float(np.quantile(list(spreads.values()), 0.5, method="lower"))
    ratios = {run: spread / typical for run, spread in spreads.items()}
    # With few voxels and short runs, chance alone moves a run's spread a long way.
    limit = max(np.log(_RUINED_RUN), 12 * float(np.median(list(errors.values()))))
    return ratios, [run for run, ratio in ratios.items() if abs(np.log(ratio)) > limit]


def _extreme_limit(sizes: Floats) -> float:
    """Gives the size above which a trial is extreme. Few voxels, or voxels that move together, make any sizes vary."""
    typical = np.median(sizes)
    deviation = np.median(abs(np.log(sizes / typical)))
    return float(typical * max(_EXTREME_TRIAL, np.exp(_EXTREME_DEVIATIONS * deviation)))


def find_outliers(betas: NDArray[np.float32], runs: NDArray[np.int64], kept: Mask, reference: Mask) -> Outliers:
    """Compares the runs and the `kept` trials of `betas` (trials x voxels) with the `reference` trials."""
    scaled = _robustly_scaled(betas, reference)
    if not scaled.size:
        return Outliers({}, [], np.zeros(len(betas), bool))
    run_spreads, ruined_runs = _run_spreads(scaled, runs, reference)

    in_sound_run = ~np.isin(runs, ruined_runs)
    sizes = _root_mean_square(scaled.clip(-_LARGEST_DEVIATION, _LARGEST_DEVIATION))
    extreme = kept & in_sound_run & (sizes > _extreme_limit(sizes[reference & in_sound_run]))
    return Outliers(run_spreads, ruined_runs, extreme)


def signature(betas: NDArray[np.float32]) -> NDArray[np.float32]:
    """Projects each trial onto fixed pseudo-random weights. The result survives a change of units or precision."""
    scaled = _robustly_scaled(betas, np.ones(len(betas), bool))
    weights = np.sin(np.arange(1, scaled.shape[1] + 1) ** 2)
    sums: NDArray[np.float32] = (scaled.clip(-_SIGNATURE_CLIP, _SIGNATURE_CLIP) @ weights).astype(np.float32)
    return sums


def is_same_scan(first: NDArray[np.float32], second: NDArray[np.float32]) -> bool:
    """Says whether two signatures are of the same betas."""
    if len(first) != len(second) or len(first) < _MIN_TRIALS_TO_COMPARE or not first.std() or not second.std():
        return False
    return bool(abs(np.corrcoef(first, second)[0, 1]) > _SAME_SCAN_CORRELATION)
