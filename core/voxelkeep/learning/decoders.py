"""Trained models. Each maps trials and images to vectors whose inner product is their score."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib import import_module

import torch
from torch import Tensor, nn

from voxelkeep.encoders.building import build_encoder
from voxelkeep.recipes import MODEL_TYPES, NetworkRecipe, Recipe

_CHUNK = 256


class Decoder(nn.Module, ABC):
    # The entries of a vector that are the embedding itself, without any that only complete the score.
    embedding_axes = slice(None, -2)

    @abstractmethod
    def brain_vectors(self, betas: Tensor) -> Tensor: ...

    @abstractmethod
    def image_vectors(self, targets: Tensor) -> Tensor: ...

    def embed_trials(self, betas: Tensor) -> Tensor:
        return self._embed(self.brain_vectors, betas)

    def embed_images(self, targets: Tensor) -> Tensor:
        return self._embed(self.image_vectors, targets.flatten(1))

    @torch.no_grad()
    def _embed(self, function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
        self.eval()
        device = next(iter(self.state_dict().values())).device
        if not len(rows):  # An FFT refuses no rows.
            return function(torch.zeros(1, rows.shape[1], device=device))[:0]
        return torch.cat([function(chunk.to(device).float()) for chunk in rows.split(_CHUNK)])


class LinearDecoder(Decoder):
    """Scores a pair by the log-likelihood ratio of "belong together" against "unrelated".

    With prediction p, target v and squared canonical correlation r², that is the sum over axes of
    (pv - p²/2 - r²v²/2) / (1 - r²). The weights hold q = p / (r√(1 - r²)) and u = rv / √(1 - r²), which
    turn it into qu - r²q²/2 - u²/2.
    """

    voxel_weights: Tensor
    target_mean: Tensor
    target_weights: Tensor
    r2: Tensor

    def __init__(self, voxel_weights: Tensor, target_mean: Tensor, target_weights: Tensor, r2: Tensor) -> None:
        super().__init__()
        self.register_buffer("voxel_weights", voxel_weights)
        self.register_buffer("target_mean", target_mean)
        self.register_buffer("target_weights", target_weights)
        self.register_buffer("r2", r2)

    def predict(self, betas: Tensor) -> Tensor:
        return betas @ self.voxel_weights

    def project(self, targets: Tensor) -> Tensor:
        return (targets - self.target_mean) @ self.target_weights

    def complete(self, prediction: Tensor) -> Tensor:
        square = -0.5 * (self.r2 * prediction.square()).sum(1, keepdim=True)
        return torch.cat([prediction, square, torch.ones_like(square)], 1)

    def brain_vectors(self, betas: Tensor) -> Tensor:
        return self.complete(self.predict(betas))

    def image_vectors(self, targets: Tensor) -> Tensor:
        projection = self.project(targets)
        square = -0.5 * projection.square().sum(1, keepdim=True)
        return torch.cat([projection, torch.ones_like(square), square], 1)


class NetworkDecoder(Decoder):
    """An encoder that works on the linear decoder's axes or, with no guide, by cosine in CLIP's own space."""

    def __init__(
        self, recipe: NetworkRecipe, voxels: int, target_shape: tuple[int, int], guide: LinearDecoder | None
    ) -> None:
        super().__init__()
        self.shortcut = recipe.guide == "shortcut"
        self.guide = guide
        tokens, size = (1, len(guide.r2)) if guide else target_shape
        self.encoder = build_encoder(recipe, voxels, tokens, size)
        if guide:
            for parameter in self.encoder.head.parameters():
                nn.init.zeros_(parameter)
        else:
            self.embedding_axes = slice(None)

    def forward(self, betas: Tensor) -> tuple[Tensor, list[Tensor], Tensor]:
        """Brain vectors, the encoder's features, and each trial's offset from the guide's prediction."""
        output, features = self.encoder(betas)
        output = output.float()
        if self.guide is None:
            return nn.functional.normalize(output), features, output.new_zeros(1, 1)
        linear = self.guide.predict(betas).float()
        offset = output if self.shortcut else output - linear
        return self.guide.complete(linear + offset), features, offset

    def brain_vectors(self, betas: Tensor) -> Tensor:
        return self.forward(betas)[0]

    def image_vectors(self, targets: Tensor) -> Tensor:
        return self.guide.image_vectors(targets) if self.guide else nn.functional.normalize(targets)

    @torch.no_grad()
    def continue_from(self, parent: "NetworkDecoder", targets: Tensor) -> None:
        """Takes the parent's weights, and turns its head to the new axes so that its scores carry over."""
        self.encoder.load_state_dict(parent.encoder.state_dict())
        if self.guide is None or parent.guide is None:
            return
        axes = len(self.guide.r2)
        old, new = (guide.embed_images(targets)[:, :axes].cpu().double() for guide in (parent.guide, self.guide))
        covariance = new.T @ new
        covariance.diagonal().add_(1e-4 * covariance.diagonal().mean() + 1e-12)
        turn = torch.linalg.solve(covariance, new.T @ old).float().to(self.encoder.head.weight.device)
        for parameter in self.encoder.head.parameters():
            parameter.copy_(turn @ parameter)


def restore_decoder(recipe: Recipe, weights: dict[str, Tensor], voxels: int, target_shape: tuple[int, int]) -> Decoder:
    """Builds the decoder of a recipe from its `state_dict`. `target_shape` is tokens x size."""
    decoder_module = import_module(MODEL_TYPES[recipe.encoder].module)
    decoder: Decoder = decoder_module.restore(recipe, weights, voxels, target_shape)
    return decoder
