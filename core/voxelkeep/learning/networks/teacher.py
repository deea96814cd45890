"""How the encoding model teaches a network: it gives the initial weights, and the trials for generative replay.

The encoding model is a generative model of trials, so it can stand in for every session that it has learned (Shin et
al. 2017). The replay loss is the squared distance |f(x) - xW|² between the network's output f and the encoding model's
linear read-out W, on synthetic trials x.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from voxelkeep.learning.algebra import procrustes_rotation, solve_ridge
from voxelkeep.learning.decoders import LinearDecoder, Network
from voxelkeep.learning.networks.encoder import EncoderNetwork
from voxelkeep.learning.networks.registry import build_encoder
from voxelkeep.learning.recipes import NetworkRecipe
from voxelkeep.metrics.retrieval import RankGain

_MAX_REPLAY_WEIGHT = 0.3
_MIN_REPLAY_WEIGHT = 0.01
_REPLAY_FACTOR = 3.0
_LEAD_Z = 2.0  # standard errors of the mean log rank
_FULL_RATE_INPUTS = 36  # A layer with more inputs than this learns more slowly.
_TRIALS_FOR_SLOPES = 16
_AXES_AT_ONCE = 8
_RIDGE = 1e-3  # relative to the mean squared slope


@dataclass(frozen=True)
class TrialGenerator:
    """Draws synthetic trials: a learned image's predicted response, plus a random mixture of real residuals.

    The mixture is Gaussian with the residuals' covariance. White noise would be unlike any trial where voxels are
    strongly correlated, as region averages are.
    """

    responses: Tensor  # learned images x axes, each as if it had been left out
    patterns: Tensor  # axes x voxels
    residuals: Tensor  # trials x voxels

    def draw(self, count: int) -> Tensor:
        """Draws `count` trials, as trials x voxels."""
        device = self.patterns.device
        images = torch.randint(len(self.responses), (count,), device=device)
        mixtures = torch.randn(count, len(self.residuals), device=device) / math.sqrt(len(self.residuals))
        return (mixtures @ self.residuals).addmm_(self.responses[images], self.patterns)


class ReplayWeight(nn.Module):
    """The weight of the replay loss. Unless it is fixed, it falls while the network beats the encoding model.

    A network that has found nothing better therefore stays close to that model, and one that has may leave it.
    """

    value: Tensor

    def __init__(self, fixed: float | None, chosen_before: Mapping[str, float]) -> None:
        """`chosen_before` has the hyperparameters that the previous version's fit chose."""
        super().__init__()
        self._adapts = fixed is None
        value = chosen_before.get("distillation", _MAX_REPLAY_WEIGHT) if fixed is None else fixed
        self.register_buffer("value", torch.tensor(float(value)))

    def chosen(self) -> dict[str, float]:
        """Returns the weight as a version records it."""
        return {"distillation": float(self.value)}

    def resume(self, lead: RankGain) -> bool:
        """Says whether the previous version still beats the refitted encoding model, and resets the weight if not."""
        is_ahead = lead.is_clear(_LEAD_Z)
        if self._adapts and not is_ahead:
            self.value.fill_(_MAX_REPLAY_WEIGHT)
        return is_ahead

    def adapt(self, lead: RankGain) -> None:
        """Lowers the weight if the network is clearly ahead on validation trials, and raises it if it is behind."""
        if not self._adapts:
            return
        if lead.is_clear(_LEAD_Z):
            self.value.div_(_REPLAY_FACTOR)
        elif lead.mean <= 0:
            self.value.mul_(_REPLAY_FACTOR)
        self.value.clamp_(_MIN_REPLAY_WEIGHT, _MAX_REPLAY_WEIGHT)


def truncate_teacher(recipe: NetworkRecipe, guide: LinearDecoder) -> LinearDecoder:
    """Truncates the encoding model to as many axes as the linear path of the recipe's encoder can carry."""
    voxels, axes = guide.voxel_weights.shape
    with torch.device("meta"):
        encoder = build_encoder(recipe, voxels, tokens=1, size=axes)
    return guide.leading(encoder.linear_outputs)


def rate_factors(module: nn.Module) -> dict[str, float]:
    """Lowers the learning rate of wide layers. AdamW moves each weight equally far, and a unit sums those moves."""
    factors = {}
    for name, parameter in module.named_parameters():
        if name.endswith("weight") and parameter.dim() > 1:
            # A linear layer's weights are outputs x inputs, and a patch embedding's patches x inputs x outputs.
            inputs = parameter.shape[1] if parameter.dim() == 2 else parameter.shape[0] * parameter.shape[1]
            factors[name] = min(1.0, math.sqrt(_FULL_RATE_INPUTS / inputs))
    return factors


@torch.no_grad()
def rotate_head(encoder: EncoderNetwork, old: Tensor, new: Tensor) -> None:
    """Rotates an encoder's output from the previous encoding model's axes to the new one's, by Procrustes alignment.

    `old` and `new` are the same images on those axes, each images x axes.
    """
    rotation = procrustes_rotation(new, old)
    for parameter in encoder.head.parameters():
        parameter.copy_(rotation @ parameter)


@torch.enable_grad()
def _hidden_jacobian(encoder: EncoderNetwork, betas: Tensor) -> Tensor:
    """Computes the mean Jacobian of the output with respect to the input layer's units, as patches x width x axes."""
    encoder.eval()
    some = betas[:_TRIALS_FOR_SLOPES]
    # Adding the negated trials gives a pair of opposite units opposite slopes, so that a step keeps them opposite.
    hidden = encoder.input_layer(torch.cat([some, -some])).detach()
    slopes = []
    for axes in torch.eye(encoder.head.out_features, device=betas.device).split(_AXES_AT_ONCE):
        # A copy of the trials for each axis, so that one backward pass serves several.
        offsets = hidden.new_zeros(len(axes), 1, *hidden.shape[1:], requires_grad=True)
        outputs, _ = encoder.later_layers((hidden + offsets).flatten(0, 1))
        means = outputs.unflatten(0, (len(axes), -1)).mean(1)
        (gradient,) = torch.autograd.grad((means * axes).sum(), offsets)
        slopes.append(gradient[:, 0])
    return torch.cat(slopes).permute(1, 2, 0)


@torch.no_grad()
def mean_jacobian(encoder: EncoderNetwork, betas: Tensor) -> Tensor:
    """Computes the mean Jacobian (voxels x axes) of an encoder's output at `betas` (trials x voxels)."""
    jacobian: Tensor = encoder.input_weights @ _hidden_jacobian(encoder, betas)
    return jacobian.flatten(0, 1)[: betas.shape[1]]


@torch.no_grad()
def gauss_newton_step(network: Network, betas: Tensor) -> None:
    """Takes one Gauss-Newton step on the replay loss, for the input layer alone.

    Gradient descent would need more synthetic trials than there are voxels to find this step. With E for the input
    layer's weights and M for the mean Jacobian of the later layers at `betas`, it is (W - EM)M⁺.
    """
    assert network.guide
    weights = network.encoder.input_weights
    patches, patch_size, _ = weights.shape
    slopes = _hidden_jacobian(network.encoder, betas)
    wanted = pad(network.guide.voxel_weights.float(), (0, 0, 0, patches * patch_size - betas.shape[1]))
    residual = wanted.unflatten(0, (patches, patch_size)) - weights @ slopes

    host_slopes = slopes.cpu().double()
    gram = host_slopes @ host_slopes.mT
    penalty = (_RIDGE * gram.diagonal(dim1=1, dim2=2).mean() + 1e-12).float()
    weights += residual @ solve_ridge(gram, host_slopes, penalty).mT.to(weights.device)
