"""Ridge regression with a receptive field for each voxel.

A window w gives each place p a weight a[w, p]. Under that window, a voxel's weights at place p have the prior
N(0, a[w, p] S), where S is the tuning: a covariance over the channels. With R[p] for the pseudo-trials' features at
place p, the window's kernel is K[w] = Σ a[w, p] R[p] S R[p]', and a voxel with responses y has the dual coefficients
(K[w] + λI)⁻¹ y. Its prediction is the mean over the windows, weighted by their tempered posterior probabilities.

Voxels with large fields respond to a thing wherever it lies in them. So the larger windows have two more terms of the
same form: one for the features averaged over the window, and one for the token of the whole image.

This is a Bayesian form of the feature-weighted receptive field (St-Yves and Naselaris 2018, NeuroImage 180, 188-202).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from voxelkeep.learning.algebra import inner_products, quadratic_forms
from voxelkeep.learning.encoding.statistics import PseudoTrials
from voxelkeep.learning.feature_grid import PLACES, gaussian_windows

# Each lattice has its windows' standard deviation, how many there are across, and their step, in sevenths of the image.
_LATTICES = ((0.8, 5, 1.35), (1.5, 3, 1.9), (3.5, 1, 0.0))
# Likelihoods are overconfident, since noise is not white and the windows are coarse.
_POSTERIOR_TEMPERATURE = 4.0
# A voxel keeps only its likeliest windows, unless there are so few voxels that all of theirs cost little.
_WINDOWS_FOR_A_VOXEL = 6
_CHEAP_REGRESSIONS = 4096
_PENALTIES = [2 ** (power / 2) for power in range(-12, 17)]
_VOXELS_FOR_PENALTY = 2048
_VOXELS_AT_ONCE = 4096
_MIN_PENALTY_PER_TRIAL = 1e-5  # Below it, a kernel cannot be factorised in float32.


def _window_fields() -> np.ndarray:
    fields: list[tuple[float, float, float]] = []
    for size, count, step in _LATTICES:
        centres = step * (np.arange(count) - (count - 1) / 2)
        fields.extend((x, y, size) for y, x in product(centres, centres))
    return np.array(fields, np.float32) / 7


_WINDOW_FIELDS = _window_fields()  # windows x 3: x, y and size, as fractions of the image. The widest is the last
_IS_LARGE = _WINDOW_FIELDS[:, 2] > _WINDOW_FIELDS[0, 2]
_LARGE_WINDOWS_SHARES = (0.6, 0.25, 0.15)  # of the variance: by place, averaged over the window, and the whole image


class Windows(NamedTuple):
    """The prior variance that each window gives each source. A source is a token, or a large window's mean token."""

    pooling: Tensor  # means x tokens
    terms: Tensor  # windows x terms x sources: the weights within each term
    shares: Tensor  # windows x terms: each term's share of the variance

    @staticmethod
    def over(tokens: int, device: torch.device) -> "Windows":
        """Builds the windows over this many tokens. Features without places have one token and one window."""
        if tokens == 1:
            return Windows(*(torch.ones(shape, device=device) for shape in ((0, 1), (1, 1, 1), (1, 1))))
        is_large = torch.from_numpy(_IS_LARGE)
        by_place = pad(torch.from_numpy(gaussian_windows(_WINDOW_FIELDS)), (0, 1))
        by_place /= by_place.sum(1, keepdim=True)
        pooling = by_place[is_large]

        terms = torch.zeros(len(by_place), 3, tokens + len(pooling))
        terms[:, 0, :tokens] = by_place
        terms[is_large, 1, tokens:] = torch.eye(len(pooling))
        terms[is_large, 2, PLACES] = 1
        shares = torch.where(is_large[:, None], torch.tensor(_LARGE_WINDOWS_SHARES), torch.tensor([1.0, 0, 0]))
        return Windows(pooling.to(device), terms.to(device), shares.to(device))

    def sources(self, tokens: Tensor) -> Tensor:
        """Appends the means to `tokens` (tokens x any x channels)."""
        return torch.cat([tokens, torch.tensordot(self.pooling, tokens, 1)])

    def weights(self, variances: Tensor) -> Tensor:
        """Computes the weights (windows x sources) that give each window a variance of 1, from `variances`."""
        # A window on a background that hardly changes must not magnify it.
        of_terms = (self.terms @ variances).clamp(min=1e-2 * variances.mean() + 1e-20)
        return torch.einsum("wt,wts->ws", self.shares / of_terms, self.terms)


class Kernels:
    """Each window's kernel over the pseudo-trials, scaled so that a trial's prior variance is 1 on average."""

    def __init__(self, data: PseudoTrials, tuning_root: Tensor | None = None) -> None:
        """`tuning_root` is a matrix T (channels x channels) with TT' = S. Without one, all channels count alike."""
        self.data = data
        self._tuning_root = tuning_root
        self._windows = Windows.over(len(data.design), data.design.device)
        self._design = self._sources(data.design)
        by_source = self._design @ self._design.mT
        self._weights = self._windows.weights(by_source.diagonal(dim1=1, dim2=2).sum(1) / max(1, data.trials))
        self.matrices = torch.tensordot(self._weights, by_source, 1)  # windows x pseudo-trials x pseudo-trials

    def _sources(self, tokens: Tensor) -> Tensor:
        return self._windows.sources(tokens if self._tuning_root is None else tokens @ self._tuning_root)

    def with_images(self, features: Tensor) -> Tensor:
        """Computes the kernels between other images and the pseudo-trials, as windows x images x pseudo-trials."""
        sources = self._sources((features - self.data.mean_features).transpose(0, 1))
        kernels: Tensor = torch.tensordot(self._weights, sources @ self._design.mT, 1)
        return kernels

    def primal_weights(self, duals: Tensor) -> Tensor:
        """Turns dual coefficients (windows x any x pseudo-trials) into weights (tokens x any x channels)."""
        on_sources = torch.einsum("ws,wam->sam", self._weights, duals) @ self._design
        pooling = self._windows.pooling
        on_tokens, on_means = on_sources.split([pooling.shape[1], len(pooling)])
        weights: Tensor = on_tokens + torch.tensordot(pooling.T, on_means, 1)
        return weights if self._tuning_root is None else weights @ self._tuning_root.T


def _log_evidence(data: PseudoTrials, explained: Tensor, log_determinants: Tensor, voxels: slice) -> Tensor:
    """Computes each model's log Bayes factor against no response, as models x voxels.

    With the voxel's noise variance profiled out, it is -(n - 1)/2 log(1 - y'Hy / y'y) - log|I + K/λ| / 2 for n images.
    `explained` is y'Hy (models x voxels), where H = K(K + λI)⁻¹ is the hat matrix.
    """
    unexplained = (1 - explained / data.squares[voxels].clamp(min=1e-12)).clamp(min=1e-6)
    return -0.5 * (max(0, len(data.images) - 1) * unexplained.log() + log_determinants[:, None])


def likeliest_penalty(kernels: Kernels) -> float:
    """Finds the penalty with the highest marginal likelihood under the widest window.

    Each voxel has a prior probability of 1/2 of responding, so that voxels without signal do not raise the penalty.
    """
    responses = kernels.data.responses
    voxels = slice(None, None, 1 + len(responses) // _VOXELS_FOR_PENALTY)
    variances, directions = torch.linalg.eigh(kernels.matrices[-1])
    ratios = variances.clamp(min=0) / responses.new_tensor(_PENALTIES)[:, None]  # penalties x directions
    explained = (ratios / (1 + ratios)) @ (responses[voxels] @ directions).square().T
    evidence = _log_evidence(kernels.data, explained, ratios.log1p().sum(1), voxels)
    return _PENALTIES[int(softplus(evidence).sum(1).argmax())]


@dataclass(frozen=True)
class Mixture:
    """The weight that each voxel gives each window."""

    weights: Tensor  # voxels x windows
    voxels: list[Tensor]  # for each window, those that give it any weight

    @staticmethod
    def of(weights: Tensor) -> "Mixture":
        return Mixture(weights, [column.nonzero()[:, 0].to(weights.device) for column in weights.T.cpu()])

    @staticmethod
    def from_evidence(log_evidence: Tensor) -> "Mixture":
        """Computes the tempered posterior over each voxel's likeliest windows. `log_evidence` is voxels x windows."""
        voxels, windows = log_evidence.shape
        best = log_evidence.topk(min(max(_WINDOWS_FOR_A_VOXEL, _CHEAP_REGRESSIONS // voxels), windows))
        posterior = (best.values / _POSTERIOR_TEMPERATURE).softmax(1)
        return Mixture.of(torch.zeros_like(log_evidence).scatter_(1, best.indices, posterior))

    def widened(self, own_share: float) -> "Mixture":
        """Keeps `own_share` of each voxel's weights, and gives the rest to the widest window."""
        weights = own_share * self.weights
        weights[:, -1] += 1 - own_share
        return Mixture.of(weights)


def posterior_fields(log_evidence: Tensor) -> Tensor:
    """Computes the posterior mean of each voxel's x, y and size, as voxels x 3. `log_evidence` is voxels x windows."""
    return log_evidence.softmax(1) @ torch.from_numpy(_WINDOW_FIELDS).to(log_evidence)


class WindowedRidge:
    """Kernel ridge regression under every window, for one penalty λ.

    It keeps I - H for each window, because the marginal likelihoods and the leverages need more than the coefficients.
    """

    def __init__(self, kernels: Kernels, penalty: float) -> None:
        self.kernels = kernels
        self.data = kernels.data
        penalty = max(penalty, _MIN_PENALTY_PER_TRIAL * self.data.trials, 1e-6)
        shifted = kernels.matrices / penalty
        shifted.diagonal(dim1=1, dim2=2).add_(1)
        factors = torch.linalg.cholesky(shifted.mT)  # It is symmetric, and LAPACK then needs no transposed copy.
        self._penalty = penalty
        self._log_determinants = 2 * factors.diagonal(dim1=1, dim2=2).log().sum(1)
        # I - H = λ(K + λI)⁻¹, which is symmetric.
        self._residual_makers = torch.cholesky_inverse(factors).mT.contiguous()

    def log_evidence(self) -> Tensor:
        """Computes each window's log Bayes factor against no response, as voxels x windows."""
        responses = self.data.responses
        explained = responses.square().sum(1) - quadratic_forms(responses, self._residual_makers)
        return _log_evidence(self.data, explained, self._log_determinants, slice(None)).T

    def _duals(self, mixture: Mixture, responses: Tensor) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Yields a window, some of its voxels, and their weighted dual coefficients (voxels x pseudo-trials)."""
        for window, all_voxels in enumerate(mixture.voxels):
            for voxels in all_voxels.split(_VOXELS_AT_ONCE):
                weights = mixture.weights[voxels, window, None] / self._penalty
                yield window, voxels, inner_products(responses[voxels], self._residual_makers[window]).mul_(weights)

    def predict(self, mixture: Mixture, features: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the fit (voxels x pseudo-trials), and centred predictions for `features` (voxels x images)."""
        image_kernels = self.kernels.with_images(features)
        fitted = self.data.responses.clone()
        predictions = fitted.new_zeros(len(fitted), len(features))
        for window, voxels, duals in self._duals(mixture, self.data.responses):
            fitted.index_add_(0, voxels, duals, alpha=-self._penalty)
            predictions.index_add_(0, voxels, inner_products(duals, image_kernels[window]))
        return fitted, predictions

    def weights_on(self, mixture: Mixture, voxel_weights: Tensor) -> Tensor:
        """Computes the linear map (tokens x channels x axes) from features to the predictions times `voxel_weights`."""
        sums = voxel_weights.new_zeros(len(mixture.voxels), voxel_weights.shape[1], self.data.responses.shape[1])
        for window, all_voxels in enumerate(mixture.voxels):
            for voxels in all_voxels.split(_VOXELS_AT_ONCE):
                weighted = voxel_weights[voxels] * mixture.weights[voxels, window, None]
                sums[window].addmm_(weighted.T, self.data.responses[voxels])
        return self.kernels.primal_weights(sums @ self._residual_makers / self._penalty).mT

    def tuning(self, mixture: Mixture, voxels: Tensor, importance: Tensor) -> Tensor:
        """Adds up ww' over the places of some `voxels`, where w is a voxel's weights on the channels at one place.

        Each voxel counts by its `importance`. The result is channels x channels, with a trace of 1.
        """
        responses = self.data.responses[voxels] * importance.sqrt()[:, None]
        duals = responses.new_zeros(len(mixture.voxels), *responses.shape)
        for window, rows, coefficients in self._duals(Mixture.of(mixture.weights[voxels]), responses):
            duals[window, rows] = coefficients
        weights = self.kernels.primal_weights(duals).flatten(0, 1)
        products = weights.T @ weights
        return products / products.trace().clamp(min=1e-30)

    def degrees_of_freedom(self) -> Tensor:
        """Computes the effective degrees of freedom under each window, which are the trace of its hat matrix."""
        return (1 - self._residual_makers.diagonal(dim1=1, dim2=2)).sum(1)

    def leverages(self, indices: Tensor) -> Tensor:
        """Computes the hat matrix's diagonal for the images `indices` of `data`, as images x windows."""
        projection = self.data.projection[indices]
        residual_squares = quadratic_forms(projection, self._residual_makers).T
        of_intercept = self.data.counts[indices] / self.data.trials
        return (of_intercept + projection.square().sum(1))[:, None] - residual_squares
