"""One update of a network: it starts from its previous version, and trains with DCL, AFM and generative replay.

Start at `train_network`. The memory that a run needs is estimated first, so that it fits its device.
"""

from itertools import accumulate

import torch
from torch import Tensor, nn

from voxelkeep.learning.algebra import BLOCK_ROWS, evenly_spaced
from voxelkeep.learning.calibration import Calibration, HeldOutScores, repeat_correlation
from voxelkeep.learning.data import BatchSampler, TrainingData, make_batch_sampler
from voxelkeep.learning.decoders import Decoder, LinearDecoder, Network, NetworkDecoder
from voxelkeep.learning.device import Device, MemoryPlan, plan_memory
from voxelkeep.learning.estimator import FitResult
from voxelkeep.learning.loop import Checkpoints, Schedule, TrainingState, Validation, train
from voxelkeep.learning.networks.afm import mean_angles
from voxelkeep.learning.networks.baselines import with_rehearsal
from voxelkeep.learning.networks.objective import Objective, ProtectionLoss
from voxelkeep.learning.networks.teacher import (
    ReplayWeight,
    TrialGenerator,
    gauss_newton_step,
    rate_factors,
    rotate_head,
    truncate_teacher,
)
from voxelkeep.learning.recipes import MIN_VALIDATION_TRIALS, NetworkRecipe
from voxelkeep.learning.training_record import TrainingRecord
from voxelkeep.metrics.ranking import brain_to_image, mean_log_rank, two_way
from voxelkeep.metrics.retrieval import RankGain, rank_gain
from voxelkeep.progress import SILENT, Progress

_FLOAT32_BYTES = 4
_LAYERS_TO_OUTPUTS = 16  # All of a trial's activations are at least this many times the size of its three layers.
# These are enough to compare the epochs of one run, and cost the same in every session.
_MAX_VALIDATION_TRIALS = 768
_MAX_IMAGES_FOR_ROTATION = 1024
_MAX_REPLAYED_IMAGES = 1024
_PROBE_TRIALS = 128
_MAX_RECORD_ENTRIES = 40
# How far a network's calibration may lie from its guide's or, without one, from the temperature of its loss.
_CALIBRATION_SPREAD_WITH_GUIDE = 0.15
_CALIBRATION_SPREAD_ALONE = 1.0
_WARM_UP = 0.15  # AdamW's first steps are as large as any, and would spoil a good initialisation.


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


def _other_bytes(recipe: NetworkRecipe, data: TrainingData, guide: LinearDecoder | None, has_parent: bool) -> int:
    """Estimates what lies on the device besides the network and its trials."""
    target_size = data.targets[0].numel()
    entries = len(guide.r2) + 2 if guide else target_size
    # Vectors are made in blocks and then joined, so for a moment each is there twice.
    vectors = 2 * (len(data.shown.unique()) + 2 * min(len(data.validation), _MAX_VALIDATION_TRIALS)) * entries
    block = 2 * BLOCK_ROWS * max(target_size, data.voxels)
    logits = 12 * min(recipe.batch_size, data.new_trials + data.earlier_trials) ** 2
    if guide is None:
        return _FLOAT32_BYTES * (vectors + block + logits)
    generator = (BLOCK_ROWS + 4 * entries) * data.voxels
    guides = sum(buffer.nbytes for buffer in guide.buffers()) * (2 if has_parent else 1)
    return _FLOAT32_BYTES * (vectors + block + 2 * logits + generator) + guides


def _plan_training(
    recipe: NetworkRecipe,
    data: TrainingData,
    sampler: BatchSampler,
    guide: LinearDecoder | None,
    device: Device,
    has_parent: bool,
) -> MemoryPlan:
    """Plans a run, or refuses one that cannot fit. The network is measured without making its weights."""
    with torch.device("meta"):
        decoder = NetworkDecoder(recipe, data.voxels, data.target_shape, guide)
    weights = _FLOAT32_BYTES * sum(parameter.numel() for parameter in decoder.parameters())
    per_trial = _activation_bytes(decoder, data.voxels)
    # The previous version's outputs lie where the betas do. They are three of its layers, in float16.
    data_bytes = sampler.betas.nbytes + (sampler.new * per_trial // _LAYERS_TO_OUTPUTS if has_parent else 0)
    synthetic = recipe.generative_replay * per_trial if guide else 0
    others = synthetic + _other_bytes(recipe, data, guide, has_parent)
    return plan_memory(device, weights, per_trial, data_bytes, recipe.batch_size, others)


class _Validator:
    """Scores a network on the same random sample of validation trials each time."""

    def __init__(self, network: Network, data: TrainingData) -> None:
        self._network = network
        rows = torch.randperm(len(data.validation))[:_MAX_VALIDATION_TRIALS]
        self.trials = data.validation[rows]
        images, self.shown = self.trials.images.unique(return_inverse=True)
        self._image_vectors = network.embed_images(data.targets[images])
        self._teacher_scores = self._scores_of(network.guide) if network.guide else None

    def _scores_of(self, decoder: Decoder) -> Tensor:
        return (decoder.embed_trials(self.trials.betas) @ self._image_vectors.T).cpu()

    def scores(self) -> Tensor:
        """Scores the network with its current weights, as trials x images."""
        return self._scores_of(self._network)

    def held_out(self) -> tuple[HeldOutScores, Tensor]:
        """Returns the scores to calibrate on, and each trial's embedding minus its image's (trials x axes)."""
        axes = self._network.embedding_axes
        embeddings = self._network.embed_trials(self.trials.betas)[:, axes].cpu()
        errors = embeddings - self._image_vectors[self.shown][:, axes].cpu()
        return HeldOutScores(self.scores(), self.shown, embeddings), errors

    def lead(self, scores: Tensor) -> RankGain:
        """Measures the gain of `scores` over the guide's scores, in mean log rank."""
        assert self._teacher_scores is not None
        return rank_gain(brain_to_image(self._teacher_scores, self.shown), brain_to_image(scores, self.shown))


class _NetworkUpdate:
    """The state of one update: the network, its previous version, and the trials that it trains on."""

    def __init__(
        self,
        data: TrainingData,
        recipe: NetworkRecipe,
        device: Device,
        parent: FitResult | None,
        guide: FitResult | None,
    ) -> None:
        """Reads the trials, and builds and initialises the network."""
        previous = parent.decoder if parent else None
        encoding_model = guide.decoder if guide else None
        assert isinstance(previous, NetworkDecoder | None)
        assert isinstance(encoding_model, LinearDecoder | None)
        self._data = data
        self._recipe = recipe
        self._device = device
        linear = truncate_teacher(recipe, encoding_model) if encoding_model else None

        sampler = make_batch_sampler(data, recipe.replay, recipe.epochs_for(data.voxels), recipe.weighting)
        plan = _plan_training(recipe, data, sampler, linear, device, has_parent=parent is not None)
        self.batch_size = plan.batch_size
        self.sampler = sampler.to(device.torch, betas_too=plan.data_on_device)
        self._images, self._image_rows = sampler.images.unique(return_inverse=True)
        probe_rows = evenly_spaced(torch.arange(sampler.new), _PROBE_TRIALS)
        self._probes = self.sampler.betas[probe_rows].to(device.torch).float()

        self.decoder = NetworkDecoder(recipe, data.voxels, data.target_shape, linear).to(device.torch)
        self._networks = self.decoder.networks()
        self._parents = previous.to(device.torch).networks() if previous else []
        self._load_parent_weights()
        self._validator = _Validator(self._networks[-1], data)
        self._image_vectors = self._leave_one_out_vectors(self._images)

        self.replay_weight = ReplayWeight(recipe.distillation, parent.chosen if parent else {}).to(device.torch)
        self.generator = self._generator(guide.patterns) if guide and recipe.generative_replay else None
        if guide:
            self._initialise_from_teacher()

    def _load_parent_weights(self) -> None:
        targets = self._data.targets[self._images[:_MAX_IMAGES_FOR_ROTATION]]
        for network, parent in zip(self._networks, self._parents, strict=False):
            network.encoder.load_state_dict(parent.encoder.state_dict())
            if network.guide:
                old, new = (each.embed_images(targets)[:, network.embedding_axes] for each in (parent, network))
                rotate_head(network.encoder, old, new)

    def _leave_one_out_vectors(self, images: Tensor) -> Tensor:
        """Embeds images with the leave-one-out correction. Their own trials would make them too easy to match."""
        return self.decoder.embed_as_unseen(self._data.targets[images], self._data.keys[images])

    def _generator(self, patterns: Tensor | None) -> TrialGenerator:
        assert patterns is not None
        axes = self.decoder.embedding_axes
        learned_images = torch.cat([session.images for session in self._data.sessions]).unique()
        responses = self._leave_one_out_vectors(evenly_spaced(learned_images, _MAX_REPLAYED_IMAGES))[:, axes]
        patterns = patterns[: responses.shape[1]].to(responses)
        rows = evenly_spaced(torch.arange(len(self.sampler.betas)), _PROBE_TRIALS)
        predictions = self._image_vectors[self._image_rows[rows]][:, axes] @ patterns
        return TrialGenerator(responses, patterns, residuals=self.sampler.betas[rows].to(predictions) - predictions)

    def _initialise_from_teacher(self) -> None:
        """Moves the input layer to the guide's linear map, in a first version.

        A later version takes this step only with generative replay, and only if it is not ahead of the guide.
        """
        if self._parents:
            if self.generator is None or self._recipe.distillation == 0:
                return
            if self.replay_weight.resume(self._validator.lead(self._validator.scores())):
                return
        for network in self._networks:
            gauss_newton_step(network, self._probes)

    def _protection_losses(self) -> list[ProtectionLoss]:
        if self._recipe.protection == "none":
            return []
        betas = self.sampler.betas[: self.sampler.new]
        targets = self._data.targets[self._images]
        return [ProtectionLoss(parent, self._recipe, betas, targets, self._device.torch) for parent in self._parents]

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
            epochs=recipe.epochs_for(self._data.voxels),
            batches=self.sampler.batches_per_epoch(self.batch_size),
            learning_rate=recipe.learning_rate,
            weight_decay=recipe.weight_decay,
            warm_up=_WARM_UP if is_guided else 0.0,
            patience=recipe.patience,
        )
        objective = Objective(
            networks=self._networks,
            protection_losses=self._protection_losses(),
            recipe=recipe,
            device=self._device,
            sampler=self.sampler,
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

    def calibrate(self, prior: Calibration | None) -> None:
        """Calibrates the network on the validation trials. Its guide's calibration, from more trials, is the prior."""
        held_out, errors = self._validator.held_out()
        if prior:
            spread, correlation = _CALIBRATION_SPREAD_WITH_GUIDE, float(prior.repeat_correlation)
        else:
            prior = Calibration.flat(1 / self._recipe.temperature)
            spread, correlation = _CALIBRATION_SPREAD_ALONE, repeat_correlation(errors, held_out.shown)
        self.decoder.calibration = prior.refitted([held_out], spread, correlation)

    @torch.no_grad()
    def record(self, losses: Tensor, session_weights: list[float]) -> TrainingRecord:
        """Summarises the run. `losses` are those of the network itself, as steps x terms."""
        stretches = losses.tensor_split(min(len(losses), _MAX_RECORD_ENTRIES))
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
    data: TrainingData,
    recipe: NetworkRecipe,
    device: Device,
    parent: FitResult | None = None,
    guide: FitResult | None = None,
    progress: Progress = SILENT,
    checkpoints: Checkpoints | None = None,
) -> FitResult:
    """Trains a network, from its parent's weights if it has one.

    `guide` is the encoding model that the recipe builds on, fitted on the same data.
    """
    progress("reading sessions")
    torch.manual_seed(recipe.seed * 100_003 + len(data.earlier))
    session_weights = [session.weight_by(recipe.weighting) for session in data.new]
    if recipe.rehearsal:
        data = with_rehearsal(data, recipe.rehearsal, recipe.seed)
    update = _NetworkUpdate(data, recipe, device, parent, guide)
    state = update.train(progress, checkpoints)
    update.calibrate(guide.decoder.calibration if guide else None)

    kept_epoch = state.best_epoch or len(state.losses)
    losses = torch.stack(state.losses[:kept_epoch])[:, :, 0]  # epochs x batches x terms, of the network itself
    chosen = {"epoch": kept_epoch, "batch_size": update.batch_size, "loss": float(losses[-1].sum(1).mean())}
    if update.generator:
        chosen |= update.replay_weight.chosen()

    notes = []
    if update.batch_size < recipe.batch_size:
        notes.append(f"The batch size was reduced to {update.batch_size} trials to fit in memory.")
    if update.sampler.new < data.new_trials:
        sampled = f"{update.sampler.new:,} of the {data.new_trials:,}"
        notes.append(f"To fit in memory, the model was trained on a sample of {sampled} new trials.")
    return FitResult(
        update.decoder,
        chosen=guide.chosen | chosen if guide else chosen,
        notes=notes,
        donors=guide.donors if guide else [],
        training=update.record(losses.flatten(0, 1), session_weights),
    )
