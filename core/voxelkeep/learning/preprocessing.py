"""Takes drift out of a session whose neighbouring trials show similar pictures.

Trials that are close in time share noise. In a blocked design they share a kind of picture too, so a model could
place a test trial by its noise alone. Taking from each trial what its neighbours' noise predicts rules that out.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

# -- Z-scoring within a session.


# One spike must not outweigh a session.
_LARGEST_Z = 8.0
_TRIALS_FOR_UNIT = 8


def _unit(reference: Tensor) -> float:
    """Finds a power of two near the size of the betas. Dividing by it is exact, and keeps their squares in range."""
    size = float(reference[:_TRIALS_FOR_UNIT].double().abs().nanmean())
    if not 0 < size < math.inf:
        return 1.0
    return 2.0 ** min(max(round(math.log2(size)), -126), 126)


@dataclass(frozen=True)
class Scaling:
    """Each voxel's mean and spread over some trials."""

    unit: float
    mean: Tensor  # in that unit
    scale: Tensor  # the inverse of the spread in that unit, or 0 for a voxel that does not vary

    @staticmethod
    def of(reference: Tensor) -> "Scaling":
        """Measures `reference` (trials x voxels), which it overwrites."""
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
        z_scores.clamp_(-_LARGEST_Z, _LARGEST_Z)
        return z_scores.half()

    def undo(self, z_scores: Tensor) -> Tensor:
        """Gives z-scores (any x voxels) the units of the betas."""
        return self.unit * (self.mean + z_scores * torch.where(self.scale > 0, 1 / self.scale, 0.0))


def z_score(betas: Tensor, reference_rows: Tensor) -> Tensor:
    """Scales each voxel of `betas` (trials x voxels) by its mean and spread over the trials `reference_rows`."""
    return Scaling.of(betas[reference_rows]).apply(betas)


# -- Takes drift out of a session whose neighbouring trials show similar pictures.


_LAGS = range(1, 6)
_CLEARLY_ALIKE = 4.0  # standard errors
_FEWEST_PAIRS = 20
_TIME_SCALES = (1.0, 3.0, 9.0, 27.0, 81.0)  # in trials
_MOST_FITTED_TRIALS = 400
_FITTING_STEPS = 60
# The variance of what all trials share. Z-scoring has taken that out, so the fit must not look for it.
_SHARED_VARIANCE = 100.0


def _unit_rows(targets: Tensor) -> Tensor:
    """Centres `targets` (trials x entries), and gives each unit length."""
    return torch.nn.functional.normalize(targets - targets.mean(0), dim=1)


def is_blocked(images: Tensor, targets: Tensor) -> bool:
    """Says whether trials close in time show more alike pictures than others do.

    `images` has each trial's image, and `targets` is trials x entries. Repeats, as in a one-back task, do not count:
    they are never on both sides of the split.
    """
    if len(targets) <= _FEWEST_PAIRS:
        return False
    rows = _unit_rows(targets)
    _, counts = images.unique(return_counts=True)
    # Centring makes all the cosines add up to about nothing, and those of repeats are 1.
    same_pairs = counts.square().sum()
    usual = -same_pairs / (len(rows) ** 2 - same_pairs).clamp(min=1)
    for lag in _LAGS:
        differ = images[lag:] != images[:-lag]
        cosines = (rows[lag:] * rows[:-lag]).sum(1)[differ]
        if len(cosines) < _FEWEST_PAIRS:
            continue
        standard_error = cosines.std() / len(cosines) ** 0.5
        if cosines.mean() - usual > _CLEARLY_ALIKE * standard_error + 1e-6:
            return True
    return False


def _noise_shapes(places: Tensor, runs: Tensor) -> list[Tensor]:
    """Lists the ways (each trials x trials) in which trials may share noise. The first is not to share it at all."""
    lags = (places[:, None] - places).abs().double()
    same_run = (runs[:, None] == runs).double()
    fading = [(-lags / scale).exp() for scale in _TIME_SCALES]
    return [(lags == 0).double(), same_run, *fading, *(same_run * shape for shape in fading)]


def _fit_variances(products: Tensor, shapes: Tensor) -> Tensor:
    """Finds the likeliest variance of each of `shapes` (shapes x trials x trials), given the trials' `products`."""
    variances = torch.full((len(shapes),), 1 / len(shapes), dtype=torch.float64)
    flat_shapes = shapes.flatten(1)
    for _ in range(_FITTING_STEPS):
        covariance = (variances @ flat_shapes).view_as(products) + _SHARED_VARIANCE
        precision = torch.linalg.inv(covariance)
        observed = flat_shapes @ (precision @ products @ precision).flatten()
        expected = flat_shapes @ precision.flatten()
        variances *= (observed / expected.clamp(min=1e-9)).clamp(1e-3, 1e3)
        variances[0].clamp_(min=1e-3)
    return variances


@dataclass(frozen=True)
class Drift:
    """How a session's trials share noise."""

    variances: Tensor  # one for each of the noise's shapes
    response_variance: float  # what is left for the responses to the pictures

    @staticmethod
    def fit(z_scores: Tensor, places: Tensor, runs: Tensor, targets: Tensor) -> "Drift":
        """Fits trials that are not test trials: their z-scores, places in the session, runs and flattened targets.

        What their pictures explain, however far apart in time, is a response and not drift.
        """
        fitted = slice(_MOST_FITTED_TRIALS)
        betas = z_scores[fitted].float()
        products = (betas @ betas.T).double() / betas.shape[1]
        rows = _unit_rows(targets[fitted]).double()
        shapes = torch.stack([*_noise_shapes(places[fitted], runs[fitted]), rows @ rows.T])
        variances = _fit_variances(products, shapes)
        return Drift(variances[:-1], float(variances[-1]))

    def removed(self, z_scores: Tensor, order: Tensor, runs: Tensor) -> Tensor:
        """Takes from each trial in `order` the noise that those before it predict. `z_scores` is trials x voxels.

        Test trials go last in `order`, so that no other trial depends on them.
        """
        covariance = torch.zeros(len(order), len(order), dtype=torch.float64)
        for variance, shape in zip(self.variances, _noise_shapes(order, runs[order]), strict=True):
            covariance += variance * shape
        covariance.diagonal().add_(self.response_variance)
        factor = torch.linalg.cholesky(covariance).float()
        cleaned = z_scores.clone()
        cleaned[order] = torch.linalg.solve_triangular(factor, z_scores[order].float(), upper=False).half()
        return cleaned
