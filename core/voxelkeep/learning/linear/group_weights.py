"""Weighs the groups of a target, and finds a ridge penalty, by how well each image is predicted from all the others."""

from dataclasses import dataclass

import torch
from torch import Tensor

from voxelkeep.learning.algebra import evenly_spaced, row_products
from voxelkeep.learning.linear.sample import Sample
from voxelkeep.learning.trials import Lesson

# Each step of the search is cubic in the images, and ten numbers need no more.
_MOST_IMAGES = 896
_MOST_VOXELS = 20_000
_MOST_STEPS = 8
_FIRST_PENALTY = 2.0
_INTERCEPT = 1.0  # added to every product of two images, whose targets have a squared length of about 1
# How far the logs of the weights and of the penalty are expected to stray. It holds them in place on little data.
_WEIGHT_SPREAD = 1.0
_PENALTY_SPREAD = 2.0
# The independent measurements that one image is taken to be worth, against those expectations.
_EVIDENCE_PER_IMAGE = 20


@dataclass(frozen=True)
class GroupWeights:
    """How a target is weighted. Scaled so, an image's centred target has a mean squared length of 1."""

    shares: dict[str, float]  # of the variance, by the group's name
    scales: Tensor  # one for each entry of a flattened target
    penalty: float


def _kernel(targets: Tensor) -> Tensor:
    """Gives the products (images x images) of centred `targets` (images x entries)."""
    return row_products(targets - targets.mean(0))


def _whitened_responses(means: Tensor) -> Tensor:
    """Evens out the patterns in `means` (images x voxels), so that the few that all voxels share do not decide.

    It gives images x patterns.
    """
    variances, patterns = torch.linalg.eigh(_kernel(means))
    count = min(means.shape)
    variances = variances[-count:].clamp(min=0)
    floor = 3 * variances.mean() * means.shape[1] / len(means) + 1e-6
    whitened: Tensor = patterns[:, -count:] * (variances / (variances + floor)).sqrt()
    return whitened


def _leave_one_out_error(kernel: Tensor, noise: Tensor, responses: Tensor) -> Tensor:
    """Gives the squared error of kernel ridge for each image, when it is fitted on the others."""
    # Centred responses sum to zero, so the others give each one away unless every fit has an intercept of its own.
    inverse = torch.linalg.inv(kernel + _INTERCEPT + noise.diag())
    errors: Tensor = inverse @ responses / inverse.diagonal()[:, None]
    return errors.square().sum(1)


def _search(kernels: Tensor, counts: Tensor, responses: Tensor) -> tuple[Tensor, float]:
    """Finds a factor for each of `kernels` (groups x images x images), and the penalty that goes with them."""
    log_factors = kernels.new_zeros(len(kernels), requires_grad=True)
    log_penalty = kernels.new_zeros((), requires_grad=True)
    optimiser = torch.optim.LBFGS([log_factors, log_penalty], max_iter=_MOST_STEPS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        # The limits keep the matrix solvable, whichever step is tried.
        kernel = torch.tensordot(log_factors.clamp(-4, 4).exp(), kernels, dims=1)
        noise = _FIRST_PENALTY * log_penalty.clamp(-5, 5).exp() / counts
        error = counts @ _leave_one_out_error(kernel, noise, responses)
        misfit = _EVIDENCE_PER_IMAGE * len(counts) * (error + 1e-12).log()
        straying = (log_factors / _WEIGHT_SPREAD).square().sum() + (log_penalty / _PENALTY_SPREAD).square()
        total = (misfit + straying) / 2
        total.backward()
        return total

    optimiser.step(loss)
    factors = log_factors.detach().clamp(-4, 4).exp()
    return factors, _FIRST_PENALTY * float(log_penalty.detach().clamp(-5, 5).exp())


def weigh_groups(lesson: Lesson, sample: Sample) -> GroupWeights:
    """Weighs the groups of a lesson's targets, by the mean responses to the sample's images."""
    device = sample.means.device
    places = evenly_spaced(torch.arange(len(sample.images), device=device), _MOST_IMAGES)
    voxels = evenly_spaced(torch.arange(lesson.voxels, device=device), _MOST_VOXELS)
    responses = _whitened_responses(sample.means[places][:, voxels].float())
    targets = lesson.targets[sample.images[places].cpu()].flatten(1).to(device).float()

    kernels = torch.stack([_kernel(targets[:, group.entries]) for group in lesson.groups])
    variances = kernels.diagonal(dim1=1, dim2=2).mean(1).clamp(min=1e-9)
    first_shares = kernels.new_tensor([group.share for group in lesson.groups])
    kernels *= (first_shares / variances)[:, None, None]
    factors, penalty = _search(kernels, sample.counts[places], responses)

    total = float(factors @ first_shares)
    shares = factors * first_shares / total
    scales = targets.new_zeros(targets.shape[1])
    for group, share, variance in zip(lesson.groups, shares, variances, strict=True):
        scales[group.entries] = (share / variance).sqrt()
    shares_by_name = {group.name: float(share) for group, share in zip(lesson.groups, shares, strict=True)}
    return GroupWeights(shares_by_name, scales, penalty / total)
