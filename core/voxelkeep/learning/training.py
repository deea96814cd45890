"""The one training loop: DCL on the new and replayed trials, AFM against the previous version."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from voxelkeep.errors import VoxelkeepError
from voxelkeep.learning.afm import afm
from voxelkeep.learning.batches import gather
from voxelkeep.learning.decoders import LinearDecoder, NetworkDecoder
from voxelkeep.learning.device import Device, plan_memory
from voxelkeep.learning.losses import dcl
from voxelkeep.learning.state import Checkpoints, TrainingState
from voxelkeep.learning.trials import Lesson
from voxelkeep.progress import SILENT, Progress
from voxelkeep.recipes import MIN_VALIDATION_TRIALS, NetworkRecipe
from voxelkeep.scoring.ranking import mean_log_rank, two_way

# Enough to compare points of one run, and the same cost in every session.
_MOST_VALIDATION_TRIALS = 768
_MOST_CHECKS = 10


@dataclass(frozen=True)
class NetworkFit:
    decoder: NetworkDecoder
    batch_size: int
    new_trials: int
    kept_epoch: int
    losses: list[float]


class _Validator:
    """Scores the model as training goes, and remembers its best point."""

    def __init__(self, decoder: NetworkDecoder, lesson: Lesson, choosing: bool) -> None:
        self.decoder = decoder
        self.trials = lesson.validation[torch.randperm(len(lesson.validation))[:_MOST_VALIDATION_TRIALS]]
        images, self.shown = self.trials.images.unique(return_inverse=True)
        self.candidates = decoder.embed_images(lesson.targets[images])
        self.choosing = choosing and len(self.trials) >= MIN_VALIDATION_TRIALS

    def check(self, state: TrainingState) -> float | None:
        if len(self.candidates) < 2:
            return None
        scores = (self.decoder.embed_trials(self.trials.betas) @ self.candidates.T).cpu()
        loss = mean_log_rank(scores, self.shown)
        if self.choosing and loss < state.best_loss:
            state.mark_best(loss)
        return two_way(scores, self.shown)


def _bytes_per_trial(decoder: NetworkDecoder, betas: Tensor) -> int:
    """Activations and their gradients, measured on one trial."""
    sizes = [betas.numel()]

    def count(module: torch.nn.Module, inputs: object, output: object) -> None:
        sizes.append(output.numel() if isinstance(output, Tensor) else 0)

    hooks = [module.register_forward_hook(count) for module in decoder.encoder.modules()]
    decoder.embed_trials(betas)
    for hook in hooks:
        hook.remove()
    return 8 * sum(sizes)


@torch.no_grad()
def _frozen_features(parent: NetworkDecoder, betas: Tensor, device: Device) -> list[Tensor]:
    """The previous version sees the same new trials in every epoch, so it runs once."""
    parent.eval()
    chunks = [
        [layer.to(betas) for layer in parent.encoder(chunk.to(device.torch).float())[1]] for chunk in betas.split(128)
    ]
    return [torch.cat(layers) for layers in zip(*chunks, strict=True)]


def train_network(
    lesson: Lesson,
    recipe: NetworkRecipe,
    device: Device,
    parent: NetworkDecoder | None = None,
    guide: LinearDecoder | None = None,
    progress: Progress = SILENT,
    checkpoints: Checkpoints | None = None,
) -> NetworkFit:
    progress("reading sessions", 0)
    torch.manual_seed(recipe.seed * 100_003 + len(lesson.earlier))
    data = gather(lesson, recipe.replay, recipe.epochs)
    tokens, size = lesson.targets.shape[1:]
    with torch.device("meta"):
        weight_count = sum(p.numel() for p in NetworkDecoder(recipe, lesson.voxels, (tokens, size), guide).parameters())
    plan_memory(device, 4 * weight_count, 4 * lesson.voxels, data.betas.nbytes, recipe.batch_size)

    decoder = NetworkDecoder(recipe, lesson.voxels, (tokens, size), guide).to(device.torch)
    images, image_rows = data.images.unique(return_inverse=True)
    if parent:
        decoder.continue_from(parent.to(device.torch), lesson.targets[images[:2048]])
    image_vectors = decoder.embed_images(lesson.targets[images])
    per_trial = _bytes_per_trial(decoder, data.betas[:1])
    plan = plan_memory(device, 4 * weight_count, per_trial, data.betas.nbytes, recipe.batch_size)
    data, image_rows = data.to(device.torch, plan.data_on_device), image_rows.to(device.torch)
    protected = parent is not None and recipe.protection == "afm"
    old_features = _frozen_features(parent, data.betas[: data.new], device) if parent and protected else []

    def batch_loss(rows: Tensor, new: int) -> Tensor:
        betas = data.betas[rows].to(device.torch, non_blocking=True).float()
        if recipe.input_noise:
            betas = betas.add_(torch.randn_like(betas), alpha=recipe.input_noise)
        old = [layer[rows[:new]].to(device.torch, non_blocking=True) for layer in old_features]
        rows = rows.to(device.torch, non_blocking=True)
        with torch.autocast(device.torch.type, torch.bfloat16, enabled=device.bfloat16):
            vectors, features, offsets = decoder(betas)
        logits = vectors @ image_vectors[image_rows[rows]].T / recipe.temperature
        pull: Tensor = offsets.square().sum(1).mean()
        loss = dcl(logits, data.images[rows], data.weights[rows], recipe.direction) + recipe.distillation * pull
        if old:
            loss = loss + recipe.protection_weight * afm(old, [layer[:new] for layer in features])
        return loss

    batches = data.batches_per_epoch(plan.batch_size)
    steps = recipe.epochs * batches
    optimiser = torch.optim.AdamW(
        decoder.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
    )
    validator = _Validator(decoder, lesson, recipe.keep_best)
    state = TrainingState(decoder.encoder, optimiser, device.torch)
    if checkpoints and (saved := checkpoints.load()):
        state.restore(saved)
    losses = state.losses
    for epoch in range(len(losses) + 1, recipe.epochs + 1):
        message = f"epoch {epoch} of {recipe.epochs}"
        decoder.train()
        total = torch.zeros((), device=device.torch)
        for batch, (rows, new) in enumerate(data.epoch(plan.batch_size)):
            done = ((epoch - 1) * batches + batch) / steps
            progress(message, done)
            optimiser.param_groups[0]["lr"] = recipe.learning_rate * (1 + math.cos(math.pi * done)) / 2
            loss = batch_loss(rows, new)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total += loss.detach()
        losses.append(total.item() / batches)  # The epoch's only wait for the device.
        if not math.isfinite(losses[-1]):
            raise VoxelkeepError(
                f"The loss stopped being finite in epoch {epoch}. The active version stays. "
                "Make a model with a lower learning rate or a higher temperature."
            )
        due = (recipe.epochs - epoch) % math.ceil(recipe.epochs / _MOST_CHECKS) == 0
        validation = validator.check(state) if due else None
        if checkpoints and checkpoints.is_due():
            checkpoints.save(state.capture())
        progress(message, epoch / recipe.epochs, epoch=epoch, loss=losses[-1], validation=validation)

    if state.best_weights:
        decoder.encoder.load_state_dict(state.best_weights)
    optimiser.zero_grad()
    return NetworkFit(decoder, plan.batch_size, data.new, state.best_epoch or recipe.epochs, losses)
