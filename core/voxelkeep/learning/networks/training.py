"""One update of a network: it goes on from its previous version, with DCL, AFM and generative replay."""

from itertools import accumulate

import torch
from torch import Tensor, nn

from voxelkeep.learning.algebra import BLOCK_ROWS, evenly_spaced
from voxelkeep.learning.calibration import Calibration, HeldOutScores, repeat_correlation
from voxelkeep.learning.data import Lesson, TrainingSet, gather_training_set
from voxelkeep.learning.decoders import Decoder, LinearDecoder, Network, NetworkDecoder
from voxelkeep.learning.device import Device, MemoryPlan, plan_memory
from voxelkeep.learning.estimator import Learned
from voxelkeep.learning.history import TrainingRecord
from voxelkeep.learning.loop import Checkpoints, Schedule, TrainingState, Validation, train
from voxelkeep.learning.networks.afm import mean_angles
from voxelkeep.learning.networks.baselines import with_rehearsal
from voxelkeep.learning.networks.objective import Guard, Objective
from voxelkeep.learning.networks.teacher import (
    ReplayWeight,
    TrialGenerator,
    on_axes_for,
    rate_factors,
    rotate_head,
    step_towards,
)
from voxelkeep.learning.recipes import MIN_VALIDATION_TRIALS, NetworkRecipe
from voxelkeep.metrics.ranking import brain_to_image, mean_log_rank, two_way
from voxelkeep.metrics.retrieval import RankGain, rank_gain
from voxelkeep.progress import SILENT, Progress

# -- Estimates the memory that training a network takes, so that a run is fitted into its device before it starts.


_FLOAT32_BYTES = 4
_LAYERS_TO_OUTPUTS = 16  # at least this many times as large
_MOST_SCORED_AT_ONCE = 2 * 768  # validation trials and their images


def _activation_bytes(decoder: NetworkDecoder, voxels: int) -> int:
    """Measures the activations and their gradients for one trial, in a network that is on the meta device."""
    sizes = [2 * voxels]

    def record_size(module: torch.nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor):
            sizes.append(output.numel())

    for module in decoder.encoder.modules():
        module.register_forward_hook(record_size)
    decoder.encoder(torch.zeros(1, voxels, device="meta"))
    return 2 * _FLOAT32_BYTES * sum(sizes) * len(decoder.networks())


def _other_bytes(recipe: NetworkRecipe, lesson: Lesson, guide: LinearDecoder | None, has_parent: bool) -> int:
    """Estimates what lies on the device besides the network and its trials."""
    target_size = lesson.targets[0].numel()
    entries = len(guide.r2) + 2 if guide else target_size
    # Vectors are made in blocks and then joined, so for a moment each is there twice.
    vectors = 2 * (len(lesson.shown.unique()) + min(2 * len(lesson.validation), _MOST_SCORED_AT_ONCE)) * entries
    block = 2 * BLOCK_ROWS * max(target_size, lesson.voxels)
    logits = 12 * min(recipe.batch_size, lesson.new_trials + lesson.earlier_trials) ** 2
    if guide is None:
        return _FLOAT32_BYTES * (vectors + block + logits)
    generator = (BLOCK_ROWS + 4 * entries) * lesson.voxels
    guides = sum(buffer.nbytes for buffer in guide.buffers()) * (2 if has_parent else 1)
    return _FLOAT32_BYTES * (vectors + block + 2 * logits + generator) + guides


def plan_training(
    recipe: NetworkRecipe,
    lesson: Lesson,
    data: TrainingSet,
    guide: LinearDecoder | None,
    device: Device,
    has_parent: bool,
) -> MemoryPlan:
    """Plans a run, or refuses one that cannot fit. The network is measured without making its weights."""
    with torch.device("meta"):
        decoder = NetworkDecoder(recipe, lesson.voxels, lesson.target_shape, guide)
    weights = _FLOAT32_BYTES * sum(parameter.numel() for parameter in decoder.parameters())
    per_trial = _activation_bytes(decoder, lesson.voxels)
    # The previous version's outputs lie where the betas do. They are three of its layers, in float16.
    data_bytes = data.betas.nbytes + (data.new * per_trial // _LAYERS_TO_OUTPUTS if has_parent else 0)
    synthetic = recipe.generative_replay * per_trial if guide else 0
    others = synthetic + _other_bytes(recipe, lesson, guide, has_parent)
    return plan_memory(device, weights, per_trial, data_bytes, recipe.batch_size, others)


# -- One update of a network: it goes on from its previous version, with DCL, AFM and generative replay.


# Enough to compare points of one run, and the same cost in every session.
_MOST_VALIDATION_TRIALS = 768
_MOST_IMAGES_FOR_ROTATION = 1024
_MOST_REPLAYED_IMAGES = 1024
_PROBE_TRIALS = 128
_MOST_RECORD_ENTRIES = 40
# How far a network's calibration may lie from its guide's or, without one, from the temperature of its loss.
_CALIBRATION_SPREAD_WITH_GUIDE = 0.15
_CALIBRATION_SPREAD_ALONE = 1.0
_WARM_UP = 0.15  # AdamW's first steps are as large as any, and would throw away a good starting point.


class _Validator:
    """Scores a network on the same random sample of validation trials each time."""

    def __init__(self, network: Network, lesson: Lesson) -> None:
        self._network = network
        rows = torch.randperm(len(lesson.validation))[:_MOST_VALIDATION_TRIALS]
        self.trials = lesson.validation[rows]
        images, self.shown = self.trials.images.unique(return_inverse=True)
        self._image_vectors = network.embed_images(lesson.targets[images])
        self._guide_scores = self._scores_of(network.guide) if network.guide else None

    def _scores_of(self, decoder: Decoder) -> Tensor:
        return (decoder.embed_trials(self.trials.betas) @ self._image_vectors.T).cpu()

    def scores(self) -> Tensor:
        """Scores the network as it is now, as trials x images."""
        return self._scores_of(self._network)

    def held_out(self) -> tuple[HeldOutScores, Tensor]:
        """Gives the scores to calibrate on, and each trial's embedding minus its image's (trials x axes)."""
        axes = self._network.embedding_axes
        embeddings = self._network.embed_trials(self.trials.betas)[:, axes].cpu()
        errors = embeddings - self._image_vectors[self.shown][:, axes].cpu()
        return HeldOutScores(self.scores(), self.shown, embeddings), errors

    def lead(self, scores: Tensor) -> RankGain:
        """Says how far `scores` are ahead of the guide's."""
        assert self._guide_scores is not None
        return rank_gain(brain_to_image(self._guide_scores, self.shown), brain_to_image(scores, self.shown))


class _Update:
    """A network on its way from the previous version to the next."""

    def __init__(
        self, lesson: Lesson, recipe: NetworkRecipe, device: Device, parent: Learned | None, guide: Learned | None
    ) -> None:
        """Reads the trials, and builds the network at the point from which it is trained."""
        previous = parent.decoder if parent else None
        encoding_model = guide.decoder if guide else None
        assert isinstance(previous, NetworkDecoder | None)
        assert isinstance(encoding_model, LinearDecoder | None)
        self._lesson = lesson
        self._recipe = recipe
        self._device = device
        linear = on_axes_for(recipe, encoding_model) if encoding_model else None

        data = gather_training_set(lesson, recipe.replay, recipe.epochs_for(lesson.voxels), recipe.weighting)
        plan = plan_training(recipe, lesson, data, linear, device, has_parent=parent is not None)
        self.batch_size = plan.batch_size
        self.data = data.to(device.torch, betas_too=plan.data_on_device)
        self._images, self._image_rows = data.images.unique(return_inverse=True)
        self._probes = self.data.betas[evenly_spaced(torch.arange(data.new), _PROBE_TRIALS)].to(device.torch).float()

        self.decoder = NetworkDecoder(recipe, lesson.voxels, lesson.target_shape, linear).to(device.torch)
        self._networks = self.decoder.networks()
        self._parents = previous.to(device.torch).networks() if previous else []
        self._take_parents_weights()
        self._validator = _Validator(self._networks[-1], lesson)
        self._image_vectors = self._unseen_vectors(self._images)

        self.replay_weight = ReplayWeight(recipe.distillation, parent.chosen if parent else {}).to(device.torch)
        self.generator = self._generator(guide.patterns) if guide and recipe.generative_replay else None
        if guide:
            self._start_near_the_guide()

    def _take_parents_weights(self) -> None:
        targets = self._lesson.targets[self._images[:_MOST_IMAGES_FOR_ROTATION]]
        for network, parent in zip(self._networks, self._parents, strict=False):
            network.encoder.load_state_dict(parent.encoder.state_dict())
            if network.guide:
                old, new = (each.embed_images(targets)[:, network.embedding_axes] for each in (parent, network))
                rotate_head(network.encoder, old, new)

    def _unseen_vectors(self, images: Tensor) -> Tensor:
        """Embeds images as if they had been left out. Their own trials would make them too easy to match."""
        return self.decoder.embed_as_unseen(self._lesson.targets[images], self._lesson.keys[images])

    def _generator(self, patterns: Tensor | None) -> TrialGenerator:
        assert patterns is not None
        axes = self.decoder.embedding_axes
        learned_images = torch.cat([session.images for session in self._lesson.sessions]).unique()
        responses = self._unseen_vectors(evenly_spaced(learned_images, _MOST_REPLAYED_IMAGES))[:, axes]
        patterns = patterns[: responses.shape[1]].to(responses)
        rows = evenly_spaced(torch.arange(len(self.data.betas)), _PROBE_TRIALS)
        predictions = self._image_vectors[self._image_rows[rows]][:, axes] @ patterns
        return TrialGenerator(responses, patterns, residuals=self.data.betas[rows].to(predictions) - predictions)

    def _start_near_the_guide(self) -> None:
        """Starts a first version as its guide's linear map. Replay brings a later one up to date, unless it leads."""
        if self._parents:
            if self.generator is None or self._recipe.distillation == 0:
                return
            if self.replay_weight.resume(self._validator.lead(self._validator.scores())):
                return
        for network in self._networks:
            step_towards(network, self._probes)

    def _guards(self) -> list[Guard]:
        if self._recipe.protection == "none":
            return []
        new_betas = self.data.betas[: self.data.new]
        targets = self._lesson.targets[self._images]
        return [Guard(parent, self._recipe, new_betas, targets, self._device.torch) for parent in self._parents]

    def _validate(self) -> Validation:
        scores = self._validator.scores()
        shown = self._validator.shown
        if scores.shape[1] < 2:
            return Validation()
        if self.generator:
            self.replay_weight.adapt(self._validator.lead(scores))
        can_choose = self._recipe.keep_best and len(shown) >= MIN_VALIDATION_TRIALS
        return Validation(mean_log_rank(scores, shown) if can_choose else None, two_way(scores, shown))

    def train(self, progress: Progress, checkpoints: Checkpoints | None) -> TrainingState:
        """Trains the network and its counterpart for validation, side by side."""
        recipe = self._recipe
        is_guided = self.decoder.guide is not None
        schedule = Schedule(
            epochs=recipe.epochs_for(self._lesson.voxels),
            batches=self.data.batches_per_epoch(self.batch_size),
            learning_rate=recipe.learning_rate,
            weight_decay=recipe.weight_decay,
            warm_up=_WARM_UP if is_guided else 0.0,
            patience=recipe.patience,
        )
        objective = Objective(
            networks=self._networks,
            guards=self._guards(),
            recipe=recipe,
            device=self._device,
            data=self.data,
            batch_size=self.batch_size,
            image_vectors=self._image_vectors,
            image_rows=self._image_rows.to(self._device.torch),
            generator=self.generator,
            replay_weight=self.replay_weight,
        )
        # The replay weight is among them so that a checkpoint holds it.
        modules = nn.ModuleList([*(network.encoder for network in self._networks), self.replay_weight])
        factors = rate_factors(modules) if is_guided else None
        return train(modules, schedule, objective.batch_losses, self._validate, progress, checkpoints, factors)

    def calibrate(self, guides: Calibration | None) -> None:
        """Calibrates the network on the validation trials. Its guide's calibration, from more trials, is the prior."""
        held_out, errors = self._validator.held_out()
        if guides:
            calibration = guides.refitted([held_out], _CALIBRATION_SPREAD_WITH_GUIDE, float(guides.repeat_correlation))
        else:
            prior = Calibration.flat(1 / self._recipe.temperature)
            calibration = prior.refitted(
                [held_out], _CALIBRATION_SPREAD_ALONE, repeat_correlation(errors, held_out.shown)
            )
        self.decoder.calibration = calibration

    @torch.no_grad()
    def record(self, losses: Tensor, session_weights: list[float]) -> TrainingRecord:
        """Sums up the run. `losses` are the network's, as steps x terms."""
        stretches = losses.tensor_split(min(len(losses), _MOST_RECORD_ENTRIES))
        means = torch.stack([stretch.mean(0) for stretch in stretches]).double().round(decimals=5)
        contrastive, protection, replay = means.T.tolist()
        angles = []
        if self._parents:
            old, new = (each.eval().forward(self._probes).features for each in (self._parents[0], self.decoder))
            angles = mean_angles(old, new)
        return TrainingRecord(
            steps=list(accumulate(len(stretch) for stretch in stretches)),
            contrastive=contrastive,
            protection=protection if self._parents and self._recipe.protection != "none" else [],
            replay=replay if self.generator else [],
            session_weights=session_weights,
            angles=angles,
        )


def train_network(
    lesson: Lesson,
    recipe: NetworkRecipe,
    device: Device,
    parent: Learned | None = None,
    guide: Learned | None = None,
    progress: Progress = SILENT,
    checkpoints: Checkpoints | None = None,
) -> Learned:
    """Trains a network on a lesson, from its parent's weights if it has one.

    `guide` is the encoding model that the recipe builds on, fitted on the same lesson.
    """
    progress("reading sessions")
    torch.manual_seed(recipe.seed * 100_003 + len(lesson.earlier))
    session_weights = [session.weight_by(recipe.weighting) for session in lesson.new]
    if recipe.rehearsal:
        lesson = with_rehearsal(lesson, recipe.rehearsal, recipe.seed)
    update = _Update(lesson, recipe, device, parent, guide)
    state = update.train(progress, checkpoints)
    update.calibrate(guide.decoder.calibration if guide else None)

    kept_epoch = state.best_epoch or len(state.losses)
    losses = torch.stack(state.losses[:kept_epoch])[:, :, 0]  # epochs x batches x terms, of the network itself
    chosen = {"epoch": kept_epoch, "batch_size": update.batch_size, "loss": float(losses[-1].sum(1).mean())}
    if update.generator:
        chosen |= update.replay_weight.chosen()

    notes = []
    if update.batch_size < recipe.batch_size:
        notes.append(f"Batches were cut to {update.batch_size} trials to fit in memory.")
    if update.data.new < lesson.new_trials:
        sampled = f"{update.data.new:,} of the {lesson.new_trials:,}"
        notes.append(f"A sample of {sampled} new trials was trained on, to fit in memory.")
    return Learned(
        update.decoder,
        chosen=guide.chosen | chosen if guide else chosen,
        notes=notes,
        donors=guide.donors if guide else [],
        training=update.record(losses.flatten(0, 1), session_weights),
    )
