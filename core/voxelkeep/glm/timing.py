"""Checks that the events are where the time series has its responses, by trying them earlier and later."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from voxelkeep.glm.design import Doubles, Events, Floats, Run
from voxelkeep.glm.hrf import CANONICAL_HRF, median_duration
from voxelkeep.glm.noise import NoiseModel, Whitening

_SHIFTS = np.arange(-30, 30.1, 0.5)  # seconds
_NO_SHIFT = int(abs(_SHIFTS).argmin())
_MAX_VOXELS = 8000
_MAX_OTHER_CONDITIONS = 3
_ASSUMED_NOISE = NoiseModel(ar1=0.3, shared_variance=0.0)
# The latency of the HRF differs by this much between brains.
_NATURAL_SECONDS = 2.0
# A regular design fits about as well when it is shifted by a whole period, so peaks this close to the best are ties.
_TIE_RATIO = 0.9
# What it takes for one shift to fit clearly better than another.
_CLEAR_RATIO = 1.15
_CLEAR_DEVIATIONS = 6.0
_CLEAR_P_VALUE = 1e-5
_CLEAR_RUN_RATIO = 1.5


class Timing(NamedTuple):
    """By how many seconds the events would have to be shifted to fit best. Later is positive."""

    best_shift: float | None  # None if the response is too faint, or the events too regular, to tell
    is_off: bool  # The shift fits clearly better than none, and is too large to be the HRF's own latency.
    runs_off: dict[int, float]  # by the run's index: the shifts of runs that disagree with the others


class _ShiftedRun(NamedTuple):
    """One run's voxels, and at each shift the regressors of its trials and of its commonest other conditions."""

    series: Floats  # volumes x voxels: whitened, each of unit length
    regressors: Floats  # shifts x conditions x volumes: whitened, and at each shift orthonormal or zero
    dof: int

    @property
    def z_scores(self) -> Floats:
        """The z-score of each regressor, as shifts x conditions x voxels."""
        return np.float32(self.dof**0.5) * np.tensordot(self.regressors, self.series, axes=1)


def _orthonormal(regressors: Floats) -> Floats:
    """Orthonormalises the conditions at each shift by Gram-Schmidt, in place."""
    for condition in range(regressors.shape[1]):
        own = regressors[:, condition]
        for earlier in range(condition):
            own -= regressors[:, earlier] * (own * regressors[:, earlier]).sum(1, keepdims=True)
        lengths = np.linalg.norm(own, axis=1, keepdims=True)
        own /= np.where(lengths > 1e-4, lengths, np.inf)
    return regressors


def _shifted_runs(runs: Sequence[Run], n_voxels: int) -> list[_ShiftedRun]:
    """Shifts all events together. Otherwise a response to a button press would pass for a late one to the image."""
    counts: Counter[str] = Counter()
    for run in runs:
        counts.update({name: len(events.onsets) for name, events in run.design.other_events.items()})
    names = [name for name, _ in counts.most_common(_MAX_OTHER_CONDITIONS)]
    duration = median_duration([run.design.trials for run in runs])
    no_events = Events(np.zeros(0), np.zeros(0))

    shifted_runs = []
    for run in runs:
        times = run.design.frame_times
        whitening = Whitening(run, _ASSUMED_NOISE, shared=np.zeros((len(times), 0))).matrix
        conditions = [run.design.trials, *(run.design.other_events.get(name, no_events) for name in names)]
        by_shift = [
            [CANONICAL_HRF.regressors(events.shifted(shift), times, duration).sum(1) for events in conditions]
            for shift in _SHIFTS
        ]
        series = whitening @ run.series[:, : n_voxels : 1 + n_voxels // _MAX_VOXELS]
        series /= np.linalg.norm(series, axis=0).clip(min=1e-9)
        shifted_runs.append(_ShiftedRun(series, _orthonormal(np.array(by_shift, np.float32) @ whitening.T), run.dof))
    return shifted_runs


def _score_shifts(runs: Sequence[_ShiftedRun]) -> tuple[Doubles, Floats]:
    """Returns each shift's mean squared z-score, which is about 1 without a response, and the runs' summed z-scores."""
    summed = runs[0].z_scores
    for run in runs[1:]:
        summed += run.z_scores
    return np.square(summed, dtype=np.float64).mean((1, 2)) / len(runs), summed


def _best_peak(scores: Doubles) -> int:
    """Finds the index of the smallest shift among the peaks that are about as high as the highest."""
    padded = np.pad(scores, 1, constant_values=-np.inf)
    is_peak = (scores >= padded[:-2]) & (scores >= padded[2:])
    peaks = np.flatnonzero(is_peak & (scores >= _TIE_RATIO * scores.max()))
    return int(peaks[abs(_SHIFTS[peaks]).argmin()])


def _null_std(runs: Sequence[_ShiftedRun]) -> float:
    """Estimates how much a shift's score varies by chance. Voxels that share noise count as fewer."""
    variances = []
    for run in runs:
        voxels = run.series.shape[1]
        products = run.series @ run.series.T / voxels
        # The mean squared correlation of two voxels, less what unrelated ones show in so short a series.
        squared_correlation = float(np.square(products).sum()) - 1 / run.dof
        variances.append(2 * max(squared_correlation, 1 / voxels))
    return float(np.sqrt(np.median(variances)))


def _clear_gain(runs: Sequence[_ShiftedRun], scores: Doubles) -> float:
    """Returns the smallest rise in `scores`, from one shift to another, that noise does not explain."""
    # At the design's frequency, real noise is stronger than the assumed noise. The runs' differences show by how much.
    if len(runs) > 1:
        level = float(np.var([run.z_scores[::4, 0] for run in runs], axis=0, ddof=1).mean())
    else:
        level = float(np.quantile(scores, 0.25))
    std = _null_std(runs)
    dof = 2 / std**2
    chi2_tail = chdtri(dof, _CLEAR_P_VALUE) / dof - 1  # This is the larger bound where few voxels are independent.
    return max(1.0, level) * max(_CLEAR_DEVIATIONS * std, float(chi2_tail))


def _is_natural(shift: float, early_slack: float) -> bool:
    return -_NATURAL_SECONDS - early_slack < shift < _NATURAL_SECONDS


def _own_shift(run: _ShiftedRun, pattern: Floats, session_peak: int) -> float | None:
    """Returns how far from the session's shift a run shows the other runs' `pattern`, if it clearly does."""
    courses = pattern @ run.series.T  # conditions x volumes
    correlations = (run.regressors * courses).sum((1, 2)) / max(float(np.linalg.norm(courses)), 1e-9)
    r2 = np.square(correlations.clip(0, 0.999), dtype=np.float64)
    squared_t = run.dof * r2 / (1 - r2)
    peak = _best_peak(squared_t)
    is_clear = squared_t[peak] > _CLEAR_RUN_RATIO * squared_t[session_peak] + _CLEAR_DEVIATIONS**2
    shift = float(_SHIFTS[peak] - _SHIFTS[session_peak])
    return shift if is_clear and not _is_natural(shift, early_slack=0) else None


def check_timing(runs: Sequence[Run], n_voxels: int, early_slack: float) -> Timing:
    """Shifts the events back and forth, and compares how well the first `n_voxels` follow them.

    `early_slack` is by how much a response may seem early, because its slice was scanned after its volume's time.
    """
    shifted = _shifted_runs(runs, n_voxels)
    scores, summed = _score_shifts(shifted)
    clear_gain = _clear_gain(shifted, scores)
    peak = _best_peak(scores)
    if scores[peak] - scores.min() < clear_gain:
        return Timing(best_shift=None, is_off=False, runs_off={})
    shift = float(_SHIFTS[peak])
    is_better = scores[peak] > max(_CLEAR_RATIO * scores[_NO_SHIFT], scores[_NO_SHIFT] + clear_gain)

    runs_off = {}
    for index, run in enumerate(shifted):
        pattern = summed[peak] - run.z_scores[peak]
        if len(runs) > 1 and (own_shift := _own_shift(run, pattern, peak)):
            runs_off[index] = own_shift
    return Timing(shift, is_off=bool(is_better) and not _is_natural(shift, early_slack), runs_off=runs_off)


def _with_onsets_as_volumes(run: Run) -> Run:
    design = run.design
    trials = design.trials._replace(onsets=design.t_r * design.trials.onsets)
    others = {name: each._replace(onsets=design.t_r * each.onsets) for name, each in design.other_events.items()}
    return replace(run, design=replace(design, trials=trials, other_events=others))


def onsets_count_volumes(runs: Sequence[Run], n_voxels: int) -> bool:
    """Says whether the onsets fit the first `n_voxels` clearly better as numbers of volumes than as seconds."""
    rescaled = [_with_onsets_as_volumes(run) for run in runs]
    if any(run.design.trials.onsets.max() > run.design.frame_times[-1] for run in rescaled):
        return False
    as_seconds = _score_shifts(_shifted_runs(runs, n_voxels))[0].max()
    shifted = _shifted_runs(rescaled, n_voxels)
    scores, _ = _score_shifts(shifted)
    return bool(scores.max() > max(_CLEAR_RATIO * as_seconds, as_seconds + _clear_gain(shifted, scores)))
