"""The models `mlp` and `dft`: a network that learns a session at a time."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import torch
from numpy.typing import ArrayLike

from voxelkeep.errors import InputError
from voxelkeep.learning.data import TrainingData, TrainingSession, Trials
from voxelkeep.learning.encoding_model import EncodingModel
from voxelkeep.learning.estimator import DeviceChoice, Estimator, FitResult, LearningStep
from voxelkeep.learning.networks.training import train_network
from voxelkeep.learning.recipes import ENCODERS, NetworkRecipe, Recipe, architecture_settings, changed_recipe
from voxelkeep.learning.training_record import TrainingRecord
from voxelkeep.progress import SILENT, Progress
from voxelkeep.qc.behaviour import dcl_weight

_SETTINGS = [name for name in NetworkRecipe.model_fields if name != "target"]  # The caller brings the features.


class ContinualNetwork(Estimator):
    """A network from voxels to a brain vector, which is trained one session after another without forgetting.

    Each session starts from the previous weights. Its loss has three terms: de-bias contrastive learning (DCL),
    which weighs a session's trials by exp(1 - r) for a response accuracy r; angular-based forgetting mitigation
    (AFM), which holds three layers near their previous directions; and generative replay from an `EncodingModel`
    that is fitted alongside and supplies the image vectors. Earlier sessions are kept in memory, and replayed.

    Args:
        encoder: "mlp" is MindEye's residual MLP, and "dft" is Lite-Mind's DFT encoder.
        receptive_fields: As in `EncodingModel`.
        device: As in `EncodingModel`.
        **settings: Any settings of a network's recipe, such as `epochs`, `width`, `protection` or `seed`.

    Attributes:
        training_: The terms of the loss in the latest session, and how far the layers moved.
        fields_: The receptive fields of its encoding model.
        settings_: The hyperparameters that the latest fit chose.

    Example:
        >>> import numpy as np
        >>> from voxelkeep.learning import ContinualNetwork
        >>> random = np.random.default_rng(0)
        >>> features = random.normal(size=(300, 20))
        >>> betas = features @ random.normal(size=(20, 50)) + random.normal(size=(300, 50))
        >>> network = ContinualNetwork(encoder="dft")
        >>> for session in (slice(0, 125), slice(125, 250)):
        ...     network = network.partial_fit(betas[session], features[session], response_accuracy=0.9)
        >>> network.decision_function(betas[250:253], features[250:]).argmax(1).tolist()
        [0, 1, 2]

    References:
        BRAIN: Bias-Mitigation Continual Learning Approach to Vision-Brain Understanding (DCL and AFM).

        Lite-Mind: Towards Efficient and Versatile Brain Representation Network (the DFT encoder).

        Shin, Lee, Kim and Kim (2017). Continual learning with deep generative replay. NeurIPS.
    """

    def __init__(
        self, encoder: str = "mlp", receptive_fields: bool | None = None, device: DeviceChoice = "auto", **settings: Any
    ) -> None:
        if unknown := sorted(settings.keys() - _SETTINGS):
            raise InputError(
                "unknown_setting", f"A network has no setting {unknown[0]}. Its settings are: {', '.join(_SETTINGS)}."
            )
        super().__init__(encoder=encoder, receptive_fields=receptive_fields, device=device, **settings)

    def _reset(self) -> None:
        super()._reset()
        self._guide = EncodingModel()
        self._sessions: list[TrainingSession] = []
        self._validation: list[Trials] = []
        self._architecture: dict[str, Any] = {}

    def _copy_state(self) -> None:
        super()._copy_state()
        self._guide = copy(self._guide)
        self._guide._copy_state()

    def fit(
        self,
        betas: ArrayLike,
        features: ArrayLike,
        response_accuracy: float | None = None,
        donors: Sequence[EncodingModel] | None = None,
    ) -> Self:
        """Trains a new network on one session, and returns it. The arguments are those of `partial_fit`."""
        with self._all_or_nothing(afresh=True):
            return self._fit_session(betas, features, response_accuracy, donors)

    def _checked_recipe(self) -> Recipe:
        settings = self._recipe_settings()
        if settings["encoder"] not in ENCODERS:
            raise InputError(
                "invalid_setting", f"encoder must be {' or '.join(map(repr, ENCODERS))}, not {settings['encoder']!r}."
            )
        recipe = changed_recipe(NetworkRecipe(), settings)
        architecture = recipe.model_dump(include={"guide", *architecture_settings()})
        if self._learned and architecture != self._architecture:
            raise InputError(
                "setting_fixed",
                "The architecture of a trained network cannot be changed. Call fit to train from scratch.",
            )
        self._architecture = architecture
        return recipe

    def partial_fit(
        self,
        betas: ArrayLike,
        features: ArrayLike,
        response_accuracy: float | None = None,
        donors: Sequence[EncodingModel] | None = None,
    ) -> Self:
        """Trains the network on one more session, and returns it.

        Args:
            betas: Trials x voxels, in any units. Each voxel is z-scored within the session. NaN is a missing voxel.
            features: A row for each trial. Equal rows are repeats of one image.
            response_accuracy: The share of the session's responses that were correct, from 0 to 1. Without it, DCL
                takes the voxel activation, which is the share of `betas` above zero. That is meaningful only where zero
                is the baseline, as in a GLM's betas.
            donors: As in `EncodingModel.partial_fit`.
        """
        with self._all_or_nothing(afresh=False):
            return self._fit_session(betas, features, response_accuracy, donors)

    def _fit_session(
        self,
        betas: ArrayLike,
        features: ArrayLike,
        response_accuracy: float | None,
        donors: Sequence[EncodingModel] | None,
    ) -> Self:
        if response_accuracy is not None and not (isinstance(response_accuracy, Real) and 0 <= response_accuracy <= 1):
            raise InputError(
                "invalid_argument", f"response_accuracy must be a number from 0 to 1, not {response_accuracy!r}."
            )
        recipe = self._checked_recipe()
        values = self._checked_betas(betas)
        activation = float((values > 0).sum() / values.isfinite().sum())
        images, training, validation = self._prepare_session(values, features)
        self._set_donors(donors, images)
        if not len(training) and not self._learned:
            raise InputError(
                "too_few_images",
                "The first session has so few images that all of them became validation images. Give a session with "
                "more images.",
            )

        weight = dcl_weight(activation if response_accuracy is None else response_accuracy)
        session = TrainingSession(training.images, weight, training.betas.detach, dcl_weight(activation))
        self._train_session(
            recipe, TrainingData([], [session], validation, images.features, images.keys, images.has_places)
        )
        return self

    def _train_session(self, recipe: Recipe, new: TrainingData) -> None:
        """Adds the `new` session to the guide, and trains the network on it while replaying the earlier sessions."""
        device = self._choose_device()
        guide = None
        if recipe.teacher_recipe:
            guide = self._guide.learn(LearningStep(recipe.teacher_recipe, new, device, donors=self._donors), SILENT)

        self._validation = [*self._validation, new.validation]
        data = replace(new, earlier=self._sessions, validation=Trials.join(self._validation))
        self._sessions = [*self._sessions, *new.new]
        with torch.random.fork_rng(devices=[]):  # Training seeds torch, which must not change a script's own draws.
            self._learned = self.learn(LearningStep(recipe, data, device, self._learned, guide), SILENT)

    @property
    def training_(self) -> TrainingRecord | None:
        """How the latest session's training went."""
        return self._fit.training

    def learn(self, step: LearningStep, progress: Progress) -> FitResult:
        """Trains a network from the weights of the step's parent. If the step lacks its guide, that is fitted first."""
        recipe, guide = step.recipe, step.guide
        assert isinstance(recipe, NetworkRecipe)
        if step.parent and not step.training_data.new_trials:
            note = "There were no new training trials, so the weights are those of the previous version."
            return replace(step.parent, notes=[note], training=None)
        if recipe.teacher_recipe and guide is None:
            fitting_teacher, progress = progress.split(2, 3)
            guide = EncodingModel().learn(replace(step, recipe=recipe.teacher_recipe), fitting_teacher)

        learned = train_network(step.training_data, recipe, step.device, step.parent, guide, progress, step.checkpoints)
        if step.checkpoints:
            step.checkpoints.discard()
        return learned
