"""The encoding model of one set of images: each voxel's receptive field, the noise, and the decoder that they give.

The fields, the noise and the subject's tuning come from a first fit, in which all channels count alike. Fits under
other settings keep them. A trial is compared with a prediction after both are whitened by the noise, on the axes
along which whitened predictions vary most.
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

# -- The noise of a subject's voxels: a few patterns that they share, and what each has by itself.


_MOST_PATTERNS = 128
# No voxel is dropped, since one without signal can still show the noise of the others.
_LEAST_CORRELATION = 0.02


def _leading_patterns(errors: Tensor) -> Tensor:
    """Finds L (voxels x patterns) such that LL' is close to the covariance of `errors` (trials x voxels)."""
    count = min(_MOST_PATTERNS, *errors.shape)
    if not count:
        return errors.new_zeros(errors.shape[1], 0)
    # A randomised SVD, with one power step. It has a generator of its own, so that it always gives the same.
    start = torch.randn(errors.shape[1], count, generator=torch.Generator().manual_seed(0)).to(errors)
    basis = torch.linalg.qr(inner_products(errors, start.T)).Q
    basis = torch.linalg.qr(inner_products(errors, basis.T @ errors)).Q
    patterns: Tensor = (basis.T @ errors).T / len(errors) ** 0.5
    return patterns


class Noise:
    """A covariance of low rank plus a diagonal, so no matrix of voxels x voxels is ever made.

    A floor is added to the diagonal, which is higher for a voxel that is predicted worse. That is how voxels are
    weighted.
    """

    def __init__(self, errors: Tensor, correlations: Tensor) -> None:
        """Models `errors` (trials x voxels), which it overwrites. `correlations` are with the predictions."""
        self.trials = len(errors)
        spreads = (column_squares(errors) / max(1, len(errors))).sqrt()
        self._scales = torch.where(spreads > 1e-4, 1 / spreads, 0.0)
        self._patterns = _leading_patterns(errors.mul_(self._scales))
        self._unshared = (1 - self._patterns.square().sum(1)).clamp(min=0)

        weights = correlations.clamp(min=_LEAST_CORRELATION).square()
        self._weights = weights / weights.mean()

    def solve(self, rows: Tensor, floor: float) -> Tensor:
        """Multiplies `rows` (any x voxels) by the inverse of the covariance, by Woodbury's identity."""
        precisions = 1 / (self._unshared + floor / self._weights)
        weighted_patterns = self._patterns * precisions[:, None]
        core = self._patterns.T.double() @ weighted_patterns.double()
        core.diagonal().add_(1)

        weighted_patterns *= self._scales[:, None]
        shared = torch.linalg.solve(core, inner_products(rows, weighted_patterns.T).double(), left=False).float()
        divided = rows * (precisions * self._scales.square())
        return divided.addmm_(shared, weighted_patterns.T, alpha=-1)


# -- The encoding model of one set of images: each voxel's receptive field, the noise, and the decoder that they give.


_LARGEST_LEVERAGE = 0.999
_MOST_NOISE_TRIALS = 2048
_VOXELS_FOR_TUNING = 512
_TUNING_FLOOR = 0.01  # of the mean eigenvalue, so that no channel is ruled out
# A voxel has a field if its leave-one-out correlation is this many standard errors above zero. The bar is high
# because its windows were chosen on the same trials.
_CLEAR_RESPONSE = 4.5


@dataclass(frozen=True)
class Settings:
    """What cross-validation chooses."""

    penalty: float
    whitening: float  # the floor under the noise
    axes: int
    trust: float = 1.0  # the share of a predicted response that is expected of a new trial
    fields: float = 1.0  # the share of a prediction that is from the voxel's own windows, and not the widest
    tuning: float = 0.0  # the power to which the tuning is raised in the prior. With 0, all channels count alike
    borrowing: float = 0.0  # the donors' share of the tuning

    @property
    def of_ridge(self) -> tuple[float, ...]:
        """The settings that the predictions for the voxels depend on."""
        return self.penalty, self.fields, self.tuning, self.borrowing


class RidgeFit(NamedTuple):
    """The regression under some settings. Its values are centred."""

    ridge: WindowedRidge
    mixture: Mixture
    fitted: Tensor  # voxels x pseudo-trials
    predictions: Tensor  # voxels x the images that were left out


class Regression:
    """The encoding model of the images that `is_learned` marks, among the rows of the features."""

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
        self.first_fit = self._solve(ridge, self.mixture)

        self.correlations = self._leave_one_out_correlations(self.first_fit)
        self.noise = Noise(self._errors(statistics.sampled_trials(is_learned, _MOST_NOISE_TRIALS)), self.correlations)
        best = self.correlations.topk(min(_VOXELS_FOR_TUNING, statistics.voxels))
        self.tuning = ridge.tuning(self.mixture, best.indices, best.values.clamp(min=0))

    def _solve(self, ridge: WindowedRidge, mixture: Mixture) -> RidgeFit:
        features = self._features.values[self._features.indices(self.held_out_images)]
        return RidgeFit(ridge, mixture, *ridge.predict(mixture, features))

    def fit(self, settings: Settings, donors_tuning: Tensor | None) -> RidgeFit:
        """Fits under other settings. `donors_tuning` is reduced channels x reduced channels, with a trace of 1."""
        if not settings.tuning and settings.penalty == self.first_penalty:
            if settings.fields == 1:
                return self.first_fit
            ridge = self.first_fit.ridge
        else:
            ridge = WindowedRidge(self._kernels_for(settings, donors_tuning), settings.penalty)
        return self._solve(ridge, self.mixture.widened(settings.fields))

    def _kernels_for(self, settings: Settings, donors_tuning: Tensor | None) -> Kernels:
        prior = (settings.tuning, settings.borrowing)
        if prior not in self._kernels:
            tuning = self.tuning if donors_tuning is None else self.tuning.lerp(donors_tuning, settings.borrowing)
            variances, directions = torch.linalg.eigh(tuning.double())
            variances = variances.clamp(min=0) + _TUNING_FLOOR / len(variances)
            self._kernels[prior] = Kernels(self.data, (directions * variances ** (settings.tuning / 2)).float())
        return self._kernels[prior]

    def _leave_one_out_correlations(self, fit: RidgeFit) -> Tensor:
        """Gives each voxel's correlation with its leave-one-out predictions, if every image had the mean leverage h.

        Those predictions are the fit minus h times the responses, but for a factor that a correlation ignores.
        """
        squares = self.data.squares
        leverages = fit.mixture.weights @ fit.ridge.degrees_of_freedom() / max(1, len(self.data.images) - 1)
        fit_by_responses = torch.einsum("vm,vm->v", fit.fitted, self.data.responses)
        products = fit_by_responses - leverages * squares
        lengths = fit.fitted.norm(dim=1).square() - 2 * leverages * fit_by_responses + leverages.square() * squares
        correlations = (products / (lengths * squares).clamp(min=1e-12).sqrt()).clamp(-1, 1)
        # Where the fit all but repeats the responses, only rounding errors are left of the predictions.
        return torch.where(lengths > 1e-5 * squares, correlations, 0.0)

    def _own_influence(self, fit: RidgeFit, images: Tensor) -> tuple[Tensor, Tensor]:
        """Gives the fit for some learned images, and what their own trials add to it. Both are images x voxels.

        With leverage h, an image's trials add h / (1 - h) times the residual of its mean.
        """
        data = self.data
        indices = torch.searchsorted(data.images, images)
        to_images = data.projection[indices] / data.counts[indices, None].sqrt()
        fitted = inner_products(to_images, fit.fitted).add_(data.mean_responses)
        leverages = (fit.ridge.leverages(indices) @ fit.mixture.weights.T).clamp_(0, _LARGEST_LEVERAGE)
        residuals = self._statistics.means[images].float().sub_(fitted)
        return fitted, residuals.mul_(leverages).div_(leverages.neg_().add_(1))

    def _errors(self, trials: Trials) -> Tensor:
        """Gives each trial minus the prediction that left its image out, as trials x voxels."""
        errors = trials.betas.float()
        for block, images in zip(errors.split(BLOCK_ROWS), trials.images.split(BLOCK_ROWS), strict=True):
            distinct, image_of_trial = images.unique(return_inverse=True)
            fitted, influence = self._own_influence(self.first_fit, distinct)
            block -= fitted.sub_(influence)[image_of_trial]
        return errors

    def own_influence_on(self, fit: RidgeFit, voxel_weights: Tensor) -> Tensor:
        """Gives what each learned image's own trials add to its prediction, as images x the axes of `voxel_weights`."""
        blocks = self.data.images.split(BLOCK_ROWS)
        return torch.cat([self._own_influence(fit, images)[1] @ voxel_weights for images in blocks])

    def fields(self) -> Tensor:
        """Gives each voxel's x, y and size, as voxels x 3. They are NaN for a voxel that is not clearly predicted."""
        responds = self.correlations * len(self.data.images) ** 0.5 > _CLEAR_RESPONSE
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

    def readout(self, fit: RidgeFit, settings: Settings, width: int, gain: float) -> "Readout":
        """Gives the two maps onto `width` axes, of which the settings use the first. Both are multiplied by `gain`."""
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
        """Gives the decoder, which takes features with all their channels."""
        return LinearDecoder(
            voxel_weights=self.voxel_weights.half(),
            target_mean=(features.mean + self.mean_features @ features.basis.T).flatten(),
            target_weights=(features.basis @ self.feature_weights).flatten(0, 1).half(),
            r2=self.signal_variances / (1 + self.signal_variances),
        )
