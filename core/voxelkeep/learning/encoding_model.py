"""The model `linear`: an encoding model with a receptive field for each voxel."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Self

from numpy.typing import ArrayLike

from voxelkeep.learning.data import TrainingData, TrainingSession
from voxelkeep.learning.encoding.fitting import bytes_to_fit, fit_encoding_model
from voxelkeep.learning.encoding.statistics import SufficientStatistics
from voxelkeep.learning.estimator import DeviceChoice, Estimator, FitResult, LearningStep
from voxelkeep.learning.recipes import LinearRecipe, changed_recipe
from voxelkeep.progress import SILENT, Progress

_DEFAULTS = LinearRecipe()


class EncodingModel(Estimator):
    """Predicts each voxel from the part of the image that it sees, and asks which image's prediction fits a trial best.

    Each voxel has a ridge regression from image features under each of 35 Gaussian windows, and averages them by
    their marginal likelihoods. The channels that the voxels respond to then become the prior of a second fit. A trial
    and an image are scored by their log-likelihood ratio, under a low-rank model of the noise. Settings that are
    None are chosen by cross-validation over images.

    Args:
        components: The most principal components of the images that the regression is fitted on.
        axes: The most axes on which trials and predictions are compared.
        penalty: The ridge penalty, which is the ratio of noise to signal variance.
        whitening: The floor that is added to each voxel's noise variance, as a multiple of it.
        trust: The share of a predicted response that is expected of a new trial.
        receptive_fields: Whether each row of features is laid out as `embed_images` does it: 7 x 7 places and one
            token for the whole image, all with the same channels. None means that it is if its width fits a CLIP.
            Other features are fitted without fields.
        device: "auto" uses a GPU where there is one, and "cpu" does not.

    Attributes:
        fields_: Each voxel's x, y and size.
        settings_: The hyperparameters that the fit chose.

    Example:
        >>> import numpy as np
        >>> from voxelkeep.learning import EncodingModel
        >>> random = np.random.default_rng(0)
        >>> features = random.normal(size=(300, 20))  # or embed_images(paths), for receptive fields
        >>> betas = features @ random.normal(size=(20, 50)) + random.normal(size=(300, 50))
        >>> model = EncodingModel().fit(betas[:250], features[:250])
        >>> model.predict(betas[250:253], features[250:]).tolist()
        [0, 1, 2]
        >>> model.predict_proba(betas[250:], features[250:]).shape
        (50, 50)

    References:
        Kay, Naselaris, Prenger and Gallant (2008). Identifying natural images from human brain activity. Nature 452,
        352-355.

        St-Yves and Naselaris (2018). The feature-weighted receptive field: an interpretable encoding model for
        complex feature spaces. NeuroImage 180, 188-202.

        Nunez-Elizalde, Huth and Gallant (2019). Voxelwise encoding models with non-spherical multivariate normal
        priors. NeuroImage 197, 482-492.
    """

    def __init__(
        self,
        components: int = _DEFAULTS.components,
        axes: int = _DEFAULTS.axes,
        penalty: float | None = None,
        whitening: float | None = None,
        trust: float | None = None,
        receptive_fields: bool | None = None,
        device: DeviceChoice = "auto",
    ) -> None:
        super().__init__(
            components=components,
            axes=axes,
            penalty=penalty,
            whitening=whitening,
            trust=trust,
            receptive_fields=receptive_fields,
            device=device,
        )

    def _reset(self) -> None:
        super()._reset()
        self._statistics: SufficientStatistics | None = None

    def _copy_state(self) -> None:
        super()._copy_state()
        self._statistics = deepcopy(self._statistics)

    def fit(self, betas: ArrayLike, features: ArrayLike, donors: Sequence["EncodingModel"] | None = None) -> Self:
        """Fits the model afresh, and returns it. The arguments are those of `partial_fit`."""
        with self._all_or_nothing(afresh=True):
            return self._fit_session(betas, features, donors)

    def partial_fit(
        self, betas: ArrayLike, features: ArrayLike, donors: Sequence["EncodingModel"] | None = None
    ) -> Self:
        """Adds a session, and returns the model. It keeps running statistics, and needs no earlier session again.

        Args:
            betas: Trials x voxels, in any units. Each voxel is z-scored within the session. NaN is a missing voxel.
            features: A row for each trial. Equal rows are repeats of one image. The columns are not standardised,
                so one that varies more counts more.
            donors: Other participants' fitted models, whose tuning this fit may borrow. They need the same kind of
                features, but no voxel or image in common. None may have been fitted on the images that you test on.
                None keeps the donors of the session before.
        """
        with self._all_or_nothing(afresh=False):
            return self._fit_session(betas, features, donors)

    def _fit_session(self, betas: ArrayLike, features: ArrayLike, donors: Sequence["EncodingModel"] | None) -> Self:
        recipe = changed_recipe(_DEFAULTS, self._recipe_settings())
        device = self._choose_device()
        images, training, validation = self._prepare_session(self._checked_betas(betas), features)
        self._set_donors(donors, images)
        session = TrainingSession(training.images, weight=1.0, read_betas=training.betas.detach)
        data = TrainingData([], [session], validation, images.features, images.keys, images.has_places)
        self._learned = self.learn(LearningStep(recipe, data, device, donors=self._donors), SILENT)
        return self

    def learn(self, step: LearningStep, progress: Progress) -> FitResult:
        """Adds all the step's trials to the sufficient statistics, and refits the model from those."""
        recipe, data, device = step.recipe, step.training_data, step.device.for_algebra
        assert isinstance(recipe, LinearRecipe)
        counts = data.shown.bincount(minlength=len(data.keys))
        if self._statistics:
            counts[: len(self._statistics.counts)] += self._statistics.counts
        needed = bytes_to_fit(data.stimuli, counts, data.voxels, recipe)
        if device.type != "cpu" and needed > step.device.room:
            raise step.device.too_small_for(needed)

        self._statistics = self._statistics or SufficientStatistics(data.voxels, device)
        summing, fitting = progress.split(1, 9)
        for session in summing.track(data.read_trials(), "summing over sessions", len(data.sessions) + 1):
            self._statistics.add(session, data.keys)
        return fit_encoding_model(self._statistics, data.stimuli, recipe, step.donors, fitting)
