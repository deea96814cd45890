"""The features that voxels are predicted from: components of the weighted target, then those borrowed from donors."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from voxelkeep.learning.components import Components, fit_components
from voxelkeep.learning.left_out import OwnShares
from voxelkeep.learning.loans import Loan
from voxelkeep.learning.trials import Lesson

MOST_BORROWED = 128


@dataclass(frozen=True)
class Features:
    """A linear map from flattened targets to features, and its result for each of a lesson's images."""

    values: Tensor  # images x features, centred over the trials
    target_mean: Tensor  # tokens·size
    weights: Tensor  # tokens·size x features
    own: int  # how many of the leading features are not borrowed
    # What the donors' own trials add to the borrowed features of the images that they saw. `values` are without it.
    donors_shares: OwnShares | None = None

    def scales(self, borrowing: float) -> Tensor:
        """Gives each feature the scale at which the borrowed ones have the share `borrowing` of the variance."""
        scales = self.values.new_full((self.values.shape[1],), borrowing**0.5, dtype=torch.float64)
        scales[: self.own] = (1 - borrowing) ** 0.5
        return scales


def own_features(lesson: Lesson, scales: Tensor, count: int) -> Features:
    """Finds up to `count` components of the lesson's targets, each of whose entries is multiplied by its scale."""
    shown = lesson.shown
    components = fit_components(lesson.targets, shown, count, scales.device, scales)
    values = components.reduce(lesson.targets)

    # The components are centred over images, and the betas over trials. This target has the trials' mean features.
    centre = values[shown].mean(0)
    target_mean = components.mean + components.basis @ centre / scales.square()
    return Features(values - centre, target_mean, components.basis, own=values.shape[1])


def with_loans(features: Features, lesson: Lesson, loans: Sequence[Loan]) -> Features:
    """Adds the donors' predicted responses as features. Together they have a mean squared length of about 1.

    An image that a donor saw gets the prediction that left it out, so that it is no better known than a new one.
    """
    device = features.values.device
    weights = torch.cat([loan.target_weights.to(features.values) for loan in loans], 1)
    responses = Components(features.target_mean, weights).reduce(lesson.targets)  # images x all the donors' axes
    responses -= torch.cat([loan.own_shares.of(lesson.keys) for loan in loans], 1).to(device)

    # Each donor counts alike, however many voxels or sessions they have.
    axes_per_donor = [loan.target_weights.shape[1] for loan in loans]
    scales = torch.ones_like(responses[0])
    for donor_scales, donor_responses in zip(
        scales.split(axes_per_donor), responses[lesson.shown].split(axes_per_donor, 1), strict=True
    ):
        donor_scales /= (len(loans) * donor_responses.square().sum(1).mean() + 1e-12).sqrt()
    basis = fit_components(responses, lesson.shown, MOST_BORROWED, device, scales).basis

    shares = []
    for loan, donor_basis in zip(loans, basis.split(axes_per_donor), strict=True):
        shares.append(loan.own_shares.shares.to(basis) @ donor_basis)
    return Features(
        values=torch.cat([features.values, responses @ basis], 1),
        target_mean=features.target_mean,
        weights=torch.cat([features.weights, weights @ basis], 1),
        own=features.own,
        donors_shares=OwnShares.added_up([loan.own_shares.keys for loan in loans], shares),
    )
