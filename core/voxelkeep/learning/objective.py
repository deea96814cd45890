"""What a network is trained to lower: a contrastive loss, a pull to its guide, and a guard against forgetting."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from voxelkeep.learning.batches import Batch, TrainingSet
from voxelkeep.learning.decoders import LinearDecoder, NetworkDecoder
from voxelkeep.learning.device import Device
from voxelkeep.learning.losses import Mix, dcl, soft_clip
from voxelkeep.learning.protection.guard import Guard
from voxelkeep.recipes import NetworkRecipe


class _Scored(NamedTuple):
    """What the network makes of a batch."""

    logits: Tensor  # trials x images
    features: list[Tensor]  # three layers of the encoder, each trials x any
    offsets: Tensor  # trials x axes, from the guide's prediction


@dataclass(frozen=True)
class Objective:
    """The loss of each batch of a training set.

    A guide that has fitted a trial makes no error on it, and leaves a network nothing to learn. So each batch is
    scored with the guide that left its fold out, in its brain vectors and in its image vectors.
    """

    decoder: NetworkDecoder
    recipe: NetworkRecipe
    device: Device
    data: TrainingSet
    batch_size: int
    image_vectors: Tensor  # images x entries
    image_rows: Tensor  # each trial's row in `image_vectors`
    fold_guides: Sequence[LinearDecoder]  # empty for a network without a guide
    guard: Guard | None

    def batch_losses(self, epoch: int) -> Iterator[Tensor]:
        """Yields the loss of each batch of an epoch, counted from 1."""
        is_mixing = epoch <= round(self.recipe.mixco * self.recipe.epochs)
        shares = None
        if is_mixing:  # They are drawn on the host, and sent once.
            batches = self.data.batches_per_epoch(self.batch_size)
            shares = Mix.draw_shares(batches, min(self.batch_size, len(self.image_rows))).to(self.device.torch)
        for place, batch in enumerate(self.data.epoch(self.batch_size)):
            yield self._batch_loss(batch, None if shares is None else Mix.of(shares[place, : len(batch.rows)]))

    def _batch_loss(self, batch: Batch, mix: Mix | None) -> Tensor:
        device = self.device.torch
        betas = self.data.betas[batch.rows].to(device).float()
        if self.recipe.input_noise:
            betas.add_(torch.randn_like(betas), alpha=self.recipe.input_noise)
        rows_on_device = batch.rows.to(device)
        images = self.image_rows[rows_on_device]
        weights = self.data.weights[rows_on_device]

        if mix:
            scored = self._score(mix.apply(betas), images, batch.fold)
            loss = mix.loss(scored.logits, images, weights, self.recipe.direction)
        else:
            scored = self._score(betas, images, batch.fold)
            loss = self._unmixed_loss(scored.logits, images, weights)

        if self.decoder.guide:
            loss = loss + self.recipe.pull_to_guide * scored.offsets.square().sum(1).mean()
        if self.guard:
            if mix:  # The previous version saw the trials unmixed.
                scored = self._score(betas[: batch.new], images, batch.fold)
            loss = loss + self.guard.loss(batch.rows[: batch.new], images, scored.features, scored.logits)
        return loss

    def _score(self, betas: Tensor, images: Tensor, fold: int) -> _Scored:
        """Scores `betas` (trials x voxels) against `images`, which are rows of `image_vectors`."""
        guide = self.fold_guides[fold] if self.fold_guides else None
        with torch.autocast(self.device.torch.type, torch.bfloat16, enabled=self.device.bfloat16):
            output = self.decoder(betas, guide)
        logits = output.vectors @ self.image_vectors[images].T / self.recipe.temperature
        return _Scored(logits, output.features, output.offsets)

    def _unmixed_loss(self, logits: Tensor, images: Tensor, weights: Tensor) -> Tensor:
        """Gives the contrastive loss that the recipe names. `logits` are trials x trials."""
        if self.recipe.loss == "softclip":
            unit_images = normalize(self.image_vectors[images][:, self.decoder.embedding_axes])
            image_logits = unit_images @ unit_images.T / self.recipe.temperature
            return soft_clip(logits, image_logits, weights, self.recipe.direction)
        return dcl(logits, images, weights, self.recipe.direction)
