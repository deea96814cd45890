"""Finds the voxels that respond to the images, whichever image it is. No label is used, so no score can gain by it."""

from collections.abc import Iterable

import numpy as np
from nilearn.glm import compute_contrast
from nilearn.glm.first_level import run_glm
from numpy.typing import NDArray
from scipy import stats

from voxelkeep.glm.design import Doubles, Floats, Mask, Run
from voxelkeep.glm.hrf import CANONICAL_HRF
from voxelkeep.glm.regression import design_matrices

_FALSE_DISCOVERY_RATE = 0.05
_MAX_VOXELS = 20_000  # about the size of the visual cortex in voxels of 1.8 mm


def response_z_of_series(runs: Iterable[tuple[Run, Mask]]) -> Doubles:
    """Gives each voxel's z for its mean response, from an AR(1) GLM of each run, combined by Stouffer's method.

    Each run comes with a mask of the trials to use. Each other trial has a regressor of its own, and so no influence.
    """
    z_by_run = []
    for run, is_used in runs:
        if not is_used.any():
            continue
        (matrix,) = design_matrices([run.design], CANONICAL_HRF)
        nuisance = (matrix.trials[:, ~is_used], matrix.means[:, 1:], run.design.confounds, run.drift)
        design = np.column_stack([matrix.trials[:, is_used].sum(1), *nuisance])
        design = design[:, np.r_[True, design[:, 1:].any(0)]]
        labels, results = run_glm(run.series[:, run.has_data], design, noise_model="ar1")
        z = np.zeros(len(run.has_data))
        z[run.has_data] = compute_contrast(labels, results, np.eye(design.shape[1])[0]).z_score()
        z_by_run.append(z)
    combined: Doubles = np.sum(z_by_run, axis=0) / np.sqrt(max(1, len(z_by_run)))
    return combined


def response_z_of_betas(betas: Floats) -> Doubles:
    """Gives each voxel's t for the mean of its betas (trials x voxels), which with this many trials is a z."""
    values = np.nan_to_num(betas, posinf=0, neginf=0)
    errors = values.std(0, dtype=np.float64) / np.sqrt(max(1, len(values) - 1))
    z: Doubles = values.mean(0, dtype=np.float64) / np.where(errors > 0, errors, np.inf)
    return z


def responsive_voxels(z: Doubles) -> NDArray[np.int64]:
    """Picks the voxels with a positive response, by Benjamini and Hochberg's procedure. The strongest are kept."""
    is_significant = stats.false_discovery_control(stats.norm.sf(np.nan_to_num(z))) <= _FALSE_DISCOVERY_RATE
    strongest = np.argsort(-z, kind="stable")[:_MAX_VOXELS]
    return np.intersect1d(np.flatnonzero(is_significant), strongest)
