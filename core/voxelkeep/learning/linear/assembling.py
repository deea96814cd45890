"""Turns fitted encoding models into decoders, which take betas and whole targets."""

from dataclasses import dataclass

import torch
from torch import Tensor

from voxelkeep.learning.algebra import add_to_rows
from voxelkeep.learning.decoders import LinearDecoder
from voxelkeep.learning.left_out import OwnShares
from voxelkeep.learning.linear.encoding import Encoding, FitSettings
from voxelkeep.learning.linear.features import Features
from voxelkeep.learning.linear.noise import Noise
from voxelkeep.learning.trials import Lesson


@dataclass(frozen=True)
class Fit:
    """An encoding model under chosen settings, as two maps onto the same axes."""

    encoding: Encoding
    settings: FitSettings
    voxel_weights: Tensor  # voxels x axes
    feature_weights: Tensor  # features x axes

    @staticmethod
    def of(encoding: Encoding, noise: Noise, settings: FitSettings, width: int, gain: float) -> "Fit":
        """Fits `width` axes. Both maps are multiplied by `gain`."""
        whitened = encoding.whitened(noise, settings.whitening)
        axes = encoding.axes(whitened.metric, settings, width).cut(settings, width)
        return Fit(encoding, settings, whitened.cross.T @ (gain * axes.brain), gain * axes.image)

    def turned_to(self, other: "Fit", features: Tensor) -> "Fit":
        """Rotates its axes to match another fit's on `features` (images x features). No score changes."""
        overlap = (features @ self.feature_weights).T @ (features @ other.feature_weights)
        left, _, right = torch.linalg.svd(overlap.double())
        rotation = (left @ right).float()
        return Fit(self.encoding, self.settings, self.voxel_weights @ rotation, self.feature_weights @ rotation)

    def target_weights(self, features: Features) -> Tensor:
        """Gives the map from centred, flattened targets to the axes, as it is stored."""
        return (features.weights @ self.feature_weights).half()

    def decoder(self, features: Features, r2: Tensor) -> LinearDecoder:
        # Copies, since two decoders in one file of weights cannot share a tensor.
        return LinearDecoder(
            self.voxel_weights.half(), features.target_mean.clone(), self.target_weights(features), r2.clone()
        )


def _mean_responses(lesson: Lesson, voxel_weights: Tensor) -> Tensor:
    """Averages the trials of each image on the axes of `voxel_weights`. It gives images x axes, in rising rows."""
    sums = voxel_weights.new_zeros(len(lesson.targets), voxel_weights.shape[1])
    for trials in lesson.read_trials():
        responses = trials.betas.to(voxel_weights.device).float() @ voxel_weights
        add_to_rows(sums, trials.images, responses)
    images, counts = lesson.shown.unique(return_counts=True)
    means: Tensor = sums[images] / counts[:, None].to(sums.device)
    return means


def own_shares(fit: Fit, lesson: Lesson, features: Features) -> OwnShares:
    """Finds how far each learned image's vector lies from that of a fit which left the image out.

    An image that a donor learned has a share too, since its borrowed features hold the donor's trials.
    """
    images, counts = lesson.shown.unique(return_counts=True)
    leverages = fit.encoding.leverages(images, counts.to(features.values), fit.settings)[:, None]
    predictions = features.values[images] @ fit.feature_weights
    responses = fit.settings.trust * _mean_responses(lesson, fit.voxel_weights)

    keys = [lesson.keys[images]]
    shares = [leverages / (1 - leverages) * (responses - predictions)]
    if features.donors_shares:
        keys.append(features.donors_shares.keys)
        shares.append(features.donors_shares.shares.to(predictions) @ fit.feature_weights[features.own :])
    return OwnShares.added_up(keys, shares)


def signal_shares(fit: Fit, lesson: Lesson, features: Features) -> Tensor:
    """Gives r² for each axis: the share of a trial's variance that its image accounts for. The noise's is 1."""
    variances = (features.values[lesson.shown] @ fit.feature_weights).square().mean(0)
    return variances / (1 + variances)
