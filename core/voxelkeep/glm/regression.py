"""Ridge regression of voxels under one HRF and one noise model, for every amount of shrinkage at once.

A trial's response is the voxel's mean response plus a Gaussian deviation. On the eigenvectors of a run's design, the
deviations are independent, so the likelihood and the estimates for any variance of theirs are a few matrix products.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from voxelkeep.glm.design import Design, Doubles, Floats
from voxelkeep.glm.hrf import Hrf, median_duration
from voxelkeep.glm.noise import Whitening

# The deviations' variances, as multiples of the noise variance. Zero is left out: it would make all trials equal.
TRIAL_VARIANCES = np.logspace(-2, 3, 11)
# Keeps the means identifiable where another event always follows a trial. It is too small to shrink them.
_RIDGE_OF_MEANS = 1e-2


class DesignMatrix(NamedTuple):
    """One run's regressors under one HRF."""

    trials: Doubles  # volumes x trials
    means: Doubles  # volumes x conditions. The first is all trials together


def design_matrices(designs: Sequence[Design], hrf: Hrf) -> list[DesignMatrix]:
    """Convolves each run's events with an HRF."""
    trial_duration = median_duration([design.trials for design in designs])
    events_by_run = [design.other_events for design in designs]
    conditions = sorted({name for events in events_by_run for name in events})
    durations = [median_duration([each[name] for each in events_by_run if name in each]) for name in conditions]
    matrices = []
    for design in designs:
        trials = hrf.regressors(design.trials, design.frame_times, trial_duration)
        means = np.zeros((len(design.frame_times), 1 + len(conditions)))
        means[:, 0] = trials.sum(1)
        for column, (name, duration) in enumerate(zip(conditions, durations, strict=True), 1):
            if name in design.other_events:
                means[:, column] = hrf.regressors(design.other_events[name], design.frame_times, duration).sum(1)
        matrices.append(DesignMatrix(trials, means))
    return matrices


class Solution(NamedTuple):
    """The fit of some voxels under each of `TRIAL_VARIANCES`."""

    log_likelihoods: Doubles  # variances x voxels
    means: Floats  # variances x conditions x voxels
    t_values: Doubles  # variances x voxels, of the trials' mean response
    projections: Floats  # trials x voxels: the series on the design's eigenvectors

    @property
    def log_evidence(self) -> Doubles:
        """Each voxel's log likelihood, marginalised over the variances."""
        evidence: Doubles = logsumexp(self.log_likelihoods, axis=0)
        return evidence


class Regression:
    """A session's design under one HRF and one noise model. The means are shared by all runs."""

    def __init__(self, matrices: Sequence[DesignMatrix], whitenings: Sequence[Whitening], dof: int) -> None:
        self._dof = dof
        self._eigenvectors: list[Floats] = []  # by run: trials x eigenvectors
        self._projectors: list[Floats] = []  # by run: eigenvectors x volumes
        self._mean_projectors: list[Floats] = []  # by run: conditions x volumes
        eigenvalues = []
        for run, whitening in zip(matrices, whitenings, strict=True):
            trials = whitening.matrix @ run.trials
            values, vectors = np.linalg.eigh(trials.T @ trials)
            eigenvalues.append(values.clip(min=0))
            self._eigenvectors.append(vectors.astype(np.float32))
            self._projectors.append((trials @ vectors).T.astype(np.float32))
            self._mean_projectors.append((whitening.matrix @ run.means).T.astype(np.float32))

        widening = 1 + np.outer(TRIAL_VARIANCES, np.concatenate(eigenvalues))
        self._gains = TRIAL_VARIANCES[:, None] / widening  # variances x trials
        pairs = zip(self._projectors, self._mean_projectors, strict=True)
        self._overlaps = np.vstack([own.astype(np.float64) @ means.T for own, means in pairs])  # trials x conditions

        all_means = np.hstack(self._mean_projectors).astype(np.float64)
        precisions = all_means @ all_means.T + _RIDGE_OF_MEANS * np.eye(len(all_means))
        self._weighted_overlaps = self._overlaps.T * self._gains[:, None]  # variances x conditions x trials
        precisions = precisions - self._weighted_overlaps @ self._overlaps
        self._covariances = np.linalg.inv(precisions)  # of the means: variances x conditions x conditions

        of_noise = sum(whitening.log_determinant for whitening in whitenings)
        self._log_determinants = of_noise + np.log(widening).sum(1) + np.linalg.slogdet(precisions).logabsdet

    def solve(self, whitened: Sequence[Floats]) -> Solution:
        """Fits each run's `whitened` series (volumes x voxels)."""
        projections = np.vstack([projector @ run for projector, run in zip(self._projectors, whitened, strict=True)])
        on_means = sum(projector @ run for projector, run in zip(self._mean_projectors, whitened, strict=True))
        totals = sum(np.einsum("tv,tv->v", run, run).astype(np.float64) for run in whitened)

        on_means = on_means - np.tensordot(self._weighted_overlaps.astype(np.float32), projections, axes=1)
        means = self._covariances @ on_means
        explained = self._gains.astype(np.float32) @ np.square(projections) + (means * on_means).sum(1)
        residuals = np.maximum(totals - explained, 1e-5 * totals + 1e-30)  # Less than that is rounding.

        log_likelihoods = -0.5 * (self._dof * np.log(residuals) + self._log_determinants[:, None])
        standard_errors = np.sqrt(self._covariances[:, 0, :1] * residuals / self._dof)
        return Solution(log_likelihoods, means.astype(np.float32), means[:, 0] / standard_errors, projections)

    def betas(self, solution: Solution) -> Floats:
        """Returns each trial's posterior mean response, as trials x voxels, averaged over the variances."""
        weights = softmax(solution.log_likelihoods, axis=0).astype(np.float32)
        weighted_means = weights[:, None] * solution.means
        deviations = (self._gains.T.astype(np.float32) @ weights) * solution.projections
        deviations -= np.tensordot(self._weighted_overlaps.astype(np.float32), weighted_means, axes=([0, 1], [0, 1]))

        run_ends = np.cumsum([len(vectors) for vectors in self._eigenvectors])
        by_run = zip(self._eigenvectors, np.split(deviations, run_ends[:-1]), strict=True)
        betas: Floats = np.vstack([vectors @ run for vectors, run in by_run]) + weighted_means[:, 0].sum(0)
        return betas
