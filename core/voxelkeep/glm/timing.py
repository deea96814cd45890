"""Checks that the events are where the time series has its responses."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from voxelkeep.glm.design import Doubles, Events, Floats, Run
from voxelkeep.glm.hrf import USUAL, usual_duration
from voxelkeep.glm.regression import NoiseModel, Whitening

_SHIFTS = np.arange(-30, 30.1, 0.5)  # seconds
_UNMOVED = int(abs(_SHIFTS).argmin())
_MOST_VOXELS = 8000
_MOST_OTHER_KINDS = 3
_USUAL_NOISE = NoiseModel(carry_over=0.3, shared_variance=0.0)
# Brains differ by this much in how late they respond.
_NATURAL_SECONDS = 2.0
# A regular design fits about as well when it is moved by a whole period. The nearest such shift is the one meant.
_AS_GOOD = 0.9
_CLEAR_RATIO = 1.15
_CLEAR_DEVIATIONS = 6.0
_CLEAR_CHANCE = 1e-5
_CLEAR_RUN_RATIO = 1.5


class Timing(NamedTuple):
    """By how many seconds the events would have to be moved. Later is positive."""

    best_shift: float | None  # None if the response is too faint, or the events too regular, to tell
    is_off: bool
    runs_off: dict[int, float]  # by the run's place: runs that are off while the others are not


class _Response(NamedTuple):
    """One run's voxels against the mean responses to its pictures, and to its commonest other events."""

    series: Floats  # volumes x voxels: whitened, each of unit length
    regressors: Floats  # shifts x kinds x volumes: whitened, and at each shift orthonormal or zero
    freedom: int

    @property
    def z_scores(self) -> Floats:
        """shifts x kinds x voxels"""
        return np.float32(self.freedom**0.5) * np.tensordot(self.regressors, self.series, axes=1)


def _orthonormal(regressors: Floats) -> Floats:
    """Takes from each kind what those before it explain, and gives it unit length. It overwrites `regressors`."""
    for kind in range(regressors.shape[1]):
        own = regressors[:, kind]
        for earlier in range(kind):
            own -= regressors[:, earlier] * (own * regressors[:, earlier]).sum(1, keepdims=True)
        lengths = np.linalg.norm(own, axis=1, keepdims=True)
        own /= np.where(lengths > 1e-4, lengths, np.inf)
    return regressors


def _responses(runs: Sequence[Run], wanted: int) -> list[_Response]:
    """Moves all events together. Otherwise a response to a button press would pass for a late one to the picture."""
    counts: Counter[str] = Counter()
    for run in runs:
        counts.update({kind: len(events) for kind, events in run.design.others.items()})
    kinds = [kind for kind, _ in counts.most_common(_MOST_OTHER_KINDS)]
    duration = usual_duration([run.design.pictures for run in runs])
    no_events = Events(np.zeros(0), np.zeros(0))

    responses = []
    for run in runs:
        design = run.design
        whitening = Whitening(run, _USUAL_NOISE, shared=np.zeros((len(design.times), 0))).matrix
        by_kind = [design.pictures, *(design.others.get(kind, no_events) for kind in kinds)]
        shifted = [
            [USUAL.regressors(events.moved(shift), design.times, duration).sum(1) for events in by_kind]
            for shift in _SHIFTS
        ]
        series = whitening @ run.series[:, : wanted : 1 + wanted // _MOST_VOXELS]
        series /= np.linalg.norm(series, axis=0).clip(min=1e-9)
        responses.append(_Response(series, _orthonormal(np.array(shifted, np.float32) @ whitening.T), run.freedom))
    return responses


def _summed_z_scores(responses: Sequence[_Response]) -> Floats:
    summed = responses[0].z_scores
    for response in responses[1:]:
        summed += response.z_scores
    return summed


def _scores(summed: Floats, runs: int) -> Doubles:
    """Gives each shift's mean squared z-score. It is about 1 where there is no response."""
    scores: Doubles = np.square(summed, dtype=np.float64).mean((1, 2)) / runs
    return scores


def _best_place(scores: Doubles) -> int:
    """Finds the peak that is nearest to no shift, among those about as high as the highest."""
    padded = np.pad(scores, 1, constant_values=-np.inf)
    is_peak = (scores >= padded[:-2]) & (scores >= padded[2:])
    peaks = np.flatnonzero(is_peak & (scores >= _AS_GOOD * scores.max()))
    return int(peaks[abs(_SHIFTS[peaks]).argmin()])


def _chance_spread(responses: Sequence[_Response]) -> float:
    """Estimates how the voxels' mean squared z-score varies by chance. Voxels that share noise count as fewer."""
    variances = []
    for response in responses:
        voxels = response.series.shape[1]
        products = response.series @ response.series.T / voxels
        # The mean squared correlation of two voxels, less what a short series shows of unrelated ones.
        alike = float(np.square(products).sum()) - 1 / response.freedom
        variances.append(2 * max(alike, 1 / voxels))
    return float(np.sqrt(np.median(variances)))


def _clear_gain(responses: Sequence[_Response], scores: Doubles) -> float:
    """Gives the rise in `scores`, from one shift to another, that noise does not explain."""
    # Real noise is stronger at the design's pace than the usual noise is. The runs' differences show by how much.
    if len(responses) > 1:
        level = float(np.var([response.z_scores[::4, 0] for response in responses], axis=0, ddof=1).mean())
    else:
        level = float(np.quantile(scores, 0.25))
    spread = _chance_spread(responses)
    freedom = 2 / spread**2
    long_tail = chdtri(freedom, _CLEAR_CHANCE) / freedom - 1  # It decides where the voxels vary as if they were few.
    return max(1.0, level) * max(_CLEAR_DEVIATIONS * spread, float(long_tail))


def _is_natural(shift: float, early_slack: float) -> bool:
    return -_NATURAL_SECONDS - early_slack < shift < _NATURAL_SECONDS


def _run_shift(response: _Response, pattern: Floats, session_place: int) -> float | None:
    """Gives the shift at which a run shows the other runs' `pattern` clearly better than where they show it."""
    courses = pattern @ response.series.T  # kinds x volumes
    correlations = (response.regressors * courses).sum((1, 2)) / max(float(np.linalg.norm(courses)), 1e-9)
    shares = np.square(correlations.clip(0, 0.999), dtype=np.float64)
    squared_t = response.freedom * shares / (1 - shares)
    place = _best_place(squared_t)
    is_clear = squared_t[place] > _CLEAR_RUN_RATIO * squared_t[session_place] + _CLEAR_DEVIATIONS**2
    shift = float(_SHIFTS[place] - _SHIFTS[session_place])
    return shift if is_clear and not _is_natural(shift, early_slack=0) else None


def check_timing(runs: Sequence[Run], wanted: int, early_slack: float) -> Timing:
    """Moves the events back and forth, and compares how well the first `wanted` voxels follow them.

    `early_slack` is by how much a response may seem early, because its slice was scanned after its volume's time.
    """
    responses = _responses(runs, wanted)
    summed = _summed_z_scores(responses)
    scores = _scores(summed, len(runs))

    clear_gain = _clear_gain(responses, scores)
    place = _best_place(scores)
    if scores[place] - scores.min() < clear_gain:
        return Timing(best_shift=None, is_off=False, runs_off={})
    shift = float(_SHIFTS[place])
    is_better = scores[place] > max(_CLEAR_RATIO * scores[_UNMOVED], scores[_UNMOVED] + clear_gain)

    runs_off = {}
    for run, response in enumerate(responses):
        pattern = summed[place] - response.z_scores[place]
        if len(runs) > 1 and (own_shift := _run_shift(response, pattern, place)):
            runs_off[run] = own_shift
    return Timing(shift, is_off=bool(is_better) and not _is_natural(shift, early_slack), runs_off=runs_off)


def _counted_in_volumes(run: Run) -> Run:
    """Reads a run's onsets as numbers of volumes."""
    design = run.design
    seconds = design.times[1] - design.times[0]
    pictures = replace(design.pictures, onsets=seconds * design.pictures.onsets)
    others = {kind: replace(events, onsets=seconds * events.onsets) for kind, events in design.others.items()}
    return replace(run, design=replace(design, pictures=pictures, others=others))


def onsets_count_volumes(runs: Sequence[Run], wanted: int) -> bool:
    """Says whether the onsets fit the first `wanted` voxels clearly better as numbers of volumes than as seconds."""
    rescaled = [_counted_in_volumes(run) for run in runs]
    if any(run.design.pictures.onsets.max() > run.design.times[-1] for run in rescaled):
        return False
    as_seconds = _scores(_summed_z_scores(_responses(runs, wanted)), len(runs)).max()
    responses = _responses(rescaled, wanted)
    scores = _scores(_summed_z_scores(responses), len(runs))
    return bool(scores.max() > max(_CLEAR_RATIO * as_seconds, as_seconds + _clear_gain(responses, scores)))
