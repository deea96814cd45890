"""Fits voxels under one HRF and one kind of noise, for every amount of shrinkage at once.

A trial's response is the voxel's mean response plus a Gaussian deviation. On the eigenvectors of a run's design, the
deviations are independent. So the likelihood and the estimates for any variance of theirs are a few matrix products.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from voxelkeep.glm.noise import Whitening
from voxelkeep.glm.responses import Hrf, usual_duration
from voxelkeep.glm.runs import Design, Doubles, Floats

# Of the deviations, as multiples of the noise's variance. None is zero: a voxel would lose its trials altogether.
DEVIATION_VARIANCES = np.logspace(-2, 3, 11)
# Keeps the means apart where another kind of event always follows a picture. It is too small to shrink them.
_RIDGE_OF_MEANS = 1e-2


class Regressors(NamedTuple):
    """One run's design under one HRF."""

    trials: Doubles  # volumes x trials
    means: Doubles  # volumes x kinds of event, the pictures first


def make_regressors(designs: Sequence[Design], hrf: Hrf) -> list[Regressors]:
    """Convolves each run's events with an HRF."""
    picture_duration = usual_duration([design.pictures for design in designs])
    kinds = sorted({kind for design in designs for kind in design.others})
    durations = [usual_duration([each.others[kind] for each in designs if kind in each.others]) for kind in kinds]
    regressors = []
    for design in designs:
        trials = hrf.regressors(design.pictures, design.times, picture_duration)
        means = np.zeros((len(design.times), 1 + len(kinds)))
        means[:, 0] = trials.sum(1)
        for column, (kind, duration) in enumerate(zip(kinds, durations, strict=True), 1):
            if kind in design.others:
                means[:, column] = hrf.regressors(design.others[kind], design.times, duration).sum(1)
        regressors.append(Regressors(trials, means))
    return regressors


class Solution(NamedTuple):
    """Some voxels' fit. The first axis of each array but the last is the entry of `DEVIATION_VARIANCES`."""

    log_likelihoods: Doubles  # x voxels
    means: Floats  # x kinds x voxels
    t_values: Doubles  # x voxels, of the pictures' mean response
    projections: Floats  # trials x voxels: the series on the design's eigenvectors

    @property
    def log_evidence(self) -> Doubles:
        """How well each voxel is explained, whatever its variance."""
        evidence: Doubles = logsumexp(self.log_likelihoods, axis=0)
        return evidence

    @property
    def weights(self) -> Floats:
        """How probable each variance is for each voxel."""
        weights: Floats = softmax(self.log_likelihoods, axis=0).astype(np.float32)
        return weights


class Regression:
    """A session's design under one HRF and one kind of noise. The means are shared by all runs."""

    def __init__(self, regressors: Sequence[Regressors], whitenings: Sequence[Whitening], freedom: int) -> None:
        """`freedom` is the number of volumes that the drift leaves, in all runs together."""
        self._freedom = freedom
        self._axes: list[Floats] = []  # by run: trials x eigenvectors
        self._projectors: list[Floats] = []  # by run: eigenvectors x volumes
        self._mean_projectors: list[Floats] = []  # by run: kinds x volumes
        eigenvalues = []
        for run, whitening in zip(regressors, whitenings, strict=True):
            trials = whitening.matrix @ run.trials
            values, axes = np.linalg.eigh(trials.T @ trials)
            eigenvalues.append(values.clip(min=0))
            self._axes.append(axes.astype(np.float32))
            self._projectors.append((trials @ axes).T.astype(np.float32))
            self._mean_projectors.append((whitening.matrix @ run.means).T.astype(np.float32))

        widening = 1 + np.outer(DEVIATION_VARIANCES, np.concatenate(eigenvalues))
        self._gains = DEVIATION_VARIANCES[:, None] / widening  # variances x trials
        pairs = zip(self._projectors, self._mean_projectors, strict=True)
        self._overlaps = np.vstack([own.astype(np.float64) @ means.T for own, means in pairs])  # trials x kinds

        all_means = np.hstack(self._mean_projectors).astype(np.float64)
        precisions = all_means @ all_means.T + _RIDGE_OF_MEANS * np.eye(len(all_means))
        self._weighted_overlaps = self._overlaps.T * self._gains[:, None]  # variances x kinds x trials
        precisions = precisions - self._weighted_overlaps @ self._overlaps
        self._covariances = np.linalg.inv(precisions)  # of the means: variances x kinds x kinds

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

        log_likelihoods = -0.5 * (self._freedom * np.log(residuals) + self._log_determinants[:, None])
        standard_errors = np.sqrt(self._covariances[:, 0, :1] * residuals / self._freedom)
        return Solution(log_likelihoods, means.astype(np.float32), means[:, 0] / standard_errors, projections)

    def betas(self, solution: Solution) -> Floats:
        """Gives each trial's expected response, as trials x voxels, averaged over the variances."""
        weights = solution.weights
        weighted_means = weights[:, None] * solution.means
        deviations = (self._gains.T.astype(np.float32) @ weights) * solution.projections
        deviations -= np.tensordot(self._weighted_overlaps.astype(np.float32), weighted_means, axes=([0, 1], [0, 1]))

        run_ends = np.cumsum([len(axes) for axes in self._axes])
        by_run = zip(self._axes, np.split(deviations, run_ends[:-1]), strict=True)
        betas: Floats = np.vstack([axes @ run for axes, run in by_run]) + weighted_means[:, 0].sum(0)
        return betas
