"""An encoding model: ridge regression from an image's features to each voxel, and the axes on which it is compared.

F stands for the trials' features, X for their betas, and N for the covariance of the noise. The model predicts
f (F'F + penalty)⁻¹ F'X for an image with features f. A trial is compared with that after both are whitened by N.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from voxelkeep.learning.linear.features import Features
from voxelkeep.learning.linear.noise import Noise
from voxelkeep.learning.linear.sample import Sample
from voxelkeep.learning.linear.sums import Sums

_LARGEST_LEVERAGE = 0.999
_TRIALS_AT_ONCE = 64


@dataclass(frozen=True)
class FitSettings:
    """What cross-validation chooses."""

    penalty: float
    whitening: float  # the floor under the noise
    axes: int
    trust: float = 1.0  # the share of a predicted response that is expected of a new trial
    borrowing: float = 0.0  # the donors' share of the features' variance


class Whitened(NamedTuple):
    """F'X divided by the noise. It depends on no setting but the floor."""

    cross: Tensor  # F'X N⁻¹, features x voxels
    metric: Tensor  # F'X N⁻¹ X'F, features x features, float64


class Axes(NamedTuple):
    """The directions in which whitened predictions vary most, the best first. Both are features x axes."""

    brain: Tensor  # applied to a trial's betas times `Whitened.cross`
    image: Tensor  # applied to an image's features

    def cut(self, settings: FitSettings, width: int) -> "Axes":
        """Keeps as many axes as the settings say, applies their trust, and pads with zeros to `width`."""
        brain = self.brain[:, : settings.axes]
        image = settings.trust * self.image[:, : settings.axes]
        padding = (0, width - brain.shape[1])
        return Axes(pad(brain, padding), pad(image, padding))


class Encoding:
    """The regression over some trials, for any settings."""

    def __init__(self, sums: Sums, features: Features) -> None:
        self._sums = sums
        self._features = features
        variances, directions = torch.linalg.eigh(sums.gram)
        self._gram_root = (directions * variances.clamp(min=0).sqrt()).T

    def noise(self, sample: Sample, uses: Tensor, settings: FitSettings) -> Noise:
        """Models what the regression leaves unexplained. `uses` picks trials of the sample that it has fitted."""
        inverse = self._inverse(settings)
        weights = inverse.float() @ self._sums.cross  # features x voxels
        return Noise(self._errors(sample, uses, weights, settings), self._correlations(weights, inverse))

    def _inverse(self, settings: FitSettings) -> Tensor:
        """Gives (F'F + penalty)⁻¹, with the features at the scales that `settings.borrowing` gives them."""
        scales = self._features.scales(settings.borrowing)
        both_scales = torch.outer(scales, scales)
        matrix = self._sums.gram * both_scales
        matrix.diagonal().add_(settings.penalty)
        return torch.cholesky_inverse(torch.linalg.cholesky(matrix)) * both_scales

    def leverages(self, images: Tensor, counts: Tensor, settings: FitSettings) -> Tensor:
        """Gives the share of each image's prediction that is the mean of its own `counts` trials."""
        features = self._features.values[images]
        per_trial = (features @ self._inverse(settings).float() * features).sum(1)
        return (counts * per_trial).clamp(0, _LARGEST_LEVERAGE)

    def _errors(self, sample: Sample, uses: Tensor, weights: Tensor, settings: FitSettings) -> Tensor:
        """Gives each trial minus the prediction of a fit that left its image out, as trials x voxels.

        With leverage h, that prediction is (the fit's own prediction - h x the image's mean) / (1 - h).
        """
        shown = sample.shown[uses]
        images = sample.images[shown]
        leverages = self.leverages(images, sample.counts[shown], settings)[:, None]
        errors = sample.betas[uses].float()
        odds = leverages / (1 - leverages)
        for start in range(0, len(shown), _TRIALS_AT_ONCE):
            rows = slice(start, start + _TRIALS_AT_ONCE)
            errors[rows].addcmul_(odds[rows], sample.means[shown[rows]].float())
        return errors.addmm_(self._features.values[images] / (1 - leverages), weights, alpha=-1)

    def _correlations(self, weights: Tensor, inverse: Tensor) -> Tensor:
        """Gives each voxel's correlation with its leave-one-out predictions.

        Every trial is taken to have the mean leverage. The sums then suffice, so all the trials count.
        """
        sums = self._sums
        leverage = min(float((inverse * sums.gram).sum()) / max(1, sums.trials), _LARGEST_LEVERAGE)
        betas_by_fit = (weights * sums.cross).sum(0)
        fit_squares = (self._gram_root.float() @ weights).square_().sum(0)

        # The predictions are (fit - leverage x betas), but for a factor that a correlation ignores.
        products = betas_by_fit - leverage * sums.squares
        squares = fit_squares - 2 * leverage * betas_by_fit + leverage**2 * sums.squares
        correlations: Tensor = products / (squares * sums.squares).clamp(min=1e-12).sqrt()
        return correlations

    def patterns(self, feature_weights: Tensor) -> Tensor:
        """Regresses the betas on the axes that `feature_weights` (features x axes) give. Returns axes x voxels."""
        gram = feature_weights.T.double() @ self._sums.gram @ feature_weights.double()
        inverse: Tensor = torch.linalg.pinv(gram, rtol=1e-6, hermitian=True)
        return inverse.float() @ (feature_weights.T @ self._sums.cross)

    def whitened(self, noise: Noise, whitening: float) -> Whitened:
        cross = noise.divide(self._sums.cross, whitening)
        return Whitened(cross, (cross @ self._sums.cross.T).double())

    def axes(self, metric: Tensor, settings: FitSettings, most: int) -> Axes:
        """Finds up to `most` axes, for `Whitened.metric`."""
        inverse = self._inverse(settings)
        to_fit = self._gram_root @ inverse
        variances, directions = torch.linalg.eigh(to_fit @ metric @ to_fit.T)
        variances = variances.flip(0)[:most]
        directions = directions.flip(1)[:, :most]

        # Axes that hold only rounding errors are zeroed.
        has_signal = variances > 1e-6 * variances[0] + 1e-12
        brain = to_fit.T @ (directions * torch.where(has_signal, variances.rsqrt(), 0.0))
        return Axes(brain.float(), (inverse @ (metric @ brain)).float())
