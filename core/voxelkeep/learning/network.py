"""One step of a network: a contrastive loss on new and replayed trials, guarded by the previous version."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from voxelkeep.learning.algebra import BLOCK_ROWS
from voxelkeep.learning.batches import gather_training_set
from voxelkeep.learning.decoders import Decoder, LinearDecoder, NetworkDecoder
from voxelkeep.learning.device import Device, MemoryPlan, plan_memory
from voxelkeep.learning.loop import Schedule, Validation, train
from voxelkeep.learning.objective import Objective
from voxelkeep.learning.protection.guard import Guard
from voxelkeep.learning.protection.rehearsal import with_rehearsal
from voxelkeep.learning.state import Checkpoints, under_prefix
from voxelkeep.learning.step import Learned, Step
from voxelkeep.learning.trials import VALIDATION_FOLD, Lesson
from voxelkeep.progress import SILENT, Progress
from voxelkeep.recipes import MIN_VALIDATION_TRIALS, NetworkRecipe
from voxelkeep.scoring.accuracy import rank_gain
from voxelkeep.scoring.ranking import brain_to_image, mean_log_rank, two_way

# Enough to compare points of one run, and the same cost in every session.
_MOST_VALIDATION_TRIALS = 768
_MOST_IMAGES_FOR_TURN = 1024  # on which the parent's head is turned to the new axes
_FLOAT32_BYTES = 4
_LAYERS_TO_OUTPUTS = 16  # at least this many times as large
# By how many standard errors a correction must beat its guide: to be kept, and to be trained further.
_EVIDENCE_TO_CORRECT = 2.0
_EVIDENCE_TO_GO_ON = 1.0


@dataclass(frozen=True)
class NetworkFit:
    """A trained network, and how its training went."""

    decoder: NetworkDecoder
    batch_size: int  # below the recipe's where memory was short
    new_trials: int  # how many of them were trained on
    kept_epoch: int  # counted from 1
    losses: list[float]  # the mean of each epoch


class _Validator:
    """Scores a network on the same random sample of validation trials each time."""

    def __init__(self, decoder: NetworkDecoder, lesson: Lesson, keep_best: bool) -> None:
        self._decoder = decoder.for_validation()
        rows = torch.randperm(len(lesson.validation))[:_MOST_VALIDATION_TRIALS]
        self._trials = lesson.validation[rows]
        images, self._shown = self._trials.images.unique(return_inverse=True)
        self._image_vectors = self._decoder.embed_images(lesson.targets[images])
        self._keep_best = keep_best
        self._guide_scores = None
        if decoder.guide and decoder.shortcut:
            self._guide_scores = self._scores(decoder.guide.for_validation())

    def _scores(self, decoder: Decoder) -> Tensor:
        """Gives trials x images."""
        return (decoder.embed_trials(self._trials.betas) @ self._image_vectors.T).cpu()

    def validate(self) -> Validation:
        """Scores the network as it is now. A correction may be kept only if it clearly beats the guide alone."""
        if len(self._image_vectors) < 2:
            return Validation(shows_promise=False)
        scores = self._scores(self._decoder)
        may_be_kept = len(self._trials) >= MIN_VALIDATION_TRIALS
        shows_promise = True
        if self._guide_scores is not None:
            gain = rank_gain(brain_to_image(self._guide_scores, self._shown), brain_to_image(scores, self._shown))
            may_be_kept = gain.is_clear(_EVIDENCE_TO_CORRECT)
            shows_promise = gain.is_clear(_EVIDENCE_TO_GO_ON)
        loss = mean_log_rank(scores, self._shown) if self._keep_best and may_be_kept else None
        return Validation(loss, two_way(scores, self._shown), shows_promise)


def _new_decoder(recipe: NetworkRecipe, lesson: Lesson, guide: LinearDecoder | None) -> NetworkDecoder:
    tokens, size = lesson.targets.shape[1:]
    return NetworkDecoder(recipe, lesson.voxels, (tokens, size), guide)


def _weight_bytes(recipe: NetworkRecipe, lesson: Lesson, guide: LinearDecoder | None) -> int:
    """Measures the weights of a recipe's network without making them, since they may not fit."""
    with torch.device("meta"):
        decoder = _new_decoder(recipe, lesson, guide)
    return _FLOAT32_BYTES * sum(parameter.numel() for parameter in decoder.parameters())


def _bytes_per_trial(decoder: NetworkDecoder, betas: Tensor) -> int:
    """Measures the activations and their gradients, on one trial (1 x voxels)."""
    sizes = [2 * betas.numel()]

    def record_size(module: torch.nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor):
            sizes.append(output.numel())

    hooks = [module.register_forward_hook(record_size) for module in decoder.encoder.modules()]
    decoder.embed_trials(betas)
    for hook in hooks:
        hook.remove()
    return 2 * _FLOAT32_BYTES * sum(sizes)


def _other_bytes(
    recipe: NetworkRecipe, lesson: Lesson, images: int, guides: Sequence[LinearDecoder], has_parent: bool
) -> int:
    """Estimates what lies on the device besides the network and its trials."""
    target_size = lesson.targets[0].numel()
    entries = len(guides[0].r2) + 2 if guides else target_size
    validated = min(len(lesson.validation), _MOST_VALIDATION_TRIALS)
    # Vectors are made in blocks and then joined, so for a moment each is there twice.
    vectors = 2 * (images + 2 * validated) * entries
    block = 2 * BLOCK_ROWS * max(target_size, lesson.voxels)
    logits = 12 * min(recipe.batch_size, lesson.new_trials + lesson.earlier_trials) ** 2
    of_guides = sum(buffer.nbytes for guide in guides for buffer in guide.buffers())
    of_parents_guide = sum(buffer.nbytes for buffer in guides[0].buffers()) if guides and has_parent else 0
    return _FLOAT32_BYTES * (vectors + block + logits) + of_guides + of_parents_guide


def _training_guides(recipe: NetworkRecipe, linear: Learned) -> list[LinearDecoder]:
    """Gives the guide for each fold's batches.

    A network that imitates its guide gets only the one without the validation images, or it would learn those too.
    """
    return list(linear.folds) if recipe.guide == "shortcut" else [linear.folds[VALIDATION_FOLD]]


def _out_of_fold_vectors(fold_guides: Sequence[LinearDecoder], targets: Tensor, folds: Tensor) -> Tensor:
    """Embeds each of `targets` (images x tokens x size) with the guide that left its fold out."""
    by_fold = [guide.embed_images(targets[folds == fold]) for fold, guide in enumerate(fold_guides)]
    places = folds.argsort(stable=True).argsort()
    return torch.cat(by_fold)[places]


def _prepare(
    lesson: Lesson, recipe: NetworkRecipe, device: Device, parent: NetworkDecoder | None, linear: Learned | None
) -> Objective:
    """Reads the trials, builds the network, and fits both into the device."""
    guide = linear.decoder if linear else None
    assert isinstance(guide, LinearDecoder | None)
    fold_guides = _training_guides(recipe, linear) if linear else []
    data = gather_training_set(lesson, recipe.replay, recipe.epochs, recipe.weighting, by_fold=len(fold_guides) > 1)
    weight_bytes = _weight_bytes(recipe, lesson, guide)

    images, image_rows = data.images.unique(return_inverse=True)
    guides = [guide, *linear.folds] if guide and linear else []
    other_bytes = _other_bytes(recipe, lesson, len(images), guides, has_parent=parent is not None)

    def plan_for(per_trial: int) -> MemoryPlan:
        # The previous version's outputs lie where the betas do. They are three of its layers, in float16.
        data_bytes = data.betas.nbytes + (data.new * per_trial // _LAYERS_TO_OUTPUTS if parent else 0)
        return plan_memory(device, weight_bytes, per_trial, data_bytes, recipe.batch_size, other_bytes)

    # Refuses a network that is too large before it is built. Until then, only a trial's betas can be counted.
    plan_for(_FLOAT32_BYTES * lesson.voxels)

    decoder = _new_decoder(recipe, lesson, guide).to(device.torch)
    fold_guides = [fold.to(device.torch) for fold in fold_guides]
    targets = lesson.targets[images]
    if parent:
        decoder.continue_from(parent.to(device.torch), targets[:_MOST_IMAGES_FOR_TURN])

    plan = plan_for(_bytes_per_trial(decoder, data.betas[:1]))
    data = data.to(device.torch, betas_too=plan.data_on_device)
    guard = None
    if parent and recipe.protection != "none":
        guard = Guard(parent, recipe, betas=data.betas[: data.new], targets=targets, device=device.torch)
    if fold_guides:
        fold_of_image = torch.zeros_like(images).scatter_(0, image_rows, data.folds)
        image_vectors = _out_of_fold_vectors(fold_guides, targets, fold_of_image)
    else:
        image_vectors = decoder.embed_images(targets)
    return Objective(
        decoder=decoder,
        recipe=recipe,
        device=device,
        data=data,
        batch_size=plan.batch_size,
        image_vectors=image_vectors,
        fold_guides=fold_guides,
        image_rows=image_rows.to(device.torch),
        guard=guard,
    )


def train_network(
    lesson: Lesson,
    recipe: NetworkRecipe,
    device: Device,
    parent: NetworkDecoder | None = None,
    guide: Learned | None = None,
    progress: Progress = SILENT,
    checkpoints: Checkpoints | None = None,
) -> NetworkFit:
    """Trains a network on a lesson, from its parent's weights if it has one.

    `guide` is the linear decoder that the recipe builds on, fitted on the same lesson.
    """
    progress("reading sessions", 0)
    torch.manual_seed(recipe.seed * 100_003 + len(lesson.earlier))
    if recipe.rehearsal:
        lesson = with_rehearsal(lesson, recipe.rehearsal, recipe.seed)
    objective = _prepare(lesson, recipe, device, parent, guide)
    decoder = objective.decoder

    schedule = Schedule(
        epochs=recipe.epochs,
        batches=objective.data.batches_per_epoch(objective.batch_size),
        learning_rate=recipe.learning_rate,
        weight_decay=recipe.weight_decay,
        patience=recipe.patience if recipe.must_beat_guide else None,
    )
    validator = _Validator(decoder, lesson, recipe.keep_best)
    state = train(decoder.encoder, schedule, objective.batch_losses, validator.validate, progress, checkpoints)
    if recipe.must_beat_guide:
        decoder.corrects.fill_(state.best_epoch > 0)
    return NetworkFit(
        decoder,
        batch_size=objective.batch_size,
        new_trials=objective.data.new,
        kept_epoch=state.best_epoch or len(state.losses),
        losses=state.losses,
    )


def learn(step: Step, progress: Progress) -> Learned:
    """Trains the step's network, going on from its parent."""
    recipe = step.recipe
    parent = step.parent.decoder if step.parent else None
    assert isinstance(recipe, NetworkRecipe)
    assert isinstance(parent, NetworkDecoder | None)
    fit = train_network(step.lesson, recipe, step.device, parent, step.guide, progress, step.checkpoints)
    step.checkpoints.discard()

    chosen = {"epoch": fit.kept_epoch, "batch_size": fit.batch_size, "loss": fit.losses[fit.kept_epoch - 1]}
    notes = []
    if fit.batch_size < recipe.batch_size:
        notes.append(f"Batches were cut to {fit.batch_size} trials to fit in memory.")
    offered = step.lesson.new_trials
    if fit.new_trials < offered:
        notes.append(f"A sample of {fit.new_trials:,} of the {offered:,} new trials was trained on, to fit in memory.")
    if fit.decoder.shortcut and not fit.decoder.corrects:
        notes.append("Its correction did not clearly help on validation images, so it scores as the linear decoder.")
    if step.guide:
        return Learned(fit.decoder, step.guide.chosen | chosen, notes, step.guide.donors)
    return Learned(fit.decoder, chosen, notes)


def restore(
    recipe: NetworkRecipe, weights: dict[str, Tensor], voxels: int, target_shape: tuple[int, int]
) -> NetworkDecoder:
    """Builds a network, with its guide if it has one, from its `state_dict`."""
    guide_weights = under_prefix(weights, "guide.")
    guide = LinearDecoder.from_weights(guide_weights) if guide_weights else None
    with torch.device("meta"):  # Spares making weights that are replaced at once.
        decoder = NetworkDecoder(recipe, voxels, target_shape, guide)
    if decoder.shortcut:  # In a study of format 0001, every correction is on.
        weights = {"corrects": torch.tensor(True)} | weights
    decoder.load_state_dict(weights, assign=True)
    return decoder
