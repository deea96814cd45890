"""A voxel's noise: an AR(1) process of its own, plus the time courses that many voxels share, as random effects."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from voxelkeep.glm.design import Doubles, Mask, Run

_MAX_COMPONENTS = 24
_VOXELS_PER_COMPONENT = 6  # With fewer, a component would be little more than one voxel's own time series.
_CONFOUNDS_SCALE = 0.2  # the standard deviation of all confounds together, where that of the noise pool is 1
_MAX_VOXELS_FOR_LEVELS = 2000


class NoiseModel(NamedTuple):
    ar1: float
    shared_variance: float  # as a multiple of the voxel's own variance


NOISE_MODELS = tuple(NoiseModel(ar1, shared) for ar1 in (0.0, 0.25, 0.5, 0.75) for shared in (0.1, 0.5, 2.5))


def _unit_columns(columns: Doubles) -> Doubles:
    """Scales the columns to equal variances that add up to 1, and drops those that are constant."""
    stds = columns.std(0)
    varies = stds > 1e-9
    scaled: Doubles = columns[:, varies] / stds[varies] / np.sqrt(max(varies.sum(), 1))
    return scaled


def component_count(noise_pool: Mask) -> int:
    return min(_MAX_COMPONENTS, int(noise_pool.sum()) // _VOXELS_PER_COMPONENT)


def shared_noise(run: Run, noise_pool: Mask) -> Doubles:
    """Returns the principal components of the noise pool and the confounds, as volumes x time courses.

    Each time course is scaled to the size that it is likely to have in a voxel.
    """
    series = _unit_columns(run.series[:, noise_pool].astype(np.float64))
    variances, courses = np.linalg.eigh(series @ series.T)
    strongest = np.argsort(-variances)[: min(component_count(noise_pool), run.dof // 4)]
    components = courses[:, strongest] * np.sqrt(variances[strongest].clip(min=0))

    confounds = run.design.confounds
    in_common_units = confounds / abs(confounds).max(0).clip(min=1e-30)
    return np.hstack([components, _CONFOUNDS_SCALE * _unit_columns(run.without_drift(in_common_units))])


def noise_levels(runs: Sequence[Run]) -> Doubles:
    """Returns each run's noise as a multiple of the median run's, so that a noisy run cannot spoil the others' fit."""
    step = 1 + runs[0].series.shape[1] // _MAX_VOXELS_FOR_LEVELS
    stds = np.array([np.linalg.norm(run.series[:, ::step], axis=0) / np.sqrt(run.dof) for run in runs])
    in_all_runs = stds[:, stds.all(0)]
    if not in_all_runs.size:
        return np.ones(len(runs))
    levels: Doubles = np.median(in_all_runs / np.median(in_all_runs, axis=0), axis=1)
    return levels.astype(np.float64)


class Whitening:
    """The `matrix` (volumes x volumes) that whitens a run under a noise model, and projects out its drift.

    `log_determinant` is the noise covariance's term in the likelihood, which penalises a model that explains much.
    """

    def __init__(self, run: Run, model: NoiseModel, shared: Doubles, level: float = 1.0) -> None:
        """`shared` comes from `shared_noise`, and `level` from `noise_levels`."""
        volumes = len(run.series)
        matrix = np.eye(volumes) - model.ar1 * np.eye(volumes, k=-1)
        matrix[0, 0] = np.sqrt(1 - model.ar1**2)
        self.log_determinant = -2 * np.log(matrix[0, 0])

        # Shared noise is scaled down and not projected out, so it costs no dof in a voxel that has none.
        directions, singular_values, _ = np.linalg.svd(matrix @ shared, full_matrices=False)
        variances = 1 + model.shared_variance * singular_values**2
        matrix -= (directions * (1 - variances**-0.5)) @ (directions.T @ matrix)
        self.log_determinant += np.log(variances).sum()

        drift, triangle = np.linalg.qr(matrix @ run.drift)
        matrix -= drift @ (drift.T @ matrix)
        self.log_determinant += 2 * np.log(abs(triangle.diagonal())).sum()
        self.matrix = (matrix / level).astype(np.float32)
