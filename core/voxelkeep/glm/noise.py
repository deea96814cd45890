"""A voxel's noise: its own, which carries over from volume to volume, and its share of what many voxels have."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from voxelkeep.glm.cleaning import Run
from voxelkeep.glm.runs import Doubles, Mask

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
