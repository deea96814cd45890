"""The loss of a network on a batch: DCL on real trials, AFM against forgetting, and generative replay.

A recipe may put SoftCLIP or MixCo in the place of DCL, and one of the baselines in the place of AFM.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from voxelkeep.learning.data import Batch, BatchSampler
from voxelkeep.learning.decoders import Network, NetworkOutput
from voxelkeep.learning.device import Device
from voxelkeep.learning.networks.dcl import MixCo, dcl, soft_clip
from voxelkeep.learning.networks.registry import LAYER_PROTECTIONS, LOGIT_PROTECTIONS
from voxelkeep.learning.networks.teacher import ReplayWeight, TrialGenerator
from voxelkeep.learning.recipes import NetworkRecipe


class ProtectionLoss:
    """AFM, or the recipe's other protection: the loss for moving away from the previous version.

    That version sees the same new trials in every epoch, so it is run only once, without dropout.
    """

    @torch.no_grad()
    def __init__(
        self, parent: Network, recipe: NetworkRecipe, betas: Tensor, targets: Tensor, device: torch.device
    ) -> None:
        """Runs `parent` on the new trials' `betas` (trials x voxels). `targets` are images x tokens x size."""
        self._recipe = recipe
        self._device = device
        self._compares_features = recipe.protection in LAYER_PROTECTIONS

        parent.eval()
        self._old_outputs = self._outputs_of(parent, betas)
        # Features are compared without any image.
        needed_targets = targets[:0] if self._compares_features else targets
        self._old_image_vectors = parent.embed_images(needed_targets)

    def _outputs_of(self, parent: Network, betas: Tensor) -> list[Tensor]:
        """Returns the parent's layers, or its brain vectors alone, with the type and the device of `betas`."""
        chunks = []
        for chunk in betas.split(128):
            output = parent(chunk.to(self._device).float())
            layers = output.features if self._compares_features else [output.vectors]
            chunks.append([layer.to(betas) for layer in layers])
        return [torch.cat(layer) for layer in zip(*chunks, strict=True)]

    def loss(self, rows: Tensor, images: Tensor, features: list[Tensor], logits: Tensor) -> Tensor:
        """Computes the weighted distance from the previous version, for one batch.

        `rows` are the batch's new trials, which come first in it. `images` are the columns of `logits` (trials x
        trials). `features` are the encoder's layers, each trials x any.
        """
        old_outputs = [output[rows].to(self._device) for output in self._old_outputs]
        new_trials = len(rows)
        if self._compares_features:
            distance = LAYER_PROTECTIONS[self._recipe.protection](
                old_outputs, [layer[:new_trials] for layer in features]
            )
        else:
            (old_vectors,) = old_outputs
            old_logits = old_vectors.float() @ self._old_image_vectors[images].T / self._recipe.temperature
            distance = LOGIT_PROTECTIONS[self._recipe.protection](old_logits, logits[:new_trials])
        return self._recipe.protection_weight * distance


class _Inputs(NamedTuple):
    """A batch on the device."""

    batch: Batch
    betas: Tensor  # real trials x voxels
    images: Tensor  # each one's row in the image vectors
    weights: Tensor  # each one's session weight
    synthetic: Tensor  # trials x voxels; there may be none
    mix: MixCo | None


@dataclass(frozen=True)
class Objective:
    """The loss of each batch, for networks that are trained side by side on the same batches."""

    networks: Sequence[Network]
    protection_losses: Sequence[ProtectionLoss]  # one for each network, or none at all
    recipe: NetworkRecipe
    device: Device
    sampler: BatchSampler
    batch_size: int
    image_vectors: Tensor  # images x entries
    image_rows: Tensor  # each trial's row in `image_vectors`
    generator: TrialGenerator | None
    replay_weight: ReplayWeight

    def batch_losses(self, epoch: int) -> Iterator[Tensor]:
        """Yields the losses of each batch of an epoch, counted from 1.

        They are networks x 3 weighted terms: the contrastive loss, the protection, and generative replay.
        """
        is_mixing = epoch <= round(self.recipe.mixco * self.recipe.epochs_for(self.sampler.betas.shape[1]))
        shares = None
        if is_mixing:  # They are drawn on the host, and sent once.
            batches = self.sampler.batches_per_epoch(self.batch_size)
            shares = MixCo.draw_shares(batches, min(self.batch_size, len(self.image_rows))).to(self.device.torch)
        for place, batch in enumerate(self.sampler.epoch(self.batch_size)):
            inputs = self._inputs(batch, None if shares is None else MixCo.of(shares[place, : len(batch.rows)]))
            pairs = zip_longest(self.networks, self.protection_losses)
            yield torch.stack([self._terms(network, protection_loss, inputs) for network, protection_loss in pairs])

    def _inputs(self, batch: Batch, mix: MixCo | None) -> _Inputs:
        betas = self.sampler.betas[batch.rows].to(self.device.torch).float()
        if self.recipe.input_noise:
            betas.add_(torch.randn_like(betas), alpha=self.recipe.input_noise)
        rows = batch.rows.to(self.device.torch)
        synthetic = self.generator.draw(self.recipe.generative_replay) if self.generator else betas[:0]
        return _Inputs(batch, betas, self.image_rows[rows], self.sampler.weights[rows], synthetic, mix)

    def _terms(self, network: Network, protection_loss: ProtectionLoss | None, inputs: _Inputs) -> Tensor:
        batch, betas, images, weights, synthetic, mix = inputs
        real = len(betas)
        output = self._run(network, torch.cat([mix.apply(betas) if mix else betas, synthetic]))
        logits = self._logits(output.vectors[:real], images)
        if mix:
            contrastive = mix.loss(logits, images, weights, self.recipe.direction)
        else:
            contrastive = self._unmixed_loss(logits, images, weights)

        replay = protection = torch.zeros_like(contrastive)
        if self.generator and network.guide:
            errors = output.vectors[real:, network.embedding_axes] - network.guide.predict(synthetic)
            replay = self.replay_weight.value * errors.square().sum(1).mean()
        if protection_loss:
            if mix:  # The previous version saw the trials unmixed.
                output = self._run(network, betas[: batch.new])
                logits = self._logits(output.vectors, images)
            protection = protection_loss.loss(batch.rows[: batch.new], images, output.features, logits)
        return torch.stack([contrastive, protection, replay])

    def _run(self, network: Network, betas: Tensor) -> NetworkOutput:
        with torch.autocast(self.device.torch.type, torch.bfloat16, enabled=self.device.bfloat16):
            return network.forward(betas)

    def _logits(self, vectors: Tensor, images: Tensor) -> Tensor:
        """Scores brain `vectors` (trials x entries) against `images`, which are rows of `image_vectors`."""
        return vectors @ self.image_vectors[images].T / self.recipe.temperature

    def _unmixed_loss(self, logits: Tensor, images: Tensor, weights: Tensor) -> Tensor:
        """Computes the contrastive loss that the recipe names. `logits` are trials x trials."""
        if self.recipe.loss == "softclip":
            unit_images = normalize(self.image_vectors[images][:, self.networks[0].embedding_axes])
            image_logits = unit_images @ unit_images.T / self.recipe.temperature
            return soft_clip(logits, image_logits, weights, self.recipe.direction)
        return dcl(logits, images, weights, self.recipe.direction)
