"""One step of a network: a contrastive loss on new and replayed trials, guarded by the previous version."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from voxelkeep.learning.batches import TrainingSet, gather
from voxelkeep.learning.decoders import LinearDecoder, NetworkDecoder
from voxelkeep.learning.device import Device, plan_memory
from voxelkeep.learning.loop import Schedule, Validation, train
from voxelkeep.learning.losses import Mix, dcl, soft_clip
from voxelkeep.learning.protection.guard import Guard
from voxelkeep.learning.protection.rehearsal import with_rehearsal
from voxelkeep.learning.state import Checkpoints, with_prefix
from voxelkeep.learning.step import Learned, Step
from voxelkeep.learning.trials import Lesson
from voxelkeep.progress import SILENT, Progress
from voxelkeep.recipes import MIN_VALIDATION_TRIALS, NetworkRecipe
from voxelkeep.scoring.ranking import mean_log_rank, two_way

# Enough to compare points of one run, and the same cost in every session.
_MOST_VALIDATION_TRIALS = 768


@dataclass(frozen=True)
class NetworkFit:
    decoder: NetworkDecoder
    batch_size: int
    new_trials: int
    kept_epoch: int
    losses: list[float]


class _Validator:
    def __init__(self, decoder: NetworkDecoder, lesson: Lesson, choosing: bool) -> None:
        self.decoder = decoder
        self.trials = lesson.validation[torch.randperm(len(lesson.validation))[:_MOST_VALIDATION_TRIALS]]
        images, self.shown = self.trials.images.unique(return_inverse=True)
        self.candidates = decoder.embed_images(lesson.targets[images])
        self.choosing = choosing and len(self.trials) >= MIN_VALIDATION_TRIALS

    def __call__(self) -> Validation:
        if len(self.candidates) < 2:
            return Validation()
        scores = (self.decoder.embed_trials(self.trials.betas) @ self.candidates.T).cpu()
        return Validation(mean_log_rank(scores, self.shown) if self.choosing else None, two_way(scores, self.shown))


@dataclass(frozen=True)
class _Objective:
    decoder: NetworkDecoder
    recipe: NetworkRecipe
    device: Device
    data: TrainingSet
    batch_size: int
    image_vectors: Tensor
    image_rows: Tensor  # each trial's, in `image_vectors`
    guard: Guard | None

    def _forward(self, betas: Tensor, images: Tensor) -> tuple[Tensor, list[Tensor], Tensor]:
        with torch.autocast(self.device.torch.type, torch.bfloat16, enabled=self.device.bfloat16):
            vectors, features, offsets = self.decoder(betas)
        return vectors @ self.image_vectors[images].T / self.recipe.temperature, features, offsets

    def _batch_loss(self, rows: Tensor, new: int, is_mixing: bool) -> Tensor:
        recipe, device = self.recipe, self.device.torch
        betas = self.data.betas[rows].to(device, non_blocking=True).float()
        if recipe.input_noise:
            betas = betas.add_(torch.randn_like(betas), alpha=recipe.input_noise)
        on_device = rows.to(device, non_blocking=True)
        images, weights = self.image_rows[on_device], self.data.weights[on_device]
        mix = Mix.draw(len(rows), device) if is_mixing else None
        logits, features, offsets = self._forward(mix.apply(betas) if mix else betas, images)
        if mix:
            loss = mix.loss(logits, images, weights, recipe.direction)
        elif recipe.loss == "softclip":
            unit = normalize(self.image_vectors[images][:, self.decoder.embedding_axes])
            loss = soft_clip(logits, unit @ unit.T / recipe.temperature, weights, recipe.direction)
        else:
            loss = dcl(logits, images, weights, recipe.direction)
        if self.decoder.guide:
            loss = loss + recipe.distillation * offsets.square().sum(1).mean()
        if self.guard:
            if mix:  # The previous version saw the trials unmixed.
                logits, features, _ = self._forward(betas[:new], images)
            loss = loss + self.guard.loss(rows[:new], images, features, logits)
        return loss

    def __call__(self, epoch: int) -> Iterator[Tensor]:
        is_mixing = epoch <= round(self.recipe.mixco * self.recipe.epochs)
        return (self._batch_loss(rows, new, is_mixing) for rows, new in self.data.epoch(self.batch_size))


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
    if recipe.rehearsal:
        lesson = with_rehearsal(lesson, recipe.rehearsal, recipe.seed)
    data = gather(lesson, recipe.replay, recipe.epochs, recipe.weighting)
    tokens, size = lesson.targets.shape[1:]
    with torch.device("meta"):
        weight_count = sum(p.numel() for p in NetworkDecoder(recipe, lesson.voxels, (tokens, size), guide).parameters())
    plan_memory(device, 4 * weight_count, 4 * lesson.voxels, data.betas.nbytes, recipe.batch_size)

    decoder = NetworkDecoder(recipe, lesson.voxels, (tokens, size), guide).to(device.torch)
    images, image_rows = data.images.unique(return_inverse=True)
    targets = lesson.targets[images]
    if parent:
        decoder.continue_from(parent.to(device.torch), targets[:2048])
    per_trial = _bytes_per_trial(decoder, data.betas[:1])
    plan = plan_memory(device, 4 * weight_count, per_trial, data.betas.nbytes, recipe.batch_size)
    data, guard = data.to(device.torch, plan.data_on_device), None
    if parent and recipe.protection != "none":
        guard = Guard(parent, recipe, data.betas[: data.new], targets, device.torch)
    image_vectors = decoder.embed_images(targets)
    del targets

    state = train(
        decoder.encoder,
        Schedule(recipe.epochs, data.batches_per_epoch(plan.batch_size), recipe.learning_rate, recipe.weight_decay),
        _Objective(decoder, recipe, device, data, plan.batch_size, image_vectors, image_rows.to(device.torch), guard),
        _Validator(decoder, lesson, recipe.keep_best),
        progress,
        checkpoints,
    )
    return NetworkFit(decoder, plan.batch_size, data.new, state.best_epoch or len(state.losses), state.losses)


def learn(step: Step, progress: Progress) -> Learned:
    """Trains the step's network, going on from its parent."""
    recipe = step.recipe
    guide = step.guide.decoder if step.guide else None
    assert isinstance(recipe, NetworkRecipe)
    assert isinstance(guide, LinearDecoder | None)
    assert isinstance(step.parent, NetworkDecoder | None)
    fit = train_network(step.lesson, recipe, step.device, step.parent, guide, progress, step.checkpoints)
    step.checkpoints.discard()

    chosen = {"epoch": fit.kept_epoch, "batch_size": fit.batch_size, "loss": fit.losses[fit.kept_epoch - 1]}
    notes = []
    if fit.batch_size < recipe.batch_size:
        notes.append(f"Batches were cut to {fit.batch_size} trials to fit in memory.")
    offered = step.lesson.new_trials
    if fit.new_trials < offered:
        notes.append(f"A sample of {fit.new_trials:,} of the {offered:,} new trials was trained on, to fit in memory.")
    if step.guide:
        return Learned(fit.decoder, step.guide.chosen | chosen, step.guide.notes + notes)
    return Learned(fit.decoder, chosen, notes)


def restore(
    recipe: NetworkRecipe, weights: dict[str, Tensor], voxels: int, target_shape: tuple[int, int]
) -> NetworkDecoder:
    """Builds a network, with its guide if it has one, from its `state_dict`."""
    guide_weights = with_prefix(weights, "guide.")
    guide = LinearDecoder(**guide_weights) if guide_weights else None
    with torch.device("meta"):  # Spares making weights that are replaced at once.
        decoder = NetworkDecoder(recipe, voxels, target_shape, guide)
    decoder.load_state_dict(weights, assign=True)
    return decoder
