"""Fits the encoding model to one set of images: the receptive fields, the noise covariance and the read-out.

The fields, the noise and the subject's tuning come from a first fit, with an isotropic prior over the channels. Fits
under other hyperparameters reuse them. The second fit takes the tuning as its prior covariance (Nunez-Elizalde, Huth
and Gallant 2019, NeuroImage 197, 482-492). Trials and predictions are compared after whitening by the noise, on the
axes along which the whitened predictions vary most.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from voxelkeep.learning.algebra import BLOCK_ROWS, column_squares, inner_products, procrustes_rotation
from voxelkeep.learning.data import Trials
from voxelkeep.learning.decoders import LinearDecoder
from voxelkeep.learning.encoding.receptive_fields import (
    Kernels,
    Mixture,
    WindowedRidge,
    likeliest_penalty,
    posterior_fields,
)
from voxelkeep.learning.encoding.statistics import PseudoTrials, ReducedFeatures, SufficientStatistics

_MAX_PATTERNS = 128
# No voxel is dropped, since one without signal can still show the noise of the others.
_MIN_CORRELATION = 0.02
_MAX_LEVERAGE = 0.999
_MAX_NOISE_TRIALS = 2048
_VOXELS_FOR_TUNING = 512
_TUNING_FLOOR = 0.01  # of the mean eigenvalue, so that no channel is ruled out
# A voxel has a field if its leave-one-out correlation is this many standard errors above zero. The bar is high
# because its windows were chosen on the same trials.
_FIELD_Z = 4.5


def _leading_patterns(errors: Tensor) -> Tensor:
    """Finds L (voxels x patterns) such that LL' is close to the covariance of `errors` (trials x voxels)."""
    count = min(_MAX_PATTERNS, *errors.shape)
    if not count:
        return errors.new_zeros(errors.shape[1], 0)
    # A randomised SVD, with one power step. Its own generator makes it reproducible.
    start = torch.randn(errors.shape[1], count, generator=torch.Generator().manual_seed(0)).to(errors)
    basis = torch.linalg.qr(inner_products(errors, start.T)).Q
    basis = torch.linalg.qr(inner_products(errors, basis.T @ errors)).Q
    patterns: Tensor = (basis.T @ errors).T / len(errors) ** 0.5
    return patterns


class NoiseCovariance:
    """The noise covariance of the voxels, as low rank plus diagonal, so that no voxels x voxels matrix is ever formed.

    For standardised errors it is LL' + diag(u + floor / w), where u is the variance that L leaves unexplained, and w is
    a voxel's squared leave-one-out correlation over the mean of those. Poorly predicted voxels thus get less weight.
    """

    def __init__(self, errors: Tensor, correlations: Tensor) -> None:
        """Fits `errors` (trials x voxels), which it overwrites. `correlations` are those of the voxels' predictions."""
        self.trials = len(errors)
        spreads = (column_squares(errors) / max(1, len(errors))).sqrt()
        self._scales = torch.where(spreads > 1e-4, 1 / spreads, 0.0)
        self._patterns = _leading_patterns(errors.mul_(self._scales))
        self._unshared = (1 - self._patterns.square().sum(1)).clamp(min=0)

        weights = correlations.clamp(min=_MIN_CORRELATION).square()
        self._weights = weights / weights.mean()

    def solve(self, rows: Tensor, floor: float) -> Tensor:
        """Multiplies `rows` (any x voxels) by the inverse of the covariance, by Woodbury's identity."""
        precisions = 1 / (self._unshared + floor / self._weights)
        weighted_patterns = self._patterns * precisions[:, None]
        core = self._patterns.T.double() @ weighted_patterns.double()
        core.diagonal().add_(1)

        weighted_patterns *= self._scales[:, None]
        shared = torch.linalg.solve(core, inner_products(rows, weighted_patterns.T).double(), left=False).float()
        solved = rows * (precisions * self._scales.square())
        return solved.addmm_(shared, weighted_patterns.T, alpha=-1)


@dataclass(frozen=True)
class Hyperparameters:
    """The hyperparameters of the encoding model, which cross-validation chooses."""

    penalty: float
    whitening: float  # the floor under the noise
    axes: int
    trust: float = 1.0  # the share of a predicted response that is expected of a new trial
    fields: float = 1.0  # the share of a prediction that is from the voxel's own windows, and not the widest
    tuning: float = 0.0  # the power to which the tuning is raised in the prior. With 0, all channels count alike
    borrowing: float = 0.0  # the donors' share of the tuning

    @property
    def ridge_key(self) -> tuple[float, ...]:
        """The hyperparameters that the voxels' predictions depend on."""
        return self.penalty, self.fields, self.tuning, self.borrowing


class RidgeFit(NamedTuple):
    """The regression under one set of hyperparameters. Its values are centred."""

    ridge: WindowedRidge
    mixture: Mixture
    fitted: Tensor  # voxels x pseudo-trials
    predictions: Tensor  # voxels x the images that were left out


class VoxelRegression:
    """The regression from features to voxels on the images that `is_learned` marks. The others are held out."""

    def __init__(
        self, statistics: SufficientStatistics, features: ReducedFeatures, is_learned: Tensor, penalty: float | None
    ) -> None:
        """Makes the first fit. Without a `penalty`, it takes the one with the highest marginal likelihood."""
        self._statistics = statistics
        self._features = features
        self.data = PseudoTrials(statistics, features, features.images[is_learned[features.images]])
        self.held_out = statistics.sampled_trials(~is_learned)
        self.held_out_images, self.shown = self.held_out.images.unique(return_inverse=True)

        kernels = Kernels(self.data)
        self._kernels = {(0.0, 0.0): kernels}  # by the settings `tuning` and `borrowing`
        self.first_penalty = penalty or likeliest_penalty(kernels)
        ridge = WindowedRidge(kernels, self.first_penalty)
        self._log_evidence = ridge.log_evidence()
        self.mixture = Mixture.from_evidence(self._log_evidence)
        fit = self._solve(ridge, self.mixture)
        self._first_fit: RidgeFit | None = fit

        self.correlations = self._leave_one_out_correlations(fit)
        noise_trials = statistics.sampled_trials(is_learned, _MAX_NOISE_TRIALS)
        self.noise = NoiseCovariance(self._errors(fit, noise_trials), self.correlations)
        best = self.correlations.topk(min(_VOXELS_FOR_TUNING, statistics.voxels))
        self.tuning = ridge.tuning(self.mixture, best.indices, best.values.clamp(min=0))

    def free_first_fit(self) -> None:
        """Frees the first fit and its kernels, which are large. `fit` computes them again if it needs them."""
        self._first_fit = None
        self._kernels.pop((0.0, 0.0), None)

    def _solve(self, ridge: WindowedRidge, mixture: Mixture) -> RidgeFit:
        features = self._features.values[self._features.indices(self.held_out_images)].float()
        return RidgeFit(ridge, mixture, *ridge.predict(mixture, features))

    def fit(self, settings: Hyperparameters, donors_tuning: Tensor | None) -> RidgeFit:
        """Refits under `settings`. `donors_tuning` is reduced channels x reduced channels, with a trace of 1."""
        if self._first_fit and not settings.tuning and settings.penalty == self.first_penalty:
            if settings.fields == 1:
                return self._first_fit
            ridge = self._first_fit.ridge
        else:
            ridge = WindowedRidge(self._kernels_for(settings, donors_tuning), settings.penalty)
        return self._solve(ridge, self.mixture.widened(settings.fields))

    def _kernels_for(self, settings: Hyperparameters, donors_tuning: Tensor | None) -> Kernels:
        prior = (settings.tuning, settings.borrowing)
        if prior not in self._kernels:
            root = self._tuning_root(settings, donors_tuning) if settings.tuning else None
            self._kernels[prior] = Kernels(self.data, root)
        return self._kernels[prior]

    def _tuning_root(self, settings: Hyperparameters, donors_tuning: Tensor | None) -> Tensor:
        tuning = self.tuning if donors_tuning is None else self.tuning.lerp(donors_tuning, settings.borrowing)
        variances, directions = torch.linalg.eigh(tuning.double())
        variances = variances.clamp(min=0) + _TUNING_FLOOR / len(variances)
        root: Tensor = directions * variances ** (settings.tuning / 2)
        return root.float()

    def _leave_one_out_correlations(self, fit: RidgeFit) -> Tensor:
        """Correlates each voxel with its leave-one-out predictions, taking every image to have the mean leverage h.

        Those predictions are (fit - h · responses) / (1 - h), and a correlation ignores the denominator.
        """
        squares = self.data.squares
        leverages = fit.mixture.weights @ fit.ridge.degrees_of_freedom() / max(1, len(self.data.images) - 1)
        fit_by_responses = torch.einsum("vm,vm->v", fit.fitted, self.data.responses)
        products = fit_by_responses - leverages * squares
        lengths = fit.fitted.norm(dim=1).square() - 2 * leverages * fit_by_responses + leverages.square() * squares
        correlations = (products / (lengths * squares).clamp(min=1e-12).sqrt()).clamp(-1, 1)
        # Where the fit all but repeats the responses, only rounding errors are left of the predictions.
        return torch.where(lengths > 1e-5 * squares, correlations, 0.0)

    def _leave_one_out(self, fit: RidgeFit, images: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the fitted values of some learned images and their leave-one-out corrections, as images x voxels.

        For an image with leverage h, the correction is h / (1 - h) times the residual of its mean.
        """
        data = self.data
        indices = torch.searchsorted(data.images, images)
        to_images = data.projection[indices] / data.counts[indices, None].sqrt()
        fitted = inner_products(to_images, fit.fitted).add_(data.mean_responses)
        leverages = (fit.ridge.leverages(indices) @ fit.mixture.weights.T).clamp_(0, _MAX_LEVERAGE)
        residuals = self._statistics.means[images].float().sub_(fitted)
        return fitted, residuals.mul_(leverages).div_(leverages.neg_().add_(1))

    def _errors(self, fit: RidgeFit, trials: Trials) -> Tensor:
        """Subtracts from each trial the leave-one-image-out prediction. The result is trials x voxels."""
        errors = trials.betas.float()
        for block, images in zip(errors.split(BLOCK_ROWS), trials.images.split(BLOCK_ROWS), strict=True):
            distinct, image_of_trial = images.unique(return_inverse=True)
            fitted, correction = self._leave_one_out(fit, distinct)
            block -= fitted.sub_(correction)[image_of_trial]
        return errors

    def leave_one_out_corrections(self, fit: RidgeFit, voxel_weights: Tensor) -> Tensor:
        """Projects each learned image's leave-one-out correction through `voxel_weights`, as images x axes."""
        blocks = self.data.images.split(BLOCK_ROWS)
        return torch.cat([self._leave_one_out(fit, images)[1] @ voxel_weights for images in blocks])

    def fields(self) -> Tensor:
        """Estimates each voxel's x, y and size, as voxels x 3. A voxel that is not clearly predicted has NaN."""
        responds = self.correlations * len(self.data.images) ** 0.5 > _FIELD_Z
        return posterior_fields(self._log_evidence).masked_fill(~responds[:, None], torch.nan)

    def axes(self, fit: RidgeFit, whitening: float, width: int) -> Tensor:
        """Finds the map (voxels x `width`) that whitens the noise, and keeps the axes with most predicted variance."""
        whitened = self.noise.solve(fit.fitted.T, whitening)
        variances, directions = torch.linalg.eigh(inner_products(whitened, fit.fitted.T).double())
        variances, directions = variances.flip(0)[:width], directions.flip(1)[:, :width]
        # Axes that hold only rounding errors are zeroed.
        has_signal = variances > 1e-6 * variances[:1] + 1e-12
        voxel_weights = whitened.T @ (directions * torch.where(has_signal, variances.rsqrt(), 0.0)).float()
        return pad(voxel_weights, (0, width - len(variances)))

    def readout(self, fit: RidgeFit, settings: Hyperparameters, width: int, gain: float) -> "Readout":
        """Computes both maps onto `width` axes, times `gain`. The axes beyond `settings.axes` are zero."""
        voxel_weights = gain * self.axes(fit, settings.whitening, width)
        voxel_weights[:, settings.axes :] = 0
        feature_weights = settings.trust * fit.ridge.weights_on(fit.mixture, voxel_weights)
        responses = fit.fitted.T @ voxel_weights  # pseudo-trials x axes, with orthogonal columns
        squares = responses.square().sum(0)
        patterns = (responses / squares.clamp(min=1e-12)).T @ fit.fitted.T
        signal_variances = settings.trust**2 * squares / max(1, self.data.trials)
        return Readout(voxel_weights, feature_weights, self.data.mean_features, patterns, signal_variances)


@dataclass(frozen=True)
class Readout:
    """An encoding model as two maps onto the same axes, on each of which the noise has a variance of about 1."""

    voxel_weights: Tensor  # voxels x axes
    feature_weights: Tensor  # tokens x reduced channels x axes
    mean_features: Tensor  # tokens x reduced channels
    patterns: Tensor  # axes x voxels: the betas that are expected for a unit of each axis
    signal_variances: Tensor  # axes

    def aligned_with(self, other: "Readout", features: Tensor) -> "Readout":
        """Rotates its axes onto another's, by Procrustes alignment on some images' reduced `features`."""
        ours, theirs = (features.flatten(1) @ each.feature_weights.flatten(0, 1) for each in (self, other))
        rotation = procrustes_rotation(ours, theirs)
        return replace(
            self,
            voxel_weights=self.voxel_weights @ rotation,
            feature_weights=self.feature_weights @ rotation,
            patterns=rotation.T @ self.patterns,
            signal_variances=other.signal_variances,
        )

    def decoder(self, features: ReducedFeatures) -> LinearDecoder:
        """Builds the decoder, which takes features with all their channels."""
        return LinearDecoder(
            voxel_weights=self.voxel_weights.half(),
            target_mean=(features.mean + self.mean_features @ features.basis.T).flatten(),
            target_weights=(features.basis @ self.feature_weights).flatten(0, 1).half(),
            r2=self.signal_variances / (1 + self.signal_variances),
        )
