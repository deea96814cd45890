"""Trained models. Each maps trials and images to vectors whose inner product is their score."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor, nn

from voxelkeep.encoders.building import build_encoder
from voxelkeep.recipes import MODEL_TYPES, NetworkRecipe, Recipe

_CHUNK = 256


class Decoder(nn.Module, ABC):
    """A trained model. The score of a trial and an image is the inner product of their vectors."""

    # The entries of a vector that are the embedding itself, without any that only complete the score.
    embedding_axes = slice(None, -2)

    @abstractmethod
    def brain_vectors(self, betas: Tensor) -> Tensor:
        """Maps betas (trials x voxels) to vectors (trials x entries). The betas are float32, on the model's device."""

    @abstractmethod
    def image_vectors(self, targets: Tensor) -> Tensor:
        """Maps flattened targets (images x tokens·size) to vectors (images x entries)."""

    def embed_trials(self, betas: Tensor) -> Tensor:
        """Maps any number of trials (trials x voxels), from any device, to vectors (trials x entries)."""
        return self._embed(self.brain_vectors, betas)

    def embed_images(self, targets: Tensor) -> Tensor:
        """Maps any number of targets (images x tokens x size), from any device, to vectors (images x entries)."""
        return self._embed(self.image_vectors, targets.flatten(1))

    @torch.no_grad()
    def _embed(self, function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
        """Applies `function` to a chunk of `rows` at a time. The result stays on the model's device."""
        self.eval()
        device = next(iter(self.state_dict().values())).device
        if not len(rows):  # An FFT refuses no rows.
            return function(torch.zeros(1, rows.shape[1], device=device))[:0]
        return torch.cat([function(chunk.to(device).float()) for chunk in rows.split(_CHUNK)])


class LinearDecoder(Decoder):
    """Scores a pair by the log-likelihood ratio of "belong together" against "unrelated".

    With prediction p, target v and squared canonical correlation r², that is the sum over axes of
    (pv - p²/2 - r²v²/2) / (1 - r²). The weights hold q = p / (r√(1 - r²)) and u = rv / √(1 - r²), which
    turn it into qu - r²q²/2 - u²/2. A trial's vector is (q, -Σr²q²/2, 1) and an image's is (u, 1, -Σu²/2), so each
    has two entries more than there are axes.
    """

    voxel_weights: Tensor  # voxels x axes
    target_mean: Tensor  # tokens·size
    target_weights: Tensor  # tokens·size x axes
    r2: Tensor  # axes

    def __init__(self, voxel_weights: Tensor, target_mean: Tensor, target_weights: Tensor, r2: Tensor) -> None:
        super().__init__()
        self.register_buffer("voxel_weights", voxel_weights)
        self.register_buffer("target_mean", target_mean)
        self.register_buffer("target_weights", target_weights)
        self.register_buffer("r2", r2)

    def predict(self, betas: Tensor) -> Tensor:
        """Maps betas (trials x voxels) to q (trials x axes)."""
        return betas @ self.voxel_weights

    def project(self, targets: Tensor) -> Tensor:
        """Maps flattened targets (images x tokens·size) to u (images x axes)."""
        return (targets - self.target_mean) @ self.target_weights

    def complete(self, prediction: Tensor) -> Tensor:
        """Appends the two entries that turn q (trials x axes) into brain vectors (trials x (axes + 2))."""
        square = -0.5 * (self.r2 * prediction.square()).sum(1, keepdim=True)
        return torch.cat([prediction, square, torch.ones_like(square)], 1)

    def brain_vectors(self, betas: Tensor) -> Tensor:
        return self.complete(self.predict(betas))

    def image_vectors(self, targets: Tensor) -> Tensor:
        projection = self.project(targets)
        square = -0.5 * projection.square().sum(1, keepdim=True)
        return torch.cat([projection, torch.ones_like(square), square], 1)


class NetworkOutput(NamedTuple):
    """What a network makes of some trials."""

    vectors: Tensor  # trials x entries
    features: list[Tensor]  # three layers of the encoder, each trials x any
    offsets: Tensor  # trials x axes, from the guide's prediction; a single zero where there is no guide


class NetworkDecoder(Decoder):
    """An encoder that works on the linear decoder's axes or, with no guide, by cosine in CLIP's own space."""

    def __init__(
        self, recipe: NetworkRecipe, voxels: int, target_shape: tuple[int, int], guide: LinearDecoder | None
    ) -> None:
        """Builds an untrained network. `target_shape` is tokens x size."""
        super().__init__()
        self.shortcut = recipe.guide == "shortcut"
        self.guide = guide
        if guide:
            self.encoder = build_encoder(recipe, voxels, tokens=1, size=len(guide.r2))
            for parameter in self.encoder.head.parameters():
                nn.init.zeros_(parameter)
        else:
            tokens, size = target_shape
            self.encoder = build_encoder(recipe, voxels, tokens, size)
            self.embedding_axes = slice(None)

    def forward(self, betas: Tensor) -> NetworkOutput:
        """Runs the encoder, and the guide if there is one, on `betas` (trials x voxels)."""
        output, features = self.encoder(betas)
        output = output.float()
        if self.guide is None:
            return NetworkOutput(nn.functional.normalize(output), features, offsets=output.new_zeros(1, 1))
        prediction = self.guide.predict(betas).float()
        offsets = output if self.shortcut else output - prediction
        return NetworkOutput(self.guide.complete(prediction + offsets), features, offsets)

    def brain_vectors(self, betas: Tensor) -> Tensor:
        return self.forward(betas).vectors

    def image_vectors(self, targets: Tensor) -> Tensor:
        return self.guide.image_vectors(targets) if self.guide else nn.functional.normalize(targets)

    @torch.no_grad()
    def continue_from(self, parent: "NetworkDecoder", targets: Tensor) -> None:
        """Takes the parent's weights, and turns its head to the new axes so that its scores carry over.

        The turn is fitted on `targets` (images x tokens x size).
        """
        self.encoder.load_state_dict(parent.encoder.state_dict())
        if self.guide is None or parent.guide is None:
            return

        # A ridge regression from the images on the new axes to the same images on the old ones.
        axes = len(self.guide.r2)
        old = parent.guide.embed_images(targets)[:, :axes].cpu().double()
        new = self.guide.embed_images(targets)[:, :axes].cpu().double()
        covariance = new.T @ new
        covariance.diagonal().add_(1e-4 * covariance.diagonal().mean() + 1e-12)
        turn = torch.linalg.solve(covariance, new.T @ old)  # axes x axes

        head = self.encoder.head
        turn = turn.float().to(head.weight.device)
        for parameter in head.parameters():
            parameter.copy_(turn @ parameter)


def decoder_module(recipe: Recipe) -> ModuleType:
    """Imports the module that learns and restores a recipe's decoder."""
    return import_module(MODEL_TYPES[recipe.encoder].module)


def restore_decoder(recipe: Recipe, weights: dict[str, Tensor], voxels: int, target_shape: tuple[int, int]) -> Decoder:
    """Builds the decoder of a recipe from its `state_dict`. `target_shape` is tokens x size."""
    decoder: Decoder = decoder_module(recipe).restore(recipe, weights, voxels, target_shape)
    return decoder
