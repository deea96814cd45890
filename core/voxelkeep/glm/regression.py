"""Fits voxels under one HRF and one kind of noise, for every amount of shrinkage at once.

A trial's response is the voxel's mean response plus a Gaussian deviation. On the eigenvectors of a run's design, the
deviations are independent. So the likelihood and the estimates for any variance of theirs are a few matrix products.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from voxelkeep.glm.design import Design, Doubles, Floats, Mask, Run
from voxelkeep.glm.hrf import Hrf, usual_duration

# -- A voxel's noise: its own, which carries over from volume to volume, and its share of what many voxels have.


_MOST_COMPONENTS = 24
_VOXELS_FOR_A_COMPONENT = 6  # With fewer, a component would be little more than one voxel's own time series.
_CONFOUNDS_SIZE = 0.2  # of all confounds together, beside a size of 1 for all that the quiet voxels do
_MOST_COMPARED_VOXELS = 2000


class NoiseModel(NamedTuple):
    """One of the kinds of noise that a voxel may have."""

    carry_over: float  # the coefficient of AR(1)
    shared_variance: float  # as a multiple of the voxel's own


NOISE_MODELS = tuple(NoiseModel(carry, shared) for carry in (0.0, 0.25, 0.5, 0.75) for shared in (0.1, 0.5, 2.5))


def _unit_columns(columns: Doubles) -> Doubles:
    """Scales columns (volumes x any number) so that their variances add up to 1. Empty ones are dropped."""
    spreads = columns.std(0)
    varies = spreads > 1e-9
    scaled: Doubles = columns[:, varies] / spreads[varies] / np.sqrt(max(varies.sum(), 1))
    return scaled


def component_count(quiet: Mask) -> int:
    """Says how many noise components these voxels can give."""
    return min(_MOST_COMPONENTS, int(quiet.sum()) // _VOXELS_FOR_A_COMPONENT)


def shared_noise(run: Run, quiet: Mask) -> Doubles:
    """Gives the time courses that voxels may share: the `quiet` voxels' principal components, and the confounds.

    They are volumes x courses, each as large as it is likely to be in a voxel.
    """
    series = _unit_columns(run.series[:, quiet].astype(np.float64))
    variances, courses = np.linalg.eigh(series @ series.T)
    strongest = np.argsort(-variances)[: min(component_count(quiet), run.freedom // 4)]
    components = courses[:, strongest] * np.sqrt(variances[strongest].clip(min=0))

    confounds = run.design.confounds
    in_common_units = confounds / abs(confounds).max(0).clip(min=1e-30)
    return np.hstack([components, _CONFOUNDS_SIZE * _unit_columns(run.without_drift(in_common_units))])


def noise_levels(runs: Sequence[Run]) -> Doubles:
    """Gives each run's noise, as a multiple of the typical run's. A noisy run then cannot spoil the others' fit."""
    step = 1 + runs[0].series.shape[1] // _MOST_COMPARED_VOXELS
    spreads = np.array([np.linalg.norm(run.series[:, ::step], axis=0) / np.sqrt(run.freedom) for run in runs])
    in_all_runs = spreads[:, spreads.all(0)]
    if not in_all_runs.size:
        return np.ones(len(runs))
    levels: Doubles = np.median(in_all_runs / np.median(in_all_runs, axis=0), axis=1)
    return levels.astype(np.float64)


class Whitening:
    """Turns a run's noise of one kind into white noise, and its drift into nothing.

    Attributes:
        matrix: volumes x volumes.
        log_determinant: what the likelihood pays for a noise that explains much.
    """

    def __init__(self, run: Run, model: NoiseModel, shared: Doubles, level: float = 1.0) -> None:
        """`shared` is what `shared_noise` gives, and `level` the run's entry in `noise_levels`."""
        volumes = len(run.series)
        matrix = np.eye(volumes) - model.carry_over * np.eye(volumes, k=-1)
        matrix[0, 0] = np.sqrt(1 - model.carry_over**2)
        self.log_determinant = -2 * np.log(matrix[0, 0])

        # Shared noise is turned down and not removed, so it costs no degrees of freedom in a voxel that has none.
        directions, sizes, _ = np.linalg.svd(matrix @ shared, full_matrices=False)
        variances = 1 + model.shared_variance * sizes**2
        matrix -= (directions * (1 - variances**-0.5)) @ (directions.T @ matrix)
        self.log_determinant += np.log(variances).sum()

        drift, triangle = np.linalg.qr(matrix @ run.drift)
        matrix -= drift @ (drift.T @ matrix)
        self.log_determinant += 2 * np.log(abs(triangle.diagonal())).sum()
        self.matrix = (matrix / level).astype(np.float32)


# -- Fits voxels under one HRF and one kind of noise, for every amount of shrinkage at once.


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
