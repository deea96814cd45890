"""Prepares a session's betas for a model: z-scores each voxel, and removes drift from a blocked design.

Trials that are close in time share noise. In a blocked design they also show similar images, so a model could identify
a test trial from its noise alone. Subtracting the noise that earlier trials predict rules that out.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

_MAX_Z = 8.0  # One spike must not outweigh a session.
_TRIALS_FOR_UNIT = 8


def _unit(reference: Tensor) -> float:
    """Finds a power of two near the size of the betas. Dividing by it is exact, and keeps their squares in range."""
    size = float(reference[:_TRIALS_FOR_UNIT].double().abs().nanmean())
    if not 0 < size < math.inf:
        return 1.0
    return 2.0 ** min(max(round(math.log2(size)), -126), 126)


@dataclass(frozen=True)
class Scaling:
    """Z-scores voxels by their mean and standard deviation over some reference trials."""

    unit: float
    mean: Tensor  # in that unit
    scale: Tensor  # the inverse of the SD in that unit, or 0 for a voxel that does not vary

    @staticmethod
    def of(reference: Tensor) -> "Scaling":
        """Fits the scaling on `reference` (trials x voxels), which it overwrites."""
        unit = _unit(reference)
        reference.div_(unit)
        mean = reference.mean(0)
        if mean.isnan().any():
            mean = reference.nanmean(0)
            variance = reference.sub_(mean).square_().nanmean(0)
        else:
            variance = reference.sub_(mean).square_().mean(0)
        spread = variance.sqrt()
        varies = spread > (1e-14 if mean.dtype == torch.float64 else 1e-6) * mean.abs()  # more than by rounding
        return Scaling(unit, mean, torch.where(varies, 1 / spread, 0.0))

    def apply(self, betas: Tensor) -> Tensor:
        """Z-scores `betas` (trials x voxels), in float16. Missing and constant voxels become 0."""
        z_scores = betas / self.unit
        z_scores.sub_(self.mean)
        z_scores.mul_(self.scale)
        z_scores.nan_to_num_(0.0)
        z_scores.clamp_(-_MAX_Z, _MAX_Z)
        return z_scores.half()

    def undo(self, z_scores: Tensor) -> Tensor:
        """Converts z-scores (any x voxels) back to the units of the betas."""
        return self.unit * (self.mean + z_scores * torch.where(self.scale > 0, 1 / self.scale, 0.0))


def z_score(betas: Tensor, reference_rows: Tensor) -> Tensor:
    """Z-scores each voxel of `betas` (trials x voxels) by its mean and SD over the trials `reference_rows`."""
    return Scaling.of(betas[reference_rows]).apply(betas)


# Drift in blocked designs


_LAGS = range(1, 6)
_BLOCKED_Z = 4.0  # standard errors
_MIN_PAIRS = 20
_TIME_SCALES = (1.0, 3.0, 9.0, 27.0, 81.0)  # in trials
_MAX_FITTED_TRIALS = 400
_FITTING_STEPS = 60
# The variance of what all trials share. Z-scoring has taken that out, so the fit must not look for it.
_SHARED_VARIANCE = 100.0
# Overlapping betas leave neighbours anticorrelated. A strong response to the blocks leaves them a little correlated.
_NEGLIGIBLE_CORRELATIONS = (-0.03, 0.15)


def _unit_rows(targets: Tensor) -> Tensor:
    """Centres each column of `targets` (trials x entries), and scales each row to unit length."""
    return torch.nn.functional.normalize(targets - targets.mean(0), dim=1)


def is_blocked(images: Tensor, targets: Tensor) -> bool:
    """Tests whether trials that are close in time show more similar images than other trials do.

    `images` has each trial's image, and `targets` is trials x entries. Repeats, as in a one-back task, do not count,
    because they are never on both sides of the split.
    """
    if len(targets) <= _MIN_PAIRS:
        return False
    rows = _unit_rows(targets)
    _, counts = images.unique(return_counts=True)
    # Centring makes all the cosines add up to about zero, and those of repeats are 1.
    same_pairs = counts.square().sum()
    usual = -same_pairs / (len(rows) ** 2 - same_pairs).clamp(min=1)
    for lag in _LAGS:
        differ = images[lag:] != images[:-lag]
        cosines = (rows[lag:] * rows[:-lag]).sum(1)[differ]
        if len(cosines) < _MIN_PAIRS:
            continue
        standard_error = cosines.std() / len(cosines) ** 0.5
        if cosines.mean() - usual > _BLOCKED_Z * standard_error + 1e-6:
            return True
    return False


def _noise_components(positions: Tensor, runs: Tensor) -> list[Tensor]:
    """Lists the covariance components (each trials x trials): white noise, run offsets and exponential decays."""
    lags = (positions[:, None] - positions).abs().double()
    same_run = (runs[:, None] == runs).double()
    decays = [(-lags / scale).exp() for scale in _TIME_SCALES]
    return [(lags == 0).double(), same_run, *decays, *(same_run * decay for decay in decays)]


def _fit_variances(products: Tensor, components: Tensor) -> Tensor:
    """Estimates the variance of each of `components` (components x trials x trials) by maximum likelihood.

    With S for the trials' `products` and C = Σ v[k] K[k], each step multiplies v[k] by tr(K[k] C⁻¹SC⁻¹) / tr(K[k] C⁻¹).
    """
    variances = torch.full((len(components),), 1 / len(components), dtype=torch.float64)
    flat_components = components.flatten(1)
    for _ in range(_FITTING_STEPS):
        covariance = (variances @ flat_components).view_as(products) + _SHARED_VARIANCE
        precision = torch.linalg.inv(covariance)
        observed = flat_components @ (precision @ products @ precision).flatten()
        expected = flat_components @ precision.flatten()
        variances *= (observed / expected.clamp(min=1e-9)).clamp(1e-3, 1e3)
        variances[0].clamp_(min=1e-3)
    return variances


def _has_white_residuals(products: Tensor, covariance: Tensor) -> bool:
    """Tests whether neighbouring trials are uncorrelated once they are whitened by the fitted `covariance`."""
    factor = torch.linalg.cholesky(covariance)
    half_whitened = torch.linalg.solve_triangular(factor, products, upper=False)
    whitened = torch.linalg.solve_triangular(factor, half_whitened.T, upper=False)
    lowest, highest = _NEGLIGIBLE_CORRELATIONS
    for lag in _LAGS:
        correlations = whitened.diagonal(lag) / whitened.diagonal().mean()
        standard_error = float(correlations.std()) / len(correlations) ** 0.5
        mean = float(correlations.mean())
        if abs(mean) > _BLOCKED_Z * standard_error and not lowest < mean < highest:
            return False
    return True


@dataclass(frozen=True)
class Drift:
    """A variance components model of the noise that a session's trials share over time."""

    variances: Tensor  # one for each of `_noise_components`
    response_variance: float  # of the responses to the images
    # It is not where responses overlap, as in fast blocks. Removing the drift would then bias the scores.
    is_adequate: bool

    @staticmethod
    def fit(z_scores: Tensor, positions: Tensor, runs: Tensor, targets: Tensor) -> "Drift":
        """Fits training and validation trials, from their z-scores, positions, runs and flattened targets.

        The similarity of the images is one more component, so that their responses are not mistaken for drift.
        """
        fitted = slice(_MAX_FITTED_TRIALS)
        betas = z_scores[fitted].float()
        products = (betas @ betas.T).double() / betas.shape[1]
        rows = _unit_rows(targets[fitted]).double()
        components = torch.stack([*_noise_components(positions[fitted], runs[fitted]), rows @ rows.T])
        variances = _fit_variances(products, components)
        covariance = torch.tensordot(variances, components, dims=1) + _SHARED_VARIANCE
        return Drift(variances[:-1], float(variances[-1]), _has_white_residuals(products, covariance))

    def removed(self, z_scores: Tensor, order: Tensor, runs: Tensor) -> Tensor:
        """Whitens `z_scores` (trials x voxels) over time, by the Cholesky factor of the covariance.

        This subtracts from each trial the noise that the trials before it in `order` predict. Test trials go last in
        `order`, so that no other trial depends on them.
        """
        covariance = torch.zeros(len(order), len(order), dtype=torch.float64)
        for variance, component in zip(self.variances, _noise_components(order, runs[order]), strict=True):
            covariance += variance * component
        covariance.diagonal().add_(self.response_variance)
        factor = torch.linalg.cholesky(covariance).float()
        cleaned = z_scores.clone()
        cleaned[order] = torch.linalg.solve_triangular(factor, z_scores[order].float(), upper=False).half()
        return cleaned
