"""The trained models, as torch modules. A decoder's `state_dict` is what a version stores and `export` writes.

Each decoder maps trials and images to vectors whose inner product is their score. `LinearDecoder` is the encoding
model, `NetworkDecoder` is the MLP or DFT network, and `restore_decoder` builds either from its weights.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from voxelkeep.learning.algebra import in_blocks, inner_products
from voxelkeep.learning.calibration import Calibration
from voxelkeep.learning.feature_grid import GRID_SIDE, PLACES, TOKENS
from voxelkeep.learning.loop import under_prefix
from voxelkeep.learning.networks.encoder import EncoderNetwork
from voxelkeep.learning.networks.registry import build_encoder
from voxelkeep.learning.recipes import NetworkRecipe, Recipe, RetiredNetworkRecipe


def image_key(identity: str) -> int:
    """Shortens an image's identity, which is a hash of its pixels, to a number that a tensor can hold."""
    return int(identity[:15], 16)


class LeaveOneOutCorrection(nn.Module):
    """The part of each learned image's vector that comes from its own trials. Subtracting it leaves the image out."""

    keys: Tensor  # of the images, sorted
    shares: Tensor  # images x axes

    def __init__(self, keys: Tensor, shares: Tensor) -> None:
        super().__init__()
        self.register_buffer("keys", keys)
        self.register_buffer("shares", shares)

    @staticmethod
    def of_images(keys: Tensor, shares: Tensor) -> "LeaveOneOutCorrection":
        """Stores the corrections (images x axes) of the images with these keys, which may be in any order."""
        keys, order = keys.sort()
        return LeaveOneOutCorrection(keys, shares.cpu()[order].half())

    def of(self, keys: Tensor) -> Tensor:
        """Looks up the corrections (images x axes) by key. An image that was not learned gets zeros."""
        keys = keys.to(self.keys.device)
        rows = torch.searchsorted(self.keys, keys).clamp(max=len(self.keys) - 1)
        was_learned = self.keys[rows] == keys
        return self.shares[rows].float() * was_learned[:, None]


class Tuning(nn.Module):
    """The covariance, over feature channels, of a participant's voxel weights. It transfers to others as their prior.

    It is fitted on the participant's own data alone, so what they borrowed is not passed on.
    """

    root: Tensor  # R (channels x any), where RR' is the covariance, with a trace of 1
    images: Tensor  # how many it was fitted on

    def __init__(self, root: Tensor, images: Tensor) -> None:
        super().__init__()
        self.register_buffer("root", root)
        self.register_buffer("images", images)


class VoxelModel(nn.Module):
    """Each voxel's response pattern and receptive field under the encoding model."""

    patterns: Tensor  # axes x voxels: the z-scored betas that are expected for a unit of each axis
    fields: Tensor | None  # voxels x 3: x, y and size, or NaN. None if the features have no places

    def __init__(self, patterns: Tensor, fields: Tensor | None = None) -> None:
        super().__init__()
        self.register_buffer("patterns", patterns)
        self.register_buffer("fields", fields)


class Decoder(nn.Module, ABC):
    """A trained model. The score of a trial and an image is the inner product of their vectors."""

    # The embedding itself, without the two last entries of a vector, which only complete the score.
    embedding_axes = slice(None, -2)

    def __init__(self) -> None:
        super().__init__()
        self.calibration: Calibration | None = None  # A version from a study of format 0001 or 0002 has none.

    @property
    def encoding_model(self) -> "LinearDecoder | None":
        """The linear model that supplies its image vectors, if one does."""
        return None

    @property
    def receptive_fields(self) -> Tensor | None:
        """Each voxel's x, y and size (voxels x 3) under its encoding model, if that has fitted any."""
        voxel_model = self.encoding_model.voxel_model if self.encoding_model else None
        return voxel_model.fields if voxel_model else None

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
        """Maps targets as `embed_images` does, but with the leave-one-out correction for images that were learned.

        `keys` has each image's `image_key`. A decoder whose image vectors are not learned needs no correction.
        """
        return self.embed_images(targets)

    def logits(self, scores: Tensor, trials: Tensor, repeats: Tensor | int = 1) -> Tensor:
        """Scales `scores` (trials x candidates, on the CPU) so that their softmax is a calibrated probability.

        `trials` are the vectors of those trials. Each may come from the mean of several `repeats`.
        """
        assert self.calibration
        return self.calibration.inverse_temperature(trials[:, self.embedding_axes], repeats)[:, None] * scores

    def parameter_count(self) -> int:
        """Counts the weights that map a trial to its vector."""
        return sum(parameter.numel() for parameter in self.parameters())

    def for_validation(self) -> "Decoder":
        """Returns the decoder to score on validation images, which must be one that has not learned them."""
        return self

    @torch.no_grad()
    def _embed(self, function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
        """Applies `function` to a block of `rows` at a time. The result stays on the model's device."""
        self.eval()
        device = next(iter(self.state_dict().values())).device
        if not len(rows):  # An FFT fails on an empty batch.
            return function(torch.zeros(1, rows.shape[1], device=device))[:0]
        return torch.cat([function(block) for block in in_blocks(rows, device)])


class LinearDecoder(Decoder):
    """The encoding model. It scores a trial and an image by the log-likelihood ratio of "matched" against "unrelated".

    On each axis, q is the trial's response and u is the response predicted for the image, both in units of the noise.
    With r² for the share of the axis's variance that is signal, the score is Σ (qu - u²/2 - r²q²/2). To make that an
    inner product, a trial's vector is (q, -Σr²q²/2, 1) and an image's is (u, 1, -Σu²/2).
    """

    voxel_weights: Tensor  # voxels x axes
    target_mean: Tensor  # tokens·size
    target_weights: Tensor  # tokens·size x axes
    r2: Tensor  # axes
    # The weights are stored as float16. These float32 copies, which are not stored, avoid a conversion at each use.
    _voxel_map: Tensor
    _target_map: Tensor  # transposed

    def __init__(self, voxel_weights: Tensor, target_mean: Tensor, target_weights: Tensor, r2: Tensor) -> None:
        super().__init__()
        self.register_buffer("voxel_weights", voxel_weights)
        self.register_buffer("target_mean", target_mean)
        self.register_buffer("target_weights", target_weights)
        self.register_buffer("r2", r2)
        self.register_buffer("_voxel_map", voxel_weights.float(), persistent=False)
        self.register_buffer("_target_map", target_weights.T.contiguous().float(), persistent=False)
        # A fold's decoder has none of these parts, and a version from a study of format 0001 or 0002 lacks some.
        self.own_shares: LeaveOneOutCorrection | None = None
        self.tuning: Tuning | None = None
        self.voxel_model: VoxelModel | None = None
        self.unvalidated: LinearDecoder | None = None  # fitted without the validation images

    @staticmethod
    def from_weights(weights: dict[str, Tensor]) -> "LinearDecoder":
        """Builds a linear model from its `state_dict`."""
        decoder = LinearDecoder(**{name: value for name, value in weights.items() if "." not in name})
        for name, part_class in _LINEAR_PARTS.items():
            if part := under_prefix(weights, f"{name}."):
                setattr(decoder, name, part_class(**part))
        return decoder

    @property
    def encoding_model(self) -> "LinearDecoder":
        return self

    def leading(self, axes: int) -> "LinearDecoder":
        """Truncates the decoder to its first `axes` axes, which hold the most signal. The tuning is left out."""
        decoder = LinearDecoder(
            self.voxel_weights[:, :axes].clone(),
            self.target_mean.clone(),
            self.target_weights[:, :axes].clone(),
            self.r2[:axes].clone(),
        )
        if self.own_shares:
            decoder.own_shares = LeaveOneOutCorrection(self.own_shares.keys, self.own_shares.shares[:, :axes].clone())
        if self.unvalidated:
            decoder.unvalidated = self.unvalidated.leading(axes)
        if self.voxel_model:
            fields = self.voxel_model.fields
            patterns = self.voxel_model.patterns[:axes].clone()
            decoder.voxel_model = VoxelModel(patterns, None if fields is None else fields.clone())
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
        return _complete_images(inner_products(targets, self._target_map) - self._target_map @ self.target_mean)

    def embed_as_unseen(self, targets: Tensor, keys: Tensor) -> Tensor:
        vectors = self.embed_images(targets)
        if self.own_shares is None:
            return vectors
        return _complete_images(vectors[:, self.embedding_axes] - self.own_shares.of(keys))

    @torch.no_grad()
    def responses_by_place(self, targets: Tensor) -> Tensor:
        """Splits u over the places of `targets` (images x tokens x channels), as images x places x axes.

        The places share equally what comes from the token for the whole image.
        """
        weights = self._target_map.T.unflatten(0, (TOKENS, -1))
        parts = []
        for block in in_blocks(targets.flatten(1), weights.device):
            by_token = torch.einsum("itc,tca->ita", block.sub_(self.target_mean).unflatten(1, (TOKENS, -1)), weights)
            parts.append(by_token[:, :PLACES] + by_token[:, PLACES:] / PLACES)
        return torch.cat(parts)

    def parameter_count(self) -> int:
        return self.voxel_weights.numel()

    def for_validation(self) -> "LinearDecoder":
        return self.unvalidated or self


_LINEAR_PARTS: dict[str, Callable[..., nn.Module]] = {
    "calibration": Calibration,
    "own_shares": LeaveOneOutCorrection,
    "tuning": Tuning,
    "unvalidated": LinearDecoder,
    "voxel_model": VoxelModel,
}


def evidence_by_place(trials: Tensor, responses: Tensor) -> Tensor:
    """Splits the part of each score that depends on the image, qu - u²/2, over the image's places.

    A prediction u is a sum over places, and the place p gets u[p](q - u/2). `trials` is q (trials x axes). `responses`
    is u by place, as trials x candidates x places x axes, with one row if all trials have the same candidates. The
    result is trials x candidates x 7 x 7.
    """
    halves = (responses @ responses.sum(2)[..., None])[..., 0] / 2
    evidence = torch.einsum("tcpa,ta->tcp", responses, trials) - halves
    return evidence.reshape(*evidence.shape[:2], GRID_SIDE, GRID_SIDE)


def _complete_images(responses: Tensor) -> Tensor:
    """Appends the two entries that turn u (images x axes) into image vectors (images x (axes + 2))."""
    square = -0.5 * responses.square().sum(1, keepdim=True)
    return torch.cat([responses, torch.ones_like(square), square], 1)


class NetworkOutput(NamedTuple):
    vectors: Tensor  # trials x entries
    features: list[Tensor]  # three layers of the encoder, each trials x any


class Network(Decoder):
    """An encoder, with the space in which its output is scored against images.

    With a guide, the network predicts q on the encoding model's axes, and uses that model's image vectors and
    log-likelihood ratio. Without one, it predicts CLIP's embedding, and the score is a cosine.
    """

    def __init__(self, encoder: EncoderNetwork, guide: LinearDecoder | None) -> None:
        super().__init__()
        self.guide = guide
        self.encoder = encoder
        if guide is None:
            self.embedding_axes = slice(None)

    @property
    def encoding_model(self) -> LinearDecoder | None:
        return self.guide

    def forward(self, betas: Tensor) -> NetworkOutput:
        output, features = self.encoder(betas)
        output = output.float()
        vectors = self.guide.complete(output) if self.guide else nn.functional.normalize(output)
        return NetworkOutput(vectors, features)

    def brain_vectors(self, betas: Tensor) -> Tensor:
        return self.forward(betas).vectors

    def image_vectors(self, targets: Tensor) -> Tensor:
        return self.guide.image_vectors(targets) if self.guide else nn.functional.normalize(targets)

    def embed_as_unseen(self, targets: Tensor, keys: Tensor) -> Tensor:
        return self.guide.embed_as_unseen(targets, keys) if self.guide else self.embed_images(targets)

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.encoder.parameters())


class NetworkDecoder(Network):
    """A network as a version stores it.

    The guide has learned the validation images, and would leak them to the network. So a second encoder, `unvalidated`,
    is trained alongside from the guide's fit without those images, and gives the validation scores.
    """

    def __init__(
        self, recipe: NetworkRecipe, voxels: int, target_shape: tuple[int, int], guide: LinearDecoder | None
    ) -> None:
        """Builds an untrained network. `target_shape` is tokens x size."""
        tokens, size = (1, len(guide.r2)) if guide else target_shape
        super().__init__(build_encoder(recipe, voxels, tokens, size), guide)
        self.unvalidated = build_encoder(recipe, voxels, tokens, size) if recipe.guide == "teacher" else None

    def for_validation(self) -> Network:
        if self.guide is None:
            return self
        return Network(self.unvalidated or self.encoder, self.guide.for_validation())

    def networks(self) -> list[Network]:
        """Lists what is trained: the network itself and, if it has one, its counterpart for validation."""
        return [self, self.for_validation()] if self.unvalidated else [self]


class CorrectedDecoder(Decoder):
    """A stored version with `guide=shortcut`: the linear model, plus a network's output if `corrects` is true."""

    corrects: Tensor

    def __init__(self, encoder: EncoderNetwork, guide: LinearDecoder, corrects: Tensor) -> None:
        super().__init__()
        self.register_buffer("corrects", corrects)
        self.guide = guide
        self.encoder = encoder

    def brain_vectors(self, betas: Tensor) -> Tensor:
        prediction = self.guide.predict(betas)
        if self.corrects:
            correction, _ = self.encoder(betas)
            prediction = prediction + correction
        return self.guide.complete(prediction)

    def image_vectors(self, targets: Tensor) -> Tensor:
        return self.guide.image_vectors(targets)

    def embed_as_unseen(self, targets: Tensor, keys: Tensor) -> Tensor:
        return self.guide.embed_as_unseen(targets, keys)

    def for_validation(self) -> Decoder:
        return CorrectedDecoder(self.encoder, self.guide.for_validation(), self.corrects)


def restore_decoder(recipe: Recipe, weights: dict[str, Tensor], voxels: int, target_shape: tuple[int, int]) -> Decoder:
    """Builds the decoder of a recipe from its `state_dict`. `target_shape` is tokens x size."""
    if not isinstance(recipe, NetworkRecipe):
        return LinearDecoder.from_weights(weights)
    guide_weights = under_prefix(weights, "guide.")
    guide = LinearDecoder.from_weights(guide_weights) if guide_weights else None
    decoder: Decoder
    with torch.device("meta"):  # This avoids initialising weights that are replaced at once.
        if guide and isinstance(recipe, RetiredNetworkRecipe) and recipe.guide == "shortcut":
            decoder = CorrectedDecoder(build_encoder(recipe, voxels, 1, len(guide.r2)), guide, torch.tensor(True))
        else:
            decoder = NetworkDecoder(recipe, voxels, target_shape, guide)
    if calibration := under_prefix(weights, "calibration."):
        decoder.calibration = Calibration(**calibration)
    if isinstance(decoder, CorrectedDecoder):  # In a study of format 0001, every correction is on.
        weights = {"corrects": torch.tensor(True)} | weights
    # In format 0002, a guide also stored transfer weights under `loan`, which nothing reads.
    decoder.load_state_dict({name: value for name, value in weights.items() if ".loan." not in name}, assign=True)
    return decoder
