"""Tests whether two sessions have the same tuning, as sessions of one brain do when their voxels are in one order.

A session's tuning is F = ΦᵀX, for its images' whitened principal components Φ and its whitened betas X. With C = ΦᵀΦ,

    slope(a, b) = <F_a, F_b> / <C_a, C_b>

is the regression of the similarity of two trials' betas on that of their images, over all pairs from a and b. Between
two sessions of one brain it is about the geometric mean of the slopes between each session's own halves. Between two
brains it is zero. The test is symmetric and needs no fitted model, so it favours neither session.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from voxelkeep.qc.signal import whitening

Integers = NDArray[np.int64]
Floats = NDArray[np.float32]

_MAX_COMPONENTS = 24
_MIN_COMPONENTS = 6  # With fewer, the standard error would be a guess.
_IMAGES_PER_COMPONENT = 3
_MAX_FITTED_IMAGES = 1000
_MAX_VOXELS = 4000
_MAX_TRIALS = 600  # of each half
_MIN_TRIALS = 10
_CLEAR = 3.5  # standard errors
_LEAST_SHARE = 0.25  # of the expected slope
_LEAST_MIXING = 0.6


class Tuning(NamedTuple):
    """F and C of some trials, and the images that they showed."""

    products: Floats  # components x voxels
    covariance: Floats  # components x components
    images: Floats  # distinct images x components, not whitened


class _Slope(NamedTuple):
    value: float
    error: float


def image_components(features: Floats) -> Floats | None:
    """Gives the principal components of `features` (images x entries), or None if there are too few."""
    centred = features - features.mean(0)
    fitted = centred[:: 1 + len(centred) // _MAX_FITTED_IMAGES]
    variances, scores = np.linalg.eigh(fitted @ fitted.T)
    rank = (variances > 1e-5 * variances[-1]).sum()
    count = min(_MAX_COMPONENTS, len(features) // _IMAGES_PER_COMPONENT, rank)
    if count < _MIN_COMPONENTS:
        return None
    return np.asarray(centred @ (fitted.T @ (scores[:, -count:] / np.sqrt(variances[-count:]))))


def _tuning(betas: Floats, images: Integers, runs: Integers, all_components: Floats) -> Tuning:
    components = all_components[images] / all_components.std(0)
    for run in np.unique(runs):
        betas[runs == run] -= betas[runs == run].mean(0)
        components[runs == run] -= components[runs == run].mean(0)
    _, patterns, scales = whitening(betas @ betas.T, voxels=betas.shape[1])
    weights = (components.T @ patterns * np.sqrt(scales)) @ patterns.T
    return Tuning(weights @ betas, components.T @ components, all_components[np.unique(images)])


def tuning_of_halves(z_scores: Floats, images: Integers, runs: Integers, components: Floats) -> list[Tuning]:
    """Measures a session's tuning twice, from halves that share no image. A very short session gives none.

    `z_scores` is trials x voxels, and `images` has each trial's row in `components`.
    """
    voxels = slice(None, None, 1 + (z_scores.shape[1] - 1) // _MAX_VOXELS)
    _, ranks = np.unique(images, return_inverse=True)
    halves = [np.flatnonzero(ranks % 2 == half)[:_MAX_TRIALS] for half in (0, 1)]
    if min(map(len, halves)) < _MIN_TRIALS:
        return []
    return [_tuning(z_scores[rows, voxels].astype(np.float32), images[rows], runs[rows], components) for rows in halves]


def _slope(first: Sequence[Tuning], second: Sequence[Tuning]) -> _Slope:
    """Estimates the slope. Products between different components give its standard error."""
    products = np.sum([each.products for each in first], 0) @ np.sum([each.products for each in second], 0).T
    overlap = sum(float(np.vdot(one.covariance, other.covariance)) for one in first for other in second) + 1e-20
    between = products[~np.eye(len(products), dtype=bool)]
    return _Slope(
        float(products.trace()) / overlap, float(np.sqrt(len(products) * np.square(between).mean())) / overlap
    )


def _mixing(first: Sequence[Tuning], second: Sequence[Tuning]) -> float:
    """Adds up, for both sessions, the share of images whose nearest neighbour is in the other one.

    That is about 1 for two samples of one collection, and 0 for different categories.
    """
    sets = [np.concatenate([half.images for half in halves]) for halves in (first, second)]
    mixing = 0.0
    for own, other in (sets, sets[::-1]):
        within = np.partition(cdist(own, own), 1, axis=1)[:, 1]
        mixing += float((cdist(own, other).min(1) < within).mean())
    return mixing


def have_same_tuning(first: Sequence[Tuning], second: Sequence[Tuning]) -> bool | None:
    """Compares the `tuning_of_halves` of two sessions. None means that they are too weak or unlike to tell."""
    if not first or not second:
        return None
    own = [_slope(halves[:1], halves[1:]) for halves in (first, second)]
    if min(slope.value for slope in own) <= 0:
        return None
    expected = np.sqrt(own[0].value * own[1].value)
    expected_error = expected / 2 * np.linalg.norm([slope.error / slope.value for slope in own])
    found = _slope(first, second)
    if found.value >= _LEAST_SHARE * expected:
        return True if found.value > _CLEAR * found.error else None
    is_clearly_less = expected - found.value > _CLEAR * np.hypot(expected_error, found.error)
    # Tuning is only roughly linear, so that to one kind of image need not predict that to another.
    return False if is_clearly_less and _mixing(first, second) > _LEAST_MIXING else None
