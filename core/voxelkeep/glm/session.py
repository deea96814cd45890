"""Fits a session's runs together: finds the noise pool, chooses each voxel's noise model, and averages over HRFs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from voxelkeep.glm.design import Design, Doubles, Floats, Mask, Run
from voxelkeep.glm.hrf import CANONICAL_HRF, HRF_LIBRARY, HRF_SECONDS
from voxelkeep.glm.noise import NOISE_MODELS, NoiseModel, Whitening, noise_levels, shared_noise
from voxelkeep.glm.regression import TRIAL_VARIANCES, Regression, design_matrices
from voxelkeep.progress import Progress

Indices = NDArray[np.int64]

_BATCH_VOXELS = 2048
_MAX_POOL_CANDIDATES = 3000  # inside the mask, and as many outside it
# A voxel joins the noise pool if the t-value of its mean response, and its trials' variance, are below these.
_POOL_MAX_T = 2.0
_POOL_MAX_VARIANCE = 0.4
_ENOUGH_POOL_OUTSIDE = 48
# A trial gets no beta if the scan caught less than this fraction of its response.
_MIN_CAUGHT = 0.1
_BEST_FRACTION = 0.1  # of the voxels, over which a run's R² is averaged


class _Estimates(NamedTuple):
    """Some voxels' betas, averaged over the HRFs, and each voxel's likeliest fit."""

    betas: Floats  # trials x voxels
    hrfs: Indices  # into `HRF_LIBRARY`
    t_values: Doubles
    variances: Doubles


def _batches(voxels: Indices) -> list[Indices]:
    return [voxels[start : start + _BATCH_VOXELS] for start in range(0, len(voxels), _BATCH_VOXELS)]


def _thinned(voxels: Indices) -> Indices:
    return voxels[:: 1 + len(voxels) // (_MAX_POOL_CANDIDATES + 1)]


def _average_over_hrfs(regressions: Sequence[Regression], whitened: Sequence[Floats]) -> _Estimates:
    """Fits some voxels under each HRF, and weighs the fits by their marginal likelihoods."""
    solutions = [regression.solve(whitened) for regression in regressions]
    weights = softmax([solution.log_evidence for solution in solutions], axis=0).astype(np.float32)
    betas = np.zeros_like(solutions[0].projections)
    for weight, regression, solution in zip(weights, regressions, solutions, strict=True):
        betas += weight * regression.betas(solution)

    voxels = np.arange(betas.shape[1])
    hrfs = weights.argmax(0)
    variances = np.array([solution.log_likelihoods for solution in solutions])[hrfs, :, voxels].argmax(1)
    t_values = np.array([solution.t_values for solution in solutions])[hrfs, variances, voxels]
    return _Estimates(betas, hrfs, t_values, TRIAL_VARIANCES[variances])


def _caught_fractions(design: Design) -> Doubles:
    """Returns the fraction of each trial's response that falls on volumes that were scanned and not censored."""
    times = design.frame_times
    margin = design.t_r * np.arange(1, HRF_SECONDS / design.t_r)
    kept_first = np.concatenate(
        [times[~design.censored], times[design.censored], times[0] - margin, times[-1] + margin]
    )
    energies = np.square(CANONICAL_HRF.regressors(design.trials, kept_first, unit_duration=1.0))
    fractions: Doubles = energies[: (~design.censored).sum()].sum(0) / energies.sum(0).clip(min=1e-30)
    return fractions


class SessionModel:
    """A session's runs with their design matrices. The first `n_voxels` get betas, and the others only show noise."""

    def __init__(self, runs: Sequence[Run], n_voxels: int) -> None:
        designs = [run.design for run in runs]
        self.noise_levels = noise_levels(runs)
        self._runs = runs
        self._n_voxels = n_voxels
        self._matrices_by_hrf = [design_matrices(designs, hrf) for hrf in HRF_LIBRARY]
        self._canonical_matrices = design_matrices(designs, CANONICAL_HRF)
        self._dof = sum(run.dof for run in runs)

    def _whitenings(self, model: NoiseModel, shared: Sequence[Doubles]) -> list[Whitening]:
        by_run = zip(self._runs, shared, self.noise_levels, strict=True)
        return [Whitening(run, model, courses, level) for run, courses, level in by_run]

    def _whitened(self, whitenings: Sequence[Whitening], voxels: Indices) -> list[Floats]:
        return [whitening.matrix @ run.series[:, voxels] for whitening, run in zip(whitenings, self._runs, strict=True)]

    def _choose_noise_models(self, voxels: Indices, shared: Sequence[Doubles], progress: Progress) -> Indices:
        """Returns the index of each voxel's likeliest noise model, under the canonical HRF."""
        evidence = np.zeros((len(NOISE_MODELS), len(voxels)))
        for index, (model, measuring) in enumerate(progress.each(NOISE_MODELS)):
            whitenings = self._whitenings(model, shared)
            regression = Regression(self._canonical_matrices, whitenings, self._dof)
            for batch in measuring.track(_batches(np.arange(len(voxels))), "measuring the noise"):
                evidence[index, batch] = regression.solve(self._whitened(whitenings, voxels[batch])).log_evidence
        choices: Indices = evidence.argmax(0)
        return choices

    def _fit(self, voxels: Indices, noise_pool: Mask, progress: Progress) -> Iterator[tuple[Indices, _Estimates]]:
        """Fits `voxels`, and yields them a batch at a time with their estimates."""
        shared = [shared_noise(run, noise_pool) for run in self._runs]
        choosing, fitting = progress.split(3, 2)
        choices = self._choose_noise_models(voxels, shared, choosing)
        chosen, voxel_counts = np.unique(choices, return_counts=True)
        for choice, estimating in zip(chosen, fitting.split(*voxel_counts.tolist()), strict=True):
            whitenings = self._whitenings(NOISE_MODELS[choice], shared)
            regressions = [Regression(matrices, whitenings, self._dof) for matrices in self._matrices_by_hrf]
            for batch in estimating.track(_batches(voxels[choices == choice]), "estimating the responses"):
                yield batch, _average_over_hrfs(regressions, self._whitened(whitenings, batch))

    def find_noise_pool(self, progress: Progress) -> Mask:
        """Marks voxels that respond neither to the trials on average nor to single trials."""
        inside = self._n_voxels
        is_candidate = np.mean([run.has_data for run in self._runs], axis=0) > 0.5
        brightness = np.median([run.means for run in self._runs], axis=0)
        # A voxel that is much darker than the mask is not brain.
        is_candidate[inside:] &= brightness[inside:] >= 0.5 * np.median(brightness[:inside])
        voxels = np.flatnonzero(is_candidate)
        voxels = np.concatenate([_thinned(voxels[voxels < inside]), _thinned(voxels[voxels >= inside])])

        pool: Mask = np.zeros_like(is_candidate)
        for batch, estimates in self._fit(voxels, np.zeros_like(pool), progress):
            pool[batch] = (abs(estimates.t_values) < _POOL_MAX_T) & (estimates.variances < _POOL_MAX_VARIANCE)
        if pool[inside:].sum() >= _ENOUGH_POOL_OUTSIDE:
            pool[:inside] = False  # A faint response in the mask would pass for noise.
        return pool

    def _r2_by_run(self, betas_by_run: Sequence[Floats], hrfs: Indices) -> list[float]:
        """Returns the fraction of each run's variance that the trials explain, in the voxels that are fitted best."""
        totals = np.zeros((len(self._runs), len(hrfs)))
        residuals = np.zeros_like(totals)
        for hrf, matrices in enumerate(self._matrices_by_hrf):
            voxels = np.flatnonzero(hrfs == hrf)
            for index, run in enumerate(self._runs):
                series = run.series[:, voxels]
                trials = run.without_drift(matrices[index].trials).astype(np.float32)
                totals[index, voxels] = np.square(series).sum(0)
                residuals[index, voxels] = np.square(series - trials @ betas_by_run[index][:, voxels]).sum(0)
        r2 = np.where(totals > 0, 1 - residuals / totals.clip(min=1e-30), 0)
        best = np.argsort(-np.median(r2, axis=0))[: max(1, round(_BEST_FRACTION * len(hrfs)))]
        return [float(value) for value in r2[:, best].mean(1)]

    def fit_betas(self, noise_pool: Mask, progress: Progress) -> tuple[Floats, Indices, list[float]]:
        """Returns the betas (trials x voxels), the index of each voxel's likeliest HRF, and each run's R²."""
        run_ends = np.cumsum([len(run.design.trials.onsets) for run in self._runs])
        betas = np.zeros((run_ends[-1], self._n_voxels), np.float32)
        hrfs = np.zeros(self._n_voxels, np.int64)
        for batch, estimates in self._fit(np.arange(self._n_voxels), noise_pool, progress):
            betas[:, batch] = estimates.betas
            hrfs[batch] = estimates.hrfs

        betas_by_run = np.split(betas, run_ends[:-1])  # These are views.
        r2 = self._r2_by_run(betas_by_run, hrfs)
        for run, run_betas in zip(self._runs, betas_by_run, strict=True):
            run_betas[:, ~run.has_data[: self._n_voxels]] = np.nan
            run_betas[_caught_fractions(run.design) <= _MIN_CAUGHT] = np.nan
        return betas, hrfs, r2
