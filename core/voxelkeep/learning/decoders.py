"""Trained models. Each maps trials and images to vectors whose inner product is their score."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor, nn

from voxelkeep.encoders.building import build_encoder
from voxelkeep.learning.algebra import in_blocks
from voxelkeep.learning.left_out import OwnShares
from voxelkeep.learning.loans import Loan
from voxelkeep.learning.state import under_prefix
from voxelkeep.recipes import MODEL_TYPES, NetworkRecipe, Recipe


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

    def embed_as_unseen(self, targets: Tensor, keys: Tensor) -> Tensor:
        """Maps targets as `embed_images` does, but an image that was learned as if it had been left out.

        `keys` has each image's `image_key`. A decoder whose image vectors are not learned has nothing to take off.
        """
        return self.embed_images(targets)

    def for_validation(self) -> "Decoder":
        """Gives the decoder that is scored on validation images: this one, unless it has learned them."""
        return self

    @torch.no_grad()
    def _embed(self, function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
        """Applies `function` to a block of `rows` at a time. The result stays on the model's device."""
        self.eval()
        device = next(iter(self.state_dict().values())).device
        if not len(rows):  # An FFT refuses no rows.
            return function(torch.zeros(1, rows.shape[1], device=device))[:0]
        return torch.cat([function(block) for block in in_blocks(rows, device)])


class LinearDecoder(Decoder):
    """Scores a pair by the log-likelihood ratio of "belong together" against "unrelated".

    On each axis, q is the trial's response and u the one that is predicted for the image, both in units of the noise.
    With r² for the share of the axis's variance that is signal, the score is the sum of qu - u²/2 - r²q²/2.
    A trial's vector is (q, -Σr²q²/2, 1) and an image's is (u, 1, -Σu²/2), so each has two entries more than there
    are axes.
    """

    voxel_weights: Tensor  # voxels x axes
    target_mean: Tensor  # tokens·size
    target_weights: Tensor  # tokens·size x axes
    r2: Tensor  # axes
    # The weights are stored as float16. These copies, which are not stored, spare converting them at every use.
    _voxel_map: Tensor
    _target_map: Tensor

    def __init__(self, voxel_weights: Tensor, target_mean: Tensor, target_weights: Tensor, r2: Tensor) -> None:
        super().__init__()
        self.register_buffer("voxel_weights", voxel_weights)
        self.register_buffer("target_mean", target_mean)
        self.register_buffer("target_weights", target_weights)
        self.register_buffer("r2", r2)
        self.register_buffer("_voxel_map", voxel_weights.float(), persistent=False)
        self.register_buffer("_target_map", target_weights.float(), persistent=False)
        # A fold's decoder has none of these, and neither has a version from a study of format 0001.
        self.own_shares: OwnShares | None = None
        self.loan: Loan | None = None
        self.unvalidated: LinearDecoder | None = None  # fitted without the validation images

    @staticmethod
    def from_weights(weights: dict[str, Tensor]) -> "LinearDecoder":
        """Builds a linear decoder from its `state_dict`."""
        decoder = LinearDecoder(**{name: value for name, value in weights.items() if "." not in name})
        if part := under_prefix(weights, "own_shares."):
            decoder.own_shares = OwnShares(**part)
        if part := under_prefix(weights, "loan."):
            decoder.loan = Loan.from_weights(part)
        if part := under_prefix(weights, "unvalidated."):
            decoder.unvalidated = LinearDecoder(**part)
        return decoder

    def predict(self, betas: Tensor) -> Tensor:
        """Maps betas (trials x voxels) to q (trials x axes)."""
        return betas @ self._voxel_map

    def complete(self, prediction: Tensor) -> Tensor:
        """Appends the two entries that turn q (trials x axes) into brain vectors (trials x (axes + 2))."""
        square = -0.5 * (self.r2 * prediction.square()).sum(1, keepdim=True)
        return torch.cat([prediction, square, torch.ones_like(square)], 1)

    def brain_vectors(self, betas: Tensor) -> Tensor:
        return self.complete(self.predict(betas))

    def image_vectors(self, targets: Tensor) -> Tensor:
        return _complete_images(targets @ self._target_map - self.target_mean @ self._target_map)

    def embed_as_unseen(self, targets: Tensor, keys: Tensor) -> Tensor:
        vectors = self.embed_images(targets)
        if self.own_shares is None:
            return vectors
        return _complete_images(vectors[:, self.embedding_axes] - self.own_shares.of(keys))

    def for_validation(self) -> "LinearDecoder":
        return self.unvalidated or self


def _complete_images(responses: Tensor) -> Tensor:
    """Appends the two entries that turn u (images x axes) into image vectors (images x (axes + 2))."""
    square = -0.5 * responses.square().sum(1, keepdim=True)
    return torch.cat([responses, torch.ones_like(square), square], 1)


class NetworkOutput(NamedTuple):
    """What a network makes of some trials."""

    vectors: Tensor  # trials x entries
    features: list[Tensor]  # three layers of the encoder, each trials x any
    offsets: Tensor  # trials x axes, from the guide's prediction; a single zero where there is no guide


class NetworkDecoder(Decoder):
    """An encoder that works on the linear decoder's axes or, with no guide, by cosine in CLIP's own space."""

    # Whether the network's correction is added to the guide's prediction. It is off until it is shown to help.
    corrects: Tensor

    def __init__(
        self, recipe: NetworkRecipe, voxels: int, target_shape: tuple[int, int], guide: LinearDecoder | None
    ) -> None:
        """Builds an untrained network. `target_shape` is tokens x size."""
        super().__init__()
        self.shortcut = recipe.guide == "shortcut"
        self.guide = guide
        if self.shortcut:
            self.register_buffer("corrects", torch.tensor(True))
        if guide:
            self.encoder = build_encoder(recipe, voxels, tokens=1, size=len(guide.r2))
            for parameter in self.encoder.head.parameters():
                nn.init.zeros_(parameter)
        else:
            tokens, size = target_shape
            self.encoder = build_encoder(recipe, voxels, tokens, size)
            self.embedding_axes = slice(None)

    def forward(self, betas: Tensor, guide: LinearDecoder | None = None) -> NetworkOutput:
        """Runs the encoder, and the guide if there is one, on `betas` (trials x voxels).

        Another `guide` on the same axes may take the place of its own.
        """
        output, features = self.encoder(betas)
        output = output.float()
        guide = guide or self.guide
        if guide is None:
            return NetworkOutput(nn.functional.normalize(output), features, offsets=output.new_zeros(1, 1))
        prediction = guide.predict(betas).float()
        offsets = output * self.corrects if self.shortcut else output - prediction
        return NetworkOutput(guide.complete(prediction + offsets), features, offsets)

    def brain_vectors(self, betas: Tensor) -> Tensor:
        if self.guide and self.shortcut and not self.corrects:
            return self.guide.brain_vectors(betas)
        return self.forward(betas).vectors

    def image_vectors(self, targets: Tensor) -> Tensor:
        return self.guide.image_vectors(targets) if self.guide else nn.functional.normalize(targets)

    def embed_as_unseen(self, targets: Tensor, keys: Tensor) -> Tensor:
        return self.guide.embed_as_unseen(targets, keys) if self.guide else self.embed_images(targets)

    def for_validation(self) -> Decoder:
        if self.guide is None:
            return self
        if self.shortcut and not self.corrects:
            return self.guide.for_validation()
        return _Reguided(self, self.guide.for_validation())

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


class _Reguided(Decoder):
    """A network on top of another guide than its own."""

    def __init__(self, network: NetworkDecoder, guide: LinearDecoder) -> None:
        super().__init__()
        self.network = network
        self.guide = guide

    def brain_vectors(self, betas: Tensor) -> Tensor:
        return self.network.forward(betas, self.guide).vectors

    def image_vectors(self, targets: Tensor) -> Tensor:
        return self.guide.image_vectors(targets)


def decoder_module(recipe: Recipe) -> ModuleType:
    """Imports the module that learns and restores a recipe's decoder."""
    return import_module(MODEL_TYPES[recipe.encoder].module)


def restore_decoder(recipe: Recipe, weights: dict[str, Tensor], voxels: int, target_shape: tuple[int, int]) -> Decoder:
    """Builds the decoder of a recipe from its `state_dict`. `target_shape` is tokens x size."""
    decoder: Decoder = decoder_module(recipe).restore(recipe, weights, voxels, target_shape)
    return decoder
