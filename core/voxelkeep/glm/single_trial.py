"""Fits a session: it finds the voxels that hold only noise, chooses each voxel's noise, and averages over the rest.

Start at `fit_betas`, at the end.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from voxelkeep.glm.design import Design, Doubles, Floats, Mask, Run
from voxelkeep.glm.hrf import FAMILY, USUAL
from voxelkeep.glm.regression import (
    DEVIATION_VARIANCES,
    NOISE_MODELS,
    NoiseModel,
    Regression,
    Whitening,
    component_count,
    make_regressors,
    noise_levels,
    shared_noise,
)
from voxelkeep.progress import SILENT, Progress

Indices = NDArray[np.int64]

_VOXELS_AT_ONCE = 2048
_MOST_CANDIDATES = 3000  # for being quiet, inside the mask and outside it each
_QUIET_T = 2.0
_QUIET_VARIANCE = 0.4
_ENOUGH_OUTSIDE = 48
# A trial is given no beta if the scan caught less than this share of its response.
_LEAST_CAUGHT = 0.1
_RESPONSE_SECONDS = 32.0
_BEST_SHARE = 0.1


class Fit(NamedTuple):
    """A session's betas, and what was found on the way."""

    betas: Floats  # trials x voxels, in percent signal change. NaN where there was no data
    noise_components: int
    noise_levels: list[float]  # by run, as multiples of the typical one
    explained: list[float]  # by run: the share of the variance, in the tenth of the voxels that are fitted best


class _Estimates(NamedTuple):
    """Some voxels' betas, averaged over HRFs, and what is likeliest for each of them."""

    betas: Floats  # trials x voxels
    hrfs: Indices  # into the family
    t_values: Doubles
    variances: Doubles


def _in_parts(voxels: Indices) -> list[Indices]:
    return [voxels[start : start + _VOXELS_AT_ONCE] for start in range(0, len(voxels), _VOXELS_AT_ONCE)]


def _estimate(regressions: Sequence[Regression], whitened: Sequence[Floats]) -> _Estimates:
    """Fits some voxels under each HRF, and weighs the fits by their evidence."""
    solutions = [regression.solve(whitened) for regression in regressions]
    weights = softmax([solution.log_evidence for solution in solutions], axis=0).astype(np.float32)
    betas = np.zeros_like(solutions[0].projections)
    for weight, regression, solution in zip(weights, regressions, solutions, strict=True):
        betas += weight * regression.betas(solution)

    voxels = np.arange(betas.shape[1])
    hrfs = weights.argmax(0)
    variances = np.array([solution.log_likelihoods for solution in solutions])[hrfs, :, voxels].argmax(1)
    t_values = np.array([solution.t_values for solution in solutions])[hrfs, variances, voxels]
    return _Estimates(betas, hrfs, t_values, DEVIATION_VARIANCES[variances])


class _Session:
    """A session's runs, with what every fit of them needs."""

    def __init__(self, runs: Sequence[Run]) -> None:
        designs = [run.design for run in runs]
        self.runs = runs
        self.levels = noise_levels(runs)
        self.regressors = [make_regressors(designs, hrf) for hrf in FAMILY]
        self.usual_regressors = make_regressors(designs, USUAL)
        self._freedom = sum(run.freedom for run in runs)

    def _whitenings(self, model: NoiseModel, shared: Sequence[Doubles]) -> list[Whitening]:
        by_run = zip(self.runs, shared, self.levels, strict=True)
        return [Whitening(run, model, courses, level) for run, courses, level in by_run]

    def _whitened(self, whitenings: Sequence[Whitening], voxels: Indices) -> list[Floats]:
        return [whitening.matrix @ run.series[:, voxels] for whitening, run in zip(whitenings, self.runs, strict=True)]

    def _choose_noise(self, voxels: Indices, shared: Sequence[Doubles], progress: Progress) -> Indices:
        """Gives each voxel the place of its likeliest noise among `NOISE_MODELS`, under the usual HRF."""
        evidence = np.zeros((len(NOISE_MODELS), len(voxels)))
        for place, (model, measuring) in enumerate(progress.each(NOISE_MODELS)):
            whitenings = self._whitenings(model, shared)
            regression = Regression(self.usual_regressors, whitenings, self._freedom)
            for part in measuring.track(_in_parts(np.arange(len(voxels))), "measuring the noise"):
                evidence[place, part] = regression.solve(self._whitened(whitenings, voxels[part])).log_evidence
        choices: Indices = evidence.argmax(0)
        return choices

    def fit(self, voxels: Indices, quiet: Mask, progress: Progress) -> Iterator[tuple[Indices, _Estimates]]:
        """Fits `voxels`, with noise components from the `quiet` ones. It yields some at a time, with their fit."""
        shared = [shared_noise(run, quiet) for run in self.runs]
        choosing, fitting = progress.split(3, 2)
        choices = self._choose_noise(voxels, shared, choosing)
        chosen, voxel_counts = np.unique(choices, return_counts=True)
        for choice, estimating in zip(chosen, fitting.split(*voxel_counts.tolist()), strict=True):
            whitenings = self._whitenings(NOISE_MODELS[choice], shared)
            regressions = [Regression(regressors, whitenings, self._freedom) for regressors in self.regressors]
            for part in estimating.track(_in_parts(voxels[choices == choice]), "estimating the responses"):
                yield part, _estimate(regressions, self._whitened(whitenings, part))


def _evenly(voxels: Indices) -> Indices:
    return voxels[:: 1 + len(voxels) // (_MOST_CANDIDATES + 1)]


def _quiet_voxels(session: _Session, wanted: int, progress: Progress) -> Mask:
    """Marks voxels that respond neither to the pictures as a whole nor to single ones."""
    is_candidate = np.mean([run.has_data for run in session.runs], axis=0) > 0.5
    brightness = np.median([run.means for run in session.runs], axis=0)
    # What is much darker than the mask is not brain.
    is_candidate[wanted:] &= brightness[wanted:] >= 0.5 * np.median(brightness[:wanted])
    candidates = np.flatnonzero(is_candidate)
    candidates = np.concatenate([_evenly(candidates[candidates < wanted]), _evenly(candidates[candidates >= wanted])])

    none = np.zeros_like(is_candidate)
    quiet: Mask = none.copy()
    for part, estimates in session.fit(candidates, none, progress):
        quiet[part] = (abs(estimates.t_values) < _QUIET_T) & (estimates.variances < _QUIET_VARIANCE)
    if quiet[wanted:].sum() >= _ENOUGH_OUTSIDE:
        quiet[:wanted] = False  # A faint response in the mask would pass for noise.
    return quiet


def _explained_shares(session: _Session, betas_by_run: Sequence[Floats], hrfs: Indices) -> list[float]:
    """Gives, by run, the share of the variance that the pictures' responses explain in the voxels fitted best."""
    totals = np.zeros((len(session.runs), len(hrfs)))
    residuals = np.zeros_like(totals)
    for hrf, regressors in enumerate(session.regressors):
        voxels = np.flatnonzero(hrfs == hrf)
        for place, run in enumerate(session.runs):
            series = run.series[:, voxels]
            trials = run.without_drift(regressors[place].trials).astype(np.float32)
            totals[place, voxels] = np.square(series).sum(0)
            residuals[place, voxels] = np.square(series - trials @ betas_by_run[place][:, voxels]).sum(0)
    shares = np.where(totals > 0, 1 - residuals / totals.clip(min=1e-30), 0)
    best = np.argsort(-np.median(shares, axis=0))[: max(1, round(_BEST_SHARE * len(hrfs)))]
    return [float(share) for share in shares[:, best].mean(1)]


def _caught_shares(design: Design) -> Doubles:
    """Gives the share of each picture's response that falls on volumes that were scanned and kept."""
    seconds = design.times[1] - design.times[0]
    margin = seconds * np.arange(1, _RESPONSE_SECONDS / seconds)
    times = np.concatenate([design.times[~design.censored], design.times[design.censored]])
    times = np.concatenate([times, design.times[0] - margin, design.times[-1] + margin])
    energies = np.square(USUAL.regressors(design.pictures, times, usual_duration=1.0))
    shares: Doubles = energies[: (~design.censored).sum()].sum(0) / energies.sum(0).clip(min=1e-30)
    return shares


def _blank_what_was_not_scanned(runs: Sequence[Run], betas_by_run: Sequence[Floats]) -> None:
    """Sets to NaN the voxels without data in a run, and the trials whose response the scan hardly caught."""
    for run, betas in zip(runs, betas_by_run, strict=True):
        betas[:, ~run.has_data[: betas.shape[1]]] = np.nan
        betas[_caught_shares(run.design) <= _LEAST_CAUGHT] = np.nan


def fit_betas(runs: Sequence[Run], wanted: int, progress: Progress = SILENT) -> Fit:
    """Fits a beta for each picture in the runs' first `wanted` voxels. Any further voxels only help to find noise."""
    session = _Session(runs)
    finding_noise_pool, fitting = progress.split(3, 7)
    quiet = _quiet_voxels(session, wanted, finding_noise_pool)

    run_ends = np.cumsum([len(run.design.pictures) for run in runs])
    betas = np.zeros((run_ends[-1], wanted), np.float32)
    hrfs = np.zeros(wanted, np.int64)
    for part, estimates in session.fit(np.arange(wanted), quiet, fitting):
        betas[:, part] = estimates.betas
        hrfs[part] = estimates.hrfs

    betas_by_run = np.split(betas, run_ends[:-1])  # These are views.
    explained = _explained_shares(session, betas_by_run, hrfs)
    _blank_what_was_not_scanned(runs, betas_by_run)
    return Fit(betas, component_count(quiet), session.levels.tolist(), explained)
